package admin

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"levee/backend"
	"levee/backend/pause"
	"levee/config"
)

const (
	// historyStep is the time between two points, and historyLength how long they are kept.
	historyStep, historyLength = 2 * time.Second, 15 * time.Minute
)

// A Condition is the state of a server, or a problem with anything else.
type Condition struct {
	backend.Condition
	// Sentence has the subject and its state, as in "Redis is up".
	Sentence string
}

// A point has a rule's rates per second, over one step. A rule in shadow mode counts what it would have answered.
type point struct {
	UnixMilli  int64   `json:"time"`
	Hits       float32 `json:"hits"`
	Loaded     float32 `json:"loaded"`
	Computed   float32 `json:"computed"`
	Absent     float32 `json:"absent"`
	Rejected   float32 `json:"rejected"`
	Errors     float32 `json:"errors"`
	Unchecked  float32 `json:"unchecked"`
	Statements float32 `json:"statements"`
	// These are durations of misses in seconds, or nil if there was no miss.
	Median *float64 `json:"p50"`
	P99    *float64 `json:"p99"`
}

// A recorder remembers what a page could not have seen: the rates of the last minutes, and
// since when each condition has held.
type recorder struct {
	Options

	mu sync.Mutex // guards the rest
	// last is nil before the first step. history has the instance's own points under "".
	last    figuresByRule
	lastAt  time.Time
	history map[string][]point
	since   map[string]time.Time
}

func (r *recorder) run(ctx context.Context) {
	r.step()
	for pause.For(ctx, historyStep) {
		r.step()
	}
}

func (r *recorder) step() {
	r.conditions(false)
	all, err := gather(r.Metrics)
	if err != nil {
		return // which /metrics reports
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	now, history := time.Now(), map[string][]point{}
	for _, rule := range append([]config.Rule{{}}, r.Guard.Configured()...) {
		if r.last == nil {
			break
		}
		points := slices.DeleteFunc(r.history[rule.Name], func(p point) bool { return now.Sub(time.UnixMilli(p.UnixMilli)) > historyLength })
		history[rule.Name] = append(points, pointBetween(r.last.of(rule.Name), all.of(rule.Name), r.lastAt, now))
	}
	r.last, r.lastAt, r.history = all, now, history
}

func pointBetween(before, after *figures, from, to time.Time) point {
	rate := func(counter string, parts ...string) float32 {
		return float32((after.sum(counter, parts...) - before.sum(counter, parts...)) / to.Sub(from).Seconds())
	}
	reads := func(outcomes ...string) float32 {
		return rate("reads_total", outcomes...) + rate("shadow_misses_total", outcomes...)
	}
	misses, earlier := after.histograms["miss_duration_seconds"], before.histograms["miss_duration_seconds"]
	return point{
		UnixMilli: to.UnixMilli(), Hits: reads("hit", "local"), Loaded: reads("loaded"), Computed: reads("computed"),
		Absent: reads("absent"), Rejected: reads("rejected"),
		Errors: reads("error"), Unchecked: reads("unchecked"), Statements: rate("sql_statements_total"),
		Median: quantileBetween(earlier, misses, 0.5), P99: quantileBetween(earlier, misses, 0.99),
	}
}

// pointsAfter returns a copy of the points that are later than a time.
func (r *recorder) pointsAfter(rule string, unixMilli int64) []point {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(append([]point{}, r.history[rule]...), func(p point) bool { return p.UnixMilli <= unixMilli })
}

// conditions returns the present conditions, and remembers when each was first seen.
func (r *recorder) conditions(withCauses bool) (all []conditionStatus) {
	r.mu.Lock()
	defer r.mu.Unlock()
	since := map[string]time.Time{}
	for _, c := range r.Conditions() {
		since[c.Sentence] = cmp.Or(r.since[c.Sentence], time.Now())
		described := conditionStatus{Level: c.Level, Sentence: c.Sentence, Since: since[c.Sentence].UnixMilli(), Why: c.Why}
		if c.Cause != nil && withCauses {
			described.Cause = c.Cause.Error()
		}
		all = append(all, described)
	}
	r.since = since
	return all
}
