package local

import (
	"sync/atomic"
	"time"
)

const (
	// grantTime is how long a reader may use a copy after Redis has allowed that reader the same read.
	grantTime = time.Second
	// maxGrants bounds the readers that one entry remembers, and maxReaders those of a rule.
	maxGrants, maxReaders = 8, 256
)

// An entry is the copy of one value, and the readers who may have it.
type entry struct {
	// data has the key, and then the value.
	data    []byte
	keySize int
	expires millis
	// Of two readers that are added at once one may be lost, which costs it one more read from Redis.
	grants [maxGrants]atomic.Uint64
}

// millis is a time since the Copies were made.
type millis uint64

// A grant is a reader's number in the high bits, and its expiry in the low timeBits.
const timeBits = 40

func newEntry(key string, value []byte, expires millis) *entry {
	return &entry{data: append(append(make([]byte, 0, len(key)+len(value)), key...), value...), keySize: len(key), expires: expires}
}

func (e *entry) key() []byte   { return e.data[:e.keySize] }
func (e *entry) value() []byte { return e.data[e.keySize:] }

// grantOf returns the place and expiry of a reader's grant. If there is none, it returns the place of the
// grant that expires first, and 0.
func (e *entry) grantOf(reader uint64) (place int, until millis) {
	earliest := millis(1 << timeBits)
	for i := range e.grants {
		grant := e.grants[i].Load()
		ends := millis(grant & (1<<timeBits - 1))
		if grant>>timeBits == reader {
			return i, ends
		}
		if ends < earliest {
			place, earliest = i, ends
		}
	}
	return place, 0
}

func (e *entry) grant(reader uint64, now millis) {
	place, _ := e.grantOf(reader)
	e.grants[place].Store(reader<<timeBits | uint64(now+millis(grantTime.Milliseconds())))
}

// readers gives each Reader of one rule a number, from 1. No number is reused while a grant with it could
// still be valid.
type readers struct {
	// known is replaced and never changed, so reads take no lock.
	known atomic.Pointer[[]numberedReader]
	last  atomic.Uint64
}

type numberedReader struct {
	Reader
	number uint64
}

// find returns 0 for a reader who has no number.
func (rs *readers) find(reader *Reader) uint64 {
	if known := rs.known.Load(); known != nil {
		for i := range *known {
			if (*known)[i].Reader == *reader {
				return (*known)[i].number
			}
		}
	}
	return 0
}

func (rs *readers) numberOf(reader Reader) uint64 {
	if number := rs.find(&reader); number != 0 {
		return number
	}
	return rs.add(reader)
}

// add evicts the oldest reader if the list is full. Of two readers added at once, one may be lost.
func (rs *readers) add(reader Reader) uint64 {
	const numbers = 1<<(64-timeBits) - 1
	known := []numberedReader{{reader, rs.last.Add(1)%numbers + 1}}
	if old := rs.known.Load(); old != nil {
		known = append(known, (*old)[:min(len(*old), maxReaders-1)]...)
	}
	rs.known.Store(&known)
	return known[0].number
}
