package guard

import (
	"context"
	"time"

	"levee/backend"
	"levee/backend/panics"
	"levee/config"
	"levee/guard/failure"
	"levee/guard/load"
	"levee/guard/miss"
	"levee/guard/refresh"
	"levee/guard/write"
)

// A Loader moves one rule's rows between the database and Redis: on a miss, ahead of an
// expiry, and when a client writes.
type Loader struct {
	*ruleBase
	keys   *KeySpace
	binder *binder

	misses    *load.Loader
	forecast  *load.Forecast
	filler    *load.Filler
	retractor *load.Retractor
	writer    *write.Writer
	// Each of these is nil unless the rule asks for it.
	refresher *refresh.Refresher
	warmer    *refresh.Warmer
	Backlog   *write.Backlog
}

func (g *Guard) newLoader(base *ruleBase, keys *KeySpace, binder *binder) *Loader {
	cfg, env := &base.config, base.env
	l := &Loader{ruleBase: base, keys: keys, binder: binder, forecast: load.NewForecast(g.cached, cfg.TTL)}
	l.retractor = load.NewRetractor(env, func() bool { return l.rules.Load().servesFirst(cfg) })
	l.filler = load.NewFiller(env, l.retractor, base.parents)
	l.misses = load.NewLoader(env, l.filler, &g.fills, l.forecast)
	keys.addIndex(l.misses)
	// Under index.confirm: false, announcing a row ends its cached absence instead.
	if keys.index != nil && cfg.Index.Confirm {
		l.misses.ConfirmAbsent = keys.index.ConfirmAbsent
	}
	if load.IsRefreshed(cfg) {
		l.refresher = refresh.NewRefresher(env, l.filler)
	}
	if cfg.Warm != "" {
		l.warmer = refresh.NewWarmer(env, l.refresher)
	}
	if cfg.Write == config.WriteBehind {
		l.Backlog = write.NewBacklog(env, g.policy, func() []*config.Rule { return l.rules.Load().peersOf(cfg) })
	}
	l.writer = write.NewWriter(env, l.Backlog)
	return l
}

// start runs the workers that need the schema. It returns after the first warm-up.
func (l *Loader) start(workers *panics.Group) {
	workers.Keep(l.ctx, l.misses.Run)
	if l.refresher != nil {
		workers.Keep(l.ctx, l.refresher.Run)
	}
	if l.Backlog != nil {
		l.Backlog.Start(l.ctx, workers)
	}
	if l.warmer != nil {
		panics.Contain(func() { l.warmer.WarmUp(l.ctx) })
		workers.Keep(l.ctx, l.warmer.Run)
	}
}

// afterDelete is called with the keys that a worker has deleted.
func (l *Loader) afterDelete(keys []string) {
	for _, key := range keys {
		l.keys.Forget(key)
		l.forecast.NoteDeleted(key)
	}
	if l.warmer != nil {
		l.warmer.Reload(keys)
	}
}

// A LikelyMiss is a key that Redis probably lacks, and that a miss would take a lease on.
type LikelyMiss struct {
	Key    string
	id     backend.ID
	loader *load.Loader
}

// Reserve asks for the key's lease. It loads nothing, and does not block.
func (m LikelyMiss) Reserve() { m.loader.Reserve(m.Key, m.id) }

// ExpectMiss reports whether a key that is about to be read from Redis is a LikelyMiss.
func (l *Loader) ExpectMiss(key []byte, now time.Time) (LikelyMiss, bool) {
	if !l.forecast.ExpectsMiss(key, now) || l.Backlog != nil || l.whyUnable() != nil {
		return LikelyMiss{}, false
	}
	cached := l.config.CacheKey(string(key))
	id := l.env.Table.ID(cached)
	return LikelyMiss{cached, id, l.misses}, id != nil && l.keys.mayHaveRow(cached)
}

// whyUnable returns the error for a client while the rule can load nothing, and otherwise nil.
func (l *Loader) whyUnable() error {
	if !l.env.Table.IsBound() {
		return l.env.Table.WhyUnbound()
	}
	if foreign := l.binder.foreignValues.Load(); foreign != nil {
		return failure.OfRule(*foreign)
	}
	return nil
}

// dispatch answers each waiter, or hands it to the worker that will.
func (l *Loader) dispatch(waiters []*miss.Waiter) {
	if l.Backlog != nil {
		waiters = l.Backlog.AnswerPending(l.ctx, waiters)
	}
	if err := l.whyUnable(); err != nil {
		l.fail(waiters, err)
		return
	}
	var admitted, rejected []*miss.Waiter
	for _, w := range waiters {
		w.ID = l.env.Table.ID(w.Key)
		switch {
		case w.ID == nil:
			w.Answer(Answer{Outcome: miss.Rejected})
		case l.keys.mayHaveRow(w.Key):
			admitted = append(admitted, w)
		default:
			rejected = append(rejected, w)
		}
	}
	l.misses.Join(admitted)
	if len(rejected) > 0 {
		l.keys.index.ConfirmRejected(rejected)
	}
}

// fail answers the waiters with an error, except those whose keys are known to have no row.
func (l *Loader) fail(waiters []*miss.Waiter, err error) {
	for _, w := range waiters {
		if l.keys.RulesOut([]byte(w.Key)) {
			w.Answer(Answer{Outcome: miss.Rejected})
		} else {
			w.Answer(Answer{Err: err})
		}
	}
}

// A Set is a value that a client gives one of a rule's keys.
type Set = write.Set

// Write carries values to their rows, all or none, as the rule's write setting says. A strong
// rule that writes no rows only deletes the keys, since the values may be old.
//
// The caller has made sure that the client may set the keys.
func (l *Loader) Write(ctx context.Context, sets []Set) error {
	for _, set := range sets {
		if key := l.config.CacheKey(set.Key); key != set.Key {
			sets = append(sets, Set{Key: key})
		}
	}
	err := l.writer.Write(ctx, sets)
	for _, set := range sets {
		l.keys.Forget(set.Key)
	}
	return err
}
