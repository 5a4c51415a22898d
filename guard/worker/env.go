// Package worker has what all the workers of one rule share.
package worker

import (
	"context"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"levee/backend"
	"levee/config"
	"levee/guard/budget"
	"levee/guard/failure"
	"levee/guard/local"
	"levee/guard/miss"
	"levee/guard/table"
)

// An Env is one rule's settings, and its ways to the database, to Redis and to the operator. It does not change.
type Env struct {
	Rule     *config.Rule
	Identity config.Identity

	Table  *table.Table
	Budget *budget.Account
	// Timeout is the database's. It bounds a miss, a write through and a lease.
	Timeout time.Duration

	Cache backend.Cache
	// Local is nil unless the rule keeps values in this process.
	Local *local.Copies
	// Deleted is to be called with the keys that have lost their value, lease or cached absence. It does not
	// keep the slice. It is nil in shadow mode, in which nothing is deleted.
	Deleted func(keys []string)

	Metrics Metrics
	Log     *slog.Logger
	Report  failure.Report
}

// Metrics holds one rule's series, so that the hot path looks up no label.
type Metrics struct {
	Reads        [miss.Outcomes]prometheus.Counter
	Statements   [budget.Purposes]prometheus.Counter
	MissDuration prometheus.Observer
	ShadowMisses *prometheus.CounterVec

	// These are nil unless the application fills the rule.
	Sets                     [backend.SetOutcomes]prometheus.Counter
	WaitsFilled, WaitsInVain prometheus.Counter

	Sweeps, Invalidations, AuditsSame, AuditsDiffer, ChangedInPlace prometheus.Counter
}

// CacheTimeout bounds a call to Redis, and leaves a miss time for its load.
func (e *Env) CacheTimeout() time.Duration { return e.Timeout / 2 }

// WithCacheTimeout returns the context for a call to Redis.
func (e *Env) WithCacheTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, e.CacheTimeout())
}

// BacklogName returns the name of the rule's backlog, or "" if it has none.
func (e *Env) BacklogName() string {
	if e.Rule.Write == config.WriteBehind {
		return e.Rule.Name
	}
	return ""
}

// InvalidateKeys deletes the keys of rows that have changed, and ends their leases.
func (e *Env) InvalidateKeys(ctx context.Context, keys []string) error {
	if e.Rule.FilledByClient() {
		// The application may go on reading the old row from a replica, also for a key that is not cached now.
		writes := make([]backend.KeyWrite, len(keys))
		for i, key := range keys {
			writes[i] = backend.KeyWrite{Key: key, Recent: e.RecentTime()}
		}
		if _, err := e.Cache.Void(ctx, e.Rule.DB, writes); err != nil {
			return err
		}
	}
	if err := e.Cache.Invalidate(ctx, e.Rule.DB, keys); err != nil {
		return err
	}
	e.Metrics.Invalidations.Add(float64(len(keys)))
	e.Deleted(keys)
	return nil
}

// visibilityTime allows for a change that the log shows before readers of the database can see it.
const visibilityTime = 500 * time.Millisecond

// RecentTime is how long after a change a value that is stored may still have been read before it. For
// Levee's own loads that is as long as a lease, and for the application's as long as its reads may lag.
func (e *Env) RecentTime() time.Duration {
	if e.Rule.FilledByClient() {
		return e.Rule.MaxLag + visibilityTime
	}
	return e.Timeout + visibilityTime
}
