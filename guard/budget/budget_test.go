package budget

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"levee/guard/failure"
	"levee/guard/queue"
)

func newAccount(conns, qps int) *Account {
	counter := prometheus.NewCounter(prometheus.CounterOpts{Name: "statements"})
	return New(conns, qps).Account(func(Purpose) prometheus.Counter { return counter })
}

// admitted counts the tickets that can be had at once, and keeps them.
func admitted(t *testing.T, a *Account, p Purpose) (n int) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	for {
		if _, err := a.Admit(ctx, p); err != nil {
			return n
		}
		n++
	}
}

func TestBackgroundWorkLeavesHalfTheConnectionsToLoads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAccount(6, 1000)
		background := admitted(t, a, ForCheck)
		loads := admitted(t, a, ForLoad)
		if background != 3 || loads != 3 {
			t.Errorf("admitted %d checks and then %d loads", background, loads)
		}
	})
}

func TestNoSecondHasMoreStatementsThanTheBudget(t *testing.T) {
	for purpose, most := range map[Purpose]int{ForLoad: 200, ForScan: 100} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			sent := 0
			err := newAccount(2, 200).Run(ctx, purpose, func(ctx context.Context, ticket *Ticket) error {
				for {
					if err := ticket.Spend(ctx); err != nil {
						return err
					}
					sent++
				}
			})
			if !errors.Is(err, failure.ErrOverloaded) || sent > most || sent < most*9/10 {
				t.Errorf("%v: sent %d, and then: %v", purpose, sent, err)
			}
		})
	}
}

func TestItemsThatWaitForATicketShareOneBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		items, sizes := queue.New[int](100), make(chan int, 100)
		var batcher sync.WaitGroup
		batcher.Go(func() {
			Batcher[int]{
				Queue: items, Account: newAccount(1, 1000), Purpose: ForLoad,
				Take: func() []int { return items.Take(100) },
				Work: func(_ context.Context, _ *Ticket, batch []int) {
					time.Sleep(time.Second)
					sizes <- len(batch)
				},
			}.Run(ctx)
		})
		for i := range 10 {
			items.Push(i)
			synctest.Wait()
		}
		if first, second := <-sizes, <-sizes; first != 1 || second != 9 {
			t.Errorf("the batches had %d and %d items", first, second)
		}
		stop()
		batcher.Wait()
	})
}
