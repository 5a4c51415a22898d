package guard

import (
	"bytes"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"levee/backend"
	"levee/config"
	"levee/guard/compare"
)

const (
	// A rule that serves audits one hit in auditSample, at most once in auditInterval.
	auditSample, auditInterval = 1000, 5 * time.Second
	// A rule in shadow mode looks at each key once in shadowInterval.
	shadowInterval = 10 * time.Second
	// auditPause follows each batch, and lets a write that is under way finish
	// before a difference counts.
	auditPause = 100 * time.Millisecond
	// maxUnaudited bounds the reads that wait, and maxAuditedValue each one's value.
	maxUnaudited, maxAuditedValue = 1024, 64 << 10
)

// An auditor compares reads with the database after they have been answered. It
// changes nothing, and draws on the background budget.
type auditor struct {
	*Rule
	seen  *agenda
	reads *queue[sighting]
}

// A sighting is a hit's value, or a miss if that is nil.
type sighting struct {
	key   string
	value []byte
}

func newAuditor(r *Rule) *auditor {
	a := &auditor{r, newAgenda(smallAgenda), newQueue[sighting](maxUnaudited)}
	a.seen.set(nil, auditInterval)
	if r.Shadows() {
		for _, outcome := range []Outcome{Loaded, Absent, Rejected} {
			r.metrics.shadowMisses.WithLabelValues(outcome.String())
		}
	}
	return a
}

// Shadows reports whether the rule only watches, and must change no reply.
func (r *Rule) Shadows() bool { return r.config.Mode == config.ModeShadow }

func (a *auditor) noteHit(key, value []byte) {
	slot, interval := key, shadowInterval
	if !a.Shadows() {
		if rand.IntN(auditSample) != 0 {
			return
		}
		slot, interval = nil, auditInterval
	}
	if len(value) <= maxAuditedValue && !a.seen.pending(slot) {
		a.seen.set(slot, interval)
		a.reads.push(sighting{string(key), append([]byte{}, value...)})
	}
}

// ShadowMiss counts what the rule would have done about a miss.
func (r *Rule) ShadowMiss(key string) {
	r.hot.note([]byte(key))
	switch b := r.bound.Load(); {
	case b != nil && r.parse(b, key) == nil:
		r.countShadow(Rejected.String())
	case b == nil || len(r.auditor.reads.push(sighting{key: key})) > 0:
		r.countShadow("unchecked")
	}
}

func (r *Rule) countShadow(outcome string) {
	r.metrics.shadowMisses.WithLabelValues(outcome).Inc()
}

func (a *auditor) run(ctx context.Context) {
	b := a.bound.Load()
	for a.reads.wait(ctx) {
		reads := slices.DeleteFunc(a.reads.take(b.Shape.MaxLoad), func(s sighting) bool { return a.parse(b, s.key) == nil })
		ids, places := distinctIDs(reads, func(s sighting) (string, backend.ID) { return s.key, a.parse(b, s.key) })
		rows, err := a.loadAside(ctx, b, ids)
		if sleep(ctx, auditPause); err != nil {
			a.report("cannot audit", err)
			rows = slices.Repeat([]backend.Row{{Err: err}}, len(ids))
		}
		for i, s := range reads {
			switch row := rows[places[i]]; {
			case s.value == nil:
				answer, _ := a.result(row)
				if answer.Outcome == Absent && a.index != nil && !a.index.admits(s.key) {
					answer.Outcome = Rejected
				}
				a.countShadow(answer.Outcome.String())
			case row.Err == nil && !row.Locked:
				a.judge(ctx, s, row)
			}
		}
	}
}

// loadAside reads rows that are neither served nor cached.
func (r *Rule) loadAside(ctx context.Context, b *binding, ids []backend.ID) (rows []backend.Row, err error) {
	if len(ids) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, r.guard.timeout)
	defer cancel()
	err = r.background(ctx, forAudit, func(ctx context.Context, t *ticket) error {
		rows, err = b.Load(ctx, t, ids)
		return err
	})
	return rows, err
}

func (a *auditor) judge(ctx context.Context, s sighting, row backend.Row) {
	fields := a.differences(s.value, row)
	if fields == nil {
		a.metrics.auditsSame.Inc()
		return
	}
	ctx, cancel := context.WithTimeout(ctx, a.redisTimeout())
	defer cancel()
	if a.drainer != nil {
		if pending, err := a.drainer.backlog.Pending(ctx, []string{s.key}); err != nil || pending[0] != nil {
			return
		}
	}
	if now, err := a.guard.store.Describe(ctx, a.DB(), s.key); err == nil && now.Exists && bytes.Equal(now.Value, s.value) {
		a.metrics.auditsDiffer.Inc()
		a.audits.Do(func() {
			a.log.Info("a cached value differs from its row; LEVEE.EXPLAIN names the fields", "key", s.key)
		})
	}
}

// differences names the fields in which a cached value is not its row.
func (r *Rule) differences(cached []byte, row backend.Row) []string {
	switch marker := r.config.Absent.Reply; {
	case !row.Found && marker != nil && *marker == string(cached):
	case !row.Found:
		return []string{compare.Whole}
	default:
		if found := compare.Fields(r.config.Value, cached, row.Value); found != nil {
			return compare.Names(found)
		}
	}
	return nil
}
