package guard

import (
	"hash/maphash"
	"sync/atomic"
	"time"
)

const (
	// The numbers of slots are powers of two.
	smallAgenda, largeAgenda = 1 << 14, 1 << 18
	// A slot holds 24 bits of a key's hash above a time in milliseconds.
	timeBits = 40
	timeMask = 1<<timeBits - 1
)

// An agenda remembers a time for each of the keys that were seen lately. Two
// keys may share a slot, in which case the later one wins.
type agenda struct {
	seed  maphash.Seed
	start time.Time
	slots []atomic.Uint64
}

func newAgenda(slots int) *agenda {
	return &agenda{maphash.MakeSeed(), time.Now(), make([]atomic.Uint64, slots)}
}

// pending reports whether key has a time that is still to come.
func (a *agenda) pending(key []byte) bool {
	hash := maphash.Bytes(a.seed, key)
	entry := a.slots[hash&uint64(len(a.slots)-1)].Load()
	return entry>>timeBits == hash>>timeBits && entry&timeMask > uint64(time.Since(a.start).Milliseconds())
}

// set gives key the time that is wait from now.
func (a *agenda) set(key []byte, wait time.Duration) {
	hash := maphash.Bytes(a.seed, key)
	a.slots[hash&uint64(len(a.slots)-1)].Store(hash&^timeMask | uint64((time.Since(a.start) + wait).Milliseconds()))
}
