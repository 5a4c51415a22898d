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

// An agenda remembers a time for each of the keys that were seen lately. A key
// has a choice of two slots, so that two hot keys do not keep evicting each other.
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
	entry := a.slot(hash).Load()
	return entry>>timeBits == hash>>timeBits && entry&timeMask > uint64(time.Since(a.start).Milliseconds())
}

// set gives key the time that is wait from now.
func (a *agenda) set(key []byte, wait time.Duration) {
	hash := maphash.Bytes(a.seed, key)
	a.slot(hash).Store(hash&^timeMask | uint64((time.Since(a.start) + wait).Milliseconds()))
}

// slot returns the slot that has the hash, or else the one that is due first.
func (a *agenda) slot(hash uint64) *atomic.Uint64 {
	i := hash & uint64(len(a.slots)-1)
	first, second := a.slots[i].Load(), a.slots[i^1].Load()
	if tag := hash >> timeBits; first>>timeBits != tag && (second>>timeBits == tag || second&timeMask < first&timeMask) {
		i ^= 1
	}
	return &a.slots[i]
}
