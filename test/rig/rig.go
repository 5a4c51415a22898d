// Package rig puts a whole instance together on fakes: the real sessions, handlers,
// guard and connections, with a scripted Redis, a cache in memory and a table of
// shops. It opens no socket, so it runs in testing/synctest.
package rig

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"levee/backend"
	"levee/backend/redis"
	"levee/backend/redis/relay"
	"levee/bloomidx/bf"
	"levee/config"
	"levee/guard"
	"levee/resp/access"
	"levee/resp/handler"
	"levee/test/bubble"
	"levee/test/fake"
)

// RedisTimeout is how long the scripted Redis may be silent.
const RedisTimeout = 3 * time.Second

// A Rig is the servers of one test and, once it has started, an instance on them.
type Rig struct {
	T     *testing.T
	Redis *fake.Redis
	Store *fake.Store
	// Keys is Redis's database 0, past Levee.
	Keys  fake.StoreClient
	Cache *fake.Cache
	DB    *fake.Database
	// Log, if a test sets it before Start, is the database's.
	Log *fake.Feed
	// Shops has the IDs from 1 to 9, under the keys shop:ID.
	Shops *fake.Table
	// Key is the rule's pattern. A test may change it before Start.
	Key string
	// Own are Levee's credentials.
	Own      relay.Credentials
	Services *handler.Services
}

// Run calls test in a bubble, with a Rig that it has yet to start.
func Run(t *testing.T, test func(*Rig)) {
	t.Helper()
	bubble.Test(t, func(t *testing.T) { test(New(t)) })
}

// New returns a Rig that lasts as long as the test.
func New(t *testing.T) *Rig {
	store := fake.NewStore()
	r := &Rig{
		T: t, Redis: fake.NewRedis(store), Store: store, Keys: store.Client(0), Cache: store.Instance(), DB: fake.NewDatabase(),
		Key: "shop:{id}", Own: relay.Credentials{AsConnected: true},
	}
	t.Cleanup(r.Redis.Close)
	r.Shops = r.DB.CreateTable("shop", fake.Schema{Fields: []string{"name"}})
	for id := 1; id <= 9; id++ {
		r.Shops.Put(Row(id, "old"), strconv.Itoa(id))
	}
	return r
}

// Row returns the value of a shop.
func Row(id int, name string) string { return fmt.Sprintf(`{"id":%d,"name":%q}`, id, name) }

// Shop returns the reply for a shop that has not been changed.
func Shop(id int) string { return fake.Bulk(Row(id, "old")) }

// RequirePassword gives the default user, and Levee, the password "secret".
func (r *Rig) RequirePassword() {
	r.Redis.SetUser("default", fake.RedisUser{Password: "secret"})
	r.Own = relay.Credentials{User: "default", Password: "secret"}
}

// SeparateUsers gives Levee a user of its own, so that a client's write waits for Cache.Void.
func (r *Rig) SeparateUsers() {
	r.Redis.SetUser("levee", fake.RedisUser{Password: "own"})
	r.Own = relay.Credentials{User: "levee", Password: "own"}
}

// Rules returns the rule for shops, with more settings if any are given.
func (r *Rig) Rules(settings string) *config.Config {
	r.T.Helper()
	cfg, err := config.Parse("rig", []byte(`{mysql: {dsn: "unix(unused)/rig"},
rules: [{name: shop, key: "`+r.Key+`", table: shop, columns: [id, name], `+settings+`}]}`))
	r.must(err)
	return cfg
}

// Start starts an instance with the rule for shops, and waits until it is ready.
func (r *Rig) Start(settings string) {
	r.T.Helper()
	r.Assemble(settings)
	ctx, stop := context.WithCancel(context.Background())
	var checker sync.WaitGroup
	checker.Go(func() { r.Services.Access.Run(ctx) })
	r.T.Cleanup(func() {
		stop()
		r.Services.Monitor.Close()
		checker.Wait()
	})
}

// Assemble is Start for a caller that runs the access.Checker itself.
func (r *Rig) Assemble(settings string) {
	r.T.Helper()
	log := slog.New(slog.DiscardHandler)
	server := redis.Attach(r.Redis.DialAddr, "redis:6379", r.Own, RedisTimeout)
	r.T.Cleanup(server.Close)
	var db backend.Database = r.DB
	if r.Log != nil {
		db = r.Log
	}
	g, err := guard.Start(r.Rules(settings), backend.Databases{"": db}, r.Cache, prometheus.NewRegistry(), log)
	r.must(err)
	r.T.Cleanup(g.Close)
	monitor, err := server.Watch(redis.MonitorOptions{
		Preflight: func(context.Context) error { return nil }, Log: log,
	})
	r.must(err)
	r.T.Cleanup(monitor.Close)
	<-g.Ready()
	r.Services = &handler.Services{Guard: g, Redis: server, Monitor: monitor, Access: access.NewChecker(server, monitor.Health, g.Rules), Layouts: bf.NewLayouts(), Metrics: handler.NewMetrics(nil), Log: log}
}

// Pass lets time pass, and waits until all that it has set off is done.
func Pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// Stat returns one of the rule's counters.
func (r *Rig) Stat(name string) string {
	for _, fact := range r.Services.Guard.Rules()[0].Stats() {
		if fact.Name == name {
			return fact.Value
		}
	}
	return ""
}

// WantCached checks what Redis holds for key; "" means nothing.
func (r *Rig) WantCached(key, want string) {
	r.T.Helper()
	if got, _ := r.Keys.Get(key); got != want {
		r.T.Errorf("Redis holds %q for %s, want %q", got, key, want)
	}
}

func (r *Rig) must(err error) {
	r.T.Helper()
	if err != nil {
		r.T.Fatal(err)
	}
}
