package bloomidx

import (
	"strconv"
	"testing"
)

const benchmarkIDs = 10_000_000

func buildLarge(b *testing.B) *Index {
	b.Helper()
	x, key := New(0.001), []byte("shop:")
	err := x.Build(benchmarkIDs, func(add func([]byte)) error {
		for i := range int64(benchmarkIDs) {
			key = strconv.AppendInt(key[:len("shop:")], i, 10)
			add(key)
		}
		return nil
	})
	if err != nil {
		b.Fatal(err)
	}
	return x
}

func BenchmarkBuild(b *testing.B) {
	for b.Loop() {
		buildLarge(b)
	}
}

// Half of the IDs are in the index.
func BenchmarkMayContain(b *testing.B) {
	x, key := buildLarge(b), []byte("shop:")
	for i := int64(0); b.Loop(); i++ {
		key = strconv.AppendInt(key[:len("shop:")], i*7919%(2*benchmarkIDs), 10)
		x.MayContain(key)
	}
}
