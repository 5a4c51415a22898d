package table

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/sony/gobreaker/v2"

	"levee/backend"
	"levee/guard/failure"
)

const (
	// failuresToOpen is how many calls in a row must fail for a breaker to open.
	failuresToOpen = 5
	// openTime is how long an open breaker waits before it lets one call try.
	openTime = time.Second
)

// A breaker is open while a database keeps failing. Misses then fail at once, rather
// than pile up on it.
type breaker = *gobreaker.TwoStepCircuitBreaker[struct{}]

func newBreaker(open prometheus.Gauge, log *slog.Logger) breaker {
	return gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:      openTime,
		ReadyToTrip:  func(counts gobreaker.Counts) bool { return counts.ConsecutiveFailures >= failuresToOpen },
		IsSuccessful: func(err error) bool { return err == nil || errors.Is(err, backend.ErrStatement) },
		IsExcluded:   func(err error) bool { return errors.Is(err, failure.ErrOverloaded) || errors.Is(err, context.Canceled) },
		OnStateChange: func(_ string, from, to gobreaker.State) {
			switch {
			case from == gobreaker.StateClosed:
				open.Set(1)
				log.Warn("the database keeps failing; misses fail at once until it answers")
			case to == gobreaker.StateClosed:
				open.Set(0)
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
	result, err = call()
	done(err)
	return result, err
}
