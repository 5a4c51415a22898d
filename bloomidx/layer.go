package bloomidx

import (
	"math"
	"math/bits"
	"runtime"

	"github.com/bits-and-blooms/bloom/v3"
	"github.com/cespare/xxhash/v2"
)

const (
	blockShift = 11
	blockBits  = 1 << blockShift
	blockBytes = blockBits / 8
	// remix is 2^64 over the golden ratio. The top bits of a hash that is
	// multiplied by it again and again pick an ID's bits.
	remix = 0x9e3779b97f4a7c15
)

// A layer is a Bloom filter that keeps all of an ID's bits in one block, so
// that an ID costs one wait for memory instead of one for each bit.
type layer struct {
	blocks          []block
	probes          int
	errorRate       float64
	count, capacity int
}

type block [blockBits / 64]uint64

func newLayer(capacity int, errorRate float64) *layer {
	blocks, probes := dimensions(capacity, errorRate)
	return &layer{blocks: make([]block, blocks), probes: probes, errorRate: errorRate, capacity: capacity}
}

// dimensions starts from a plain filter's, and adds room until it makes up
// for the blocks that get more than their share of IDs.
func dimensions(capacity int, errorRate float64) (blocks, probes int) {
	size, k := bloom.EstimateParameters(uint(capacity), errorRate)
	blocks, probes = int(size/blockBits)+1, int(k)
	for expectedRate(float64(capacity)/float64(blocks), probes) > errorRate && blocks < capacity {
		blocks += blocks/64 + 1
	}
	return blocks, probes
}

// expectedRate averages a block's error rate over the Poisson distribution of
// the IDs in it.
func expectedRate(mean float64, probes int) (rate float64) {
	k := float64(probes)
	for n := 1.0; n < 2*mean+100; n++ {
		logFactorial, _ := math.Lgamma(n + 1)
		share := math.Exp(n*math.Log(mean) - mean - logFactorial)
		rate += share * math.Pow(1-math.Exp(-k*n/blockBits), k)
	}
	return rate
}

func hashOf(id []byte) uint64 { return xxhash.Sum64(id) }

func (l *layer) blockOf(hash uint64) *block {
	i, _ := bits.Mul64(hash, uint64(len(l.blocks)))
	return &l.blocks[i]
}

func (l *layer) has(hash uint64) bool {
	b := l.blockOf(hash)
	for range l.probes {
		hash *= remix
		if bit := hash >> (64 - blockShift); b[bit/64]&(1<<(bit%64)) == 0 {
			return false
		}
	}
	return true
}

// fetch brings the blocks of many IDs into the processor's cache. It waits for them all
// at once, where add would wait for each in turn.
func (l *layer) fetch(hashes []uint64) {
	const wordsPerLine = 8
	var sum uint64
	for _, hash := range hashes {
		b := l.blockOf(hash)
		sum += b[0] + b[wordsPerLine] + b[2*wordsPerLine] + b[3*wordsPerLine]
	}
	runtime.KeepAlive(sum)
}

// add counts an ID unless all its bits were set.
func (l *layer) add(hash uint64) {
	b, fresh := l.blockOf(hash), uint64(0)
	for range l.probes {
		hash *= remix
		bit := hash >> (64 - blockShift)
		fresh |= 1 << (bit % 64) &^ b[bit/64]
		b[bit/64] |= 1 << (bit % 64)
	}
	if fresh != 0 {
		l.count++
	}
}
