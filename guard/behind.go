package guard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"levee/backend"
	"levee/backend/store"
)

const (
	// drainHold is how long a dead drainer keeps the others waiting.
	drainHold = 2 * time.Second
	// drainPause follows a batch that was not full, so that writes merge.
	drainPause = 50 * time.Millisecond
	// drainTimeout bounds the writing of one batch.
	drainTimeout = 30 * time.Second
	// policyInterval is the time between looks at Redis's eviction policy.
	policyInterval = 5 * time.Second
)

var errUnchecked = errors.New("the eviction policy of Redis is not known yet")

// A drainer carries one rule's backlog to the database, while this instance has
// the turn.
type drainer struct {
	*Rule
	backlog *store.Backlog
	// unsafe is why no write may be queued, or nil.
	unsafe atomic.Pointer[error]
	// closed is set when a reload is about to leave the backlog without a drainer.
	closed atomic.Bool
}

func (d *drainer) append(ctx context.Context, letter string, entries []store.Entry) error {
	if err := d.unsafe.Load(); err != nil {
		return *err
	}
	if d.closed.Load() {
		return errors.New("the rules are being reloaded; try again")
	}
	return d.backlog.Append(ctx, d.config.MaxBacklog, d.config.TTL, letter, entries)
}

func newDrainer(r *Rule) *drainer {
	d := &drainer{Rule: r, backlog: r.guard.store.Backlog(r.DB(), r.Name())}
	d.unsafe.Store(&errUnchecked)
	return d
}

func (d *drainer) checkEmpty() error {
	ctx, cancel := context.WithTimeout(d.ctx, d.guard.timeout)
	defer cancel()
	n, err := d.backlog.Length(ctx)
	if err == nil && n > 0 {
		err = fmt.Errorf("rule %s still has %d writes that have not reached the database; let them drain first", d.Name(), n)
	}
	return err
}

func (d *drainer) watchPolicy(ctx context.Context) {
	for pause := time.Duration(0); sleep(ctx, pause); {
		if err := d.checkPolicy(ctx); err != nil {
			d.report("refusing writes", err)
		}
		if pause = policyInterval; d.unsafe.Load() != nil {
			pause = retryDelay
		}
	}
}

// checkPolicy fails only if Redis has answered, with a policy that is not safe.
func (d *drainer) checkPolicy(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, d.guard.timeout)
	defer cancel()
	policy, err := d.guard.store.EvictionPolicy(ctx)
	if _, refused := errors.AsType[store.Refusal](err); err != nil && !refused {
		return nil
	}
	if strings.HasPrefix(policy, "allkeys") {
		err = fmt.Errorf("behind needs a Redis that evicts only keys with a TTL; change maxmemory-policy from %s to noeviction or volatile-lru", policy)
	}
	if err != nil {
		d.unsafe.Store(&err)
	} else {
		d.unsafe.Store(nil)
	}
	return err
}

// answerPending answers the misses whose key has a pending write, and returns
// the others. The database has only an older row for those.
func (d *drainer) answerPending(waiters []*waiter) []*waiter {
	keys := make([]string, len(waiters))
	for i, w := range waiters {
		keys[i] = w.Key
	}
	ctx, cancel := context.WithTimeout(d.ctx, d.redisTimeout())
	defer cancel()
	values, err := d.backlog.Pending(ctx, keys)
	if err != nil {
		answerAll(waiters, Answer{Err: err})
		return nil
	}
	var others []*waiter
	for i, w := range waiters {
		if values[i] != nil {
			w.answer(Answer{Outcome: Hit, Value: values[i], Found: true})
		} else {
			others = append(others, w)
		}
	}
	return others
}

func (d *drainer) run(ctx context.Context) {
	// A batch of many bad rows may not be sorted out in time, so timeouts shrink it.
	size := backend.MaxWrite
	for pause := time.Duration(0); sleep(ctx, pause); {
		switch full, err := d.drain(ctx, size); {
		case err != nil:
			d.report("cannot write the backlog; trying again", err)
			if pause = retryDelay; errors.Is(err, context.DeadlineExceeded) || errors.Is(err, ErrOverloaded) {
				size = max(1, size/2)
			}
		case full:
			pause, size = 0, min(backend.MaxWrite, 2*size)
		default:
			pause, size = drainPause, backend.MaxWrite
		}
	}
}

// drain writes one batch, and reports whether more is waiting.
//
// The claim is checked while the batch's rows are locked. A drainer that was
// frozen and replaced then either fails the check, or commits before its
// successor can touch those rows. So an old value never lands on a newer one.
func (d *drainer) drain(ctx context.Context, size int) (more bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, drainTimeout)
	defer cancel()
	batch, err := d.backlog.Take(ctx, size, drainHold)
	if err != nil {
		return false, err
	}
	d.metrics.backlog.Set(float64(batch.Length))
	d.metrics.backlogAge.Set(batch.Age.Seconds())
	d.metrics.deadLetters.Set(float64(batch.Dead))
	if len(batch.Entries) == 0 {
		return false, nil
	}
	claim := batch
	claim.Entries = nil
	d.guard.workers.Go(func() {
		for sleep(ctx, drainHold/4) && d.backlog.Keep(ctx, claim) == nil {
		}
	})
	if err := d.write(ctx, batch.Entries, func() error { return d.backlog.Keep(ctx, claim) }); err != nil {
		return false, err
	}
	return batch.Length > len(batch.Entries), d.backlog.Acknowledge(ctx, batch)
}

// write gives the entries that can never be written their Reason.
func (d *drainer) write(ctx context.Context, entries []store.Entry, beforeCommit func() error) error {
	if slices.ContainsFunc(entries, func(e store.Entry) bool { return e.Version != store.EntryVersion }) {
		return errors.New("the backlog has writes that need a newer Levee")
	}
	b := d.bound.Load()
	var upserts []backend.Upsert
	var written []*store.Entry
	for i := range entries {
		e := &entries[i]
		if u, err := d.upsert(b, e.Key, []byte(e.Value)); err != nil {
			e.Reason = err.Error()
		} else {
			upserts, written = append(upserts, u), append(written, e)
		}
	}
	if len(upserts) == 0 {
		return nil
	}
	return d.background(ctx, forBehind, func(ctx context.Context, t *ticket) error {
		rejected, err := b.Source.(backend.Writer).Write(ctx, t, upserts, false, beforeCommit)
		for i, reason := range rejected {
			if reason != nil && err == nil {
				written[i].Reason = reason.Error()
				d.report("a write was rejected; see LEVEE.DEAD", reason)
			}
		}
		return err
	})
}

// Flushed returns the backlogs that a flush would drop: all of them, or only those
// in the Redis database db.
func (g *Guard) Flushed(all bool, db int) (backlogs []*store.Backlog) {
	for _, r := range g.Rules() {
		if r.drainer != nil && (all || r.DB() == db) {
			backlogs = append(backlogs, r.drainer.backlog)
		}
	}
	return backlogs
}

// A Letter is a queued write that the database rejected.
type Letter = store.Entry

var errNotBehind = errors.New("the rule does not write behind")

// DeadLetters returns up to n letters, from the given ID on, or from "-".
func (r *Rule) DeadLetters(ctx context.Context, from string, n int) ([]Letter, error) {
	if r.drainer == nil {
		return nil, errNotBehind
	}
	return r.drainer.backlog.Dead(ctx, from, n)
}

// Retry queues a letter from DeadLetters again, as a new write.
func (r *Rule) Retry(ctx context.Context, l Letter) error {
	defer r.Forget(l.Key)
	return r.drainer.append(ctx, l.ID, []store.Entry{l})
}

// Discard deletes a letter from DeadLetters.
func (r *Rule) Discard(ctx context.Context, l Letter) error {
	return r.drainer.backlog.Discard(ctx, l.ID)
}
