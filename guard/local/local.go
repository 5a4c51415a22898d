// Package local keeps copies of a rule's hot values in this process. A copy is dropped
// as soon as its key is known to be written, and goes only to a reader whom Redis has
// just allowed the same read.
package local

import (
	"bytes"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"levee/backend"
	"levee/guard/agenda"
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

// A Cache has the originals.
type Cache interface {
	// Track returns a Tracker, which fetches values for mirror and tells it of their
	// next change, by whichever instance or client.
	Track(db int, mirror backend.Mirror) backend.Tracker
}

// A Reader is what Redis's ACLs judge a read by, beside its key.
type Reader struct {
	User, Password, Command string
	// Revocations counts the times that the user may have lost a right, so that
	// nothing which Redis allowed before one vouches for a read after it.
	Revocations int64
}

// Copies are those of one rule.
type Copies struct {
	entries    *otter.Cache[string, *entry]
	tracker    backend.Tracker
	readLately *agenda.Agenda
	maxBytes   int

	// mu orders invalidations with the ends of fetches, and guards the rest.
	// Invalidating a key also cancels its fetch:
	//
	//	fetch: reads the old value
	//	A:     writes the key, which drops no copy yet, and is told OK
	//	fetch: ends, and A's next read gets the old value
	mu sync.Mutex
	// fetches has the number of each key's fetch that is on its way.
	fetches   map[string]uint64
	lastFetch uint64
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

// New returns Copies of up to maxBytes, for keys of the Redis database db.
func New(cache Cache, db, maxBytes int) *Copies {
	c := &Copies{readLately: agenda.New(agenda.Large), maxBytes: maxBytes, fetches: map[string]uint64{}}
	c.entries = otter.Must(&otter.Options[string, *entry]{
		MaximumWeight: uint64(maxBytes),
		Weigher:       func(key string, e *entry) uint32 { return uint32(len(key) + len(e.value) + entryOverhead) },
	})
	c.tracker = cache.Track(db, c)
	return c
}

// Close ends the tracking.
func (c *Copies) Close() { c.tracker.Close() }

// Get returns the copy of key's value, if Redis lately let reader have that value.
// The caller must not change it.
func (c *Copies) Get(key []byte, reader *Reader, now time.Time) ([]byte, bool) {
	e, ok := c.entries.GetIfPresent(string(key))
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

// NoteHit learns from a value that Redis has just given to reader.
func (c *Copies) NoteHit(key, value []byte, reader Reader) {
	now := time.Now()
	e, ok := c.entries.GetIfPresent(string(key))
	if ok && now.Before(e.expires) && bytes.Equal(e.value, value) {
		e.grant(reader, now)
		return
	}
	if ok {
		c.Invalidate(string(key))
	}
	switch {
	case !c.readLately.Pending(key):
		c.readLately.Set(key, hotTime)
	case len(key)+len(value)+entryOverhead <= c.maxBytes:
		c.fetch(string(key))
	}
}

// grant replaces the slice, which readers go through without a lock.
func (e *entry) grant(reader Reader, now time.Time) {
	grants := slices.Clone(*e.grants.Load())
	grants = slices.DeleteFunc(grants, func(g grant) bool { return g.reader == reader })
	grants = append(grants, grant{reader: reader, expires: now.Add(grantTime)})
	grants = grants[max(0, len(grants)-maxGrants):]
	e.grants.Store(&grants)
}

func (c *Copies) fetch(key string) {
	number, ok := c.beginFetch(key)
	if ok {
		c.tracker.Fetch(key, number)
	}
}

func (c *Copies) beginFetch(key string) (number uint64, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, fetching := c.fetches[key]
	if fetching || len(c.fetches) >= maxFetches {
		return 0, false
	}
	c.lastFetch++
	c.fetches[key] = c.lastFetch
	return c.lastFetch, true
}

// Fetched implements backend.Mirror.
func (c *Copies) Fetched(key string, number uint64, value []byte, expires time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fetches[key] != number {
		return
	}
	delete(c.fetches, key)
	if value != nil {
		e := &entry{value: bytes.Clone(value), expires: expires}
		e.grants.Store(&[]grant{})
		c.entries.Set(key, e)
	}
}

// Invalidate drops the copy of a key that has been written. It implements backend.Mirror.
func (c *Copies) Invalidate(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.fetches, key)
	c.entries.Invalidate(key)
}

// InvalidateAll implements backend.Mirror.
func (c *Copies) InvalidateAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.fetches)
	c.entries.InvalidateAll()
}
