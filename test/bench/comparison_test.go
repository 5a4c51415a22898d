package main

import (
	"context"
	"strings"
	"testing"
)

// scripted returns a subject that reports the given samples in turn and notes
// each of its runs in order.
func scripted(name string, order *strings.Builder, samples ...sample) subject {
	return subject{name, func(context.Context, workload) (sample, error) {
		order.WriteString(name)
		next := samples[0]
		samples = samples[1:]
		return next, nil
	}}
}

func TestTableHoldsMediansOfInterleavedRoundsWithoutTheWarmUp(t *testing.T) {
	var order strings.Builder
	warmUp := sample{1, 99, [roles]float64{99}, 0.5}
	c := comparison{
		title:     "Reads",
		workloads: []workload{{clients: 50, pipeline: 16, requests: 800}},
		subjects: []subject{
			scripted("a", &order, warmUp, sample{900, 1, [roles]float64{1}, 0.5}, sample{100, 2, [roles]float64{2}, 0.5}, sample{200, 7, [roles]float64{7}, 0.5}),
			scripted("b", &order, warmUp, sample{50, 5, [roles]float64{5}, 0.5}, sample{70, 3, [roles]float64{3}, 0.5}, sample{10, 4, [roles]float64{4}, 0.5}),
		},
		baselines: []string{"a", "b"},
	}
	measured, err := c.measure(t.Context(), 3)
	if err != nil {
		t.Fatal(err)
	}
	if got, want := order.String(), "ab"+"ba"+"ab"+"ba"; got != want {
		t.Errorf("order of runs = %s, want %s", got, want)
	}
	const want = `### Reads

| Workload | Served by | Requests/s | Range | p99 (ms) | Proxy (µs) | Redis (µs) | MySQL (µs) | Cores busy | × a | × b |
|---|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|
| 50 clients, pipeline 16 | a | 200 | 100–900 | 2.00 | 2.00 | 0.00 | 0.00 | 50% | 1.00 | 18.00 |
| 50 clients, pipeline 16 | b | 50 | 10–70 | 4.00 | 4.00 | 0.00 | 0.00 | 50% | 0.06 | 1.00 |
`
	if got := c.markdown(measured); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestMedianOfAnEvenCountIsHalfway(t *testing.T) {
	if got := median([]float64{1, 2, 4, 100}); got != 3 {
		t.Errorf("median = %v, want 3", got)
	}
}
