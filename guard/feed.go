package guard

import (
	"context"
	"errors"
	"sync/atomic"

	"levee/backend"
	"levee/config"
	"levee/guard/coherence"
	"levee/guard/follow"
	"levee/guard/load"
	"levee/guard/sweep"
)

// A Feed removes one rule's values when their rows change: key by key as the database's log
// reports them, and by a sweep where the log cannot.
type Feed struct {
	*ruleEnv
	keys    *KeySpace
	sweeper *sweep.Sweeper
	// deleted is called with the keys that the log or a sweep has deleted.
	deleted func(keys []string)
	// era is the cache's era that a strong rule was last swept for.
	era atomic.Int64
	// sweeps ends the sweeper as soon as the rule is replaced, before its other workers.
	sweeps     context.Context
	stopSweeps context.CancelFunc
}

func newFeed(env *ruleEnv, keys *KeySpace, heartbeat *sweep.Heartbeat, deleted func(keys []string)) *Feed {
	f, d := &Feed{ruleEnv: env, keys: keys, deleted: deleted}, env.database
	f.sweeps, f.stopSweeps = context.WithCancel(env.ctx)
	f.era.Store(f.cache.Era())
	f.sweeper = sweep.New(sweep.Options{
		Rule: &f.config, Heartbeat: heartbeat, Servers: f.servers, HasFeed: d.hasFeed,
		Backlog: load.BacklogOf(&f.config), Cache: f.cache, Table: f.table, Budget: f.account, Scanner: d.scanner,
		LeaseTime: d.timeout, CacheTimeout: d.cacheTimeout(), MaxWait: d.timeout / 4, Emptied: deleted, BeforeTrust: keys.forgetAll,
		Metrics: f.metrics.sweep, Log: f.log, Report: f.report,
	})
	return f
}

// run calls started once it knows whether a sweep is owed, and returns when the rule is replaced.
func (f *Feed) run(started func()) { f.sweeper.Run(f.sweeps, started) }

// servers changes whenever Redis or the rule's database restarts or is replaced. It is empty
// while that is unknown.
func (f *Feed) servers(ctx context.Context) string {
	redis, database := f.cache.Incarnation(ctx), "fixed"
	if server, moves := f.database.server.(backend.Movable); moves {
		database = server.Incarnation()
	}
	if redis == "" || database == "" {
		return ""
	}
	return config.Digest(redis, database)
}

// forFollower returns what a follower needs of the rule.
func (f *Feed) forFollower() follow.Rule {
	rule := follow.Rule{
		Config: &f.config, Definition: f.identity.Definition, Cache: f.cache, Key: f.table.Key, Sweeper: f.sweeper, Invalidated: f.deleted, CaughtUp: f.keys.forgetAll,
		Invalidations: f.metrics.sweep.Invalidations, Complete: f.metrics.logComplete, Report: f.report,
	}
	if f.keys.index != nil {
		rule.Index = f.keys.index
	}
	return rule
}

// inheritSweep takes over any sweep that is owed by the rule that this one replaces in a reload. That rule may be nil.
func (f *Feed) inheritSweep(before *Rule) {
	switch {
	case before == nil || before.Feed == nil:
		f.sweeper.Update((*coherence.Rule).NoteWasOff)
	case before.identity != f.identity:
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
	ctx, cancel := context.WithTimeout(f.ctx, f.database.cacheTimeout())
	defer cancel()
	return f.cache.Invalidate(ctx, f.config.DB, keys)
}
