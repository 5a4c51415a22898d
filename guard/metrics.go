package guard

import (
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	dto "github.com/prometheus/client_model/go"

	"levee/backend"
	"levee/guard/audit"
	"levee/guard/budget"
	"levee/guard/index"
	"levee/guard/load"
	"levee/guard/miss"
	"levee/guard/sweep"
	"levee/guard/write"
)

// metrics holds the metric families, which are kept across reloads. Each has a rule label.
type metrics struct {
	factory      promauto.Factory
	counters     map[string]*prometheus.CounterVec
	gauges       map[string]*prometheus.GaugeVec
	missDuration *prometheus.HistogramVec
	// These count statements that belong to no single rule.
	feedStatements, barrierStatements, watchStatements prometheus.Counter
}

// ruleMetrics holds one rule's series, so that the hot path looks up no label.
type ruleMetrics struct {
	reads        [miss.Outcomes]prometheus.Counter
	statements   [budget.Purposes]prometheus.Counter
	missDuration prometheus.Observer

	sweep                            sweep.Metrics
	breakerOpen, logComplete, broken prometheus.Gauge

	audit   audit.Metrics
	index   index.Metrics
	backlog write.BacklogMetrics
}

func (m *ruleMetrics) statementsFor(p budget.Purpose) prometheus.Counter { return m.statements[p] }

// resetGauges drops what the rule of the same name had shown before a reload.
func (m *ruleMetrics) resetGauges() {
	for _, gauge := range []prometheus.Gauge{
		m.breakerOpen, m.logComplete, m.index.IDs, m.index.Capacity, m.index.Bytes, m.index.Followed, m.backlog.Length, m.backlog.Age, m.backlog.DeadLetters,
	} {
		gauge.Set(0)
	}
}

func newMetrics(registry prometheus.Registerer) *metrics {
	m := &metrics{factory: promauto.With(registry), counters: map[string]*prometheus.CounterVec{}, gauges: map[string]*prometheus.GaugeVec{}}
	m.missDuration = m.factory.NewHistogramVec(prometheus.HistogramOpts{
		Name: "levee_miss_duration_seconds", Help: "The time that misses took to resolve.", Buckets: prometheus.ExponentialBuckets(0.00025, 2, 15),
	}, []string{"rule"})
	m.feedStatements = m.statements("").WithLabelValues("binlog")
	m.barrierStatements = m.statements("").WithLabelValues("barrier")
	m.watchStatements = m.statements("").WithLabelValues("watch")
	return m
}

func (m *metrics) forRule(rule string) ruleMetrics {
	audits := m.counter(rule, "levee_audits_total", "Sampled hits that were compared with the database.", "result")
	r := ruleMetrics{
		missDuration: m.missDuration.WithLabelValues(rule),
		logComplete:  m.gauge(rule, "levee_binlog_complete", "1 if the binlog shows every change to the rule's values."),
		broken:       m.gauge(rule, "levee_rule_broken", "1 while the database refuses the rule's SQL, or a strong rule its binlog."),
		sweep: sweep.Metrics{
			Owed:          m.gauge(rule, "levee_sweep_owed", "1 while the rule's keys are compared with their rows before they are read."),
			Invalidations: m.counter(rule, "levee_invalidations_total", "Keys deleted because the binlog reported a change, or a sweep found one.").WithLabelValues(),
			Sweeps:        m.counter(rule, "levee_sweeps_total", "Times that all of a rule's keys were compared with their rows.").WithLabelValues(),
		},
		breakerOpen: m.gauge(rule, "levee_breaker_open", "1 while misses fail at once, because the database keeps failing."),
		audit: audit.Metrics{
			Same:           audits.WithLabelValues("same"),
			Differs:        audits.WithLabelValues("differs"),
			ChangedInPlace: m.counter(rule, "levee_changed_in_place_total", "Sampled writes that changed a row's key in place, as no cache is.").WithLabelValues(),
			ShadowMisses:   m.counter(rule, "levee_shadow_misses_total", "What a rule in shadow mode would have done about misses.", "outcome"),
		},
		index: index.Metrics{
			IDs:      m.gauge(rule, "levee_index_ids", "IDs in the Bloom index."),
			Capacity: m.gauge(rule, "levee_index_capacity", "IDs that the Bloom index holds before it grows."),
			Bytes:    m.gauge(rule, "levee_index_bytes", "Memory of the Bloom index."),
			Followed: m.gauge(rule, "levee_index_followed", "1 while the binlog, and not the table, confirms floods of rejections."),
		},
		backlog: write.BacklogMetrics{
			Length:      m.gauge(rule, "levee_backlog_writes", "Writes that wait for the database."),
			Age:         m.gauge(rule, "levee_backlog_age_seconds", "How long the oldest of them has waited."),
			DeadLetters: m.gauge(rule, "levee_dead_letters", "Queued writes that the database rejected."),
		},
	}
	for o := range miss.Outcomes {
		r.reads[o] = m.counter(rule, "levee_reads_total", "Reads of guarded keys.", "outcome").WithLabelValues(o.String())
	}
	for p := range budget.Purposes {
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
		m.counters[name] = m.factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, append(labels, "rule"))
	}
	return m.counters[name].MustCurryWith(prometheus.Labels{"rule": rule})
}

func (m *metrics) gauge(rule, name, help string) prometheus.Gauge {
	if m.gauges[name] == nil {
		m.gauges[name] = m.factory.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{"rule"})
	}
	return m.gauges[name].WithLabelValues(rule)
}

// forget drops the gauges of a rule that is gone.
func (m *metrics) forget(rule string) {
	for _, gauge := range m.gauges {
		gauge.DeleteLabelValues(rule)
	}
}

// watchLogs exports the state of the log that is in the worst state.
func (m *metrics) watchLogs(databases []*database) {
	m.factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "levee_binlog_following", Help: "1 while every binlog that is wanted is followed."}, func() (value float64) {
		for _, d := range databases {
			switch following, _ := d.logState(); {
			case following:
				value = 1
			case d.follower.Load() != nil:
				return 0
			}
		}
		return value
	})
	m.factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "levee_binlog_lag_seconds", Help: "How far the follower is behind."}, func() float64 {
		var worst time.Duration
		for _, d := range databases {
			_, lag := d.logState()
			worst = max(worst, lag)
		}
		return worst.Seconds()
	})
}

func (m *metrics) watchDatabases(databases []*database) {
	for _, d := range databases {
		export := func(name, help string, holds func(backend.Level) bool) {
			opts := prometheus.GaugeOpts{Name: name, Help: help, ConstLabels: prometheus.Labels{"database": d.settings.Name}}
			m.factory.NewGaugeFunc(opts, func() float64 {
				if holds(d.condition().Level) {
					return 1
				}
				return 0
			})
		}
		export("levee_database_up", "0 while a database that has rules cannot be used.", func(l backend.Level) bool { return l != backend.Failed })
		export("levee_database_short_of_connections", "1 while the database is crowded or refuses new logins.", func(l backend.Level) bool { return l == backend.Degraded })
	}
}

func (m *metrics) watchFills(fills *load.Fills) {
	opts := prometheus.GaugeOpts{Name: "levee_fills_pending", Help: "miss.Loaded rows that Redis has yet to acknowledge."}
	m.factory.NewGaugeFunc(opts, func() float64 { return float64(fills.Len()) })
}

func valueOf(metric prometheus.Metric) float64 {
	var sample dto.Metric
	_ = metric.Write(&sample)
	return sample.GetCounter().GetValue() + sample.GetGauge().GetValue()
}

// Stats returns the rule's counters.
func (r *Rule) Stats() []Fact {
	m := &r.metrics
	facts := []Fact{{"mode", string(r.config.Mode)}}
	add := func(name string, metric prometheus.Metric) {
		facts = append(facts, Fact{name, fmt.Sprintf("%.0f", valueOf(metric))})
	}
	for o := range miss.Outcomes {
		add("reads_"+o.String(), m.reads[o])
	}
	for p := range budget.Purposes {
		add("statements_"+p.String(), m.statements[p])
	}
	if r.Shadows() {
		for _, o := range []miss.Outcome{miss.Failed, miss.Hit, miss.Loaded, miss.Absent, miss.Rejected} {
			add("shadow_misses_"+o.String(), m.audit.ShadowMisses.WithLabelValues(o.String()))
		}
	}
	add("audits_same", m.audit.Same)
	add("audits_differs", m.audit.Differs)
	add("changed_in_place", m.audit.ChangedInPlace)
	add("index_ids", m.index.IDs)
	add("index_bytes", m.index.Bytes)
	add("sweep_owed", m.sweep.Owed)
	add("breaker_open", m.breakerOpen)
	add("backlog_writes", m.backlog.Length)
	add("dead_letters", m.backlog.DeadLetters)
	return facts
}
