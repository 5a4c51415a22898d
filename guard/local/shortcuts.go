package local

import (
	"math/bits"
	"sync/atomic"
)

// There is a shortcut for every so many bytes of copies, up to maxShortcuts.
const bytesPerShortcut, maxShortcuts = 1 << 10, 1 << 16

// shortcuts lead from a key's hash to the entry that was last found for it, or for another
// hash. A hit is as slow as the pointers that it follows, and this saves half of them.
type shortcuts []atomic.Pointer[entry]

func newShortcuts(maxBytes int) shortcuts {
	return make(shortcuts, min(1+maxBytes/bytesPerShortcut, maxShortcuts))
}

func (s shortcuts) slot(hash uint64) *atomic.Pointer[entry] {
	i, _ := bits.Mul64(hash, uint64(len(s)))
	return &s[i]
}

// follow returns nil or an entry that has not been dropped.
func (s shortcuts) follow(hash uint64) *entry {
	if e := s.slot(hash).Load(); e != nil && !e.isDropped.Load() {
		return e
	}
	return nil
}

// add may be given an entry that has been dropped since it was found, and does not keep that.
func (s shortcuts) add(hash uint64, e *entry) {
	s.slot(hash).Store(e)
	if e.isDropped.Load() {
		s.slot(hash).CompareAndSwap(e, nil)
	}
}

// drop is for every entry that leaves the cache.
func (s shortcuts) drop(hash uint64, e *entry) {
	e.isDropped.Store(true)
	s.slot(hash).CompareAndSwap(e, nil)
}
