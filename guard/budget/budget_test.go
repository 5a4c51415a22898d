package budget

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"levee/config"
	"levee/guard/failure"
	"levee/guard/queue"
	"levee/test/bubble"
)

func newAccount(conns, qps int) *Account {
	counter := prometheus.NewCounter(prometheus.CounterOpts{Name: "statements"})
	return New(config.Database{MaxConns: conns, MaxQPS: qps}).Account(func(Purpose) prometheus.Counter { return counter })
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
	bubble.Test(t, func(t *testing.T) {
		a, background := newAccount(16, 1000), 0
		for p := range Purposes {
			if !p.isUrgent() {
				background += admitted(t, a, p)
			}
		}
		if loads := admitted(t, a, ForLoad); background != 8 || loads != 5 {
			t.Errorf("admitted %d for background work and then %d loads", background, loads)
		}
	})
}

func TestRulesThatKeepTheirConnectionsLeaveOneToTheNext(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		first := newAccount(16, 1000)
		var shares []int
		for range 4 {
			shares = append(shares, admitted(t, first.budget.Account(first.statements), ForLoad))
		}
		if !slices.Equal(shares, []int{10, 4, 1, 1}) {
			t.Errorf("the rules got %v", shares)
		}
	})
}

func TestFreedConnectionGoesToTheRuleThatHasFewest(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		hog := newAccount(3, 1000)
		other, late := hog.budget.Account(hog.statements), hog.budget.Account(hog.statements)
		first, _ := hog.Admit(t.Context(), ForLoad)
		admitted(t, hog, ForLoad)
		admitted(t, other, ForLoad)
		served := make(chan *Account, 2)
		for _, a := range []*Account{hog, late} {
			go func() {
				if _, err := a.Admit(t.Context(), ForLoad); err == nil {
					served <- a
				}
			}()
			synctest.Wait()
		}
		first.Release()
		if <-served != late {
			t.Error("the rule that came first got it")
		}
	})
}

func TestNoSecondHasMoreStatementsThanTheBudget(t *testing.T) {
	for purpose, most := range map[Purpose]int{ForLoad: 200, ForScan: 100} {
		bubble.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			sent := 0
			err := newAccount(2, 200).Run(ctx, purpose, func(ctx context.Context, ticket *Ticket) error {
				for {
					if err := ticket.Spend(ctx, 1); err != nil {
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

func TestNoSecondHasMoreStatementsThanTheBudgetWhenLoadsSendThreeAtOnce(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		const qps = 100
		account, sent := newAccount(16, qps), make(chan time.Time, 10*qps)
		load := func() {
			_ = account.Run(t.Context(), ForLoad, func(ctx context.Context, ticket *Ticket) error {
				err := ticket.Spend(ctx, 3)
				sent <- time.Now()
				return err
			})
		}
		load()
		var loads sync.WaitGroup
		for range qps {
			loads.Go(load)
		}
		loads.Wait()
		close(sent)
		var lastSecond []time.Time
		for at := range sent {
			lastSecond = append(slices.DeleteFunc(lastSecond, func(earlier time.Time) bool { return at.Sub(earlier) >= time.Second }), at)
			if 3*len(lastSecond) > qps {
				t.Fatalf("%d statements in a second", 3*len(lastSecond))
			}
		}
	})
}

func TestItemsThatWaitForATicketShareOneBatch(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		items, sizes := queue.New[int](100), make(chan int, 100)
		var batcher sync.WaitGroup
		batcher.Go(func() {
			Batcher[[]int]{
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
