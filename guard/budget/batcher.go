package budget

import (
	"context"
	"sync"

	"levee/guard/queue"
)

// A Batcher works through a queue in batches, as many at once as the budget admits.
// It takes a batch only once it has the Ticket, so the longer the database keeps it
// waiting, the more items share one statement:
//
//	items wait → Pace → Ticket → Take → Work, on a goroutine of its own
type Batcher[T any] struct {
	Queue   *queue.Queue[T]
	Account *Account
	Purpose Purpose
	// Pace, unless it is nil, waits for a limit of the caller's own.
	Pace func(context.Context) error
	// Take removes the next batch from Queue.
	Take func() []T
	// Work may release the Ticket early.
	Work func(context.Context, *Ticket, []T)
}

// Run returns once ctx has ended, and every batch with it.
func (b Batcher[T]) Run(ctx context.Context) {
	var batches sync.WaitGroup
	defer batches.Wait()
	for b.Queue.Wait(ctx) {
		ticket, err := b.admit(ctx)
		if err != nil {
			return
		}
		batch := b.Take()
		batches.Go(func() {
			defer ticket.Release()
			b.Work(ctx, ticket, batch)
		})
	}
}

func (b Batcher[T]) admit(ctx context.Context) (*Ticket, error) {
	if b.Pace != nil {
		if err := b.Pace(ctx); err != nil {
			return nil, err
		}
	}
	return b.Account.Admit(ctx, b.Purpose)
}
