package follow

import (
	"context"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"levee/backend"
	"levee/config"
	"levee/guard/budget"
	"levee/guard/failure"
	"levee/guard/sweep"
)

// A Cache holds a rule's keys.
type Cache interface {
	// Invalidate deletes the keys' cached rows, leases and cached absences.
	Invalidate(ctx context.Context, db int, keys []string) error
}

// An Index is told of a rule's new rows. None of its methods may block.
type Index interface {
	Add(key string)
	// MarkIncomplete says that Add may have missed a row. Distrust says the same of a miss so
	// unlikely that it can be left to the next regular build.
	MarkIncomplete()
	Distrust()
	// SetInsertsLogged says whether Add will be told of every insert from now on.
	SetInsertsLogged(logged bool)
}

// A Rule has what a Follower needs of one rule.
type Rule struct {
	Config *config.Rule
	// Definition is as in config.Identity.
	Definition string
	Cache      Cache
	// Key returns the key of an ID.
	Key func(backend.ID) string
	// Index is nil if the rule has none.
	Index Index
	// IsNew is set unless the index has had every change up to Options.Resume.
	IsNew   bool
	Sweeper *sweep.Sweeper
	// Invalidated is called with the keys that were deleted, and must not keep the slice.
	Invalidated func(keys []string)
	// CaughtUp is called just before Follower.Checkpoint begins to succeed again.
	CaughtUp func()
	// Complete is 1 while the log shows every change to the values.
	Complete      prometheus.Gauge
	Invalidations prometheus.Counter
	Report        failure.Report
}

// Options configure a Follower.
type Options struct {
	Source backend.Feed
	// Name identifies the feed in the record in Redis.
	Name   string
	Rules  []Rule
	Budget *budget.Account
	// Resume is where an earlier Follower has stopped, or nil.
	Resume backend.Position
	// BarrierBudget pays for the statements of strong reads.
	BarrierBudget *budget.Account
	// MaxCatchUp bounds the wait for the stream in CatchUp and Barrier. CacheTimeout bounds
	// a call to Redis, and their statement.
	MaxCatchUp   time.Duration
	CacheTimeout time.Duration
	Log          *slog.Logger
}
