package contract

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"levee/backend"
	"levee/test/bubble"
	"levee/test/fake"
)

const (
	// long outlasts every test, and a test that sleeps for 2*brief outlasts brief.
	long  = time.Hour
	brief = 25 * time.Millisecond
	// slack is how much of a long time may pass during a test.
	slack = time.Minute

	missing, persistent = -2 * time.Millisecond, -time.Millisecond
)

// A store is what instances share: the fake one or Redis.
type store interface {
	instance() backend.Cache
	client(db int) client
	// snapshot returns a function that takes the store back to this moment.
	snapshot() (restore func())
	// failover tells the instances that another server has taken over.
	failover()
	// putClockBack makes it seem that a rule's backlog and lead were last used an hour from now.
	putClockBack(rule string)
	// refuseWrites makes the calls that need a script or a DEL fail from now on.
	refuseWrites()
	// refuseTags takes away the right to read sorted sets, until allow is called.
	refuseTags() (allow func())
	setEvictionPolicy(policy string)
}

// A client is as fake.StoreClient.
type client interface {
	Get(key string) (value string, found bool)
	TTL(key string) time.Duration
	Set(key, value string, ttl time.Duration)
	SetOtherType(key string)
	Del(key string)
	Expire(key string, ttl time.Duration)
	AddToFilter(key, item string)
	Flush()
	EvictSideKey(key string)
	EvictRecord()
	AddUntrackedLetter(rule, key, value, reason string)
}

type fakeStore struct {
	*fake.Store
	instances []*fake.Cache
}

func newFake() *fakeStore { return &fakeStore{Store: fake.NewStore()} }

func (s *fakeStore) instance() backend.Cache {
	c := s.Instance()
	s.instances = append(s.instances, c)
	return c
}

func (s *fakeStore) refuseWrites() {
	for _, c := range s.instances {
		c.Fail(fake.AnyMethod, backend.Refusal("NOPERM"))
	}
}

func (s *fakeStore) refuseTags() (allow func()) { return s.instances[0].RefuseTags() }

func (s *fakeStore) client(db int) client            { return s.Client(db) }
func (s *fakeStore) failover()                       { s.Failover() }
func (s *fakeStore) putClockBack(string)             { s.ShiftClock(-time.Hour) }
func (s *fakeStore) setEvictionPolicy(policy string) { s.SetEvictionPolicy(policy) }

func (s *fakeStore) snapshot() (restore func()) {
	snapshot := s.Snapshot()
	return func() { s.Restore(snapshot) }
}

// A world is an empty store, with two instances and a client of database 0.
type world struct {
	*testing.T
	store
	a, b backend.Cache
	app  client
}

func newWorld(t *testing.T, s store) *world {
	return &world{T: t, store: s, a: s.instance(), b: s.instance(), app: s.client(0)}
}

// onOneServer runs a case on the fake and on a lone Redis.
func onOneServer(t *testing.T, test func(*world)) {
	t.Parallel()
	t.Run("fake", func(t *testing.T) {
		bubble.Test(t, func(t *testing.T) { test(newWorld(t, newFake())) })
	})
	if !testing.Short() {
		t.Run("standalone", func(t *testing.T) { test(newWorld(t, newStandalone(t))) })
	}
}

// everywhere also runs it on a cluster.
func everywhere(t *testing.T, test func(*world)) {
	onOneServer(t, test)
	if !testing.Short() {
		t.Run("cluster", func(t *testing.T) { test(newWorld(t, borrowCluster(t))) })
	}
}

// must returns a call's result. A panic names the line of the call that failed.
func must[T any](result T, err error) T {
	if err != nil {
		panic(err)
	}
	return result
}

func (w *world) ok(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func want[T any](w *world, what string, got, wanted T) {
	w.Helper()
	if !reflect.DeepEqual(got, wanted) {
		w.Fatalf("%s: got %+v, want %+v", what, got, wanted)
	}
}

// wantList takes nil and an empty list to be the same.
func wantList[T any](w *world, what string, got []T, wanted ...T) {
	w.Helper()
	if len(got)+len(wanted) > 0 {
		want(w, what, got, wanted)
	}
}

// wantLeft wants what is left of a time that began during the test.
func (w *world) wantLeft(what string, got, whole time.Duration) {
	w.Helper()
	if got > whole || got <= max(whole-slack, 0) {
		w.Fatalf("%s: got %v, want %v or a little less", what, got, whole)
	}
}

func (w *world) wantValue(key, wanted string) {
	w.Helper()
	if got, found := w.app.Get(key); !found || got != wanted {
		w.Fatalf("%s holds %q (%v), want %q", key, got, found, wanted)
	}
}

func (w *world) wantMissing(key string) {
	w.Helper()
	want(w, "the TTL of "+key, w.app.TTL(key), missing)
}

func (w *world) claim(c backend.Cache, token string, claim backend.LeaseRequest) backend.LeaseResult {
	w.Helper()
	results, err := c.Lease(w.Context(), 0, token, long, []backend.LeaseRequest{claim})
	w.ok(err)
	return results[0]
}

// wantStatus has instance b claim a key.
func (w *world) wantStatus(key string, wanted backend.LeaseStatus) {
	w.Helper()
	want(w, "the status of "+key, w.claim(w.b, w.b.NewToken(), backend.LeaseRequest{Key: key, Mode: backend.ToFill}).Status, wanted)
}

// lease has instance a take a key's lease. It returns the fill of the value "row".
func (w *world) lease(key string) backend.Fill {
	w.Helper()
	token := w.a.NewToken()
	want(w, "the status of "+key, w.claim(w.a, token, backend.LeaseRequest{Key: key, Mode: backend.ToFill}).Status, backend.Leased)
	return rowFill(key, token)
}

func rowFill(key, token string) backend.Fill {
	return backend.Fill{Key: key, Token: token, Kind: backend.FillRow, Value: []byte("row"), TTL: long}
}

func (w *world) fill(freshness backend.FillOptions, f backend.Fill) backend.FillResult {
	w.Helper()
	results, err := w.a.Fill(w.Context(), 0, freshness, []backend.Fill{f})
	w.ok(err)
	return results[0]
}

func (w *world) wantAccepted(freshness backend.FillOptions, f backend.Fill) backend.FillResult {
	w.Helper()
	result := w.fill(freshness, f)
	want(w, "the fill of "+f.Key+" is accepted", result.Accepted, true)
	return result
}

func (w *world) wantRefused(freshness backend.FillOptions, f backend.Fill) {
	w.Helper()
	want(w, "the fill of "+f.Key, w.fill(freshness, f), backend.FillResult{})
}

func (w *world) cacheAbsence(key string, kind backend.FillKind) {
	w.Helper()
	f := w.lease(key)
	f.Kind, f.Value = kind, nil
	w.wantAccepted(plain, f)
}

func (w *world) void(write backend.KeyWrite) {
	w.Helper()
	_, err := w.b.Void(w.Context(), 0, []backend.KeyWrite{write})
	w.ok(err)
}

// del deletes a key through instance b.
func (w *world) del(key string) {
	w.Helper()
	w.void(backend.KeyWrite{Key: key, Deletes: true})
	w.app.Del(key)
}

func (w *world) describe(key string) backend.KeyState {
	w.Helper()
	state, err := w.a.Describe(w.Context(), 0, key)
	w.ok(err)
	return state
}

// The freshness of some rules.
var (
	plain     = backend.FillOptions{}
	recorded  = backend.FillOptions{Recorded: true}
	refreshed = backend.FillOptions{Stale: long, Recorded: true}
)

func cached(key, value string) backend.CachedValue {
	return backend.CachedValue{Key: key, Value: []byte(value), IsPermanent: true}
}

func list[T any](items ...T) []T { return slices.Clone(items) }
