package write

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"levee/backend"
	"levee/backend/panics"
	"levee/guard/budget"
	"levee/guard/failure"
)

// A write that has found its row locked tries again after these delays, until it may wait for it.
const firstLockPoll, lastLockPoll = 2 * time.Millisecond, 200 * time.Millisecond

// writeThrough answers at its timeout. The write keeps its connection, and its keys'
// locks, until the database has ended its statement. It starts none after the timeout.
func (w *Writer) writeThrough(ctx context.Context, sets []Set, upserts []backend.Upsert) error {
	keys := keysOf(sets)
	for i, set := range sets {
		upserts[i].Value = bytes.Clone(set.Value)
	}
	ctx, cancel := context.WithTimeout(ctx, w.Timeout)
	defer cancel()

	done := make(chan error, 1)
	go func() { done <- panics.AsError(func() error { return w.writeLocked(ctx, keys, upserts) }) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return unknownOutcome(ctx.Err())
	}
}

func unknownOutcome(cause error) error {
	return fmt.Errorf("the row may not have been written: %w", failure.ForClient(cause))
}

// writeLocked first tries without waiting. Writes that wait for a lock share a few
// connections, and those of one key share one, so a locked row starves no other.
func (w *Writer) writeLocked(ctx context.Context, keys []string, upserts []backend.Upsert) error {
	leave, err := w.keyLocks.take(ctx, keys)
	if err != nil {
		return unknownOutcome(err)
	}
	defer leave()

	err = backend.ErrLocked
	for poll := time.Duration(0); errors.Is(err, backend.ErrLocked) && ctx.Err() == nil; poll = min(max(2*poll, firstLockPoll), lastLockPoll) {
		ticket, waits := w.admitToWait(ctx, poll)
		if !waits {
			ticket, err = w.Budget.Admit(ctx, budget.ForThrough)
			if err != nil {
				return failure.ErrOverloaded
			}
		}
		err = w.commit(ctx, ticket, keys, upserts, waits)
	}
	if errors.Is(err, backend.ErrLocked) {
		w.Report("write failed", err)
		return backend.ErrLocked
	}
	return err
}

// admitToWait tries, for the given time, to get a connection on which a write may wait for a lock. If there is none, it
// returns only once that time is up.
func (w *Writer) admitToWait(ctx context.Context, wait time.Duration) (_ *budget.Ticket, admitted bool) {
	if wait == 0 {
		return nil, false
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	ticket, err := w.lockWaits.Admit(ctx, budget.ForThrough)
	if err != nil {
		<-ctx.Done()
	}
	return ticket, err == nil
}

// commit invalidates the keys while it holds their rows' locks, which keep any
// load from caching until the commit. So there is no moment for this:
//
//	A: commits the new row
//	A: dies, or loses Redis, and the old value stays cached
func (w *Writer) commit(ctx context.Context, ticket *budget.Ticket, keys []string, upserts []backend.Upsert, waits bool) error {
	defer ticket.Release()
	var cacheErr error
	invalidate := func() error {
		cacheErr = w.Cache.Invalidate(ctx, w.Rule.DB, keys)
		return cacheErr
	}
	rejected, err := w.Table.Writer().Write(ctx, ticket, upserts, backend.WriteMode{Whole: true, Waits: waits}, invalidate)
	switch {
	case cacheErr != nil:
		return cacheErr
	case errors.Is(err, backend.ErrLocked):
		return err
	case err != nil:
		w.Report("write failed", err)
		return unknownOutcome(err)
	}
	if err := errors.Join(rejected...); err != nil {
		return err
	}
	w.Deleted(keys)
	return nil
}
