package e2e

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"levee/test/testserver"
)

// An adopter runs init and check on a stack, with the passwords in its environment.
type adopter struct {
	*stack

	env []string
}

func newAdopter(t *testing.T, setup ...string) *adopter {
	t.Helper()
	dependOnSources(t)
	s := newStack(t, setup...)
	return &adopter{s, []string{"MYSQL_PASSWORD=" + s.db.Password}}
}

func (a *adopter) run(args ...string) (stdout, stderr string, status int) {
	a.t.Helper()
	var out, errs strings.Builder
	levee := exec.Command(binary, args...)
	levee.Env = append(append(os.Environ(), "GORACE=atexit_sleep_ms=0"), a.env...)
	levee.Stdout, levee.Stderr = &out, &errs
	err := levee.Run()
	if levee.ProcessState == nil {
		a.t.Fatal(err)
	}
	return out.String(), errs.String(), levee.ProcessState.ExitCode()
}

func (a *adopter) init(redisURL, table, key string) string {
	a.t.Helper()
	yaml, errs, status := a.run("init", "--redis", redisURL, "--dsn", a.dsn, "--table", table, "--key", key, "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0")
	if status != 0 || errs != "" {
		a.t.Fatalf("init exited with %d: %s", status, errs)
	}
	return yaml
}

func (a *adopter) check(yaml string, wantStatus int, want ...string) string {
	a.t.Helper()
	file := filepath.Join(a.t.TempDir(), "levee.yaml")
	check(a.t, os.WriteFile(file, []byte(yaml), 0o600))
	out, errs, status := a.run("check", "--config", file)
	if status != wantStatus {
		a.t.Errorf("check exited with %d, want %d:\n%s%s", status, wantStatus, out, errs)
	}
	wantPhrases(a.t, out+errs, want...)
	return out + errs
}

func wantPhrases(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q is missing from:\n%s", phrase, text)
		}
	}
}

const (
	storeTable = `CREATE TABLE store (id BIGINT PRIMARY KEY, store_name VARCHAR(50) NOT NULL, open_hours VARCHAR(20),
		created_at DATETIME NOT NULL, note VARCHAR(20) NOT NULL DEFAULT 'internal', api_token CHAR(7) NOT NULL DEFAULT 'hunter2')`
	storeRows = `INSERT INTO store (id, store_name, open_hours, created_at) VALUES
		(1, 'Tea', '9-5', '2024-01-01 08:00:00'), (2, 'Rice', NULL, '2024-07-01 08:00:00'), (3, 'Figs', NULL, '2024-01-01 08:00:01')`
)

func TestAdoptionNeedsNoHandEdits(t *testing.T) {
	t.Parallel()
	a := newAdopter(t, storeTable, storeRows)
	java := func(row string) string {
		return fmt.Sprintf(`{"expireTime":%d,"data":%s}`, time.Now().Add(19*time.Minute).UnixMilli(), row)
	}
	first := java(`{"createdAt":1704067200000,"id":1,"openHours":"9-5","storeName":"Tea"}`)
	a.redis.do(command{"SET", "store:1", first, "EX", "3600"})
	a.redis.do(command{"SET", "store:2", java(`{"createdAt":1719792000000,"id":2,"storeName":"Rice"}`), "EX", "3600"})
	a.redis.do(command{"SET", "store:404", "", "EX", "120"})
	a.redis.do(command{"SET", "store:list", "not a row"})

	a.redis.do(cmd("CONFIG RESETSTAT"))
	meter := a.meter()
	yaml := a.init(a.redis.server.URL(), "store", "store:{id}")
	wantPhrases(t, yaml, "mode: shadow", "${MYSQL_PASSWORD}", "# - api_token  # looks secret", "# - note", "ttl: 20m", `reply: ""`, "ttl: 2m")
	a.check(yaml, 0, "the same for 3 cached values", "a load uses an index", "warn  the user in mysql.dsn may not read the binlog")
	if writes := meter.statements().Matching(`^\s*(INSERT|UPDATE|DELETE|REPLACE|CREATE|ALTER)`); len(writes) > 0 {
		t.Errorf("init and check sent %q", writes)
	}
	for line := range strings.Lines(a.redis.do(cmd("INFO commandstats")).body()) {
		if name, _, ok := strings.Cut(strings.TrimPrefix(line, "cmdstat_"), ":"); ok &&
			!slices.Contains(strings.Fields("config|resetstat hello command info ping acl|dryrun acl|whoami acl|getuser command|info scan type pttl pexpiretime strlen get select eval evalsha"), name) {
			t.Errorf("init and check sent %s to Redis", name)
		}
	}

	levee := launch(t, yaml, a.env...).ready()
	c := levee.dial()
	c.want(cmd("GET store:3"), null)
	eventually(t, "shadow has compared a hit", func() bool {
		c.want(cmd("GET store:1"), bulk(first))
		return levee.metric(`levee_audits_total{result="same",rule="store"}`) > 0
	})
	if n := levee.metric(`levee_audits_total{result="differs",rule="store"}`); n != 0 {
		t.Errorf("shadow found %d differences", n)
	}
	c.want(cmd("EXISTS store:3"), integer(0))
	levee.Kill()

	levee = launch(t, strings.Replace(yaml, "mode: shadow", "mode: serve", 1), a.env...).ready()
	c = levee.dial()
	filled := c.do(cmd("GET store:3"))
	wantPhrases(t, filled.body(), `{"data":{"createdAt":1704067201000,"id":3,"storeName":"Figs"},"expireTime":`)
	c.want(cmd("GET store:405"), bulk(""))
	levee.Signal(syscall.SIGTERM)
	levee.Wait()

	a.redis.wantCached("store:3", filled)
	a.redis.wantCached("store:1", bulk(first))
}

func TestInitInfersTheFormat(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ one, two, want string }{
		"summer time":  {`{"id":1,"created_at":1704092400}`, `{"id":2,"created_at":1719813600}`, `zone: "Europe/Berlin"`},
		"sql times":    {`{"createdAt":"2024-01-01 08:00:00"}`, `{"createdAt":"2024-07-01 08:00:00"}`, "time: sql"},
		"offsets":      {`{"created_at":"2024-01-01T08:00:00+05:45"}`, `{"created_at":"2024-07-01T08:00:00+05:45"}`, `zone: "+05:45"`},
		"kept nulls":   {`{"id":1,"open_hours":"9-5"}`, `{"id":2,"open_hours":null}`, "nulls: keep"},
		"one column":   {"Tea", "Rice", "column: store_name"},
		"cluster/rows": {`[{"id":1,"openHours":"9-5"}]`, `[{"id":2}]`, "many: true"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := newAdopter(t, storeTable, storeRows)
			a.redis.do(command{"SET", "store:1", test.one})
			a.redis.do(command{"SET", "store:2", test.two})
			yaml := a.init(a.redis.server.URL(), "store", "store:{id}")
			wantPhrases(t, yaml, test.want, "gives 2 of the 2")
			a.check(yaml, 0, "the same for 2 cached values")
		})
	}
}

func TestInitNamesTheWrongFlag(t *testing.T) {
	t.Parallel()
	a := newAdopter(t, storeTable)
	for flag, want := range map[string]string{
		"--table=stor": "did you mean store?", "--key=store:{id": "--key: ", "--key=": "go together", "--mysql-ca=none.pem": "--mysql-ca: cannot read",
		"--sentinel-master=main": "--sentinel-addrs: missing", "--config=levee.yaml": "leave out the flags", "--listen=x": "--listen: ", "--key=s:{idd}": "did you mean id?",
		"--dsn=mysql://app:hunter2@localhost/db": "--dsn: is a URL", "--redis=http://:hunter2@localhost": "--redis: ",
	} {
		out, errs, status := a.run("init", "--redis", a.redis.server.URL(), "--dsn", a.dsn, "--table=store", "--key=store:{id}", flag)
		if status != 1 || out != "" || !strings.Contains(errs, want) || strings.Contains(errs, "hunter2") {
			t.Errorf("%s: got status %d, %q and %q, want %q", flag, status, out, errs, want)
		}
	}
}

func TestCheckTellsFailuresFromWarnings(t *testing.T) {
	t.Parallel()
	a := newAdopter(t, storeTable, storeRows)
	const rule = `name: store, key: "store:{id}", table: store, `
	a.redis.do(command{"SET", "store:1", `{"id":"1","api_token":"hunter3"}`})
	out := a.check(a.config(rule+`columns: "*"`), 0, `"api_token" looks secret`, `field "api_token" has other contents`,
		`field "id" is a string in the cache, and a number from Levee`, `field "note" is missing in the cache`)
	if strings.Contains(out, "hunter") {
		t.Errorf("check printed a secret:\n%s", out)
	}
	a.check(a.config(rule+`query: "SELECT s.id, COUNT(*) AS n FROM store s JOIN store t ON t.note = s.note WHERE s.id = :id GROUP BY s.id"`), 0, "warn  each load reads all of t")
	a.check(a.config(rule+`columns: [id, stor_name]`), 1, "FAIL  columns:", "did you mean store_name?")
	a.check(a.config(`name: n, key: "n:{note}", table: store, many: true, columns: [id]`), 1, "FAIL  each load reads the whole table", "ADD INDEX (`note`)")
	a.check(a.config(rule+"columns: [id], db: 99"), 1, "FAIL  Redis has no database 99")

	a.budgets += ", binlog: required"
	a.check(a.config(rule+"columns: [id]"), 1, "FAIL  the user in mysql.dsn may not read the binlog", "fix: run GRANT REPLICATION")
	a.db.Grant(t, "REPLICATION SLAVE, REPLICATION CLIENT ON *.*")
	a.check(a.config(rule+"columns: [id]"), 0, "ok    can be followed")

	a.redis.do(cmd("CONFIG SET maxmemory-policy allkeys-lru"))
	a.check(a.config(rule+"columns: [id], write: behind"), 1, "FAIL  the eviction policy allkeys-lru")
	a.redis.do(cmd("ACL SETUSER default -evalsha"))
	a.check(a.config(rule+"columns: [id]"), 1, "fix: run ACL SETUSER default ~levee:* ~store:* +evalsha\n")
}

func TestCheckRefusesAReplica(t *testing.T) {
	t.Parallel()
	a := &adopter{stack: newStackOn(t, testserver.NewMySQL(t), shopTable, insertShops(1, 3, 1))}
	a.exec("SET GLOBAL read_only = ON")
	a.check(a.config(shopRule), 1, "FAIL  the server is read-only")
	if a.db.Server.MariaDB {
		a.exec("CHANGE MASTER TO MASTER_HOST = '127.0.0.1'")
		a.db.Grant(t, "REPLICA MONITOR ON *.*")
	} else {
		a.exec("CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1'")
		a.db.Grant(t, "REPLICATION CLIENT ON *.*")
	}
	a.check(a.config(shopRule), 1, "FAIL  the server is a replica")
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	const password = `p#a$s@s:w/o r%d${X}`
	a := newAdopter(t, shopTable, insertShops(1, 3, 1))
	var host string
	check(t, a.db.Admin.QueryRow("SELECT host FROM mysql.user WHERE user = ?", a.db.Name).Scan(&host))
	a.exec(fmt.Sprintf("ALTER USER '%s'@'%s' IDENTIFIED BY '%s'", a.db.Name, host, password))
	a.dsn = strings.Replace(a.dsn, ":"+a.db.Password+"@", ":"+password+"@", 1)
	a.redis.do(command{"CONFIG", "SET", "requirepass", password})
	a.env = []string{"MYSQL_PASSWORD=" + password, "REDIS_PASSWORD=" + password}

	clean := a.init("redis://:"+password+"@"+a.redis.server.Addr, "shop", "shop:{id}")
	wantPhrases(t, clean, ":${MYSQL_PASSWORD}@", ":${REDIS_PASSWORD}@", "mode: serve")
	if strings.Contains(clean, "p#a") || strings.Contains(clean, "p%23a") {
		t.Errorf("init printed a password:\n%s", clean)
	}
	for _, spelling := range []string{url.UserPassword("", password).String(), ":${REDIS_PASSWORD}"} {
		if got := a.init("redis://"+spelling+"@"+a.redis.server.Addr, "shop", "shop:{id}"); got != clean {
			t.Errorf("with %s, init printed:\n%s", spelling, got)
		}
	}

	want := a.check(clean, 0)
	saved := "\uFEFF" + strings.ReplaceAll(strings.Replace(clean, "mysql:\n", "max_clients: '100'\nmysql:\n  max_conns: \"8\"\n  timeout: \"20s\"\n", 1), "\n", "\r\n")
	a.check(saved, 0, want[strings.LastIndex(want, "Binlog"):], "ok    the Redis user may fill these keys")
	c := launch(t, saved, a.env...).ready().dial()
	c.do(command{"AUTH", password})
	c.want(getShop(1), shop(1))

	a.check(strings.Replace(clean, "${REDIS_PASSWORD}", "p#a$s", 1), 1, "redis.url", "percent-encode")
	a.env = []string{"MYSQL_PASSWORD=hunter2", "REDIS_PASSWORD=hunter2"}
	if out := a.check(clean, 1, "WRONGPASS", "MySQL refused the login"); strings.Contains(out, "hunter2") {
		t.Errorf("check printed a password:\n%s", out)
	}
}
