package budget

import (
	"context"

	"levee/backend/panics"
)

// A Batcher works through a queue in batches of type T, as many at once as the budget admits.
// It takes a batch only once it has the Ticket, so the longer the database keeps it
// waiting, the more items share one statement:
//
//	items wait → Pace → Ticket → Take → Work, beside the other batches
type Batcher[T any] struct {
	Queue   Queue
	Account *Account
	Purpose Purpose
	// Pace, unless it is nil, waits for a limit of the caller's own.
	Pace func(context.Context) error
	// Take removes the next batch from Queue.
	Take func() T
	// Work may release the Ticket early.
	Work func(context.Context, *Ticket, T)
}

// A Queue holds the items that wait for a Batcher.
type Queue interface {
	// Wait returns true once a batch can be taken, or false once ctx has ended.
	Wait(ctx context.Context) bool
}

// Run returns once ctx has ended, and every batch with it.
func (b Batcher[T]) Run(ctx context.Context) {
	var batches panics.Group
	defer batches.Wait()
	for b.Queue.Wait(ctx) {
		if b.Pace != nil && b.Pace(ctx) != nil {
			return
		}
		ticket, err := b.Account.Admit(ctx, b.Purpose)
		if err != nil {
			return
		}
		var batch T
		if !panics.Contain(func() { batch = b.Take() }) {
			ticket.Release()
			continue
		}
		batches.Go(func() {
			defer ticket.Release()
			b.Work(ctx, ticket, batch)
		})
	}
}
