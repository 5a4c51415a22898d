package guard

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"levee/backend"
)

// A Fact is one line of a report for a person.
type Fact struct{ Name, Value string }

// Explain says how the rule sees one of its keys, and compares it with the
// database. It changes nothing.
func (r *Rule) Explain(ctx context.Context, key string) ([]Fact, error) {
	b := r.bound.Load()
	if b == nil {
		return nil, ErrDatabase
	}
	state, err := r.guard.store.Describe(ctx, r.DB(), key)
	if err != nil {
		return nil, err
	}
	parts, _ := r.config.Key.Split([]byte(key), nil)
	var named []string
	for i, name := range r.config.Key.Names() {
		named = append(named, name+"="+string(parts[i]))
	}
	id, row, statement := r.parse(b, key), backend.Row{}, ""
	if id != nil {
		rows, err := r.loadAside(ctx, b, []backend.ID{id})
		if err != nil {
			r.report("cannot explain", err)
			return nil, forClient(err)
		}
		if row, statement = rows[0], b.Statement(id); row.Err != nil {
			return nil, row.Err
		}
	}
	verdict, differences := "same", r.differences(state.Value, row)
	switch {
	case !row.Found:
		verdict, differences = "absent", nil
	case state.Value == nil:
		verdict, differences = "uncached", nil
	case differences != nil:
		verdict = "differs"
	}
	return []Fact{
		{"rule", r.Name()}, {"mode", string(r.config.Mode)}, {"id", strings.Join(named, " ")}, {"index", r.indexVerdict(id, key)},
		{"cache", cacheState(state)}, {"age", r.age(state)}, {"ttl", spell(state.TTL)}, {"lease", spell(state.Lease)},
		{"sql", statement}, {"database", verdict}, {"differences", strings.Join(differences, " ")},
	}, nil
}

func (r *Rule) indexVerdict(id backend.ID, key string) string {
	switch {
	case id == nil:
		return "invalid"
	case r.index == nil:
		return "off"
	case r.index.filter.Stats().Capacity == 0:
		return "building"
	case r.index.admits(key):
		return "maybe"
	}
	return "no"
}

func cacheState(s backend.KeyState) string {
	switch {
	case s.Exists && s.Value == nil:
		return "not a string"
	case s.Exists && s.Recorded && s.Fresh <= 0:
		return "stale"
	case s.Exists:
		return "cached"
	case s.Absence > 0:
		return "absence"
	}
	return "missing"
}

// age works back from the time that is left, which jitter has stretched.
func (r *Rule) age(s backend.KeyState) string {
	left, jitter := s.TTL-r.config.Stale, time.Duration(r.config.Jitter*float64(r.config.TTL))
	if s.Recorded {
		left = s.Fresh
	}
	switch {
	case !s.Exists:
		return "none"
	case s.Settling > 0 || (!s.Recorded && (s.TTL < 0 || r.config.Stale > 0)) || left > r.config.TTL+jitter:
		return "unknown"
	}
	least := r.config.TTL - left
	return fmt.Sprint(max(0, least).Truncate(time.Second), " to ", (least + jitter + time.Second).Truncate(time.Second))
}

func spell(d time.Duration) string {
	if d <= 0 {
		return "none"
	}
	return d.String()
}

// Stats returns the rule's counters.
func (r *Rule) Stats() []Fact {
	facts := []Fact{{"mode", string(r.config.Mode)}}
	add := func(name string, metric prometheus.Metric) {
		var m dto.Metric
		_ = metric.Write(&m)
		facts = append(facts, Fact{name, fmt.Sprintf("%.0f", m.GetCounter().GetValue()+m.GetGauge().GetValue())})
	}
	for o := range outcomes {
		add("reads_"+o.String(), r.metrics.reads[o])
	}
	for p := range purposes {
		add("statements_"+p.String(), r.metrics.statements[p])
	}
	for o := Failed; o <= Rejected && r.Shadows(); o++ {
		add("shadow_misses_"+o.String(), r.metrics.shadowMisses.WithLabelValues(o.String()))
	}
	add("audits_same", r.metrics.auditsSame)
	add("audits_differs", r.metrics.auditsDiffer)
	add("changed_in_place", r.metrics.changedInPlace)
	add("index_ids", r.metrics.indexIDs)
	add("index_bytes", r.metrics.indexBytes)
	add("breaker_open", r.metrics.breakerOpen)
	add("backlog_writes", r.metrics.backlog)
	add("dead_letters", r.metrics.deadLetters)
	return facts
}

// Rebuild has this instance's index built again, in the background.
func (r *Rule) Rebuild() error {
	if r.index == nil {
		return errors.New("rule " + r.Name() + " has no index")
	}
	r.index.asked.Store(true)
	signal(r.index.doubted)
	return nil
}
