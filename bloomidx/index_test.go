package bloomidx

import (
	"errors"
	"strconv"
	"testing"
)

func id(n int) []byte { return strconv.AppendInt([]byte("shop:"), int64(n), 10) }

func build(t *testing.T, x *Index, expected, n int) {
	t.Helper()
	err := x.Build(expected, func(add func([]byte)) error {
		for i := range n {
			add(id(i))
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestIndexKeepsItsErrorRateWhenItOutgrowsTheEstimate(t *testing.T) {
	const n, errorRate = 100_000, 0.01
	x := New(errorRate)
	build(t, x, 0, n)
	wrong := 0
	for i := range n {
		if !x.MayContain(id(i)) {
			t.Fatalf("%s is hidden", id(i))
		}
		if x.MayContain(id(n + i)) {
			wrong++
		}
	}
	if wrong > n*errorRate*1.1 {
		t.Errorf("%d of %d bogus IDs pass", wrong, n)
	}
}

func TestRebuildDropsDeletedIDsAndKeepsThoseAddedMeanwhile(t *testing.T) {
	x := New(0.001)
	build(t, x, 10, 10)
	err := x.Build(10, func(func([]byte)) error {
		x.Add(id(99))
		return nil
	})
	if err != nil || !x.MayContain(id(99)) || x.MayContain(id(1)) {
		t.Errorf("error %v; has the new ID: %t; has a deleted one: %t", err, x.MayContain(id(99)), x.MayContain(id(1)))
	}
}

func TestFailedBuildHidesNothing(t *testing.T) {
	x := New(0.001)
	fail := func(func([]byte)) error { return errors.New("cut off") }
	if x.Build(0, fail) == nil || !x.MayContain(id(1)) {
		t.Error("an index that was never built rejects an ID")
	}
	build(t, x, 10, 10)
	if x.Build(0, fail) == nil || !x.MayContain(id(1)) {
		t.Error("a failed rebuild lost an ID")
	}
}
