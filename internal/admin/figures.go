package admin

import (
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

// figures holds the metrics of one rule, or of the instance itself, named without "levee_".
type figures struct {
	Gauges map[string]float64 `json:"gauges"`
	// Counters are split by their one label other than the rule, such as outcome.
	Counters   map[string]map[string]float64 `json:"counters"`
	histograms map[string]histogram
}

// A histogram has a cumulative count for each bound, and then the total.
type histogram struct {
	bounds []float64
	counts []uint64
}

// figuresByRule keeps the instance's own figures under "".
type figuresByRule map[string]*figures

func (all figuresByRule) of(rule string) *figures {
	if all[rule] == nil {
		all[rule] = &figures{map[string]float64{}, map[string]map[string]float64{}, map[string]histogram{}}
	}
	return all[rule]
}

func gather(metrics prometheus.Gatherer) (figuresByRule, error) {
	families, err := metrics.Gather()
	if err != nil {
		return nil, err
	}
	all := figuresByRule{}
	for _, family := range families {
		name, ours := strings.CutPrefix(family.GetName(), "levee_")
		if !ours {
			continue
		}
		for _, m := range family.GetMetric() {
			var rule, kind string
			for _, label := range m.GetLabel() {
				if label.GetName() == "rule" {
					rule = label.GetValue()
				} else {
					kind = label.GetValue()
				}
			}
			f := all.of(rule)
			switch {
			case m.GetGauge() != nil:
				f.Gauges[name] = m.GetGauge().GetValue()
			case m.GetCounter() != nil:
				if f.Counters[name] == nil {
					f.Counters[name] = map[string]float64{}
				}
				f.Counters[name][kind] += m.GetCounter().GetValue()
			case m.GetHistogram() != nil:
				var h histogram
				for _, bucket := range m.GetHistogram().GetBucket() {
					h.bounds = append(h.bounds, bucket.GetUpperBound())
					h.counts = append(h.counts, bucket.GetCumulativeCount())
				}
				h.counts = append(h.counts, m.GetHistogram().GetSampleCount())
				f.histograms[name] = h
			}
		}
	}
	return all, nil
}

// sum adds up the named parts of a counter, or all of them.
func (f *figures) sum(counter string, parts ...string) (total float64) {
	for part, n := range f.Counters[counter] {
		if parts == nil || slices.Contains(parts, part) {
			total += n
		}
	}
	return total
}

// quantileSince interpolates within a bucket, as Prometheus does. It returns nil if nothing was counted.
func (h histogram) quantileSince(before histogram, q float64) *float64 {
	if len(h.counts) == 0 || len(before.counts) != len(h.counts) {
		return nil
	}
	count := func(i int) float64 { return float64(h.counts[i] - before.counts[i]) }
	rank, from, below := q*count(len(h.bounds)), 0.0, 0.0
	if rank == 0 {
		return nil
	}
	for i, bound := range h.bounds {
		if count(i) >= rank {
			return new(from + (bound-from)*(rank-below)/(count(i)-below))
		}
		from, below = bound, count(i)
	}
	return &from
}
