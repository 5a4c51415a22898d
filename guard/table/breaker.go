package table

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/sony/gobreaker/v2"

	"levee/backend"
	"levee/backend/panics"
	"levee/backend/pause"
	"levee/guard/budget"
	"levee/guard/failure"
)

const (
	// failuresToOpen is how many calls in a row must fail for a breaker to open.
	failuresToOpen = 5
	// openTime is how long an open breaker waits before it lets one call try.
	openTime = time.Second
)

// A breaker is open while a database keeps failing. Misses then fail at once, rather
// than pile up on it. A statement that the database refuses, or ends as too slow, is no
// such failure: it says nothing about other IDs.
type breaker = *gobreaker.TwoStepCircuitBreaker[struct{}]

func newBreaker(log *slog.Logger) breaker {
	return gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:     openTime,
		ReadyToTrip: func(counts gobreaker.Counts) bool { return counts.ConsecutiveFailures >= failuresToOpen },
		IsSuccessful: func(err error) bool {
			return err == nil || errors.Is(err, backend.ErrStatement) || errors.Is(err, backend.ErrSlow) || errors.Is(err, backend.ErrBulky)
		},
		IsExcluded: func(err error) bool {
			return errors.Is(err, failure.ErrOverloaded) || errors.Is(err, context.Canceled) || errors.Is(err, panics.Err)
		},
		OnStateChange: func(_ string, from, to gobreaker.State) {
			switch {
			case from == gobreaker.StateClosed:
				log.Warn("the database keeps failing; misses fail at once until it answers")
			case to == gobreaker.StateClosed:
				log.Info("the database answers")
			}
		},
	})
}

func throughBreaker[T any](b breaker, call func() (T, error)) (result T, err error) {
	done, err := b.Allow()
	if err != nil {
		return result, err
	}
	err = panics.AsError(func() (err error) {
		result, err = call()
		return err
	})
	done(err)
	return result, err
}

// IsFailing reports whether the breaker is open.
func (t *Table) IsFailing() bool {
	b := t.bound.Load()
	return b != nil && b.breaker.State() != gobreaker.StateClosed
}

// RunRecovery closes an open breaker once the database answers, whether or not anybody
// misses a key. It needs the Table to be bound, and returns once ctx has ended.
func (t *Table) RunRecovery(ctx context.Context) {
	b := t.bound.Load()
	for {
		if b.breaker.State() == gobreaker.StateHalfOpen && b.scanner != nil {
			_ = t.opts.Budget.Run(ctx, budget.ForCheck, func(ctx context.Context, ticket *budget.Ticket) error {
				ctx, cancel := context.WithTimeout(ctx, t.opts.Timeout)
				defer cancel()
				_, err := throughBreaker(b.breaker, func() (int, error) { return b.scanner.Estimate(ctx, ticket) })
				return err
			})
		}
		t.retryRefused(ctx)
		if !pause.For(ctx, pause.Retry) {
			return
		}
	}
}
