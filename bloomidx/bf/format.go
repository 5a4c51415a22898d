// Package bf gives RedisBloom's BF.* commands to any Redis. A filter is one
// string, and each command is one script or one read, so a filter is atomic, shared by all
// instances, and as durable as Redis.
//
// The stored format is users' data. docs/storage.md describes it, and a change
// needs a new version.
package bf

import (
	"crypto/rand"
	"encoding/binary"
	"math"

	"github.com/bits-and-blooms/bloom/v3"
)

const (
	magic      = "\x89LVBF\r\n"
	version    = 1
	idSize     = 10
	headerSize = 32
	// An item is three hashes of 48 bits, which Lua's numbers hold exactly.
	hashesPerItem, hashSize = 3, 6

	maxCapacity  = 1 << 30
	maxExpansion = 1 << 15
	maxErrorRate = 0.25
)

// Options describe a new filter.
type Options struct {
	ErrorRate float64
	Capacity  int
	// Expansion is zero for a filter that does not scale.
	Expansion int
}

func defaults() Options { return Options{ErrorRate: 0.01, Capacity: 100, Expansion: 2} }

// header returns the start of an empty filter. A layer with k hashes errs at
// most once in 2^k, and each layer has one more than the last. So a filter that
// scales begins with half the error rate, and its layers add up to the whole.
func (o Options) header() []byte {
	// Frexp gives the logarithm's ceiling with no rounding error.
	_, exponent := math.Frexp(min(o.ErrorRate, maxErrorRate))
	hashes := 1 - exponent
	if o.Expansion > 0 {
		hashes++
	}
	h := append([]byte(magic), version)
	h = binary.BigEndian.AppendUint16(h, uint16(hashes))
	h = binary.BigEndian.AppendUint16(h, uint16(o.Expansion))
	h = binary.BigEndian.AppendUint16(h, 1)
	h = binary.BigEndian.AppendUint32(h, uint32(o.Capacity))
	h = binary.BigEndian.AppendUint32(h, 0)
	return append(h, newID()...)
}

func newID() []byte {
	id := make([]byte, idSize)
	_, _ = rand.Read(id)
	return id
}

// hashes returns what the scripts need to know of the items.
func hashes(items [][]byte) []byte {
	out := make([]byte, 0, len(items)*hashesPerItem*hashSize)
	for _, item := range items {
		for _, location := range bloom.Locations(item, hashesPerItem) {
			var word [8]byte
			binary.BigEndian.PutUint64(word[:], location)
			out = append(out, word[:hashSize]...)
		}
	}
	return out
}
