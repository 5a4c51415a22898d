package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"levee/test/testserver"
)

const (
	instances        = 3
	maxQPS, maxConns = 500, 12
	// ownClients is how many of an instance's clients have Levee's Redis user.
	ownClients = 2

	configuration = `{listen: "127.0.0.1:0", admin: "127.0.0.1:0", redis: {url: "redis://%s", timeout: 900ms},
%[6]s: {dsn: %[2]q, max_qps: %[3]d, max_conns: %[4]d},
rules: [
  {name: plain, key: "plain:{id}", table: item, value: {column: version}, index: {rebuild: 7s}},
  {name: stale, key: "stale:{id}", table: item, value: {column: version}, ttl: 200ms, stale: 1m},
  {name: hash, key: "hash:{id}", type: hash, table: item, columns: [version]},
  {name: slow, key: "slow:{id}", table: item, ttl: 100ms, query: "SELECT version, %[7]s AS slept FROM item WHERE id = :id"},
  {name: strong, key: "strong:{id}", table: account, value: {column: version}, consistency: strong, local: {max_bytes: 1MiB}},
  {name: note, key: "note:{id}", table: note, value: {column: version}, write: %[8]s},
  {name: view, key: "view:{id}", table: product, fill: client, fill_wait: 100ms, max_lag: %[5]v},
  {name: page, key: "page:{id}:{locale}", table: product, fill: client, fill_wait: 100ms, max_lag: %[5]v, ids: {locale: {free: true}}}]}`
)

// A site is two servers of each kind, and a name that leads to the primary. Between each
// instance and each name is a fault proxy, which always has some latency.
type site struct {
	t      *testing.T
	binary string
	slots  [instances]*instanceSlot

	redisName, databaseName *testserver.Name
	redis, spareRedis       *testserver.Redis
	// failover keeps the application's writes waiting while the databases change places.
	failover sync.RWMutex
	db       database
	sql      dialect
}

// An instanceSlot is the place of one instance, which outlasts its processes.
type instanceSlot struct {
	toRedis, toDatabase *testserver.Proxy
	latency             time.Duration
	file, admin         string
	process             *testserver.Process
	// clients come in pairs: one with a connection for each thread, and one with a connection that all share. The
	// second pair has another user than Levee's.
	clients [2 * ownClients]atomic.Pointer[redis.Client]
}

func newSite(t *testing.T, db database) *site {
	t.Helper()
	s := &site{t: t, db: db, sql: db.dialect(), binary: filepath.Join(t.TempDir(), "levee")}
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", s.binary, "levee").CombinedOutput(); err != nil {
		t.Fatalf("build levee: %v\n%s", err, out)
	}
	s.redis, s.spareRedis = s.newRedis(), s.newRedis()
	s.redisName, s.databaseName = testserver.NewName(t, s.redis.Addr), testserver.NewName(t, db.addr())
	for id := range hotRows {
		s.must(s.upsert("item", id, 1))
	}
	for i := range s.slots {
		p := &instanceSlot{
			toRedis: testserver.NewProxy(t, s.redisName.Addr), toDatabase: testserver.NewProxy(t, s.databaseName.Addr),
			latency: time.Duration(1+2*i) * time.Millisecond, file: filepath.Join(t.TempDir(), "levee.yaml"),
		}
		s.must(errors.Join(p.toRedis.SetLatency(p.latency), p.toDatabase.SetLatency(p.latency)))
		s.must(os.WriteFile(p.file, fmt.Appendf(nil, configuration, p.toRedis.Addr, db.dsnVia(p.toDatabase.Addr), maxQPS, maxConns, maxLag,
			s.sql.section, s.sql.sleep, s.sql.writeMode), 0o600))
		s.slots[i] = p
		s.start(p)
		t.Cleanup(func() { s.kill(p) })
	}
	return s
}

// newRedis returns one that loses no acknowledged write when its process is killed.
func (s *site) newRedis() *testserver.Redis {
	return testserver.NewRedis(s.t, "--appendonly", "yes", "--appendfsync", "no", "--repl-diskless-sync-delay", "0", "--enable-debug-command", "yes",
		"--user", "app", "on", ">pw", "~view:*", "~page:*", "+@string", "+@transaction", "+@connection")
}

func (s *site) upsert(table string, id, version int) error {
	_, err := s.db.admin().Exec(fmt.Sprintf(s.sql.upsert, table, id, version))
	return err
}

// await fails the test unless something happens before giveUp.
func (s *site) await(what string, happened func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(giveUp); !happened(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatalf("waited %v until %s", giveUp, what)
		}
	}
}

func (s *site) must(err error) {
	s.t.Helper()
	must(s.t, err)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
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
	for i, dial := range []func(context.Context, string, string) (net.Conn, error){nil, new(sharing).dial, nil, new(sharing).dial} {
		options := &redis.Options{
			Addr: match[1], Dialer: dial, MaxRetries: -1, DialerRetries: 1, ReadTimeout: 3 * time.Second, PoolSize: 2 * (readers + hotRows),
		}
		if i >= ownClients {
			options.Username, options.Password = "app", "pw"
		}
		p.clients[i].Store(redis.NewClient(options))
	}
}

// kill fails the test if the instance had stopped or panicked by itself.
func (s *site) kill(p *instanceSlot) {
	if log := p.process.Log(); p.process.Exited() || regexp.MustCompile(`panic|fatal error`).MatchString(log) {
		s.t.Errorf("an instance broke down:\n%s", log[max(0, len(log)-5000):])
	}
	p.process.Kill()
	for i := range p.clients {
		_ = p.clients[i].Load().Close()
	}
}

func (s *site) metric(p *instanceSlot, name string) int {
	s.t.Helper()
	response, err := http.Get("http://" + p.admin + "/metrics")
	s.must(err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	s.must(err)
	value, err := strconv.ParseFloat(string(regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(name) + ` (\S+)$`).FindSubmatch(page)[1]), 64)
	s.must(err)
	return int(value)
}
