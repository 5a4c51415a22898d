package admin

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"levee/backend"
	"levee/config"
)

const (
	// historyStep is the time between two points, and historyLength how long they are kept.
	historyStep, historyLength = 2 * time.Second, 15 * time.Minute
)

// A Condition is that of a server, or a trouble of anything else.
type Condition struct {
	backend.Condition
	Subject string
	// IsSentence is set if the State has its own verb, and needs no "is" before it.
	IsSentence bool
}

// A point has a rule's rates a second, over one step. A shadow's are what it would have answered.
type point struct {
	UnixMilli  int64   `json:"time"`
	Hits       float32 `json:"hits"`
	Loaded     float32 `json:"loaded"`
	Absent     float32 `json:"absent"`
	Rejected   float32 `json:"rejected"`
	Errors     float32 `json:"errors"`
	Unchecked  float32 `json:"unchecked"`
	Statements float32 `json:"statements"`
	// These are of the misses, in seconds, or nil.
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
	since   map[state]time.Time
}

type state struct{ subject, words string }

func newRecorder(o Options) *recorder { return &recorder{Options: o} }

func (r *recorder) run(ctx context.Context) {
	steps := time.NewTicker(historyStep)
	defer steps.Stop()
	for {
		r.step()
		select {
		case <-steps.C:
		case <-ctx.Done():
			return
		}
	}
}

func (r *recorder) step() {
	r.conditions()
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
		UnixMilli: to.UnixMilli(), Hits: reads("hit", "local"), Loaded: reads("loaded"), Absent: reads("absent"), Rejected: reads("rejected"),
		Errors: reads("error"), Unchecked: reads("unchecked"), Statements: rate("sql_statements_total"),
		Median: misses.quantileSince(earlier, 0.5), P99: misses.quantileSince(earlier, 0.99),
	}
}

// pointsAfter returns a copy of those that are later than a time.
func (r *recorder) pointsAfter(rule string, unixMilli int64) []point {
	r.mu.Lock()
	defer r.mu.Unlock()
	points := []point{}
	for _, p := range r.history[rule] {
		if p.UnixMilli > unixMilli {
			points = append(points, p)
		}
	}
	return points
}

// conditions returns the present ones, and when each was first seen.
func (r *recorder) conditions() ([]Condition, []time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	all, since := r.Conditions(), map[state]time.Time{}
	times := make([]time.Time, len(all))
	for i, c := range all {
		s := state{c.Subject, c.State}
		since[s] = cmp.Or(r.since[s], time.Now())
		times[i] = since[s]
	}
	r.since = since
	return all, times
}
