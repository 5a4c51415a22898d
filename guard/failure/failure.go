// Package failure decides what clients and the log are told of a failure. Its cause can name hosts, users and tables, so
// the cause goes to the log, and a client is told only its kind.
package failure

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"levee/backend"
	"levee/backend/panics"

	"golang.org/x/time/rate"
)

// The failures that a client is told of.
var (
	ErrDatabase   = errors.New("the database did not answer; see Levee's log")
	ErrRule       = errors.New("the database refuses this rule's SQL; run levee check, or see Levee's log")
	ErrRow        = errors.New("the rule's SQL fails for this key; see Levee's log")
	ErrTimeout    = errors.New("no answer from the database within its timeout")
	ErrOverloaded = errors.New("too many misses are waiting for the database")
	ErrReadOnly   = errors.New("the database is read-only, so its rows may be old")
	ErrCache      = errors.New("not all of the keys could be reached in Redis; see Levee's log")
	ErrSomeRows   = errors.New("not all of the keys could be loaded; see Levee's log")
	// ErrFlood is the answer to IDs that the index rejects faster than they can
	// be confirmed.
	ErrFlood = errors.New("too many unknown IDs to check; try again")
)

const (
	// LogInterval is the least time between two lines about one rule's trouble.
	LogInterval = 10 * time.Second
	// AdviceInterval is the least time between two lines that suggest the same fix.
	AdviceInterval = time.Hour
)

// A ClientError is an error of which a client is told Kind, whatever its Cause.
type ClientError struct{ Kind, Cause error }

func (e ClientError) Error() string { return e.Cause.Error() }

// ForClient returns what a client may know of an error. It is the database's, unless it is a ClientError.
func ForClient(err error) error {
	switch known, isKnown := errors.AsType[ClientError](err); {
	case isKnown:
		return known.Kind
	case errors.Is(err, ErrOverloaded):
		return ErrOverloaded
	case errors.Is(err, backend.ErrRow):
		return ErrRow
	case errors.Is(err, backend.ErrStatement):
		return OfRule(err)
	case errors.Is(err, backend.ErrReadOnly):
		return ErrReadOnly
	case errors.Is(err, panics.Err):
		return panics.Err
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, backend.ErrSlow):
		return ErrTimeout
	}
	return ErrDatabase
}

// OfRule returns ErrRule, with what no longer fits the rule if that is known. It leaves out the
// fix, which may list other tables and columns.
func OfRule(refusal error) error {
	wrong, isKnown := errors.AsType[*backend.RuleError](refusal)
	if !isKnown {
		return ErrRule
	}
	cause, _, _ := strings.Cut(wrong.Problem, ";")
	cause, _, _ = strings.Cut(cause, ": Error ")
	return fmt.Errorf("%w (%s: %s)", ErrRule, wrong.Setting, cause)
}

// A Report logs what has failed and why, unless another failure was logged just now.
type Report func(what string, err error)

// A Latest is the last failure that was reported.
type Latest struct {
	What string
	Err  error
	At   time.Time
}

// NewReport returns the Report that all of a rule's workers share. It keeps the latest, and
// falls silent once ctx is cancelled, because being stopped is no failure.
func NewReport(ctx context.Context, log *slog.Logger, latest *atomic.Pointer[Latest]) Report {
	limit := rate.Sometimes{Interval: LogInterval}
	return func(what string, err error) {
		if !errors.Is(ctx.Err(), context.Canceled) {
			latest.Store(&Latest{what, err, time.Now()})
			limit.Do(func() { log.Warn(what, "error", err) })
		}
	}
}
