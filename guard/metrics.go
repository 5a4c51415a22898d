package guard

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	missDuration                                     *prometheus.HistogramVec
	audits, shadow                                   *prometheus.CounterVec
	binlogStatements                                 prometheus.Counter
	invalidations, sweeps                            *prometheus.CounterVec
	indexFollowed, backlog, backlogAge, deadLetters  *prometheus.GaugeVec
	reads, statements                                *prometheus.CounterVec
	indexIDs, indexCapacity, indexBytes, breakerOpen *prometheus.GaugeVec
}

func newMetrics(registry prometheus.Registerer) *metrics {
	with := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, append(labels, "rule"))
	}
	gauge := func(name, help string) *prometheus.GaugeVec {
		return with.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{"rule"})
	}
	m := &metrics{
		missDuration: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "levee_miss_duration_seconds", Help: "The time that misses took to resolve.", Buckets: prometheus.ExponentialBuckets(0.00025, 2, 15),
		}, []string{"rule"}),
		audits:        counter("levee_audits_total", "Sampled hits that were compared with the database.", "result"),
		shadow:        counter("levee_shadow_misses_total", "What a rule in shadow mode would have done about misses.", "outcome"),
		backlog:       gauge("levee_backlog_writes", "Writes that wait for the database."),
		backlogAge:    gauge("levee_backlog_age_seconds", "How long the oldest of them has waited."),
		deadLetters:   gauge("levee_dead_letters", "Queued writes that the database rejected."),
		invalidations: counter("levee_invalidations_total", "Keys deleted because the binlog reported a change."),
		sweeps:        counter("levee_sweeps_total", "Times that all of a rule's keys were dropped."),
		indexFollowed: gauge("levee_index_followed", "1 while the binlog, and not the table, confirms floods of rejections."),
		reads:         counter("levee_reads_total", "Reads of guarded keys.", "outcome"),
		statements:    counter("levee_sql_statements_total", "Statements sent to the database.", "purpose"),
		indexIDs:      gauge("levee_index_ids", "IDs in the Bloom index."),
		indexCapacity: gauge("levee_index_capacity", "IDs that the Bloom index holds before it grows."),
		breakerOpen:   gauge("levee_breaker_open", "1 while misses fail at once, because the database keeps failing."),
		indexBytes:    gauge("levee_index_bytes", "Memory of the Bloom index."),
	}
	m.binlogStatements = m.statements.WithLabelValues("binlog", "")
	return m
}

// watchFollower exports the state of the binlog.
func (g *Guard) watchFollower(registry prometheus.Registerer) {
	with := promauto.With(registry)
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "levee_binlog_following", Help: "1 while the binlog is followed."}, func() float64 {
		following, _ := g.follower.Load().state()
		return oneIf(following)
	})
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "levee_binlog_lag_seconds", Help: "How far the follower is behind."}, func() float64 {
		_, lag := g.follower.Load().state()
		return lag.Seconds()
	})
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// forget drops the gauges of a rule that is gone.
func (m *metrics) forget(rule string) {
	for _, gauge := range []*prometheus.GaugeVec{
		m.indexIDs, m.indexCapacity, m.indexBytes, m.indexFollowed, m.breakerOpen, m.backlog, m.backlogAge, m.deadLetters,
	} {
		gauge.DeleteLabelValues(rule)
	}
}

// ruleMetrics holds one rule's series, so that the hot path looks up no label.
type ruleMetrics struct {
	missDuration                                     prometheus.Observer
	auditsSame, auditsDiffer                         prometheus.Counter
	invalidations, sweeps                            prometheus.Counter
	indexFollowed, backlog, backlogAge, deadLetters  prometheus.Gauge
	reads                                            [outcomes]prometheus.Counter
	statements                                       [purposes]prometheus.Counter
	indexIDs, indexCapacity, indexBytes, breakerOpen prometheus.Gauge
}

func (m *metrics) forRule(name string) ruleMetrics {
	r := ruleMetrics{
		missDuration:  m.missDuration.WithLabelValues(name),
		auditsSame:    m.audits.WithLabelValues("same", name),
		auditsDiffer:  m.audits.WithLabelValues("differs", name),
		backlog:       m.backlog.WithLabelValues(name),
		backlogAge:    m.backlogAge.WithLabelValues(name),
		deadLetters:   m.deadLetters.WithLabelValues(name),
		invalidations: m.invalidations.WithLabelValues(name),
		sweeps:        m.sweeps.WithLabelValues(name),
		indexFollowed: m.indexFollowed.WithLabelValues(name),
		indexIDs:      m.indexIDs.WithLabelValues(name),
		indexCapacity: m.indexCapacity.WithLabelValues(name),
		breakerOpen:   m.breakerOpen.WithLabelValues(name),
		indexBytes:    m.indexBytes.WithLabelValues(name),
	}
	for o := range outcomes {
		r.reads[o] = m.reads.WithLabelValues(o.String(), name)
	}
	for p := range purposes {
		r.statements[p] = m.statements.WithLabelValues(p.String(), name)
	}
	return r
}
