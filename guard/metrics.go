package guard

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	reads, statements                                *prometheus.CounterVec
	indexIDs, indexCapacity, indexBytes, breakerOpen *prometheus.GaugeVec
}

func newMetrics(registry prometheus.Registerer) *metrics {
	with := promauto.With(registry)
	counter := func(name, help, label string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"rule", label})
	}
	gauge := func(name, help string) *prometheus.GaugeVec {
		return with.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{"rule"})
	}
	return &metrics{
		reads:         counter("levee_reads_total", "Reads of guarded keys.", "outcome"),
		statements:    counter("levee_sql_statements_total", "Statements sent to the database.", "purpose"),
		indexIDs:      gauge("levee_index_ids", "IDs in the Bloom index."),
		indexCapacity: gauge("levee_index_capacity", "IDs that the Bloom index holds before it grows."),
		breakerOpen:   gauge("levee_breaker_open", "1 while misses fail at once, because the database keeps failing."),
		indexBytes:    gauge("levee_index_bytes", "Memory of the Bloom index."),
	}
}

// ruleMetrics holds one rule's series, so that the hot path looks up no label.
type ruleMetrics struct {
	reads                                            [outcomes]prometheus.Counter
	statements                                       [purposes]prometheus.Counter
	indexIDs, indexCapacity, indexBytes, breakerOpen prometheus.Gauge
}

func (m *metrics) forRule(name string) ruleMetrics {
	r := ruleMetrics{
		indexIDs:      m.indexIDs.WithLabelValues(name),
		indexCapacity: m.indexCapacity.WithLabelValues(name),
		breakerOpen:   m.breakerOpen.WithLabelValues(name),
		indexBytes:    m.indexBytes.WithLabelValues(name),
	}
	for o := range outcomes {
		r.reads[o] = m.reads.WithLabelValues(name, o.String())
	}
	for p := range purposes {
		r.statements[p] = m.statements.WithLabelValues(name, p.String())
	}
	return r
}
