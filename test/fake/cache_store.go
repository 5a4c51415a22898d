package fake

import (
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"time"

	"levee/backend"
)

// A Store is the Redis that instances and clients share.
type Store struct {
	mu        sync.Mutex // guards the rest, and all that is stored
	keyspaces map[int]*keyspace
	trackers  []*cacheTracker
	policy    string
	// era counts failovers. runID changes with each, and with each restart.
	era   int
	runID string
	// clockShift is how far the store's clock is ahead of time.Now.
	clockShift time.Duration
}

// NewStore returns an empty Store, whose eviction policy is noeviction.
func NewStore() *Store {
	return &Store{keyspaces: map[int]*keyspace{}, policy: "noeviction", runID: rand.Text()}
}

// SetEvictionPolicy sets the policy that is reported, or hides it if that is empty.
// Nothing is evicted unless a test says so.
func (s *Store) SetEvictionPolicy(policy string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.policy = policy
}

// ShiftClock moves the store's clock, and no instance's. A negative d puts it back.
func (s *Store) ShiftClock(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clockShift += d
}

// FlushAll empties every database.
func (s *Store) FlushAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flush(func(int) bool { return true })
}

func (s *Store) flush(selects func(db int) bool) {
	maps.DeleteFunc(s.keyspaces, func(db int, _ *keyspace) bool { return selects(db) })
	s.invalidateTrackers()
}

// A StoreSnapshot is all that a Store held at one moment.
type StoreSnapshot struct{ keyspaces map[int]*keyspace }

// Snapshot copies what is stored.
func (s *Store) Snapshot() StoreSnapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	return StoreSnapshot{cloneKeyspaces(s.keyspaces)}
}

// Restore goes back to a snapshot, as a restart does. Lease tokens stay good unless
// Failover is called too.
func (s *Store) Restore(snapshot StoreSnapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keyspaces, s.runID = cloneKeyspaces(snapshot.keyspaces), rand.Text()
	s.invalidateTrackers()
}

// Failover tells every instance that another server has taken over, which begins a
// new era. With Restore, that server lacks the latest writes.
func (s *Store) Failover() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.era++
	s.runID = rand.Text()
	s.invalidateTrackers()
}

func (s *Store) invalidateTrackers() {
	for _, t := range s.trackers {
		t.invalidateAll()
	}
}

// with runs one step, during which the clock stands still.
func (s *Store) with(db int, step func(*keyspace)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	k := s.keyspace(db)
	k.now = millis(time.Now().Add(s.clockShift).UnixMilli())
	step(k)
}

func (s *Store) keyspace(db int) *keyspace {
	if s.keyspaces[db] == nil {
		s.keyspaces[db] = &keyspace{
			store: s, db: db, values: map[string]storedValue{}, sides: map[string]sideKey{}, provisional: map[string]millis{},
			jobs: map[string]jobClaim{}, rules: newRulesRecord(), backlogs: map[string]*backlogState{}, tags: map[string]*tagState{}, misses: map[string]misses{},
		}
	}
	return s.keyspaces[db]
}

// millis is a time since the epoch or a duration, as exact as Redis keeps it.
type millis int64

func toMillis(d time.Duration) millis { return millis(d.Milliseconds()) }

func (m millis) duration() time.Duration { return time.Duration(m) * time.Millisecond }

// A keyspace is one database of a Store.
type keyspace struct {
	// kind is that of the Cache whose call is running.
	kind  string
	store *Store
	db    int
	// now is the time of the step that is running.
	now millis

	values map[string]storedValue
	sides  map[string]sideKey
	misses map[string]misses
	// provisional has the time at which each listed fill ends.
	provisional map[string]millis
	jobs        map[string]jobClaim
	rules       rulesRecord
	backlogs    map[string]*backlogState
	tags        map[string]*tagState
}

func cloneKeyspaces(keyspaces map[int]*keyspace) map[int]*keyspace {
	clones := map[int]*keyspace{}
	for db, k := range keyspaces {
		clones[db] = &keyspace{
			store: k.store, db: db, values: maps.Clone(k.values), sides: maps.Clone(k.sides), provisional: maps.Clone(k.provisional),
			jobs: maps.Clone(k.jobs), rules: k.rules.clone(), backlogs: map[string]*backlogState{}, tags: map[string]*tagState{}, misses: maps.Clone(k.misses),
		}
		for rule, b := range k.backlogs {
			clones[db].backlogs[rule] = b.clone()
		}
		for rule, s := range k.tags {
			clones[db].tags[rule] = s.clone()
		}
	}
	return clones
}

// A storedValue is what a key holds. Nothing changes one in place.
type storedValue struct {
	text string
	// expires is zero for a key that does not.
	expires   millis
	notString bool
	// kind is the type of a value that Levee has filled, unless that is a string.
	kind string
	// A filter is a string, whose text is its identity.
	isFilter bool
	items    []string
	// signed is set while the value has the expiry of a fill that is stale for ever.
	signed bool
}

func (k *keyspace) get(key string) (storedValue, bool) {
	if v := k.values[key]; v.expires != 0 && v.expires <= k.now {
		k.delete(key)
	}
	v, found := k.values[key]
	return v, found
}

func (k *keyspace) exists(key string) bool {
	_, found := k.get(key)
	return found
}

// bytes returns nil unless the key holds the type of the Cache that asks.
func (k *keyspace) bytes(key string) []byte {
	if v, found := k.get(key); found && v.kind == k.kind && v.notString == (k.kind != "") {
		return []byte(v.text)
	}
	return nil
}

func (k *keyspace) holds(key, text string) bool {
	value := k.bytes(key)
	return value != nil && (k.kind != "" || string(value) == text)
}

// ttl is what PTTL returns.
func (k *keyspace) ttl(key string) millis {
	switch v, found := k.get(key); {
	case !found:
		return -2
	case v.expires == 0:
		return -1
	default:
		return v.expires - k.now
	}
}

func (k *keyspace) left(until millis) time.Duration { return max(until-k.now, 0).duration() }

func (k *keyspace) set(key string, v storedValue) {
	if k.kind != "" {
		v.kind, v.notString = k.kind, true
	}
	k.values[key] = v
	k.notify(key)
}

func (k *keyspace) delete(key string) {
	if _, found := k.values[key]; found {
		delete(k.values, key)
		k.notify(key)
	}
}

func (k *keyspace) deleteString(key string) {
	if k.bytes(key) != nil {
		k.delete(key)
	}
}

func (k *keyspace) notify(key string) {
	for _, t := range k.store.trackers {
		if t.db == k.db {
			t.invalidate(key)
		}
	}
}

// filter creates one that is missing.
func (k *keyspace) filter(key string) (storedValue, error) {
	if !k.exists(key) {
		k.set(key, storedValue{text: rand.Text(), isFilter: true})
	}
	if !k.values[key].isFilter {
		return storedValue{}, backend.Refusal("WRONGTYPE Operation against a key holding the wrong kind of value")
	}
	return k.values[key], nil
}

func (k *keyspace) keys() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(k.values)), func(key string) bool { return !k.exists(key) })
}
