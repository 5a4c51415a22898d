package bloomidx

import "testing"

func TestFullLayerKeepsItsErrorRate(t *testing.T) {
	const capacity, trials = 20_000, 1_000_000
	for _, errorRate := range []float64{0.25, 0.01, 0.0001} {
		l := newLayer(capacity, errorRate)
		for i := range capacity {
			l.add(hashOf(id(i)))
		}
		wrong := 0
		for i := range trials {
			if l.has(hashOf(id(capacity + i))) {
				wrong++
			}
		}
		if float64(wrong) > trials*errorRate*1.25 {
			t.Errorf("at %g, %d of %d bogus IDs pass", errorRate, wrong, trials)
		}
	}
}
