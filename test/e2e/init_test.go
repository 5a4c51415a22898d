package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"levee/test/testserver"
)

const (
	marketTables = `CREATE TABLE tb_stall (id BIGINT PRIMARY KEY, kind_id INT NOT NULL, stall_name VARCHAR(50) NOT NULL, price DECIMAL(8,2),
			is_open TINYINT(1) NOT NULL, opened DATE, updated_at TIMESTAMP(3) NOT NULL, x DOUBLE, y DOUBLE, sold INT NOT NULL,
			deleted TINYINT NOT NULL DEFAULT 0, KEY (kind_id));
		CREATE TABLE kinds (id INT PRIMARY KEY, label VARCHAR(20) NOT NULL, sort INT NOT NULL);
		CREATE TABLE member (id BINARY(16) PRIMARY KEY, login VARCHAR(20) NOT NULL UNIQUE, motto VARCHAR(20), pwd_hash CHAR(7) NOT NULL DEFAULT 'hunter2')`
	marketRows = `SET time_zone = '+00:00';
		INSERT INTO tb_stall VALUES (1, 1, 'Green Tea', 12.50, 1, '2020-02-29', '2024-01-01 08:00:00.120', 120.1, 30.1, 70, 0),
			(2, 1, 'Wild Rice', NULL, 0, NULL, '2024-01-02 08:00:00', 120.2, 30.2, 90, 0), (3, 1, 'Dry Figs', 3, 1, '2021-01-01', '2024-01-03 08:00:00', 120.3, 30.3, 80, 0),
			(4, 2, 'Old Boots', 4, 1, NULL, '2024-01-04 08:00:00', 120.4, 30.4, 10, 0), (5, 1, 'Gone', 5, 1, NULL, '2024-01-05 08:00:00', 120.5, 30.5, 99, 1);
		SET time_zone = DEFAULT;
		INSERT INTO kinds VALUES (1, 'Food', 2), (2, 'Shoes', 1), (3, 'Books', 3);
		INSERT INTO member (id, login, motto) VALUES (UNHEX('00112233445566778899aabbccddeeff'), 'ada', 'count on me'), (UNHEX('ffeeddccbbaa99887766554433221100'), 'bo', NULL)`
	adaID, boID = "00112233-4455-6677-8899-aabbccddeeff", "ffeeddcc-bbaa-9988-7766-554433221100"
	javaNull    = "\xac\xed\x00\x05sr\x00+org.springframework.cache.support.NullValue\x00\x00\x00\x00\x00\x00\x00\x01\x02\x00\x00xp"
)

// A marketCache is one kind of key that the market's application caches.
type marketCache struct {
	table, key string
	writes     []command
	// The rule has these phrases. Under it, read gives what the application had cached.
	want []string
	read command
}

var marketCaches = map[string]marketCache{
	"typed JSON": {"tb_stall", "stall::{id}", []command{
		{"SET", "stall::1", `{"@class":"a.Stall","id":"1","title":"Green Tea","price":["java.math.BigDecimal",12.50],"open":true,"opened":[2020,2,29],"updatedAt":1704067200120}`},
		{"SET", "stall::2", `{"@class":"a.Stall","id":"2","title":"Wild Rice","price":null,"open":false,"opened":null,"updatedAt":1704153600000}`},
		{"SET", "stall::404", javaNull},
	}, []string{`"@class": "a.Stall"`, "is_open: {name: open, as: bool}", "wall_clock: true", "8h earlier", "reply_base64:", `where: "deleted = 0"`}, cmd("GET stall::1")},
	"Go's nulls under a UUID": {"member", "cache:member:id:{id}", []command{
		{"SET", "cache:member:id:" + adaID, `{"Id":"` + adaID + `","Login":"ada","Motto":{"String":"count on me","Valid":true}}`},
		{"SET", "cache:member:id:" + boID, `{"Id":"` + boID + `","Login":"bo","Motto":{"String":"","Valid":false}}`},
	}, []string{"id: {format: uuid}", "names: pascal", "motto: {as: go_null}"}, cmd("GET cache:member:id:%s", boID)},
	"a hash under a name": {"member", "who:{login}", []command{{"HSET", "who:ada", "login", "ada", "motto", "count on me"}, cmd("HSET who:bo login bo")},
		[]string{"type: hash", `login: {pattern: "[^:]+"}`}, cmd("HMGET who:ada login motto id")},
	"a list under a fixed key": {"kinds", "cache:kinds", []command{cmd(`RPUSH cache:kinds {"id":2,"label":"Shoes"} {"id":1,"label":"Food"} {"id":3,"label":"Books"}`)},
		[]string{"type: list", "order_by: sort"}, cmd("LRANGE cache:kinds 0 -1")},
	"a row with its class": {"kinds", "typed:kind:{id}", []command{
		cmd(`SET typed:kind:1 ["a.Kind",{"id":1,"label":"Food"}]`), cmd(`SET typed:kind:2 ["a.Kind",{"id":2,"label":"Shoes"}]`),
	}, []string{`type_hint: "a.Kind"`}, cmd("GET typed:kind:2")},
	"a hash of one column": {"kinds", "all:labels", []command{cmd("HSET all:labels 2 Food 1 Shoes 3 Books")},
		[]string{"type: hash", "field: sort", "column: label"}, cmd("HMGET all:labels 1 2 3")},
	"a hash of rows": {"tb_stall", "stall:by_name:{kind_id}", []command{
		{"HSET", "stall:by_name:1", "Green Tea", `["a.Stall",{"id":1,"sold":70}]`, "Wild Rice", `["a.Stall",{"id":2,"sold":90}]`, "Dry Figs", `["a.Stall",{"id":3,"sold":80}]`},
		{"HSET", "stall:by_name:2", "Old Boots", `["a.Stall",{"id":4,"sold":10}]`},
	}, []string{"type: hash", "field: stall_name", `type_hint: "a.Stall"`}, command{"HMGET", "stall:by_name:1", "Dry Figs", "Gone"}},
	"a set": {"tb_stall", "kind_{kind_id}:names", []command{{"SADD", "kind_1:names", "Green Tea", "Wild Rice", "Dry Figs"}, {"SADD", "kind_2:names", "Old Boots"}},
		[]string{"type: set", "column: stall_name"}, cmd("SCARD kind_1:names")},
	"a ranking": {"tb_stall", "top:{{{kind_id}}}", []command{cmd("ZADD top:{1} 70 1 90 2 80 3"), cmd("ZADD top:{2} 10 4")},
		[]string{"type: zset", "score: sold"}, cmd("ZRANGE top:{1} 0 -1 WITHSCORES")},
	"places": {"tb_stall", "v:2:geo:{kind_id}", []command{cmd("GEOADD v:2:geo:1 120.1 30.1 1 120.2 30.2 2 120.3 30.3 3"), cmd("GEOADD v:2:geo:2 120.4 30.4 4")},
		[]string{"type: geo", "lon: x", "lat: y"}, cmd("GEOPOS v:2:geo:1 2")},
	"a typed array": {"tb_stall", "stalls::{kind_id}", []command{
		{"SET", "stalls::1", `["java.util.ArrayList",[{"id":2,"stallName":"Wild Rice"},{"id":3,"stallName":"Dry Figs"},{"id":1,"stallName":"Green Tea"}]]`},
		{"SET", "stalls::2", `["java.util.ArrayList",[{"id":4,"stallName":"Old Boots"}]]`},
	}, []string{"many: true", `type_hint: "java.util.ArrayList"`, "order_by: price", `"sold DESC"`}, cmd("GET stalls::1")},
}

func newMarket(t *testing.T) *adopter {
	t.Helper()
	a := newAdopter(t, marketTables, marketRows)
	a.dsn += "?time_zone=%27%2B00:00%27"
	return a
}

// wantServed empties Redis, and has the rules give what the application had cached.
func (a *adopter) wantServed(yaml string, reads ...command) {
	a.t.Helper()
	want := a.redis.dial().pipeline(reads...)
	a.redis.do(cmd("FLUSHALL"))
	c := launch(a.t, strings.ReplaceAll(yaml, "mode: shadow", "mode: serve"), a.env...).ready().dial()
	for i, read := range reads {
		c.want(read, want[i])
	}
}

func TestInitMatchesEachKindOfCache(t *testing.T) {
	t.Parallel()
	a := newMarket(t)
	file := filepath.Join(t.TempDir(), "levee.yaml")
	own := "# Ours.\r\n" + strings.ReplaceAll(a.config(), "\n", "\r\n") + fmt.Sprintf("rules:\r\n- {name: kinds, key: 'kind:{id}', table: kinds, columns: [label]} # by hand\r\n"+
		"\r\n# The database.\r\nmysql: {dsn: %q, timeout: 20s}", a.dsn)
	check(t, os.WriteFile(file, []byte(own), 0o600))
	var reads []command
	for name, cache := range marketCaches {
		a.redis.dial().pipeline(cache.writes...)
		before, _ := os.ReadFile(file)
		if out, errs, status := a.run("init", "--config", file, "--table", cache.table, "--key", cache.key); status != 0 || !strings.HasPrefix(out, "# Added rule") {
			t.Fatalf("%s: init exited with %d: %s%s", name, status, out, errs)
		}
		after, _ := os.ReadFile(file)
		added := string(after[strings.Index(string(before), "\r\n# The database."):])
		wantPhrases(t, added, append(cache.want, "cached value")...)
		if strings.Contains(added, "In the rest") || strings.Contains(added, "could not") {
			t.Errorf("%s does not match:\n%s", name, added)
		}
		reads = append(reads, cache.read)
	}
	grown, _ := os.ReadFile(file)
	head, tail, _ := strings.Cut(own, "\r\n# The database.")
	if !strings.HasPrefix(string(grown), head) || !strings.HasSuffix(string(grown), tail+"\r\n") || strings.Contains(strings.ReplaceAll(string(grown), "\r\n", ""), "\n") {
		t.Errorf("init disturbed the file:\n%q", grown)
	}
	if _, errs, status := a.run("init", "--config", file, "--table", "member", "--key", "kind:{login}"); status != 1 || !strings.Contains(errs, "--key: overlaps rule kinds") {
		t.Errorf("for keys that a rule has, init exited with %d: %s", status, errs)
	}
	if out, _, _ := a.run("init", "--config", file); !strings.HasPrefix(out, "# No rule was added") || strings.Contains(out, "no rule:") {
		t.Errorf("with a rule for every key, init printed:\n%s", out)
	}
	a.wantServed(string(grown), append(reads, cmd("GET stall::404"))...)
}

func TestInitDiscoversRulesAndExplainsTheRest(t *testing.T) {
	onBothTopologies(t, func(t *testing.T) {
		a := newMarket(t)
		c := a.redis.dial()
		var reads []command
		for _, cache := range marketCaches {
			c.pipeline(cache.writes...)
			reads = append(reads, cache.read)
		}
		for i := range 30 {
			c.do(cmd("HSET login:token:%x nick someone", 0xabcdef0a1b2c+i*7919))
		}
		c.pipeline(cmd("SET lock:stall:1 1"), cmd("SET lock:stall:2 0"), cmd("XADD orders:new * a b"), command{"SET", "old::1", "\xac\xed\x00\x05sr"},
			command{"SET", "\xac\xed\x00\x05t\x00\x01k", "v"}, command{"SET", "card:1", `{"id":1,"stallName":"Green Tea","distance":12.5}`},
			command{"SET", "card:2", `{"id":2,"stallName":"Wild Rice","distance":7}`})

		meter := a.meter()
		yaml, errs, status := a.run("init", "--redis", a.redis.server.URL(), "--dsn", a.dsn, "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0")
		if status != 0 {
			t.Fatalf("init exited with %d: %s", status, errs)
		}
		for _, cache := range marketCaches {
			wantPhrases(t, yaml, append(cache.want, fmt.Sprintf("key: %q\n    table: %s\n", cache.key, cache.table))...)
		}
		wantPhrases(t, unwrapped(yaml), `"login:token:*" (30 keys) The keys look like logins`, `"lock:stall:*" (2 keys) The keys look like locks`,
			"No rule has the type stream", "in Java's serialisation", "not text: 1 key", `the text of only one column. To see a rule: --table "tb_stall" --key "card:{id}"`)
		if n := strings.Count(yaml, "mode: shadow"); n != len(marketCaches) || strings.Contains(yaml, "abcdef") || strings.Contains(yaml, "hunter2") {
			t.Errorf("init printed %d rules, a token or a secret:\n%s", n, yaml)
		}
		if writes := meter.statements().Matching(`^\s*(INSERT|UPDATE|DELETE|REPLACE|CREATE|ALTER)|(\)|LIMIT [1-9]\d*|LIMIT 0, [1-9]\d*) (FOR SHARE|LOCK IN)`); len(writes) > 0 {
			t.Errorf("init sent %q", writes)
		}
		a.wantServed(yaml, reads...)
	})
}

func TestInitNeedsOnlyTheRightToRead(t *testing.T) {
	t.Parallel()
	a := newMarket(t)
	for _, cache := range marketCaches {
		a.redis.dial().pipeline(cache.writes...)
	}
	a.redis.configure(cmd("ACL SETUSER reader on >look %%R~* +@read +@connection +info"))
	yaml, errs, status := a.run("init", "--redis", "redis://reader:look@"+a.redis.server.Addr, "--dsn", a.dsn)
	if n := strings.Count(yaml, "mode: shadow"); status != 0 || n != len(marketCaches) {
		t.Errorf("init exited with %d and printed %d rules: %s%s", status, n, errs, yaml)
	}
}

func TestInitSaysWhichFieldsDifferAndWhy(t *testing.T) {
	t.Parallel()
	a := newMarket(t)
	a.redis.do(command{"SET", "m:ada", `{"login":"ada","motto":"COUNT ON ME","pwdHash":"hunter2","visits":3}`})
	yaml := a.init(a.redis.server.URL(), "member", "m:{login}")
	wantPhrases(t, yaml, "gives 0 of the 1", `field "motto" has other contents (1 key)`, `field "visits" is a number in the cache, and missing from Levee`,
		`No column gives the fields ["visits"]`, "# - pwd_hash  # looks secret, but the application caches it")
	if strings.Contains(yaml, "hunter2") || strings.Contains(yaml, "COUNT") {
		t.Errorf("init printed a value:\n%s", yaml)
	}

	a.redis.do(command{"SET", "s:5", `{"id":5,"stall_name":"Gone"}`})
	wantPhrases(t, a.init(a.redis.server.URL(), "tb_stall", "s:{id}"), "has cached 1 of them", `# where: "deleted = 0"`)
	a.redis.do(command{"SET", "j:1", "\xac\xed\x00\x05sr"})
	wantPhrases(t, a.init(a.redis.server.URL(), "tb_stall", "j:{id}"), "in Java's serialisation")
}

func TestInitFindsTheFewRowsThatALargeTableHasCached(t *testing.T) {
	t.Parallel()
	a := newAdopter(t, shopTable, insertShops(1, 12_000, 1))
	newest := command{"RPUSH", "newest"}
	for id := 12_000; id > 11_995; id-- {
		newest = append(newest, shop(id).body())
	}
	a.redis.do(newest)
	wantPhrases(t, a.init(a.redis.server.URL(), "shop", "newest"), `order_by: "id DESC"`, "limit: 5", "gives 1 of the 1")
}

func TestInitWritesNoStringRuleForAHugeCollection(t *testing.T) {
	t.Parallel()
	a := newAdopter(t, shopTable, insertShops(1, 3, 1))
	all := command{"SADD", "all"}
	for id := range 10_001 {
		all = append(all, strconv.Itoa(id))
	}
	a.redis.do(all)
	if out, errs, status := a.run("init", "--redis", a.redis.server.URL(), "--dsn", a.dsn, "--table", "shop", "--key", "all"); status != 1 || !strings.Contains(errs, "too many to sample") {
		t.Errorf("init exited with %d: %s%s", status, errs, out)
	}
}

func TestInitTakesSentinelAndTLSSettings(t *testing.T) {
	t.Parallel()
	cert, port := testserver.NewCertificate(t), testserver.FreePort(t)
	a := newAdopter(t, shopTable, insertShops(1, 3, 1))
	a.redis = sentinelTopology(t, testserver.NewRedis(t, "--tls-port", port, "--tls-cert-file", cert.CertFile, "--tls-key-file", cert.KeyFile, "--tls-ca-cert-file", cert.CertFile))
	a.env = append(a.env, "SENTINEL_PASSWORD="+sentinelPassword)
	a.redis.do(command{"SET", "shop:1", shop(1).body()})
	for _, flags := range [][]string{
		{"--sentinel-master", testserver.SentinelMaster, "--sentinel-addrs", "127.0.0.1:" + testserver.FreePort(t) + "," + a.redis.sentinel.Addr, "--sentinel-password", sentinelPassword},
		{"--redis", "rediss://127.0.0.1:" + port, "--redis-ca", cert.CertFile, "--redis-cert", cert.CertFile, "--redis-key", cert.KeyFile},
	} {
		yaml, errs, status := a.run(append([]string{"init", "--dsn", a.dsn}, flags...)...)
		if status != 0 || strings.Contains(yaml, sentinelPassword) {
			t.Fatalf("init %s exited with %d: %s%s", flags, status, errs, yaml)
		}
		a.check(yaml, 0, "the same for 1 cached value")
	}
}

func TestInitDiscoversARarePatternAmongHundreds(t *testing.T) {
	t.Parallel()
	a := newMarket(t)
	writes := slices.Clone(marketCaches["Go's nulls under a UUID"].writes)
	for i := range 400 {
		for id := 1; id <= 2; id++ {
			writes = append(writes, cmd(`SET feature:%c%c:%d {"weight":%d}`, 'a'+i/20, 'a'+i%20, id, i), cmd("SET seen:%c%c:%d yes", 'a'+i/20, 'a'+i%20, 100+id))
		}
	}
	a.redis.dial().pipeline(writes...)
	meter := a.meter()
	wantPhrases(t, a.discover(), `key: "cache:member:id:{id}"`, `"feature:*:*" (800 keys)`, "too many patterns")
	if reads := meter.statements().Matching(`LIMIT 10001`); len(reads) > 10 {
		t.Errorf("init read the rows of %d keys, though only two have any", len(reads))
	}
}

func (a *adopter) discover() string {
	a.t.Helper()
	return a.init(a.redis.server.URL(), "", "")
}

func TestInitDiscoversNoRuleForLocksLoginsOrCounters(t *testing.T) {
	t.Parallel()
	a := newAdopter(t, `CREATE TABLE account (id INT PRIMARY KEY, api_token VARCHAR(20) UNIQUE, worker VARCHAR(20), credit INT)`,
		`INSERT INTO account VALUES (1, 'a1b2c3', 'first host', 70001), (2, 'd4e5f6', 'second host', 70002)`)
	a.redis.dial().pipeline(command{"SET", "jobLock:1", "first host"}, command{"SET", "block:1", "first host"}, cmd("MSET credit:1 70001 credit:2 70002"),
		cmd(`MSET auth:a1b2c3 {"credit":70001} auth:d4e5f6 {"credit":70002}`))
	yaml := a.discover()
	wantPhrases(t, unwrapped(yaml), `key: "block:{id}"`, "look like locks", "look like logins", "look like counters", `--key "credit:{id}"`)
	if strings.Count(yaml, "mode:") != 1 {
		t.Errorf("init printed:\n%s", yaml)
	}
	wantPhrases(t, unwrapped(a.init(a.redis.server.URL(), "account", "credit:{id}")), "look like counters", "mode: shadow")
}

// unwrapped puts comments on one line.
func unwrapped(yaml string) string {
	return strings.Join(strings.Fields(strings.ReplaceAll(yaml, "#", "")), " ")
}

func TestInitHidesNoRowsWithoutAWord(t *testing.T) {
	t.Parallel()
	a := newAdopter(t, `CREATE TABLE paste (id INT PRIMARY KEY, delete_at DATETIME);
		CREATE TABLE note (id INT PRIMARY KEY, post_id INT, approved INT, is_deleted CHAR(1) NOT NULL, KEY (post_id))`,
		`INSERT INTO paste VALUES (1, '2099-01-01'); INSERT INTO note VALUES (1, 7, 1, 'N'), (2, 7, 1, 'N'), (3, 7, 1, 'N'), (4, 7, 0, 'N'), (5, 7, 1, 'Y')`)
	wantPhrases(t, a.init(a.redis.server.URL(), "paste", "paste:{id}"), `# where: "delete_at IS NULL"`)
	a.redis.do(cmd(`SET notes:7 [{"id":1},{"id":2},{"id":3}]`))
	wantPhrases(t, a.init(a.redis.server.URL(), "note", "notes:{post_id}"), `  where: "is_deleted = 'N'"`, `The cached rows agree in ["approved"]`)
}

func TestInitRefusesFlagsThatAreProbablyMistakes(t *testing.T) {
	t.Parallel()
	a := newAdopter(t, shopTable, insertShops(1, 3, 1))
	a.redis.do(command{"SET", "shop:1", shop(1).body()})
	for _, key := range []string{"shop:*", "shop:%d", "shop:${id}", "shop:<id>", "shop:"} {
		if out, errs, status := a.run("init", "--redis", a.redis.server.URL(), "--dsn", a.dsn, "--table", "shop", "--key", key); status != 1 || !strings.Contains(errs, "--key: no key") {
			t.Errorf("for %s, init exited with %d: %s%s", key, status, errs, out)
		}
	}
	noDatabase := a.dsn[:strings.LastIndexByte(a.dsn, '/')+1]
	if out, errs, status := a.run("init", "--redis", a.redis.server.URL(), "--dsn", noDatabase); status != 1 || !strings.Contains(errs, "--dsn: the user sees no table") {
		t.Errorf("with no database, init exited with %d: %s%s", status, errs, out)
	}
}
