package follow

import (
	"context"
	"sync"
	"sync/atomic"

	"levee/backend"
	"levee/guard/budget"
	"levee/guard/queue"
)

// CatchUp reports whether this instance has fed its indexes, and sent its deletes, for every change
// that was visible at the call. That costs one statement, unless the Follower is known to be behind.
func (f *Follower) CatchUp(ctx context.Context, ticket backend.Budget) bool {
	return f.progress.isCurrent() && f.catchUp(ctx, ticket, func() {})
}

// catchUp asks where the log ends, calls afterStatement, and waits for the progress to get there.
func (f *Follower) catchUp(ctx context.Context, ticket backend.Budget, afterStatement func()) bool {
	asking, cancel := context.WithTimeout(ctx, f.opts.callTimeout())
	defer cancel()
	end, err := f.end(asking, ticket)
	afterStatement()
	waiting, cancel := context.WithTimeout(ctx, f.opts.maxCatchUp())
	defer cancel()
	return err == nil && f.progress.await(waiting, end)
}

// A Barrier is a CatchUp that runs in the background, for all the reads that share it.
type Barrier struct {
	// ctx ends once the Barrier has passed or failed.
	ctx       context.Context
	end       context.CancelFunc
	hasPassed atomic.Bool
}

// HasPassed does not wait. It is false of a nil Barrier.
func (b *Barrier) HasPassed() bool { return b != nil && b.hasPassed.Load() }

// Wait reports whether the Barrier passes. A nil one has failed.
func (b *Barrier) Wait() bool {
	if b != nil {
		<-b.ctx.Done()
	}
	return b.HasPassed()
}

// barriers share each Barrier among all the reads that came before its statement was sent. A read
// that joined a Barrier already under way could miss a commit:
//
//	A: reads; its barrier is told where the log ends
//	B: commits
//	C: reads, joins A's barrier, gets the old row
type barriers struct {
	wanted queue.Signal

	mu   sync.Mutex // guards next
	next *Barrier
}

func (bs *barriers) take() *Barrier {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	b := bs.next
	bs.next = nil
	return b
}

// Barrier returns a Barrier for the changes that are visible at the call.
// It returns nil for a log that is lost or far behind.
func (f *Follower) Barrier() *Barrier {
	if !f.progress.isCurrent() {
		return nil
	}
	bs := &f.barriers
	bs.mu.Lock()
	defer bs.mu.Unlock()
	if bs.next == nil {
		bs.wanted.Send()
	}
	if bs.next == nil || bs.next.ctx.Err() != nil {
		bs.next = &Barrier{}
		bs.next.ctx, bs.next.end = context.WithTimeout(f.ctx, f.opts.callTimeout()+f.opts.maxCatchUp())
	}
	return bs.next
}

// runBarriers has as many statements under way as the budget admits.
func (f *Follower) runBarriers(ctx context.Context) {
	budget.Batcher[*Barrier]{
		Queue: f.barriers.wanted, Account: f.opts.BarrierBudget, Purpose: budget.ForCheck,
		Take: f.barriers.take, Work: f.pass,
	}.Run(ctx)
}

func (f *Follower) pass(ctx context.Context, ticket *budget.Ticket, b *Barrier) {
	defer b.end()
	b.hasPassed.Store(f.catchUp(ctx, ticket, ticket.Release))
}
