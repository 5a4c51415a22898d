package guard

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// metrics holds the families, which outlast reloads. Each has a rule label.
type metrics struct {
	with         promauto.Factory
	counters     map[string]*prometheus.CounterVec
	gauges       map[string]*prometheus.GaugeVec
	missDuration *prometheus.HistogramVec
	// binlogStatements are sent for no one rule.
	binlogStatements prometheus.Counter
}

// ruleMetrics holds one rule's series, so that the hot path looks up no label.
type ruleMetrics struct {
	reads        [outcomes]prometheus.Counter
	statements   [purposes]prometheus.Counter
	missDuration prometheus.Observer
	shadowMisses *prometheus.CounterVec // by outcome

	auditsSame, auditsDiffer, invalidations, sweeps    prometheus.Counter
	changedInPlace                                     prometheus.Counter
	indexIDs, indexCapacity, indexBytes, indexFollowed prometheus.Gauge
	breakerOpen, backlog, backlogAge, deadLetters      prometheus.Gauge
}

func newMetrics(registry prometheus.Registerer) *metrics {
	m := &metrics{with: promauto.With(registry), counters: map[string]*prometheus.CounterVec{}, gauges: map[string]*prometheus.GaugeVec{}}
	m.missDuration = m.with.NewHistogramVec(prometheus.HistogramOpts{
		Name: "levee_miss_duration_seconds", Help: "The time that misses took to resolve.", Buckets: prometheus.ExponentialBuckets(0.00025, 2, 15),
	}, []string{"rule"})
	m.binlogStatements = m.statements("").WithLabelValues("binlog")
	return m
}

func (m *metrics) forRule(rule string) ruleMetrics {
	audits := m.counter(rule, "levee_audits_total", "Sampled hits that were compared with the database.", "result")
	r := ruleMetrics{
		missDuration:  m.missDuration.WithLabelValues(rule),
		shadowMisses:  m.counter(rule, "levee_shadow_misses_total", "What a rule in shadow mode would have done about misses.", "outcome"),
		auditsSame:    audits.WithLabelValues("same"),
		auditsDiffer:  audits.WithLabelValues("differs"),
		invalidations: m.counter(rule, "levee_invalidations_total", "Keys deleted because the binlog reported a change, or a sweep found one.").WithLabelValues(),
		sweeps:        m.counter(rule, "levee_sweeps_total", "Times that all of a rule's keys were compared with their rows.").WithLabelValues(),
		indexIDs:      m.gauge(rule, "levee_index_ids", "IDs in the Bloom index."),
		indexCapacity: m.gauge(rule, "levee_index_capacity", "IDs that the Bloom index holds before it grows."),
		indexBytes:    m.gauge(rule, "levee_index_bytes", "Memory of the Bloom index."),
		indexFollowed: m.gauge(rule, "levee_index_followed", "1 while the binlog, and not the table, confirms floods of rejections."),
		breakerOpen:   m.gauge(rule, "levee_breaker_open", "1 while misses fail at once, because the database keeps failing."),
		backlog:       m.gauge(rule, "levee_backlog_writes", "Writes that wait for the database."),
		backlogAge:    m.gauge(rule, "levee_backlog_age_seconds", "How long the oldest of them has waited."),
		deadLetters:   m.gauge(rule, "levee_dead_letters", "Queued writes that the database rejected."),
	}
	r.changedInPlace = m.counter(rule, "levee_changed_in_place_total", "Sampled writes that changed a row's key in place, as no cache is.").WithLabelValues()
	for o := range outcomes {
		r.reads[o] = m.counter(rule, "levee_reads_total", "Reads of guarded keys.", "outcome").WithLabelValues(o.String())
	}
	for p := range purposes {
		r.statements[p] = m.statements(rule).WithLabelValues(p.String())
	}
	return r
}

func (m *metrics) statements(rule string) *prometheus.CounterVec {
	return m.counter(rule, "levee_sql_statements_total", "Statements sent to the database.", "purpose")
}

// counter returns a rule's part of a family, which it registers when first asked.
func (m *metrics) counter(rule, name, help string, labels ...string) *prometheus.CounterVec {
	if m.counters[name] == nil {
		m.counters[name] = m.with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, append(labels, "rule"))
	}
	return m.counters[name].MustCurryWith(prometheus.Labels{"rule": rule})
}

func (m *metrics) gauge(rule, name, help string) prometheus.Gauge {
	if m.gauges[name] == nil {
		m.gauges[name] = m.with.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{"rule"})
	}
	return m.gauges[name].WithLabelValues(rule)
}

// forget drops the gauges of a rule that is gone.
func (m *metrics) forget(rule string) {
	for _, gauge := range m.gauges {
		gauge.DeleteLabelValues(rule)
	}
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
