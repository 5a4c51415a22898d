package guard

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

const (
	// One read in hotSample is counted, for up to maxHot keys of maxHotKey bytes.
	hotSample, maxHot, maxHotKey = 32, 128, 200
	// hotHalfLife is how fast the counts fade.
	hotHalfLife = 10 * time.Second
	// shownHot is how many keys HotKeys returns.
	shownHot = 10
)

// A HotKey is a key that is read often.
type HotKey struct {
	// Key is a client's text, cut short if it is long.
	Key string
	// Reads estimates those of the last half minute or so.
	Reads int
}

// hotKeys finds the most frequent keys in bounded memory, as Misra and Gries do:
// when there is no room for a key, every count goes down by one.
type hotKeys struct {
	mu     sync.Mutex // guards the rest
	counts map[string]int
	faded  time.Time
}

func (h *hotKeys) note(key []byte) {
	if rand.IntN(hotSample) != 0 {
		return
	}
	key = key[:min(len(key), maxHotKey)]
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.fade(); len(h.counts) < maxHot || h.counts[string(key)] > 0 {
		h.counts[string(key)]++
	} else {
		h.lower(func(count int) int { return count - 1 })
	}
}

func (h *hotKeys) fade() {
	if halvings := time.Since(h.faded) / hotHalfLife; halvings > 0 {
		h.faded = time.Now()
		h.lower(func(count int) int { return count >> halvings })
	}
}

func (h *hotKeys) lower(to func(int) int) {
	for key, count := range h.counts {
		h.counts[key] = to(count)
	}
	maps.DeleteFunc(h.counts, func(_ string, count int) bool { return count == 0 })
}

// HotKeys returns the rule's most read keys, the hottest first.
func (r *Rule) HotKeys() []HotKey {
	r.hot.mu.Lock()
	defer r.hot.mu.Unlock()
	r.hot.fade()
	var keys []HotKey
	for key, count := range r.hot.counts {
		keys = append(keys, HotKey{key, count * hotSample})
	}
	slices.SortFunc(keys, func(a, b HotKey) int { return cmp.Or(b.Reads-a.Reads, cmp.Compare(a.Key, b.Key)) })
	return keys[:min(len(keys), shownHot)]
}
