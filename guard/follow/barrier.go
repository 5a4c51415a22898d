package follow

import (
	"context"
	"sync"
	"sync/atomic"

	"levee/backend"
	"levee/backend/panics"
	"levee/guard/budget"
	"levee/guard/queue"
)

// A Barrier is one question "where does the log end?", and the wait until this instance has
// deleted the keys up to there.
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

// barriers share each Barrier among all the reads that came before its question was sent. A read
// that joined one already under way could miss a commit:
//
//	A: reads; its barrier is told where the log ends
//	B: commits
//	C: reads, joins A's barrier, gets the old row
type barriers struct {
	wanted queue.Signal

	mu   sync.Mutex // guards next
	next *Barrier
}

// Wait implements budget.Queue.
func (bs *barriers) Wait(ctx context.Context) bool {
	select {
	case <-bs.wanted:
		return true
	case <-ctx.Done():
		return false
	}
}

func (bs *barriers) take() *Barrier {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	b := bs.next
	bs.next = nil
	return b
}

// Barrier returns one that passes once this instance has dealt with every change that was
// visible when it was called. It returns nil for a log that is lost or far behind.
func (f *Follower) Barrier() *Barrier {
	if following, lag := f.applied.read(); !following || lag > 0 {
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
		bs.next.ctx, bs.next.end = context.WithTimeout(f.ctx, f.opts.CacheTimeout+f.opts.MaxCatchUp)
	}
	return bs.next
}

// runBarriers has as many questions under way as the budget admits.
func (f *Follower) runBarriers(ctx context.Context) {
	budget.Batcher[*Barrier]{
		Queue: &f.barriers, Account: f.opts.BarrierBudget, Purpose: budget.ForCheck,
		Take: f.barriers.take, Work: f.pass,
	}.Run(ctx)
}

func (f *Follower) pass(ctx context.Context, ticket *budget.Ticket, b *Barrier) {
	defer b.end()
	end, err := f.askForEnd(ctx, ticket)
	if err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, f.opts.MaxCatchUp)
	defer cancel()
	b.hasPassed.Store(f.applied.await(ctx, end))
}

func (f *Follower) askForEnd(ctx context.Context, ticket *budget.Ticket) (end backend.Position, err error) {
	defer ticket.Release()
	ctx, cancel := context.WithTimeout(ctx, f.opts.CacheTimeout)
	defer cancel()
	err = panics.AsError(func() error {
		end, err = f.end(ctx, ticket)
		return err
	})
	return end, err
}
