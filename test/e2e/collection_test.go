package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"levee/test/testserver"
)

// Each shop has some items. Every type has a rule on them, under the key TYPE:{{s}}:SHOP, in one
// slot. The hash is of the item whose ID is the shop's. The rules are named shop, as
// follow expects.
const itemTable = "CREATE TABLE item (id INT PRIMARY KEY, shop_id INT NOT NULL, name VARCHAR(20), sold DECIMAL(8, 2), x DOUBLE, y DOUBLE, INDEX (shop_id))"

// A shape is a rule, and what it needs of a test.
type shape struct {
	kind, rule string
	// whole is the read that shows the items' names.
	whole string
}

func shapes() []shape {
	on := func(kind, settings string) string {
		return fmt.Sprintf(`key: "%[1]s:{{s}}:{shop_id}", type: %[1]s, table: item, %s`, kind, settings)
	}
	return []shape{
		{"hash", `key: "hash:{{s}}:{id}", type: hash, table: item, columns: [name, sold]`, "HGETALL %s"},
		{"list", on("list", "value: {column: name}, order_by: sold DESC"), "LRANGE %s 0 -1"},
		{"set", on("set", "value: {column: name}"), "SMEMBERS %s"},
		{"zset", on("zset", "value: {column: name, score: sold}"), "ZRANGE %s 0 -1"},
		{"geo", on("geo", "value: {column: name, lon: x, lat: y}"), "GEOSEARCH %s FROMLONLAT 0 0 BYRADIUS 30000 km"},
	}
}

func (h shape) key(shop int) string { return fmt.Sprintf("%s:{s}:%d", h.kind, shop) }

func (h shape) read(shop int) command { return cmd(h.whole, h.key(shop)) }

// forEachShape runs a test on a table in which shop 1 has one item, named old.
func forEachShape(t *testing.T, test func(t *testing.T, s *stack, h shape, rule string)) {
	t.Parallel()
	fieldPerRow := shape{"fields", `key: "fields:{{s}}:{shop_id}", type: hash, table: item, value: {field: name, column: sold}`, "HGETALL %s"}
	for _, h := range append(shapes(), fieldPerRow) {
		t.Run(h.kind, func(t *testing.T) {
			t.Parallel()
			test(t, newStack(t, itemTable, "INSERT INTO item VALUES (1, 1, 'old', 1, 2, 3)"), h, "name: shop, "+h.rule)
		})
	}
}

func (c *client) wantName(read command, name string) {
	c.t.Helper()
	if got := c.do(read); !slices.Contains(got.elements(), bulk(name)) || len(got.elements()) > 4 {
		c.t.Errorf("%s: got %q, want %s", read, got, name)
	}
}

const renameItem = "UPDATE item SET name = 'new' WHERE id = 1"

func TestStampedeOnAnyTypeCostsOneLoad(t *testing.T) {
	forEachShape(t, func(t *testing.T, s *stack, h shape, rule string) {
		gate := s.gate()
		instances := []*instance{s.serve(rule), s.serve(rule)}
		sql, hold := s.meter(), gate.Hold("old")
		var readers sync.WaitGroup
		for _, c := range forIDs(1, 40, func(n int) *client { return instances[n%2].dial() }) {
			readers.Go(func() { c.wantName(h.read(1), "old") })
		}
		hold.Wait(t)
		hold.Release()
		readers.Wait()
		sql.wantLoads(1)
		s.redis.dial().wantName(h.read(1), "old")
	})
}

func TestDeleteDuringALoadOfAnyTypeLeavesNoOldRow(t *testing.T) {
	forEachShape(t, func(t *testing.T, s *stack, h shape, rule string) {
		gate := s.gate()
		l, hold := s.serve(rule), gate.Hold("old")
		early, c := l.dial(), l.dial()
		early.send(h.read(1))
		hold.Wait(t)
		s.exec(renameItem)
		c.do(cmd("DEL %s", h.key(1)))
		hold.Release()
		early.receive()
		c.wantName(h.read(1), "new")
	})
}

func TestDeleteBeforeCommitOfAnyTypeLeavesNoOldRow(t *testing.T) {
	forEachShape(t, func(t *testing.T, s *stack, h shape, rule string) {
		c := s.serve(rule).dial()
		c.wantName(h.read(1), "old")
		tx := s.uncommitted(renameItem)
		c.want(cmd("DEL %s", h.key(1)), integer(1))
		c.wantName(h.read(1), "old")
		check(t, tx.Commit())
		c.wantName(h.read(1), "new")
		if scratch := s.redis.do(cmd("KEYS levee:scratch:*")); scratch != array() {
			t.Errorf("Redis still has %q", scratch)
		}
	})
}

func TestLogAndSweepsAndStrongReadsServeEveryType(t *testing.T) {
	forEachShape(t, func(t *testing.T, s *stack, h shape, rule string) {
		l := s.follow(rule + ", consistency: strong")
		c := l.dial()
		for n := range 20 {
			s.exec("UPDATE item SET name = ?", n)
			c.wantName(h.read(1), fmt.Sprint(n))
		}
		eventually(t, "it is cached", func() bool { c.do(h.read(1)); return s.redis.do(cmd("EXISTS %s", h.key(1))) == integer(1) })
		c.want(cmd("LEVEE.SWEEP shop"), ok)
		l.awaitSweep()
		s.redis.dial().wantName(h.read(1), "19")
		if got := c.do(cmd("LEVEE.EXPLAIN %s", h.key(1))); got.field("cache") != bulk("cached") || got.field("database") != bulk("same") {
			t.Errorf("EXPLAIN gives %q", got)
		}

		s.unlogged(renameItem)
		c.want(cmd("LEVEE.SWEEP shop"), ok)
		c.wantName(h.read(1), "new")
		s.exec("TRUNCATE item")
		c.want(h.read(1), array())
		s.exec("INSERT INTO item VALUES (1, 1, 'again', 1, 2, 3)")
		c.wantName(h.read(1), "again")
	})
}

func TestEveryTypeIsWarmedAndShadowed(t *testing.T) {
	forEachShape(t, func(t *testing.T, s *stack, h shape, rule string) {
		s.serve(rule + `, warm: "SELECT 1"`).Kill()
		s.redis.dial().wantName(h.read(1), "old")

		s.exec(renameItem + "; INSERT INTO item VALUES (2, 2, 'other', 1, 2, 3)")
		l := s.serve(rule + ", mode: shadow")
		c := l.dial()
		c.wantName(h.read(1), "old")
		c.want(h.read(2), array())
		eventually(t, "both reads are judged", func() bool {
			return l.metric(`levee_audits_total{result="differs",rule="shop"}`) == 1 && l.metric(`levee_shadow_misses_total{outcome="loaded",rule="shop"}`) == 1
		})
		(&adopter{stack: s}).check(s.config(rule), 0, "Levee would differ for 1 of 1")
	})
}

func newSets(t *testing.T) (*stack, *instance) {
	t.Helper()
	s := newStack(t, itemTable, "INSERT INTO item (id, shop_id, name) VALUES (1, 1, 'a'), (2, 1, 'b'), (3, 2, 'b')")
	return s, s.serve(`name: shop, key: "set:{{s}}:{shop_id}", type: set, table: item, value: {column: name}, ids: {shop_id: {max: 100}}`)
}

func TestWriteOfACollectionActsAsADelete(t *testing.T) {
	onBothTopologies(t, func(t *testing.T) {
		s, l := newSets(t)
		c, size := l.dial(), cmd("SCARD set:{s}:1")
		c.want(cmd("SADD set:{s}:1 z"), integer(1))
		c.want(size, integer(2))
		got := c.pipeline(cmd("MULTI"), cmd("DEL set:{s}:1"), cmd("SADD set:{s}:1 y z"), cmd("EXPIRE set:{s}:1 99"), size, cmd("EXEC"))
		if got[5] != array(integer(1), integer(2), integer(0), integer(2)) {
			t.Errorf("EXEC gives %q", got[5])
		}
		c.pipeline(cmd("SADD {s}mine z"), cmd("SUNIONSTORE set:{s}:1 {s}mine"), cmd("SET set:{s}:2 text"))
		c.want(cmd("SINTER set:{s}:1 set:{s}:2"), array(bulk("b")))
		for _, refused := range []command{{"EVAL", "return 1", "1", "set:{s}:1"}, cmd("RENAME {s}mine set:{s}:1"), cmd("BLPOP set:{s}:1 1")} {
			wantLeveeError(t, c.do(refused))
		}
		c.wantPrefix(cmd("SMEMBER set:{s}:1"), "-ERR unknown command")
		if got := c.pipeline(cmd("MULTI"), cmd("SADD set:{s}:1"), cmd("EXEC"))[2]; !got.startsWith("-EXECABORT") {
			t.Errorf("EXEC gives %q", got)
		}
		s.redis.do(cmd("RPUSH set:{s}:3 job"))
		c.want(cmd("RPUSH set:{s}:3 next"), integer(2))
		c.want(cmd("LLEN set:{s}:3"), integer(2))

		c.want(cmd("SADD set:{s}:101 mine"), integer(1))
		s.redis.dial().want(cmd("SMEMBERS set:{s}:101"), array(bulk("mine")))
	})
}

func TestNoReaderSeesWhatAWriteHasMadeFromNothing(t *testing.T) {
	t.Parallel()
	_, l := newSets(t)
	writer, reader := l.dial(), l.dial()
	for range 100 {
		writer.send(cmd("DEL set:{s}:1"), cmd("SADD set:{s}:1 z"))
		reader.want(cmd("SMISMEMBER set:{s}:1 a z"), array(integer(1), integer(0)))
		writer.receive()
		writer.receive()
	}
}

func TestCollectionsObeyACLsAndWatch(t *testing.T) {
	t.Parallel()
	s, l := newSets(t)
	s.redis.configure(cmd("ACL SETUSER reader on >pw ~set:{s}:1 +scard +sinter +eval +multi +exec"))
	c, sql := l.dial(), s.meter()
	c.want(cmd("AUTH reader pw"), ok)
	c.wantPrefix(cmd("SCARD set:{s}:2"), "-NOPERM")
	c.wantPrefix(cmd("SINTER set:{s}:1 set:{s}:2"), "-NOPERM")
	c.wantPrefix(cmd("SADD set:{s}:1 z"), "-NOPERM")
	if got := c.pipeline(cmd("MULTI"), cmd("SADD set:{s}:1 z"), cmd("EXEC"))[2]; !got.startsWith("-EXECABORT") {
		t.Errorf("EXEC gives %q", got)
	}
	sql.wantLoads(0)
	c.want(cmd("SCARD set:{s}:1"), integer(2))

	c = l.dial()
	c.want(cmd("WATCH set:{s}:2"), ok)
	c.want(cmd("SCARD set:{s}:2"), integer(1))
	if got := c.pipeline(cmd("MULTI"), cmd("PING"), cmd("EXEC"))[2]; got != array(pong) {
		t.Errorf("EXEC gives %q", got)
	}
}

func TestReadOfSeveralKeysSeesItsTransactionsWrites(t *testing.T) {
	onBothTopologies(t, func(t *testing.T) {
		s, l := newSets(t)
		c := l.dial()
		intersect := func(shop int) reply {
			got := c.pipeline(cmd("MULTI"), cmd("SADD {s}tmp a"), cmd("SINTER set:{s}:%d {s}tmp", shop), cmd("DEL {s}tmp"), cmd("EXEC"))
			return got[4].elements()[1]
		}
		if cold, warm, absent := intersect(1), intersect(1), intersect(9); cold != array(bulk("a")) || warm != cold || absent != array() {
			t.Errorf("got %q, %q and %q", cold, warm, absent)
		}
		tx := s.uncommitted("UPDATE item SET name = 'a' WHERE id = 3")
		wantLeveeError(t, intersect(2))
		check(t, tx.Rollback())
	})
}

func TestReadsOfOneBatchShareAScratchCopy(t *testing.T) {
	t.Parallel()
	s, l := newSets(t)
	c := l.dial()
	c.want(cmd("WATCH other"), ok)
	for _, got := range c.pipeline(slices.Repeat([]command{cmd("SINTERCARD 2 set:{s}:1 set:{s}:1")}, 50)...) {
		if got != integer(2) {
			t.Fatalf("got %q", got)
		}
	}
	// The pipeline may have arrived in a few pieces.
	if copies := regexp.MustCompile(`cmdstat_sadd:calls=(\d+)`).FindStringSubmatch(s.redis.do(cmd("INFO commandstats")).body())[1]; len(copies) > 1 {
		t.Errorf("%s copies", copies)
	}
}

func TestColdHashIsAnsweredFromItsRow(t *testing.T) {
	t.Parallel()
	s := newShops(t, 2)
	s.redis = &topology{t: t, server: testserver.NewRedis(t)}
	c := s.serve(shopRule + ", type: hash").dial()
	first := c.do(cmd("HGETALL shop:1"))
	c.want(cmd("HGETALL shop:99"), array())
	if looks := count(t, dial(t, s.redis.server.Addr), "commandstats", "cmdstat_pexpiretime:calls="); looks > 0 {
		t.Errorf("the reads were run again, between %d looks at their keys", looks)
	}
	c.want(cmd("EXISTS shop:1"), integer(1))
	c.want(cmd("HGETALL shop:1"), first)
}

func TestCollectionIsReadWhileRedisIsFull(t *testing.T) {
	t.Parallel()
	s, l := newSets(t)
	c := l.dial()
	c.want(cmd("SCARD set:{s}:2"), integer(1))
	s.redis.configure(cmd("CONFIG SET maxmemory 1"))
	sql := s.meter()
	c.want(cmd("SISMEMBER set:{s}:2 a"), integer(0))
	sql.wantLoads(0)
	c.want(cmd("SINTER set:{s}:1 set:{s}:2"), array(bulk("b")))
}

func TestKeyWithTooManyRowsFailsAlone(t *testing.T) {
	t.Parallel()
	var rows []string
	for id := range 20_001 {
		rows = append(rows, fmt.Sprintf("(%d, %d, 'n%[1]d')", id, min(id/10_000, 1)+1))
	}
	s := newStack(t, itemTable, "INSERT INTO item (id, shop_id, name) VALUES "+strings.Join(rows, ", "))
	c := s.serve(`name: shop, key: "list:{shop_id}", type: list, table: item, value: {column: name}`).dial()
	got := c.pipeline(cmd("LLEN list:1"), cmd("LLEN list:2"), cmd("LINDEX list:1 -1"))
	if got[0] != integer(10_000) || !strings.Contains(string(got[1]), "max_rows") || got[2] != bulk("n9999") {
		t.Errorf("got %q", got)
	}
}

// The hand-built keys of a differential test.
type item struct {
	id, shop   int
	name, sold string
	x, y       float64
}

func randomItems(r *rand.Rand) (items []item) {
	for shop := 1; shop <= 4; shop++ { // shops 5 and 6 have none
		for n, name := range r.Perm(12)[:1+r.IntN(11)] {
			id := 100*shop + n
			if n == 0 {
				id = shop
			}
			items = append(items, item{id, shop, fmt.Sprint("n", name), fmt.Sprintf("%d.%02d", r.IntN(9), 25*r.IntN(4)), r.Float64()*20 - 10, r.Float64()*20 - 10})
		}
	}
	return items
}

func buildByHand(c *client, items []item) {
	bySold := slices.Clone(items)
	slices.SortFunc(bySold, func(a, b item) int { return cmp.Or(strings.Compare(b.sold, a.sold), a.id-b.id) })
	for i, it := range items {
		if it.id == it.shop {
			c.do(cmd("HSET hash:{s}:%d name %s sold %s", it.shop, it.name, it.sold))
		}
		c.pipeline(cmd("RPUSH list:{s}:%d %s", bySold[i].shop, bySold[i].name), cmd("SADD set:{s}:%d %s", it.shop, it.name),
			cmd("ZADD zset:{s}:%d %s %s", it.shop, it.sold, it.name), cmd("GEOADD geo:{s}:%d %v %v %s", it.shop, it.x, it.y, it.name))
	}
}

// randomRead replaces K by a key of the command's type, M by a member and N by a small number.
func randomRead(r *rand.Rand) command {
	reads := map[string][]string{
		"hash": {"HGETALL K", "HGET K name", "HGET K none", "HMGET K sold none", "HLEN K", "HEXISTS K sold", "HKEYS K", "HVALS K", "HSTRLEN K name", "HSCAN K 0 MATCH s*", "LLEN K"},
		"list": {"LLEN K", "LRANGE K N N", "LINDEX K N", "LPOS K M", "LPOS K M COUNT 0", "LINDEX K x", "SORT_RO K ALPHA", "SORT K ALPHA DESC"},
		"set":  {"SMEMBERS K", "SCARD K", "SISMEMBER K M", "SMISMEMBER K M M", "SINTER K K", "SUNION K K {s}mine", "SDIFF K K", "SDIFF {s}mine K", "SINTERCARD 2 K K"},
		"zset": {
			"ZRANGE K N N WITHSCORES", "ZREVRANGE K 0 N", "ZSCORE K M", "ZMSCORE K M M", "ZRANK K M", "ZREVRANK K M", "ZCARD K", "ZCOUNT K N N",
			"ZRANGEBYSCORE K N +inf LIMIT 0 2", "ZUNION 2 K K WITHSCORES", "ZINTER 2 K set:{s}:1", "ZDIFF 2 K K", "ZSCAN K 0",
		},
		"geo": {"GEOPOS K M M", "GEODIST K M M km", "GEOHASH K M", "GEOSEARCH K FROMLONLAT N N BYRADIUS 900 km ASC WITHDIST WITHCOORD", "GEOSEARCH K FROMMEMBER M BYBOX 900 900 km ASC", "ZSCORE K M",
			"GEORADIUS K N N 900 km ASC", "GEORADIUSBYMEMBER K M 900 km ASC"},
	}
	h := shapes()[r.IntN(len(reads))]
	read := cmd("%s", reads[h.kind][r.IntN(len(reads[h.kind]))])
	for i, word := range read {
		read[i] = cmp.Or(map[string]string{"K": h.key(1 + r.IntN(6)), "M": fmt.Sprint("n", r.IntN(12)), "N": fmt.Sprint(r.IntN(9) - 3)}[word], word)
	}
	return read
}

// unordered sorts the members of a plain set, whose order differs from one Redis to the next.
func unordered(read command, got reply) reply {
	if !slices.Contains([]string{"SMEMBERS", "SINTER", "SUNION", "SDIFF"}, read[0]) || got.startsWith("-") {
		return got
	}
	return got[:1] + array(slices.Sorted(slices.Values(("*" + got[1:]).elements()))...)
}

func TestEveryReadAnswersAsIfItsKeysHadAlwaysBeenThere(t *testing.T) {
	onBothTopologies(t, func(t *testing.T) {
		r, s := rand.New(rand.NewPCG(17, 0)), newStack(t, itemTable)
		items, oracle := randomItems(r), dial(t, testserver.NewRedis(t).Addr)
		for _, it := range items {
			s.exec("INSERT INTO item VALUES (?, ?, ?, ?, ?, ?)", it.id, it.shop, it.name, it.sold, it.x, it.y)
		}
		buildByHand(oracle, items)
		var rules, keys []string
		for _, h := range shapes() {
			rules, keys = append(rules, "name: "+h.kind+", "+h.rule), append(keys, forIDs(1, 6, h.key)...)
		}
		c, direct := s.serve(rules...).dial(), s.redis.dial()
		for _, each := range []*client{c, oracle} {
			each.do(cmd("SADD {s}mine n1 n2 z"))
		}

		compare := func(state string, prepare func()) {
			for range 120 {
				prepare()
				reads := forIDs(0, r.IntN(3), func(int) command { return randomRead(r) })
				sent, inMulti := reads, r.IntN(5) == 0
				if inMulti {
					sent = slices.Concat([]command{cmd("MULTI")}, reads, []command{cmd("EXEC")})
				}
				got, want := c.pipeline(sent...), oracle.pipeline(sent...)
				if inMulti {
					got, want = got[len(got)-1].elements(), want[len(want)-1].elements()
				}
				for i, read := range reads {
					if unordered(read, got[i]) != unordered(read, want[i]) {
						t.Fatalf("%s, in %q: %s gives %q, want %q", state, sent, read, got[i], want[i])
					}
				}
			}
		}
		evict := func() { direct.do(append(cmd("DEL"), keys...)) }
		for _, protocol := range []int{2, 3} {
			c.do(cmd("HELLO %d", protocol))
			oracle.do(cmd("HELLO %d", protocol))
			compare("cold", evict)
			compare("warm", func() {})
			compare("expired", func() {
				direct.pipeline(forIDs(0, len(keys)-1, func(i int) command { return cmd("PEXPIRE %s 1", keys[i]) })...)
				time.Sleep(time.Duration(r.IntN(2000)) * time.Microsecond)
			})
			tx := s.uncommitted("UPDATE item SET name = 'uncommitted'")
			compare("locked", evict)
			check(t, tx.Rollback())
		}
	})
}
