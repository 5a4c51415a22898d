// Package audit watches a rule's traffic, and tells the operator what it sees: values that differ from their rows, keys
// that the application changes in place, clients that ask the database themselves, and the hottest keys. It changes no
// key and no reply, and draws only on the background budget.
package audit

import (
	"bytes"
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"levee/backend"
	"levee/backend/pause"
	"levee/config"
	"levee/guard/agenda"
	"levee/guard/compare"
	"levee/guard/failure"
	"levee/guard/miss"
	"levee/guard/queue"
	"levee/guard/table"
)

const (
	// A rule that serves audits one hit in auditSample, at most once in auditInterval.
	auditSample, auditInterval = 1000, 5 * time.Second
	// A rule in shadow mode looks at each key once in shadowInterval.
	shadowInterval = 10 * time.Second
	// auditPause is the pause after each batch. It lets a write that is under way finish before a difference counts.
	auditPause = 100 * time.Millisecond
	// maxUnaudited bounds the reads that wait, and maxAuditedValue each one's value.
	maxUnaudited, maxAuditedValue = 1024, 64 << 10
)

// A Cache reads the rule's values from Redis.
type Cache interface {
	backend.Inspector
	ScanKeys(ctx context.Context, db int, prefix string, visit backend.VisitKeys) error
}

// A Table reads the rule's rows. Its other methods may be called only once IsBound is true.
type Table interface {
	IsBound() bool
	Shape() backend.Shape
	// ID returns nil for a key that no row can have.
	ID(key string) backend.ID
	// Inspect reads rows on the background budget, and does not wait long for it.
	Inspect(ctx context.Context, ids []backend.ID) ([]backend.Row, error)
}

// An Index says which misses it would reject.
type Index interface {
	Admits(key string) bool
}

// A Backlog holds the queued writes, whose values are newer than their rows.
type Backlog interface {
	// Pending returns the value of each key's last write that waits, or nil.
	Pending(ctx context.Context, keys []string) ([][]byte, error)
}

// Metrics count the hits that were compared, a shadow's misses by outcome, and the keys seen changed in place.
type Metrics struct {
	Same, Differs, ChangedInPlace prometheus.Counter
	ShadowMisses                  *prometheus.CounterVec
}

// Options configure an Auditor or an Observer.
type Options struct {
	Rule  *config.Rule
	Cache Cache
	Table Table
	// Index and Backlog are nil if the rule has none.
	Index        Index
	Backlog      Backlog
	CacheTimeout time.Duration
	Metrics      Metrics
	Log          *slog.Logger
	Report       failure.Report
}

// An Auditor compares reads with the database after they have been answered.
type Auditor struct {
	opts    Options
	shadows bool
	// nextAudit says when the next audit is allowed. In shadow mode it has a time for each key. Otherwise it has one for
	// the whole rule, under the key nil.
	nextAudit     *agenda.Agenda
	reads         *queue.Queue[read]
	differenceLog rate.Sometimes
}

// A read is one read to audit. Its value is nil for a miss.
type read struct {
	key   string
	value []byte
}

// NewAuditor returns an Auditor that holds its reads until Run is called.
func NewAuditor(opts Options) *Auditor {
	a := &Auditor{
		opts:          opts,
		shadows:       opts.Rule.Mode == config.ModeShadow,
		nextAudit:     agenda.New(agenda.Single),
		reads:         queue.New[read](maxUnaudited),
		differenceLog: rate.Sometimes{Interval: failure.LogInterval},
	}
	a.nextAudit.Set(nil, auditInterval)
	if a.shadows {
		a.nextAudit = agenda.New(agenda.Small)
		// The series exist from the start, at zero.
		for _, outcome := range []miss.Outcome{miss.Loaded, miss.Absent, miss.Rejected} {
			opts.Metrics.ShadowMisses.WithLabelValues(outcome.String())
		}
	}
	return a
}

// NoteHit does not block, and allocates only for a hit that it is going to compare.
func (a *Auditor) NoteHit(key, value []byte, now time.Time) {
	subject, interval := key, shadowInterval
	if !a.shadows {
		if rand.IntN(auditSample) != 0 {
			return
		}
		subject, interval = nil, auditInterval
	}
	if len(value) <= maxAuditedValue && !a.nextAudit.Pending(subject, now) {
		a.nextAudit.Set(subject, interval)
		a.reads.Push(read{key: string(key), value: append([]byte{}, value...)})
	}
}

// NoteShadowMiss counts what the rule would have done about a miss.
func (a *Auditor) NoteShadowMiss(key string) {
	const unchecked = "unchecked"
	switch {
	case !a.opts.Table.IsBound():
		a.countShadowMiss(unchecked)
	case a.opts.Table.ID(key) == nil:
		a.countShadowMiss(miss.Rejected.String())
	default:
		refused := a.reads.Push(read{key: key})
		if len(refused) > 0 {
			a.countShadowMiss(unchecked)
		}
	}
}

func (a *Auditor) countShadowMiss(outcome string) {
	a.opts.Metrics.ShadowMisses.WithLabelValues(outcome).Inc()
}

// Run returns once ctx has ended. The Table must be bound first.
func (a *Auditor) Run(ctx context.Context) {
	for a.reads.Wait(ctx) {
		a.audit(ctx, a.reads.Take(a.opts.Table.Shape().MaxLoad))
	}
}

func (a *Auditor) audit(ctx context.Context, reads []read) {
	reads = slices.DeleteFunc(reads, func(r read) bool { return a.opts.Table.ID(r.key) == nil })
	if !a.opts.Rule.Type.IsString() {
		reads = a.withValues(ctx, reads)
	}
	ids, places := table.DistinctIDs(reads, func(r read) (string, backend.ID) { return r.key, a.opts.Table.ID(r.key) })
	rows, err := a.opts.Table.Inspect(ctx, ids)
	pause.For(ctx, auditPause)
	if err != nil {
		a.opts.Report("cannot audit", err)
		rows = slices.Repeat([]backend.Row{{Err: err}}, len(ids))
	}
	for i, r := range reads {
		switch row := rows[places[i]]; {
		case r.value == nil:
			a.countShadowMiss(a.outcomeOf(r.key, row).String())
		case row.Err == nil && row.Cacheable:
			a.judgeHit(ctx, r, row)
		}
	}
}

// withValues reads the whole values of a hash or a collection, since a reply may show only a part.
func (a *Auditor) withValues(ctx context.Context, reads []read) (known []read) {
	ctx, cancel := context.WithTimeout(ctx, a.opts.CacheTimeout)
	defer cancel()
	for _, r := range reads {
		state, err := a.opts.Cache.Describe(ctx, a.opts.Rule.DB, r.key)
		if err == nil && (state.Value != nil || r.value == nil) {
			known = append(known, read{r.key, state.Value})
		}
	}
	return known
}

// outcomeOf returns how a miss would have ended.
func (a *Auditor) outcomeOf(key string, row backend.Row) miss.Outcome {
	switch {
	case row.Err != nil:
		return miss.Failed
	case row.Found:
		return miss.Loaded
	case a.opts.Index != nil && !a.opts.Index.Admits(key):
		return miss.Rejected
	}
	return miss.Absent
}

// judgeHit counts a difference only if it lasts:
//
//	A:     reads the key
//	B:     commits a new row
//	audit: finds that A's value differs from it
//	B:     deletes the key, as it should
func (a *Auditor) judgeHit(ctx context.Context, hit read, row backend.Row) {
	if !compare.Differs(a.opts.Rule, hit.value, row) {
		a.opts.Metrics.Same.Inc()
		return
	}
	ctx, cancel := context.WithTimeout(ctx, a.opts.CacheTimeout)
	defer cancel()
	if a.mayBePending(ctx, hit.key) || !a.isStillCached(ctx, hit) {
		return
	}
	a.opts.Metrics.Differs.Inc()
	a.differenceLog.Do(func() {
		a.opts.Log.Info("a cached value differs from its row; LEVEE.EXPLAIN names the fields", "key", hit.key)
	})
}

func (a *Auditor) mayBePending(ctx context.Context, key string) bool {
	if a.opts.Backlog == nil {
		return false
	}
	pending, err := a.opts.Backlog.Pending(ctx, []string{key})
	return err != nil || pending[0] != nil
}

func (a *Auditor) isStillCached(ctx context.Context, hit read) bool {
	now, err := a.opts.Cache.Describe(ctx, a.opts.Rule.DB, hit.key)
	return err == nil && now.Exists && bytes.Equal(now.Value, hit.value)
}
