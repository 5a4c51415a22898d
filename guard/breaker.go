package guard

import (
	"context"
	"errors"
	"time"

	"github.com/sony/gobreaker/v2"

	"levee/backend"
)

const (
	// failuresToOpen is how many calls in a row must fail for a breaker to open.
	failuresToOpen = 5
	// openTime is how long an open breaker waits before it lets one call try.
	openTime = time.Second
)

// A binding is a rule's rows, behind a circuit breaker. While that is open,
// misses fail at once rather than pile up on a database that is in trouble.
type binding struct {
	backend.Source
	Shape   backend.Shape
	breaker *gobreaker.TwoStepCircuitBreaker[struct{}]
}

func (r *Rule) newBinding(source backend.Source) *binding {
	return &binding{source, source.Shape(), gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:      openTime,
		ReadyToTrip:  func(counts gobreaker.Counts) bool { return counts.ConsecutiveFailures >= failuresToOpen },
		IsSuccessful: func(err error) bool { return err == nil || errors.Is(err, backend.ErrStatement) },
		IsExcluded:   func(err error) bool { return errors.Is(err, ErrOverloaded) || errors.Is(err, context.Canceled) },
		OnStateChange: func(_ string, from, to gobreaker.State) {
			switch {
			case from == gobreaker.StateClosed:
				r.metrics.breakerOpen.Set(1)
				r.log.Warn("the database keeps failing; misses fail at once until it answers")
			case to == gobreaker.StateClosed:
				r.metrics.breakerOpen.Set(0)
				r.log.Info("the database answers")
			}
		},
	})}
}

func throughBreaker[T any](b *binding, call func() (T, error)) (result T, err error) {
	done, err := b.breaker.Allow()
	if err == nil {
		result, err = call()
		done(err)
	}
	return result, err
}

func (b *binding) Load(ctx context.Context, budget backend.Budget, ids []backend.ID) ([]backend.Row, error) {
	return throughBreaker(b, func() ([]backend.Row, error) { return b.Source.Load(ctx, budget, ids) })
}

func (b *binding) Exists(ctx context.Context, budget backend.Budget, ids []backend.ID) ([]bool, error) {
	return throughBreaker(b, func() ([]bool, error) { return b.Source.Exists(ctx, budget, ids) })
}

func (b *binding) Range(ctx context.Context, budget backend.Budget) (backend.Range, error) {
	return throughBreaker(b, func() (backend.Range, error) { return b.Source.Range(ctx, budget) })
}
