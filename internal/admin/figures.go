package admin

import (
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

// figures holds the metrics of one rule, or of the instance itself, named without "levee_".
type figures struct {
	Gauges map[string]float64 `json:"gauges"`
	// Counters are split by their one label other than the rule, such as outcome.
	Counters   map[string]map[string]float64 `json:"counters"`
	histograms map[string]*dto.Histogram
}

// figuresByRule keeps the instance's own figures under "".
type figuresByRule map[string]*figures

func (all figuresByRule) of(rule string) *figures {
	if all[rule] == nil {
		all[rule] = &figures{map[string]float64{}, map[string]map[string]float64{}, map[string]*dto.Histogram{}}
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
				f.histograms[name] = m.GetHistogram()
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

// quantileBetween interpolates within a bucket, as Prometheus does. It returns nil if nothing was counted.
func quantileBetween(before, after *dto.Histogram, q float64) *float64 {
	if before == nil || after == nil || after.GetSampleCount() == before.GetSampleCount() {
		return nil
	}
	rank, from, below := q*float64(after.GetSampleCount()-before.GetSampleCount()), 0.0, 0.0
	for i, bucket := range after.GetBucket() {
		bound, count := bucket.GetUpperBound(), float64(bucket.GetCumulativeCount()-before.GetBucket()[i].GetCumulativeCount())
		if count >= rank {
			return new(from + (bound-from)*(rank-below)/(count-below))
		}
		from, below = bound, count
	}
	return &from
}
