// Package audit watches a rule's traffic, and tells the operator what it sees: values that differ from their rows, keys
// that the application changes in place, clients that ask the database themselves, and the hottest keys. It changes no
// key and no reply, and draws only on the background budget.
package audit

import (
	"bytes"
	"context"
	"math/rand/v2"
	"slices"
	"time"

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
	"levee/guard/worker"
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

// An Auditor compares reads with the database after they have been answered.
type Auditor struct {
	*worker.Env
	// mayHaveRow is false of a key that the index rejects.
	mayHaveRow func(key string) bool
	shadows    bool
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
func NewAuditor(env *worker.Env, mayHaveRow func(key string) bool) *Auditor {
	a := &Auditor{
		Env:           env,
		mayHaveRow:    mayHaveRow,
		shadows:       env.Rule.Mode == config.ModeShadow,
		nextAudit:     agenda.New(agenda.Single),
		reads:         queue.New[read](maxUnaudited),
		differenceLog: rate.Sometimes{Interval: failure.LogInterval},
	}
	a.nextAudit.Set(nil, auditInterval)
	if a.shadows {
		a.nextAudit = agenda.New(agenda.Small)
		// The series exist from the start, at zero.
		for _, outcome := range []miss.Outcome{miss.Loaded, miss.Absent, miss.Rejected} {
			env.Metrics.ShadowMisses.WithLabelValues(outcome.String())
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
	case !a.Table.IsBound():
		a.countShadowMiss(unchecked)
	case a.Table.ID(key) == nil:
		a.countShadowMiss(miss.Rejected.String())
	default:
		refused := a.reads.Push(read{key: key})
		if len(refused) > 0 {
			a.countShadowMiss(unchecked)
		}
	}
}

func (a *Auditor) countShadowMiss(outcome string) {
	a.Metrics.ShadowMisses.WithLabelValues(outcome).Inc()
}

// Run returns once ctx has ended. The Table must be bound first.
func (a *Auditor) Run(ctx context.Context) {
	for a.reads.Wait(ctx) {
		a.audit(ctx, a.reads.Take(a.Table.Shape().MaxLoad))
	}
}

func (a *Auditor) audit(ctx context.Context, reads []read) {
	reads = slices.DeleteFunc(reads, func(r read) bool { return a.Table.ID(r.key) == nil })
	if !a.Rule.Type.IsString() {
		reads = a.withValues(ctx, reads)
	}
	ids, places := table.DistinctIDs(reads, func(r read) (string, backend.ID) { return r.key, a.Table.ID(r.key) })
	rows, err := a.Table.Inspect(ctx, ids)
	pause.For(ctx, auditPause)
	if err != nil {
		a.Report("cannot audit", err)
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
	ctx, cancel := a.WithCacheTimeout(ctx)
	defer cancel()
	for _, r := range reads {
		value, err := cachedValue(ctx, a.Env, r.key)
		if err == nil && (value != nil || r.value == nil) {
			known = append(known, read{r.key, value})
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
	case !a.mayHaveRow(key):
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
	if !compare.Differs(a.Rule, hit.value, row) {
		a.Metrics.AuditsSame.Inc()
		return
	}
	if now, _ := cachedValue(ctx, a.Env, hit.key); now == nil || !bytes.Equal(now, hit.value) {
		return
	}
	a.Metrics.AuditsDiffer.Inc()
	a.differenceLog.Do(func() {
		a.Log.Info("a cached value differs from its row; LEVEE.EXPLAIN names the fields", "key", hit.key)
	})
}

// cachedValue returns nil if the key does not hold the rule's type, or has a queued write, which is newer than its row.
func cachedValue(ctx context.Context, env *worker.Env, key string) ([]byte, error) {
	ctx, cancel := env.WithCacheTimeout(ctx)
	defer cancel()
	values, err := env.Cache.Values(ctx, env.Rule.DB, env.BacklogName(), []string{key})
	if len(values) == 0 {
		return nil, err
	}
	return values[0].Value, nil
}
