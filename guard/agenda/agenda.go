// Package agenda maps keys to times, such as when each is next due for a check. It takes no lock and has a fixed size,
// allocated on first use, so that every hit can consult it. In return it may forget a key early.
package agenda

import (
	"hash/maphash"
	"sync/atomic"
	"time"
)

// The usual numbers of slots.
const (
	Single = 2
	Small  = 1 << 14
	Large  = 1 << 18
)

const (
	// A slot holds 24 bits of a key's hash above a time in milliseconds.
	timeBits = 40
	timeMask = 1<<timeBits - 1
)

// An Agenda has a time for each of the keys that were seen lately. A key has a
// choice of two slots, so that two hot keys do not keep evicting each other.
type Agenda struct {
	seed  maphash.Seed
	start time.Time
	size  int
	slots atomic.Pointer[slots]
}

type slots []atomic.Uint64

// New returns an empty Agenda. The number of slots must be a power of two.
func New(size int) *Agenda {
	return &Agenda{seed: maphash.MakeSeed(), start: time.Now(), size: size}
}

// Pending reports whether key has a time that is later than now.
func (a *Agenda) Pending(key []byte, now time.Time) bool {
	all := a.slots.Load()
	if all == nil {
		return false
	}
	hash := maphash.Bytes(a.seed, key)
	entry := all.find(hash).Load()
	return entry>>timeBits == hash>>timeBits && int64(entry&timeMask) > now.Sub(a.start).Milliseconds()
}

// Set gives key the time that is wait from now.
func (a *Agenda) Set(key []byte, wait time.Duration) {
	if a.slots.Load() == nil {
		a.slots.CompareAndSwap(nil, new(make(slots, a.size)))
	}
	hash := maphash.Bytes(a.seed, key)
	a.slots.Load().find(hash).Store(hash&^timeMask | uint64((time.Since(a.start) + wait).Milliseconds()))
}

// find returns the slot that has the hash, or else the one that is due first.
func (s slots) find(hash uint64) *atomic.Uint64 {
	i, tag := hash&uint64(len(s)-1), hash>>timeBits
	first, second := s[i].Load(), s[i^1].Load()
	if first>>timeBits != tag && (second>>timeBits == tag || second&timeMask < first&timeMask) {
		i ^= 1
	}
	return &s[i]
}
