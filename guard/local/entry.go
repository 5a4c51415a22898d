package local

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// grantTime is how long a read that Redis allowed vouches for more like it.
	grantTime = time.Second
	// maxGrants bounds the readers that one entry remembers.
	maxGrants = 8
)

// An entry is the copy of one value, and the readers who may have it.
type entry struct {
	key              string
	value            []byte
	created, expires time.Time
	// grants is replaced and never changed, so reads take no lock. Of two readers that
	// are added at once one may be lost, which costs it one more read from Redis.
	grants atomic.Pointer[[]*grant]
}

type grant struct {
	reader Reader
	// until is the age of the entry, in nanoseconds, at which the grant ends.
	until atomic.Int64
}

func newEntry(key string, value []byte, expires time.Time) *entry {
	e := &entry{key: key, value: value, created: time.Now(), expires: expires}
	e.grants.Store(&[]*grant{})
	return e
}

// grantOf returns nil if reader has none, ended or not.
func (e *entry) grantOf(reader *Reader) *grant {
	for _, g := range *e.grants.Load() {
		if g.reader == *reader {
			return g
		}
	}
	return nil
}

func (e *entry) allows(reader *Reader, now time.Time) bool {
	g := e.grantOf(reader)
	return g != nil && int64(now.Sub(e.created)) < g.until.Load()
}

// grant allocates only for a new reader, who may take the place of the one whose grant
// ends first.
func (e *entry) grant(reader Reader, now time.Time) {
	until := int64(now.Sub(e.created) + grantTime)
	if g := e.grantOf(&reader); g != nil {
		g.until.Store(until)
		return
	}
	added := &grant{reader: reader}
	added.until.Store(until)
	grants := slices.Clone(*e.grants.Load())
	if len(grants) == maxGrants {
		first := slices.MinFunc(grants, func(a, b *grant) int { return cmp.Compare(a.until.Load(), b.until.Load()) })
		grants = slices.DeleteFunc(grants, func(g *grant) bool { return g == first })
	}
	grants = append(grants, added)
	e.grants.Store(&grants)
}
