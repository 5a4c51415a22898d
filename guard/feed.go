package guard

import (
	"context"
	"errors"
	"sync/atomic"

	"levee/backend"
	"levee/config"
	"levee/guard/coherence"
	"levee/guard/sweep"
)

// A Feed removes one rule's values when their rows change: key by key as the database's log
// reports them, and by a sweep where the log cannot.
type Feed struct {
	*ruleBase
	sweeper *sweep.Sweeper
	// era is the cache's era that a strong rule was last swept for.
	era atomic.Int64
	// sweeps ends the sweeper as soon as the rule is replaced, before its other workers.
	sweeps     context.Context
	stopSweeps context.CancelFunc
}

func newFeed(base *ruleBase, heartbeat *sweep.Heartbeat, scanner *sweep.Scanner) *Feed {
	f := &Feed{ruleBase: base, sweeper: sweep.New(base.env, base.tags, base.parents, heartbeat, scanner)}
	f.sweeps, f.stopSweeps = context.WithCancel(base.ctx)
	f.era.Store(base.env.Cache.Era())
	return f
}

// run calls started once it knows whether a sweep is owed, and returns when the rule is replaced.
func (f *Feed) run(started func()) { f.sweeper.Run(f.sweeps, started) }

// servers changes whenever Redis or the rule's database restarts or is replaced. It is empty
// while that is unknown.
func (f *Feed) servers(ctx context.Context) string {
	redis, database := f.env.Cache.Incarnation(ctx), "fixed"
	if server, moves := f.database.server.(backend.Movable); moves {
		database = server.Incarnation()
	}
	if redis == "" || database == "" {
		return ""
	}
	return config.Digest(redis, database)
}

// inheritSweep takes over any sweep that is owed by the rule that this one replaces in a reload. That rule may be nil.
func (f *Feed) inheritSweep(before *Rule) {
	switch {
	case before == nil || before.Feed == nil:
		f.sweeper.Update((*coherence.Rule).NoteWasOff)
	case before.env.Identity != f.env.Identity:
		f.sweeper.Request("the settings that shape the values have changed")
	default:
		var isOwed bool
		before.Feed.sweeper.Update(func(r *coherence.Rule) { isOwed = r.NeedsHandOver() })
		if isOwed {
			f.sweeper.Request("a reload has cut a sweep short")
		}
	}
}

// noteEra requests a sweep of a strong rule after a failover of Redis, which may undo deletes. It stores the era last,
// so that no reader skips this while old keys are still trusted.
func (f *Feed) noteEra(era int64) {
	if seen := f.era.Load(); seen < era {
		f.sweeper.Request("Redis may have lost recent deletes")
		f.era.CompareAndSwap(seen, era)
	}
}

// lostLog returns why the database gives a strong rule no complete log, or nil. An outage is no such reason.
func (f *Feed) lostLog() error {
	if f == nil || !f.isStrong {
		return nil
	}
	follower := f.database.follower.Load()
	if follower == nil {
		return nil
	}
	if refusal, isRefused := errors.AsType[*backend.FeedError](follower.Condition().Cause); isRefused {
		return refusal
	}
	return follower.MissedChanges(&f.config)
}

// invalidate deletes keys whose values may be old.
func (f *Feed) invalidate(keys []string) error {
	ctx, cancel := f.env.WithCacheTimeout(f.ctx)
	defer cancel()
	return f.env.Cache.Invalidate(ctx, f.config.DB, keys)
}
