package guard_test

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"levee/backend"
	"levee/config"
	"levee/guard"
	"levee/test/bubble"
	"levee/test/fake"
)

// absent is what a read of a key without a row returns.
const absent = "(nil)"

var errAway = errors.New("dial secret-host: connection refused")

// A site is a Redis and a database, both in memory, and the instances on them. Its
// table shop starts with the rows 1 to 3, each named "old".
type site struct {
	t     *testing.T
	store *fake.Store
	redis fake.StoreClient
	db    *fake.Database
	shops *fake.Table
	// log is nil unless the test asks for one.
	log *fake.Feed
	// crm is the database of that name.
	crm *fake.Database
	// mysql has more settings for that section.
	mysql string
}

// run runs a test on a new site, with a clock that moves only while everything waits.
func run(t *testing.T, test func(*testing.T, *site)) {
	t.Helper()
	bubble.Test(t, func(t *testing.T) {
		s := &site{t: t, store: fake.NewStore(), db: fake.NewDatabase(), crm: fake.NewDatabase()}
		s.redis = s.store.Client(0)
		s.shops = s.db.CreateTable("shop", fake.Schema{Fields: []string{"name"}, Constraint: refuseBad})
		for id := 1; id <= 3; id++ {
			s.put(id, "old")
		}
		test(t, s)
	})
}

// runWithLog is run for a database that has a log.
func runWithLog(t *testing.T, test func(*testing.T, *site)) {
	t.Helper()
	run(t, func(t *testing.T, s *site) {
		s.log = fake.NewFeed(s.db)
		test(t, s)
	})
}

func refuseBad(_ backend.ID, value string) error {
	if strings.Contains(value, "bad") {
		return errors.New("a bad name")
	}
	return nil
}

func key(id int) string { return "shop:" + strconv.Itoa(id) }

// keys returns those of n IDs, from first on.
func keys(first, n int) (all []string) {
	for i := range n {
		all = append(all, key(first+i))
	}
	return all
}

func row(id int, name string) string { return fmt.Sprintf(`{"id":%d,"name":%q}`, id, name) }

// put commits a row, and tells Levee nothing.
func (s *site) put(id int, name string) { s.shops.Put(row(id, name), strconv.Itoa(id)) }

// lockFirstRow renames row 1, and does not commit.
func (s *site) lockFirstRow(name string) *fake.Tx {
	tx := s.db.Begin()
	tx.Put(s.shops, row(1, name), "1")
	return tx
}

func (s *site) stored(id int) string {
	value, _ := s.shops.Get(strconv.Itoa(id))
	return cmp.Or(value, absent)
}

func (s *site) cached(key string) string {
	value, found := s.redis.Get(key)
	if !found {
		return absent
	}
	return value
}

// shop returns the usual rule, with more settings.
func shop(settings string) string { return rule("shop", "shop:{id}", "shop", settings) }

func rule(name, key, table, settings string) string {
	return fmt.Sprintf(`{name: %s, key: %q, table: %s, columns: "*", %s}`, name, key, table, settings)
}

func (s *site) config(rules ...string) *config.Config {
	s.t.Helper()
	text := fmt.Sprintf("mysql: {dsn: \"test@tcp(127.0.0.1)/test\", timeout: 2s, %s}\ndatabases: {crm: {dsn: \"test@tcp(127.0.0.2)/test\"}}\nrules: [%s]\n", s.mysql, strings.Join(rules, ", "))
	cfg, err := config.Parse("test.yaml", []byte(text))
	if err != nil {
		s.t.Fatal(err)
	}
	return cfg
}

// An instance is a Guard, with the steps that package resp takes around it.
type instance struct {
	*guard.Guard
	site     *site
	cache    *fake.Cache
	registry *prometheus.Registry
	lines    *logLines
	// firstSweeps is how many it had done by the end of start.
	firstSweeps float64
}

// launch does not wait for the instance to be ready.
func (s *site) launch(rules ...string) (*instance, error) {
	s.t.Helper()
	in := &instance{site: s, cache: s.store.Instance(), registry: prometheus.NewRegistry(), lines: &logLines{}}
	var db backend.Database = s.db
	if s.log != nil {
		db = s.log
	}
	var err error
	in.Guard, err = guard.Start(s.config(rules...), backend.Databases{"": db, "crm": s.crm}, in.cache, in.registry, slog.New(slog.NewTextHandler(in.lines, nil)))
	if err == nil {
		s.t.Cleanup(in.Close)
	}
	return in, err
}

// start returns an instance that is ready, and has had time to take its leads.
func (s *site) start(rules ...string) *instance {
	s.t.Helper()
	in, err := s.launch(rules...)
	if err != nil {
		s.t.Fatal(err)
	}
	<-in.Ready()
	pass(time.Second)
	in.firstSweeps = in.metric("levee_sweeps_total")
	return in
}

func (in *instance) sweeps() float64 { return in.metric("levee_sweeps_total") - in.firstSweeps }

// die cuts the instance off from Redis for good.
func (in *instance) die() { in.cache.Fail(fake.AnyMethod, errAway) }

func (in *instance) rule() *guard.Rule { return in.Rules()[0] }

var reader = guard.Reader{User: "default", Command: "get"}

func (in *instance) get(key string) string { return in.mget(key)[0] }

// mget returns a value, absent or the text of an error for each key.
func (in *instance) mget(keys ...string) []string {
	replies := make([]string, len(keys))
	var misses []guard.Miss
	var places []int
	var gate guard.ReadGate
	for _, key := range keys {
		gate.Add(in.Match(0, []byte(key)), []byte(key))
	}
	gate.Begin()
	must(in.site.t, gate.Prepare())
	isFound := make([]bool, len(keys))
	for i, key := range keys {
		replies[i], isFound[i] = in.site.redis.Get(key)
	}
	gate.Wait()
	for i, key := range keys {
		r := in.Match(0, []byte(key))
		if isFound[i] && !gate.MustReload(r, []byte(key)) && !gate.HasChanged(r, []byte(key)) {
			r.Hit([]byte(key), []byte(replies[i]), reader, time.Now())
		} else {
			misses = append(misses, guard.Miss{Rule: r, Key: key, Fill: true, AwaitsFill: true, Offline: gate.MustReload(r, []byte(key))})
			places = append(places, i)
		}
	}
	for i, answer := range in.Resolve(new(guard.Quota), misses) {
		replies[places[i]] = reply(answer)
	}
	return replies
}

func reply(a guard.Answer) string {
	switch {
	case a.Err != nil:
		return a.Err.Error()
	case a.Found:
		return string(a.Value)
	}
	return absent
}

// getLater starts a read, and lets it go as far as it can.
func (in *instance) getLater(key string) func() string {
	return later(func() string { return in.get(key) })
}

// void is what comes before any write. Nothing does for a key that is not guarded.
func (in *instance) void(w guard.Write) {
	in.site.t.Helper()
	w.Rule = in.Match(0, []byte(w.Key))
	if w.Rule != nil {
		must(in.site.t, in.Void(in.site.t.Context(), []guard.Write{w}))
	}
}

func (in *instance) del(key string) {
	in.void(guard.Write{Key: key, Deletes: true, Command: "del"})
	in.site.redis.Del(key)
}

func (in *instance) set(key, value string) {
	in.void(guard.Write{Key: key, Stores: true, Command: "set"})
	in.site.redis.Set(key, value, 0)
}

func (in *instance) expire(key string, ttl time.Duration) {
	in.void(guard.Write{Key: key, Command: "expire"})
	in.site.redis.Expire(key, ttl)
}

// write is a SET on a rule that writes rows.
func (in *instance) write(key, value string) error {
	return in.Match(0, []byte(key)).Loader.Write(in.site.t.Context(), []guard.Set{{Key: key, Value: []byte(value)}})
}

// stat returns one of the first rule's Stats.
func (in *instance) stat(name string) string { return factIn(in.rule().Stats(), name) }

func factIn(facts []guard.Fact, name string) string {
	for _, fact := range facts {
		if fact.Name == name {
			return fact.Value
		}
	}
	return "no such fact"
}

// metric returns the sum of a family's series.
func (in *instance) metric(name string) (sum float64) {
	families, err := in.registry.Gather()
	must(in.site.t, err)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == name {
				sum += m.GetCounter().GetValue() + m.GetGauge().GetValue()
			}
		}
	}
	return sum
}

// logged counts the times that text is in the instance's log.
func (in *instance) logged(text string) int {
	in.lines.mu.Lock()
	defer in.lines.mu.Unlock()
	return strings.Count(in.lines.text.String(), text)
}

type logLines struct {
	mu   sync.Mutex // guards text
	text strings.Builder
}

func (l *logLines) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

// later starts work, and returns once all goroutines wait. result waits for its end.
func later[T any](work func() T) (result func() T) {
	done := make(chan T, 1)
	go func() { done <- work() }()
	synctest.Wait()
	return func() T { return <-done }
}

// pass moves the clock, and lets the workers do what is then due.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want[T comparable](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Errorf("%s: got %v, want %v", what, got, wanted)
	}
}

func wantAllAbsent(t *testing.T, what string, got []string) {
	t.Helper()
	for i := range got {
		if got[i] != absent {
			t.Errorf("%s: number %d is %s, want %s", what, i, got[i], absent)
			return
		}
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}
