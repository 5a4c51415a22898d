// Package bloomidx keeps the Bloom index of a rule's valid IDs. An ID that was
// added is never reported missing, through growth and rebuilds alike.
package bloomidx

import (
	"slices"
	"sync"
)

const (
	// minCapacity is the fewest IDs that a filter has room for.
	minCapacity = 4096
	// A new filter has room for a quarter more IDs than expected.
	headroomShare = 4
	// A build sorts buildBatch IDs at a time, and adds lockedBatch of them each time it takes the lock.
	buildBatch, lockedBatch = 1 << 18, 64
)

// An Index is a set of IDs with false positives, but no false negatives. It is
// safe for concurrent use.
type Index struct {
	errorRate float64

	mu   sync.RWMutex // guards both filters, since bloom/v3 has no lock of its own
	live *filter      // nil before the first build has finished
	next *filter      // nil unless a build is under way
}

// New returns an Index that admits every ID until it is built.
func New(errorRate float64) *Index { return &Index{errorRate: errorRate} }

// MayContain reports false only for an ID that was never added.
func (x *Index) MayContain(id []byte) bool {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.live == nil || anyHas(x.live.layers, hashOf(id))
}

// Add includes id, also in the build that is under way.
func (x *Index) Add(id []byte) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.live != nil {
		x.live.add(hashOf(id))
	}
	if x.next != nil {
		x.next.add(hashOf(id))
	}
}

// Build replaces the index with the IDs that scan adds, and those that Add
// gets meanwhile. If scan fails, the index stays as it was. Only one Build may
// run at a time.
func (x *Index) Build(expected int, scan func(add func(id []byte)) error) error {
	next := &filter{}
	next.grow(firstLayer(expected, x.errorRate))
	x.mu.Lock()
	x.next = next
	x.mu.Unlock()

	// The scan fills one batch while the other is being added.
	var filling, full []uint64
	var adding sync.WaitGroup
	err := scan(func(id []byte) {
		filling = append(filling, hashOf(id))
		if len(filling) == buildBatch {
			adding.Wait()
			filling, full = full[:0], filling
			adding.Go(func() { x.addSorted(next, full) })
		}
	})
	adding.Wait()
	x.addSorted(next, filling)

	x.mu.Lock()
	defer x.mu.Unlock()
	x.next = nil
	if err == nil {
		x.live = next
	}
	return err
}

// addSorted adds the hashes shard by shard, which spares most waits for memory. It sorts no more
// at once than the last layer has room for. Otherwise the low hashes would fill that layer, all in a
// few of its shards, and break its error rate.
func (x *Index) addSorted(f *filter, hashes []uint64) {
	for len(hashes) > 0 {
		x.mu.RLock()
		last := f.layers[len(f.layers)-1]
		n := min(len(hashes), last.capacity-last.count)
		x.mu.RUnlock()

		for batch := range slices.Chunk(sortRoughly(hashes[:n]), lockedBatch) {
			x.mu.Lock()
			f.add(batch...)
			x.mu.Unlock()
		}
		hashes = hashes[n:]
	}
}

// sortRoughly returns the hashes in the order of their top bits. It is a counting sort.
func sortRoughly(hashes []uint64) []uint64 {
	const topBits = 15
	starts := make([]int32, 1<<topBits+1)
	for _, hash := range hashes {
		starts[hash>>(64-topBits)+1]++
	}
	for i := 1; i < len(starts); i++ {
		starts[i] += starts[i-1]
	}
	sorted := make([]uint64, len(hashes))
	for _, hash := range hashes {
		next := &starts[hash>>(64-topBits)]
		sorted[*next] = hash
		*next++
	}
	return sorted
}

func firstLayer(expected int, errorRate float64) (capacity int, layerRate float64) {
	return max(expected+expected/headroomShare, minCapacity), errorRate / 2
}

// Size returns the bytes that a build takes for the expected number of IDs.
func Size(expected int, errorRate float64) int {
	return layerBytes(firstLayer(expected, errorRate))
}

// Stats describes the filter in use.
type Stats struct {
	IDs, Capacity, Bytes int
}

// Stats returns the zero value before the first build.
func (x *Index) Stats() Stats {
	x.mu.RLock()
	defer x.mu.RUnlock()
	var stats Stats
	if x.live != nil {
		for _, l := range x.live.layers {
			stats.IDs += l.count
			stats.Capacity += l.capacity
			stats.Bytes += layerBytes(l.capacity, l.errorRate)
		}
	}
	return stats
}

// A filter grows by layers. Each has half the error rate of the one before, so
// that together they stay under twice that of the first.
type filter struct {
	layers []*layer
}

func (f *filter) grow(capacity int, errorRate float64) {
	f.layers = append(f.layers, newLayer(capacity, errorRate))
}

func (f *filter) add(hashes ...uint64) {
	for _, hash := range hashes {
		full, last := f.layers[:len(f.layers)-1], f.layers[len(f.layers)-1]
		if anyHas(full, hash) {
			continue
		}
		last.add(hash)
		if last.count == last.capacity {
			total := 0
			for _, l := range f.layers {
				total += l.capacity
			}
			f.grow(total, last.errorRate/2)
		}
	}
}

func anyHas(layers []*layer, hash uint64) bool {
	for _, l := range layers {
		if l.has(hash) {
			return true
		}
	}
	return false
}
