package soak

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"levee/test/testserver"
)

const (
	instances        = 3
	maxQPS, maxConns = 500, 6

	configuration = `{listen: "127.0.0.1:0", admin: "127.0.0.1:0", redis: {url: "redis://%s", timeout: 900ms},
mysql: {dsn: %q, max_qps: %d, max_conns: %d},
rules: [
  {name: plain, key: "plain:{id}", table: item, value: {column: version}, index: {rebuild: 7s}},
  {name: stale, key: "stale:{id}", table: item, value: {column: version}, ttl: 200ms, stale: 1m}]}`
)

// A site is the servers, with a fault proxy between each instance and each of them.
type site struct {
	t      *testing.T
	binary string
	redis  *testserver.Redis
	mysql  *testserver.MySQL
	db     *testserver.Database
	slots  [instances]*instanceSlot
}

// An instanceSlot is the place of one instance, which outlasts its processes.
type instanceSlot struct {
	toRedis, toMySQL *testserver.Proxy
	file, admin      string
	process          *testserver.Process
	client           atomic.Pointer[redis.Client]
}

func newSite(t *testing.T) *site {
	t.Helper()
	s := &site{t: t, binary: filepath.Join(t.TempDir(), "levee"), redis: testserver.NewRedis(t), mysql: testserver.NewMySQL(t)}
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", s.binary, "levee").CombinedOutput(); err != nil {
		t.Fatalf("build levee: %v\n%s", err, out)
	}
	var err error
	s.db, err = s.mysql.CreateDatabase()
	s.must(err)
	t.Cleanup(s.db.Close)
	s.db.Admin.SetMaxIdleConns(2 * hotRows)
	s.db.Exec(t, "CREATE TABLE item (id BIGINT PRIMARY KEY, version INT NOT NULL)")
	s.db.Grant(t, "REPLICATION SLAVE, REPLICATION CLIENT ON *.*")
	for id := range hotRows {
		s.db.Exec(t, "INSERT INTO item VALUES (?, 1)", id)
	}
	for i := range s.slots {
		p := &instanceSlot{toRedis: testserver.NewProxy(t, s.redis.Addr), toMySQL: testserver.NewProxy(t, s.mysql.Addr), file: filepath.Join(t.TempDir(), "levee.yaml")}
		s.must(os.WriteFile(p.file, fmt.Appendf(nil, configuration, p.toRedis.Addr, s.db.DSNVia(p.toMySQL.Addr), maxQPS, maxConns), 0o600))
		s.slots[i] = p
		s.start(p)
		t.Cleanup(func() { s.kill(p) })
	}
	return s
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) start(p *instanceSlot) {
	s.t.Helper()
	var err error
	p.process, err = testserver.StartProcess(exec.Command(s.binary, "serve", "--config", p.file))
	s.must(err)
	match, err := p.process.WaitForLog(`msg=listening listen=(\S+) admin=(\S+)\s`)
	s.must(err)
	p.admin = match[2]
	p.client.Store(redis.NewClient(&redis.Options{
		Addr: match[1], MaxRetries: -1, DialerRetries: 1, ReadTimeout: 3 * time.Second, PoolSize: 2 * (readers + hotRows),
	}))
}

// kill fails the test if the instance had stopped or panicked by itself.
func (s *site) kill(p *instanceSlot) {
	if log := p.process.Log(); p.process.Exited() || regexp.MustCompile(`panic|fatal error`).MatchString(log) {
		s.t.Errorf("an instance broke down:\n%s", log[max(0, len(log)-5000):])
	}
	p.process.Kill()
	_ = p.client.Load().Close()
}

func (s *site) metric(p *instanceSlot, name string) int {
	s.t.Helper()
	response, err := http.Get("http://" + p.admin + "/metrics")
	s.must(err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	s.must(err)
	value, err := strconv.ParseFloat(string(regexp.MustCompile(`(?m)^` + name + ` (\S+)$`).FindSubmatch(page)[1]), 64)
	s.must(err)
	return int(value)
}

// questions returns MySQL's count of statements.
func (s *site) questions() (count int) {
	s.t.Helper()
	var name string
	s.must(s.db.Admin.QueryRow("SHOW GLOBAL STATUS LIKE 'Questions'").Scan(&name, &count))
	return count
}
