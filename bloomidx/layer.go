package bloomidx

import (
	"encoding/binary"
	"math/bits"

	"github.com/bits-and-blooms/bloom/v3"
	"github.com/cespare/xxhash/v2"
)

const (
	// maxShardBits makes a shard so small that a sorted batch walks through memory almost in order.
	maxShardBits = 1024 * 8
	// shardOverhead is the bytes that bloom/v3 and the layer spend on a shard besides its bits.
	shardOverhead = 64
	// A layer has one spare bit for every spareShare, because some shards get more than their share of IDs.
	spareShare = 50
)

// A layer is a Bloom filter of fixed capacity. It is split into shards, so that all the bits of an
// ID are close together. Like its shards, it may be read concurrently, but not while it is written.
type layer struct {
	shards          []*bloom.BloomFilter
	errorRate       float64
	count, capacity int
}

func newLayer(capacity int, errorRate float64) *layer {
	shards, shardBits, hashes := dimensions(capacity, errorRate)
	l := &layer{shards: make([]*bloom.BloomFilter, shards), errorRate: errorRate, capacity: capacity}
	for i := range l.shards {
		l.shards[i] = bloom.New(shardBits, hashes)
	}
	return l
}

func dimensions(capacity int, errorRate float64) (shards, shardBits, hashes uint) {
	size, hashes := bloom.EstimateParameters(uint(capacity), errorRate)
	size += size / spareShare
	shards = size/maxShardBits + 1
	return shards, size/shards + 1, hashes
}

func layerBytes(capacity int, errorRate float64) int {
	shards, shardBits, _ := dimensions(capacity, errorRate)
	return int(shards * (shardBits/8 + shardOverhead))
}

// hashOf returns the hash that a layer stores for an ID. Unlike the ID, it can wait in a batch without being copied.
func hashOf(id []byte) uint64 { return xxhash.Sum64(id) }

// shardOf returns a hash's shard. It keeps the order of the hashes, so that sorted hashes visit each shard once.
func (l *layer) shardOf(hash uint64) *bloom.BloomFilter {
	i, _ := bits.Mul64(hash, uint64(len(l.shards)))
	return l.shards[i]
}

func (l *layer) has(hash uint64) bool {
	return l.shardOf(hash).Test(binary.LittleEndian.AppendUint64(make([]byte, 0, 8), hash))
}

// add sets an ID's bits, and counts the ID unless they were all set already.
func (l *layer) add(hash uint64) {
	wasPresent := l.shardOf(hash).TestAndAdd(binary.LittleEndian.AppendUint64(make([]byte, 0, 8), hash))
	if !wasPresent {
		l.count++
	}
}
