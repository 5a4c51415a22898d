package audit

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
	// shownHot is how many keys Hottest returns.
	shownHot = 10
	// A key that was counted less often may have been read only once or twice.
	minShownCount = 3
)

// A HotKey is a key that is read often.
type HotKey struct {
	// Key is text from a client. IsCut is set if it may have been truncated.
	Key   string
	IsCut bool
	// Reads estimates the key's reads in the last half minute or so.
	Reads int
}

// HotKeys finds the most frequent keys in bounded memory, as Misra and Gries do: when
// there is no room for a key, every count goes down by one.
type HotKeys struct {
	mu sync.Mutex // guards the rest
	// counts holds pointers, because assigning to a map would copy the key each time.
	counts  map[string]*int
	fadedAt time.Time
}

// NewHotKeys returns HotKeys that have seen no read.
func NewHotKeys() *HotKeys { return &HotKeys{counts: map[string]*int{}} }

// NoteRead allocates only for a key that it starts to count.
func (h *HotKeys) NoteRead(key []byte) {
	if rand.IntN(hotSample) != 0 {
		return
	}
	key = key[:min(len(key), maxHotKey)]
	h.mu.Lock()
	defer h.mu.Unlock()
	h.fade()
	switch count := h.counts[string(key)]; {
	case count != nil:
		*count++
	case len(h.counts) < maxHot:
		h.counts[string(key)] = new(1)
	default:
		h.lower(func(count int) int { return count - 1 })
	}
}

// Hottest returns the most read keys, the hottest first.
func (h *HotKeys) Hottest() []HotKey {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.fade()
	var keys []HotKey
	for key, count := range h.counts {
		if *count >= minShownCount {
			keys = append(keys, HotKey{Key: key, Reads: *count * hotSample, IsCut: len(key) == maxHotKey})
		}
	}
	slices.SortFunc(keys, func(a, b HotKey) int { return cmp.Or(b.Reads-a.Reads, cmp.Compare(a.Key, b.Key)) })
	return keys[:min(len(keys), shownHot)]
}

func (h *HotKeys) fade() {
	if halvings := time.Since(h.fadedAt) / hotHalfLife; halvings > 0 {
		h.fadedAt = time.Now()
		h.lower(func(count int) int { return count >> halvings })
	}
}

func (h *HotKeys) lower(to func(int) int) {
	for _, count := range h.counts {
		*count = to(*count)
	}
	maps.DeleteFunc(h.counts, func(_ string, count *int) bool { return *count == 0 })
}
