package guard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"levee/backend"
)

const (
	// drainHold is how long a dead drainer keeps the others waiting.
	drainHold = 2 * time.Second
	// drainTimeout bounds the writing of one batch.
	drainTimeout = 30 * time.Second
	// policyInterval is the time between looks at Redis's eviction policy.
	policyInterval = 5 * time.Second
	// The database's record is prepared again after prepareInterval, or after
	// minPrepareInterval while statements are refused.
	prepareInterval, minPrepareInterval = 10 * time.Minute, 2 * time.Second
)

var errUnchecked = errors.New("the eviction policy of Redis is not known yet")

// A drainer carries one rule's backlog to the database, while this instance has
// the turn.
type drainer struct {
	*Rule
	backlog backend.Backlog
	// unsafe is why no write may be queued, or nil.
	unsafe atomic.Pointer[error]
	// closed is set when a reload is about to leave the backlog without a drainer.
	closed atomic.Bool

	// These belong to run, once that has started.
	order      *writeOrder
	preparedAt time.Time
}

func newDrainer(r *Rule) *drainer {
	d := &drainer{Rule: r, backlog: r.guard.store.Backlog(r.DB(), r.Name()), order: newWriteOrder(r.Name(), time.Now)}
	d.unsafe.Store(&errUnchecked)
	return d
}

// database needs the rule to be bound.
func (d *drainer) database() backend.QueueWriter { return d.bound.Load().Source.(backend.QueueWriter) }

// peers returns the other rules that write behind, and their backlogs.
func (d *drainer) peers() (rules []*Rule, backlogs []backend.BacklogID) {
	for _, r := range d.guard.Rules() {
		if r.drainer != nil && r.Name() != d.Name() {
			rules, backlogs = append(rules, r), append(backlogs, backend.BacklogID{DB: r.DB(), Rule: r.Name()})
		}
	}
	return rules, backlogs
}

// appendOptions fails while no write may be queued.
func (d *drainer) appendOptions() (backend.AppendOptions, error) {
	if err := d.unsafe.Load(); err != nil {
		return backend.AppendOptions{}, *err
	}
	if d.closed.Load() {
		return backend.AppendOptions{}, errors.New("the rules are being reloaded; try again")
	}
	_, peers := d.peers()
	return backend.AppendOptions{Limit: d.config.MaxBacklog, TTL: d.config.TTL, Peers: peers}, nil
}

func (d *drainer) append(ctx context.Context, entries []backend.Entry) error {
	options, err := d.appendOptions()
	if err != nil {
		return err
	}
	return d.backlog.Append(ctx, options, entries)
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
		pause = policyInterval
		if d.unsafe.Load() != nil {
			pause = retryDelay
		}
	}
}

// checkPolicy fails only if Redis has answered, and has not named a safe policy.
func (d *drainer) checkPolicy(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, d.guard.timeout)
	defer cancel()
	policy, err := d.guard.store.EvictionPolicy(ctx)
	switch {
	case errors.Is(err, backend.ErrPolicyHidden):
		err = fmt.Errorf("behind needs to know that Redis will not evict waiting writes, but %w; allow Levee either command, or use write: through", err)
	case err != nil:
		return nil
	case !backend.KeepsBacklogs(policy):
		err = fmt.Errorf("behind needs a Redis that evicts only keys with a TTL; change maxmemory-policy from %s to noeviction or volatile-lru", policy)
	}
	if err != nil {
		d.unsafe.Store(&err)
	} else {
		d.unsafe.Store(nil)
	}
	return err
}

// prepare readies the database's record of settled writes, unless that was done lately.
func (d *drainer) prepare(ctx context.Context) error {
	if time.Since(d.preparedAt) < prepareInterval {
		return nil
	}
	err := d.background(ctx, forSchema, func(ctx context.Context, t *ticket) error { return d.database().Prepare(ctx, t) })
	if err == nil {
		d.preparedAt = time.Now()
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
	for pace := newDrainPace(); sleep(ctx, pace.pause); {
		result, err := d.drain(ctx, pace.size)
		if err != nil {
			d.report("cannot write the backlog; trying again", err)
			pace.afterError(err)
		} else {
			pace.after(result)
		}
		if errors.Is(err, backend.ErrStatement) && time.Since(d.preparedAt) > minPrepareInterval {
			d.preparedAt = time.Time{} // the record may have been dropped
		}
		if peer := d.order.stalledBy(); peer != "" && result.waits {
			d.report("the backlog is held up by a foreign key", fmt.Errorf("an earlier write of rule %s has not reached the database", peer))
		}
	}
}

// drain writes one batch.
//
// The database skips the writes that it has settled, so a drainer that was frozen
// and replaced repeats none. But it may hold writes that Redis has lost since, and
// that nobody has settled. So its claim is checked while the rows are locked: it
// either fails that check, or commits before its successor can touch those rows.
func (d *drainer) drain(ctx context.Context, size int) (drainResult, error) {
	ctx, cancel := context.WithTimeout(ctx, drainTimeout)
	defer cancel()
	peers, backlogs := d.peers()
	batch, err := d.backlog.Take(ctx, size, drainHold, backlogs)
	if err != nil {
		return drainResult{}, err
	}
	d.metrics.backlog.Set(float64(batch.Length))
	d.metrics.backlogAge.Set(batch.Age.Seconds())
	d.metrics.deadLetters.Set(float64(batch.Dead))
	if len(batch.Entries) == 0 && len(batch.Untracked) == 0 {
		return drainResult{}, nil
	}
	d.guard.workers.Go(func() {
		for sleep(ctx, drainHold/4) && d.backlog.Keep(ctx, batch.Claim) == nil {
		}
	})
	if err := d.prepare(ctx); err != nil {
		return drainResult{}, err
	}
	if len(batch.Untracked) > 0 {
		return drainResult{more: true}, d.track(ctx, batch)
	}
	heads := make([]peerHead, len(peers))
	for i, peer := range peers {
		heads[i] = peerHead{rule: peer.Name(), table: peer.config.Table, Head: batch.Heads[i]}
	}
	reasons, err := d.settle(ctx, batch, heads)
	if err != nil {
		return drainResult{}, err
	}
	result := drainResult{settled: len(reasons), waits: len(reasons) < len(batch.Entries), more: len(reasons) < batch.Length}
	return result, d.backlog.Acknowledge(ctx, batch, reasons)
}

// settle returns, for each entry before the first that has to wait, why it was rejected or "".
func (d *drainer) settle(ctx context.Context, batch backend.Batch, heads []peerHead) (reasons []string, err error) {
	if slices.ContainsFunc(batch.Entries, func(e backend.Entry) bool { return e.Version != backend.EntryVersion }) {
		return nil, errors.New("the backlog has writes that need a newer Levee")
	}
	b := d.bound.Load()
	writes := make([]backend.QueuedWrite, len(batch.Entries))
	for i, e := range batch.Entries {
		upsert := backend.Upsert{ID: d.idOf(b, e.Key), Value: []byte(e.Value)}
		writes[i] = backend.QueuedWrite{Upsert: upsert, Key: e.Key, Origin: e.Origin, Retries: e.Retries}
	}
	mustWait := func(i int, tables []string) bool { return d.order.mustWait(batch.Entries[i].Order, tables, heads) }
	keepClaim := func() error { return d.backlog.Keep(ctx, batch.Claim) }
	err = d.background(ctx, forBehind, func(ctx context.Context, t *ticket) (err error) {
		reasons, err = d.database().Settle(ctx, t, writes, mustWait, keepClaim)
		return err
	})
	for _, reason := range reasons {
		if reason != "" {
			d.report("a write was rejected; see LEVEE.DEAD", errors.New(reason))
		}
	}
	return reasons, err
}

// track tells the database of the dead letters that were made without it.
func (d *drainer) track(ctx context.Context, batch backend.Batch) error {
	untracked := slices.DeleteFunc(identify(batch.Untracked), backend.Letter.Tracked)
	err := d.background(ctx, forBehind, func(ctx context.Context, t *ticket) error { return d.database().Track(ctx, t, untracked) })
	if err != nil {
		return err
	}
	return d.backlog.MarkTracked(ctx, batch)
}

// Flush runs FLUSHALL or FLUSHDB, with an option or none, for a client of the Redis
// database db, unless that would drop queued writes. It looks and flushes in one step,
// so that no write is acknowledged in between.
func (g *Guard) Flush(ctx context.Context, db int, command, option string) error {
	defer g.ForgetAll()
	var backlogs []backend.BacklogID
	for _, r := range g.Rules() {
		if r.drainer != nil && (command == "flushall" || r.DB() == db) {
			backlogs = append(backlogs, backend.BacklogID{DB: r.DB(), Rule: r.Name()})
		}
	}
	pending, err := g.store.Flush(ctx, db, command, option, backlogs)
	if err == nil && pending > 0 {
		err = fmt.Errorf("that would drop %d writes that have not reached the database", pending)
	}
	return err
}
