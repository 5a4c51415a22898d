// Package local keeps copies of a rule's hot values in this process. A copy is dropped
// as soon as its key is known to be written, and goes only to a reader whom Redis has
// just allowed the same read.
package local

import (
	"bytes"
	"hash/maphash"
	"sync"
	"time"

	"github.com/maypok86/otter/v2"

	"levee/backend"
	"levee/guard/agenda"
)

const (
	// hotTime is how soon a key must be read again to be worth a copy.
	hotTime = 10 * time.Second
	// maxFetches bounds the copies that are on their way.
	maxFetches = 1024
	// entryOverhead is about what an entry takes beside its key and value.
	entryOverhead = 256
)

// A Reader is the user and command of a read, which Redis's ACLs check together with its key.
type Reader struct {
	User, Password, Command string
	// Revocations counts the times that the user may have lost a right. It makes the Reader a new one
	// after each, so earlier grants no longer apply.
	Revocations int64
}

// Copies are the local cache of one rule. A nil one can be invalidated, and nothing else.
type Copies struct {
	// entries is keyed by the hash of the key, since a string key would be allocated for each read.
	entries      *otter.Cache[uint64, *entry]
	seed         maphash.Seed
	tracker      backend.Tracker
	readRecently *agenda.Agenda
	maxBytes     int
	start        time.Time

	// mu orders invalidations with the ends of fetches, and guards the rest.
	// Invalidating a key also cancels its fetch:
	//
	//	fetch: reads the old value
	//	A:     writes the key, which drops no copy yet, and is told OK
	//	fetch: ends, and A's next read gets the old value
	mu sync.Mutex
	// fetches has the fetches under way, by key.
	fetches   map[string]fetch
	lastFetch uint64
}

// A fetch is a copy that has been requested. Redis allowed reader to read the key at allowedAt.
type fetch struct {
	number    uint64
	reader    Reader
	allowedAt millis
}

// New returns Copies of up to maxBytes, for keys of the Redis database db.
func New(cache backend.Cache, db, maxBytes int) *Copies {
	c := &Copies{start: time.Now(), seed: maphash.MakeSeed(), readRecently: agenda.New(agenda.Large), maxBytes: maxBytes, fetches: map[string]fetch{}}
	c.entries = otter.Must(&otter.Options[uint64, *entry]{
		MaximumWeight: uint64(maxBytes),
		Weigher:       func(_ uint64, e *entry) uint32 { return uint32(len(e.data) + entryOverhead) },
	})
	c.tracker = cache.Track(db, c)
	return c
}

// Close ends the tracking.
func (c *Copies) Close() { c.tracker.Close() }

// Get returns the copy of key's value, if Redis has let reader read it within grantTime. grantExpired is
// set if there is a copy, but the reader's grant is too old. The caller must not change the value.
func (c *Copies) Get(key []byte, reader *Reader, at time.Time) (value []byte, grantExpired bool) {
	e, now := c.find(key), c.millisAt(at)
	if e == nil || now >= e.expires {
		return nil, false
	}
	if g, _ := e.grantOf(reader); g == nil || now >= g.until.Load() {
		return nil, g != nil
	}
	return e.value(), false
}

// millisAt rounds down, so that nothing lasts longer than it should.
func (c *Copies) millisAt(at time.Time) millis { return max(at.Sub(c.start).Milliseconds(), 0) }

// NoteHit records that Redis has just given reader a value. That renews the reader's grant, or may fetch a copy.
func (c *Copies) NoteHit(key, value []byte, reader Reader, at time.Time) {
	e, now := c.find(key), c.millisAt(at)
	if e != nil && now < e.expires && bytes.Equal(e.value(), value) {
		e.grant(reader, now)
		return
	}
	if e != nil {
		c.Invalidate(string(key))
	}
	switch {
	case !c.readRecently.Pending(key, at):
		c.readRecently.Set(key, hotTime)
	case len(key)+len(value)+entryOverhead <= c.maxBytes:
		if number := c.beginFetch(string(key), fetch{reader: reader, allowedAt: now}); number != 0 {
			c.tracker.Fetch(string(key), number)
		}
	}
}

// NoteMiss counts a miss as a read of the key, so that its first hit may earn it a copy.
func (c *Copies) NoteMiss(key []byte) { c.readRecently.Set(key, hotTime) }

// find returns nil if key has no copy.
func (c *Copies) find(key []byte) *entry {
	e, ok := c.entries.GetIfPresent(maphash.Bytes(c.seed, key))
	if !ok || !bytes.Equal(e.key(), key) {
		return nil
	}
	return e
}

// beginFetch returns 0 if the key is not to be fetched now.
func (c *Copies) beginFetch(key string, f fetch) (number uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, fetching := c.fetches[key]
	if fetching || len(c.fetches) >= maxFetches {
		return 0
	}
	c.lastFetch++
	f.number = c.lastFetch
	c.fetches[key] = f
	return c.lastFetch
}

// Fetched implements backend.Mirror.
func (c *Copies) Fetched(key string, number uint64, value []byte, expires time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f := c.fetches[key]
	if f.number != number {
		return
	}
	delete(c.fetches, key)
	if value != nil {
		e := newEntry(key, value, c.millisAt(expires))
		e.grant(f.reader, f.allowedAt)
		c.entries.Set(maphash.String(c.seed, key), e)
	}
}

// Invalidate drops the copy of a key that has been written. It implements backend.Mirror.
func (c *Copies) Invalidate(key string) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.fetches, key)
	c.entries.Invalidate(maphash.String(c.seed, key))
}

// InvalidateAll implements backend.Mirror.
func (c *Copies) InvalidateAll() {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.fetches)
	c.entries.InvalidateAll()
}
