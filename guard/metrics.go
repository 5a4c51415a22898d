package guard

import (
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	dto "github.com/prometheus/client_model/go"

	"levee/backend"
	"levee/config"
	"levee/guard/budget"
	"levee/guard/miss"
	"levee/guard/worker"
)

// metrics holds the families of counters, which go on across reloads. Each has a rule label.
type metrics struct {
	factory      promauto.Factory
	counters     map[string]*prometheus.CounterVec
	missDuration *prometheus.HistogramVec
	// These count statements that belong to no single rule.
	feedStatements, barrierStatements, watchStatements prometheus.Counter
}

// A gauge is a fact about a rule that is read when it is asked for.
type gauge struct {
	// name follows "levee_" in the metric's name.
	name, help string
	value      func(*Rule) float64
}

var gauges = []gauge{
	{"index_ids", "IDs in the Bloom index.", func(r *Rule) float64 { return float64(r.Keys.indexStats().IDs) }},
	{"index_capacity", "IDs that the Bloom index holds before it grows.", func(r *Rule) float64 { return float64(r.Keys.indexStats().Capacity) }},
	{"index_bytes", "Memory of the Bloom index.", func(r *Rule) float64 { return float64(r.Keys.indexStats().Bytes) }},
	{"index_followed", "1 while the binlog, and not the table, confirms floods of rejections.", func(r *Rule) float64 {
		return oneIf(r.Keys.index != nil && r.Keys.index.IsFollowed())
	}},
	{"binlog_complete", "1 if the binlog shows every change to the rule's values.", func(r *Rule) float64 { return oneIf(r.hasCompleteLog()) }},
	{"rule_broken", "1 while the database refuses the rule's SQL, or a strong rule its binlog.", func(r *Rule) float64 { return oneIf(r.whyBroken() != nil) }},
	{"sweep_owed", "1 while the rule's keys are compared with their rows before they are read.", func(r *Rule) float64 {
		return oneIf(r.Feed != nil && r.Feed.sweeper.IsOwed())
	}},
	{"breaker_open", "1 while misses fail at once, because the database keeps failing.", func(r *Rule) float64 { return oneIf(r.env.Table.IsFailing()) }},
	{"backlog_writes", "Writes that wait for the database.", func(r *Rule) float64 { return float64(r.backlogSize().Length) }},
	{"backlog_age_seconds", "How long the oldest of them has waited.", func(r *Rule) float64 { return r.backlogSize().Age.Seconds() }},
	{"dead_letters", "Queued writes that the database rejected.", func(r *Rule) float64 { return float64(r.backlogSize().Dead) }},
}

// newMetrics exports the gauges of whichever rules are in force, of which there must be none yet.
func newMetrics(registry prometheus.Registerer, rules func() []*Rule) *metrics {
	registry.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		for _, g := range gauges {
			description := prometheus.NewDesc("levee_"+g.name, g.help, []string{"rule"}, nil)
			for _, r := range rules() {
				out <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, g.value(r), r.Name())
			}
		}
	}))
	m := &metrics{factory: promauto.With(registry), counters: map[string]*prometheus.CounterVec{}}
	m.missDuration = m.factory.NewHistogramVec(prometheus.HistogramOpts{
		Name: "levee_miss_duration_seconds", Help: "The time that misses took to resolve.", Buckets: prometheus.ExponentialBuckets(0.00025, 2, 15),
	}, []string{"rule"})
	m.feedStatements = m.statements("").WithLabelValues("binlog")
	m.barrierStatements = m.statements("").WithLabelValues("barrier")
	m.watchStatements = m.statements("").WithLabelValues("watch")
	return m
}

func (m *metrics) forRule(cfg *config.Rule) worker.Metrics {
	rule := cfg.Name
	audits := m.counter(rule, "levee_audits_total", "Sampled hits that were compared with the database.", "result")
	r := worker.Metrics{
		MissDuration:   m.missDuration.WithLabelValues(rule),
		Invalidations:  m.counter(rule, "levee_invalidations_total", "Keys deleted because the binlog reported a change, or a sweep found one.").WithLabelValues(),
		Sweeps:         m.counter(rule, "levee_sweeps_total", "Times that all of a rule's keys were compared with their rows.").WithLabelValues(),
		AuditsSame:     audits.WithLabelValues("same"),
		AuditsDiffer:   audits.WithLabelValues("differs"),
		ChangedInPlace: m.counter(rule, "levee_changed_in_place_total", "Sampled writes that changed a row's key in place, as no cache is.").WithLabelValues(),
		ShadowMisses:   m.counter(rule, "levee_shadow_misses_total", "What a rule in shadow mode would have done about misses.", "outcome"),
	}
	for o := range miss.Outcomes {
		r.Reads[o] = m.counter(rule, "levee_reads_total", "Reads of guarded keys.", "outcome").WithLabelValues(o.String())
	}
	for p := range budget.Purposes {
		r.Statements[p] = m.statements(rule).WithLabelValues(p.String())
	}
	if cfg.FilledByClient() {
		for o := range backend.SetOutcomes {
			r.Sets[o] = m.counter(rule, "levee_client_sets_total", "What became of the values that the application stored.", "outcome").WithLabelValues(o.String())
		}
		waits := m.counter(rule, "levee_client_waits_total", "Reads that waited for another client's SET.", "outcome")
		r.WaitsFilled, r.WaitsInVain = waits.WithLabelValues("filled"), waits.WithLabelValues("in_vain")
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

// watchDatabases exports the health of each database, and the state of the log that is in the worst state.
func (m *metrics) watchDatabases(databases []*database) {
	m.watch("levee_binlog_following", "1 while every binlog that is wanted is followed.", nil, func() float64 {
		isFollowed, _ := worstLog(databases)
		return oneIf(isFollowed)
	})
	m.watch("levee_binlog_lag_seconds", "How far the follower is behind.", nil, func() float64 {
		_, lag := worstLog(databases)
		return lag.Seconds()
	})
	for _, d := range databases {
		labels := prometheus.Labels{"database": d.settings.Name}
		m.watch("levee_database_up", "0 while a database that has rules cannot be used.", labels, func() float64 {
			return oneIf(d.condition().Level != backend.Failed)
		})
		m.watch("levee_database_short_of_connections", "1 while the database is crowded or refuses new logins.", labels, func() float64 {
			return oneIf(d.condition().Level == backend.Degraded)
		})
	}
}

func (m *metrics) watch(name, help string, labels prometheus.Labels, value func() float64) {
	m.factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help, ConstLabels: labels}, value)
}

// worstLog reports whether any log is wanted and all of those are followed, and the longest lag.
func worstLog(databases []*database) (isFollowed bool, worstLag time.Duration) {
	isWanted, isLost := false, false
	for _, d := range databases {
		if follower := d.follower.Load(); follower != nil {
			following, lag := follower.State()
			isWanted, isLost, worstLag = true, isLost || !following, max(worstLag, lag)
		}
	}
	return isWanted && !isLost, worstLag
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

// Stats returns the rule's counters.
func (r *Rule) Stats() []Fact {
	m := &r.env.Metrics
	facts := []Fact{{"mode", string(r.config.Mode)}}
	add := func(name string, counter prometheus.Counter) {
		var sample dto.Metric
		_ = counter.Write(&sample)
		facts = append(facts, Fact{name, fmt.Sprintf("%.0f", sample.GetCounter().GetValue())})
	}
	for o := range miss.Outcomes {
		add("reads_"+o.String(), m.Reads[o])
	}
	for p := range budget.Purposes {
		add("statements_"+p.String(), m.Statements[p])
	}
	if r.config.FilledByClient() {
		for o := range backend.SetOutcomes {
			add("sets_"+o.String(), m.Sets[o])
		}
		add("waits_filled", m.WaitsFilled)
		add("waits_in_vain", m.WaitsInVain)
	}
	if r.Shadows() {
		for _, o := range []miss.Outcome{miss.Failed, miss.Hit, miss.Loaded, miss.Absent, miss.Rejected} {
			add("shadow_misses_"+o.String(), m.ShadowMisses.WithLabelValues(o.String()))
		}
	}
	add("audits_same", m.AuditsSame)
	add("audits_differs", m.AuditsDiffer)
	add("changed_in_place", m.ChangedInPlace)
	for _, g := range gauges {
		facts = append(facts, Fact{g.name, fmt.Sprintf("%.0f", g.value(r))})
	}
	return facts
}
