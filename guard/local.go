package guard

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"levee/backend"
)

const (
	// grantTime is how long a read that Redis allowed vouches for more like it.
	grantTime = time.Second
	// maxGrants bounds the readers that one entry remembers.
	maxGrants = 8
	// hotTime is how soon a key must be read again to be worth a copy.
	hotTime = 10 * time.Second
	// maxFetches bounds the copies that are on their way.
	maxFetches = 1024
	// entryOverhead is about what an entry takes beside its key and value.
	entryOverhead = 256
)

// A Reader is what Redis's ACLs judge a read by, beside its key.
type Reader struct {
	User, Password, Command string
	// Revocations counts the times that the user may have lost a right, so that
	// nothing which Redis allowed before one vouches for a read after it.
	Revocations int64
}

// A local is a rule's in-process copy of its hot values.
type local struct {
	entries  *otter.Cache[string, *entry]
	tracker  backend.Tracker
	seen     *agenda
	maxBytes int

	// mu orders invalidations with the ends of fetches. A fetch may have read
	// its value before a write whose reply is about to go out, so invalidating
	// a key also cancels its fetch.
	mu      sync.Mutex
	fetches map[string]uint64
	tickets uint64
}

type entry struct {
	value   []byte
	expires time.Time
	grants  atomic.Pointer[[]grant]
}

type grant struct {
	reader  Reader
	expires time.Time
}

func newLocal(r *Rule) *local {
	l := &local{seen: newAgenda(largeAgenda), maxBytes: r.config.Local.MaxBytes, fetches: map[string]uint64{}}
	l.entries = otter.Must(&otter.Options[string, *entry]{
		MaximumWeight: uint64(l.maxBytes),
		Weigher:       func(key string, e *entry) uint32 { return uint32(len(key) + len(e.value) + entryOverhead) },
	})
	l.tracker = r.guard.store.Track(r.DB(), l)
	context.AfterFunc(r.ctx, l.tracker.Close)
	return l
}

// HasLocal reports whether the rule keeps values in this process.
func (r *Rule) HasLocal() bool { return r.local != nil }

// Local returns this process's copy of key's value, if Redis lately let reader
// have that value. The caller must not change it, and calls LocalHit if it
// serves it.
func (r *Rule) Local(key []byte, reader *Reader, now time.Time) ([]byte, bool) {
	e, ok := r.local.entries.GetIfPresent(string(key))
	if !ok || !now.Before(e.expires) {
		return nil, false
	}
	grants := *e.grants.Load()
	for i := range grants {
		if grants[i].reader == *reader {
			return e.value, now.Before(grants[i].expires)
		}
	}
	return nil, false
}

// Forget drops the copy of a key that has been written.
func (r *Rule) Forget(key string) {
	if r.local != nil {
		r.local.Invalidate(key)
	}
}

// ForgetAll drops every rule's copies.
func (g *Guard) ForgetAll() {
	for _, r := range g.Rules() {
		if r.local != nil {
			r.local.InvalidateAll()
		}
	}
}

// noteHit learns from a value that Redis has just given to reader.
func (l *local) noteHit(key, value []byte, reader Reader) {
	now := time.Now()
	if e, ok := l.entries.GetIfPresent(string(key)); ok {
		if now.Before(e.expires) && bytes.Equal(e.value, value) {
			e.grant(reader, now)
			return
		}
		l.Invalidate(string(key))
	}
	if !l.seen.pending(key) {
		l.seen.set(key, hotTime)
	} else if len(key)+len(value)+entryOverhead <= l.maxBytes {
		l.fetch(string(key))
	}
}

func (e *entry) grant(reader Reader, now time.Time) {
	others := slices.DeleteFunc(slices.Clone(*e.grants.Load()), func(g grant) bool { return g.reader == reader })
	e.grants.Store(new(append(others[max(0, len(others)+1-maxGrants):], grant{reader, now.Add(grantTime)})))
}

func (l *local) fetch(key string) {
	l.mu.Lock()
	if _, fetching := l.fetches[key]; fetching || len(l.fetches) >= maxFetches {
		l.mu.Unlock()
		return
	}
	l.tickets++
	ticket := l.tickets
	l.fetches[key] = ticket
	l.mu.Unlock()
	l.tracker.Fetch(key, ticket)
}

// Fetched implements backend.Mirror.
func (l *local) Fetched(key string, ticket uint64, value []byte, expires time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.fetches[key] != ticket {
		return
	}
	if delete(l.fetches, key); value != nil {
		e := &entry{value: bytes.Clone(value), expires: expires}
		e.grants.Store(&[]grant{})
		l.entries.Set(key, e)
	}
}

// Invalidate implements backend.Mirror.
func (l *local) Invalidate(key string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.fetches, key)
	l.entries.Invalidate(key)
}

// InvalidateAll implements backend.Mirror.
func (l *local) InvalidateAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	clear(l.fetches)
	l.entries.InvalidateAll()
}
