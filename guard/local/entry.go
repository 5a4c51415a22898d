package local

import (
	"sync/atomic"
	"time"
	"unique"
)

const (
	// grantTime is how long a reader may use a copy after Redis has allowed that reader the same read.
	grantTime = time.Second
	// maxGrants bounds the readers that one entry remembers.
	maxGrants = 8
)

// An entry is the copy of one value, and the readers who may have it.
type entry struct {
	// data has the key, and then the value.
	data    []byte
	keySize int
	expires millis
	// Of two readers that are added at once one may be lost, which costs it one more read from Redis.
	grants [maxGrants]atomic.Pointer[grant]
}

// millis is a time since the Copies were made.
type millis = int64

// A grant lets one reader have a copy for a while.
type grant struct {
	reader unique.Handle[Reader]
	until  atomic.Int64 // millis
}

func newEntry(key string, value []byte, expires millis) *entry {
	return &entry{data: append(append(make([]byte, 0, len(key)+len(value)), key...), value...), keySize: len(key), expires: expires}
}

func (e *entry) key() []byte   { return e.data[:e.keySize] }
func (e *entry) value() []byte { return e.data[e.keySize:] }

// grantOf returns a reader's grant. If there is none, it returns the place for one: a free one, or else that of the
// grant that expires first.
func (e *entry) grantOf(reader *Reader) (_ *grant, place int) {
	for i := range e.grants {
		g := e.grants[i].Load()
		if g == nil || g.reader.Value() == *reader {
			return g, i
		}
		if g.until.Load() < e.grants[place].Load().until.Load() {
			place = i
		}
	}
	return nil, place
}

func (e *entry) grant(reader Reader, now millis) {
	g, place := e.grantOf(&reader)
	if g == nil {
		g = &grant{reader: unique.Make(reader)}
		e.grants[place].Store(g)
	}
	g.until.Store(now + grantTime.Milliseconds())
}
