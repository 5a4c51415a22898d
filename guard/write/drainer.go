package write

import (
	"context"
	"errors"
	"fmt"
	"time"

	"levee/backend"
	"levee/backend/panics"
	"levee/backend/pause"
	"levee/config"
	"levee/guard/budget"
)

const (
	// claimTime is how long a dead drainer keeps the others waiting.
	claimTime = 2 * time.Second
	// idleInterval is the time between two polls of an empty backlog. It is within backend.BacklogKeptTime.
	idleInterval = 3 * time.Second
	// drainTimeout bounds the writing of one batch.
	drainTimeout = 30 * time.Second
	// The database's record is prepared again after prepareInterval, or after
	// minPrepareInterval while statements are refused.
	prepareInterval, minPrepareInterval = 10 * time.Minute, 2 * time.Second
)

// A drainer carries one rule's backlog to the database, whenever it can claim a batch.
// It belongs to run, once that has started.
type drainer struct {
	*Backlog
	order       writeOrder
	preparedAt  time.Time
	hasMigrated bool
	// keepers are the goroutines that extend the claims of batches.
	keepers panics.Group
	// lostAt is when the backlog last went to another target.
	lostAt time.Time
}

func (d *drainer) run(ctx context.Context) {
	defer d.keepers.Wait()
	pace := drainPace{size: backend.MaxWrite}
	defer d.leave(ctx)
	for pause.For(ctx, pace.pause) && (pace.isActive() || d.awaitWork(ctx)) {
		began := time.Now()
		result, err := d.drain(ctx, pace.size)
		switch {
		case errors.Is(err, backend.ErrLocked) && result.taken > 1:
			pace.afterLock(result, time.Since(began))
		case err != nil:
			d.Report("cannot write the backlog; trying again", err)
			pace.afterError(err)
		default:
			pace.after(result)
		}
		if errors.Is(err, backend.ErrStatement) && time.Since(d.preparedAt) > minPrepareInterval {
			d.preparedAt = time.Time{} // the record may have been dropped
		}
		if result.waits && d.order.stalledBy != "" {
			d.Report("the backlog is held up by a foreign key", fmt.Errorf("an earlier write of rule %s has not reached the database", d.order.stalledBy))
		}
	}
}

// awaitWork returns when this instance has queued a write, or finds those of another, which may have died.
func (d *drainer) awaitWork(ctx context.Context) bool {
	for {
		select {
		case <-d.hasWork:
			return pause.For(ctx, drainPause)
		case <-time.After(idleInterval):
			if !d.isIdle(ctx) {
				return true
			}
		case <-ctx.Done():
			return false
		}
	}
}

// isIdle reports whether the backlog is still empty and this target's, with no new dead letter.
func (d *drainer) isIdle(ctx context.Context) bool {
	ctx, cancel := d.WithCacheTimeout(ctx)
	defer cancel()
	state, err := d.entries.Poll(ctx)
	return err == nil && state == backend.BacklogState{Dead: d.Size().Dead, IsOwn: true}
}

// leave lets a successor with another table or key have the backlog without a wait.
func (d *drainer) leave(ctx context.Context) {
	ctx, cancel := d.WithCacheTimeout(context.WithoutCancel(ctx))
	defer cancel()
	_ = d.entries.Leave(ctx) // or else it gets it after backend.BacklogKeptTime
}

// drain writes one batch.
func (d *drainer) drain(ctx context.Context, size int) (drainResult, error) {
	if d.closed.Load() {
		d.leave(ctx)
		return drainResult{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, drainTimeout)
	defer cancel()
	if err := d.migrateLetters(ctx); err != nil {
		return drainResult{}, err
	}
	peers := d.peers()
	batch, err := d.entries.Take(ctx, size, claimTime, BacklogIDs(peers))
	if err != nil {
		return drainResult{}, err
	}
	d.size.Store(&Size{Length: batch.Length, Dead: batch.Dead, Age: batch.Age})
	d.noteTarget(batch.OtherTarget)
	if len(batch.Entries) == 0 {
		return drainResult{isEmpty: batch.Length == 0, leftToOtherDefinition: batch.Shared && batch.Length > 0}, nil
	}
	d.keepers.Go(func() { d.keepClaim(ctx, batch.Claim) })
	if err := d.prepare(ctx); err != nil {
		return drainResult{}, err
	}
	reasons, err := d.apply(ctx, batch, peers)
	if err != nil {
		return drainResult{taken: len(batch.Entries)}, err
	}
	done := len(reasons)
	result := drainResult{taken: len(batch.Entries), done: done, waits: done < len(batch.Entries), more: done < batch.Length}
	return result, d.entries.Acknowledge(ctx, batch, reasons)
}

// noteTarget reports a backlog that is another target's, unless that lasts only for a reload or a restart.
func (d *drainer) noteTarget(isOther bool) {
	if was := d.ownedByOtherTarget.Swap(isOther); isOther && !was {
		d.lostAt = time.Now()
	}
	if isOther && time.Since(d.lostAt) > backend.BacklogKeptTime {
		d.Report("refusing writes", backend.ErrOtherTarget)
	}
}

// keepClaim returns once ctx has ended or the claim is lost.
func (d *drainer) keepClaim(ctx context.Context, claim backend.DrainClaim) {
	for pause.For(ctx, claimTime/4) {
		if err := d.entries.Keep(ctx, claim); err != nil {
			return
		}
	}
}

// prepare readies the database's record of progress, unless that was done lately.
func (d *drainer) prepare(ctx context.Context) error {
	if time.Since(d.preparedAt) < prepareInterval {
		return nil
	}
	err := d.Budget.Run(ctx, budget.ForSchema, func(ctx context.Context, ticket *budget.Ticket) error {
		return d.Table.QueueWriter().Prepare(ctx, ticket)
	})
	if err == nil {
		d.preparedAt = time.Now()
	}
	return err
}

// apply returns, for each entry before the first that has to wait, why it was
// rejected or "".
//
// The database skips the writes that it has applied or rejected, so a drainer that was frozen and
// replaced repeats none. But it may hold writes that Redis has lost since, and that
// nobody has applied:
//
//	A: takes a write, freezes
//	   Redis goes back to before that write
//	B: takes over, and commits a newer write of the row
//	A: wakes, and commits the older one
//
// So the claim is checked while the rows are locked. A drainer either fails that
// check, or commits before its successor can touch those rows.
func (d *drainer) apply(ctx context.Context, batch backend.BacklogBatch, peers []*config.Rule) (reasons []string, err error) {
	writes, err := d.decode(batch.Entries)
	if err != nil {
		return nil, err
	}
	heads := make([]peerHead, len(peers))
	for i, peer := range peers {
		heads[i] = peerHead{BacklogHead: batch.Heads[i], rule: peer.Name, table: peer.Table}
	}
	mustWait := func(i int, tables []string) bool { return d.order.mustWait(batch.Entries[i].Order, tables, heads) }
	checkClaim := func() error { return d.entries.Keep(ctx, batch.Claim) }
	reasons, err = budget.Ask(ctx, d.Budget, budget.ForBehind, func(ctx context.Context, ticket backend.Budget) ([]string, error) {
		return d.Table.QueueWriter().Apply(ctx, ticket, writes, mustWait, checkClaim)
	})
	for _, reason := range reasons {
		if reason != "" {
			d.Report("a write was rejected; see LEVEE.DEAD", errors.New(reason))
		}
	}
	return reasons, err
}

func (d *drainer) decode(entries []backend.BacklogEntry) ([]backend.QueuedWrite, error) {
	writes := make([]backend.QueuedWrite, len(entries))
	for i, e := range entries {
		if e.Version != backend.EntryVersion {
			return nil, errors.New("the backlog has writes that need a newer Levee")
		}
		upsert := backend.Upsert{ID: d.Table.ID(e.Key), Value: []byte(e.Value)}
		writes[i] = backend.QueuedWrite{Upsert: upsert, Key: e.Key, Origin: e.Origin, RetryOf: e.RetryOf}
	}
	return writes, nil
}
