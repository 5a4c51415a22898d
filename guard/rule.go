package guard

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"

	"levee/backend"
	"levee/backend/panics"
	"levee/backend/pause"
	"levee/config"
	"levee/guard/audit"
	"levee/guard/budget"
	"levee/guard/failure"
	"levee/guard/table"
)

// A Rule guards the keys of one pattern. It has three parts, each with workers of its own.
type Rule struct {
	*ruleEnv
	// Keys knows which keys are the rule's, and which of them can have a row.
	Keys *KeySpace
	// Feed removes the values of changed rows, and Loader answers misses and writes rows. A
	// rule in shadow mode has neither.
	Feed   *Feed
	Loader *Loader

	binder   *binder
	auditor  *audit.Auditor
	observer *audit.Observer
	hot      *audit.HotKeys

	stop context.CancelFunc
	// ready is closed once the first index build and warm-up have ended, or the
	// database has failed to answer.
	ready chan struct{}
}

// A ruleEnv is the settings and services that all the parts of a Rule share.
type ruleEnv struct {
	config   config.Rule
	identity config.Identity
	// These follow from config. They are kept because every hit needs them.
	isStrong, holdsStrings, ignoresCase bool

	ctx      context.Context // ends the workers
	database *database
	account  *budget.Account
	table    *table.Table
	cache    backend.Cache
	// rules has the rules in force, with or without this one.
	rules *currentRules

	metrics     ruleMetrics
	log         *slog.Logger
	report      failure.Report
	lastFailure atomic.Pointer[failure.Latest]
}

// newRule builds a rule and its workers, none of which runs yet.
func (g *Guard) newRule(cfg config.Rule) *Rule {
	d := g.databaseOf(&cfg)
	env := &ruleEnv{
		config: cfg, identity: cfg.IdentityOn(d.settings),
		isStrong: cfg.Consistency == config.Strong, holdsStrings: cfg.Type.IsString(), ignoresCase: cfg.IgnoresCase(),
		database: d, cache: g.cache.Holding(cfg.Type), rules: &g.rules,
		metrics: g.metrics.forRule(cfg.Name), log: g.log.With("rule", cfg.Name),
	}
	r := &Rule{ruleEnv: env, hot: audit.NewHotKeys(), ready: make(chan struct{})}
	env.ctx, r.stop = context.WithCancel(g.ctx)
	env.report = failure.NewReport(env.ctx, env.log, &env.lastFailure)
	env.account = d.budget.Account(env.metrics.statementsFor)
	env.table = table.New(table.Options{
		Rule: &env.config, Database: d.server, Budget: env.account, Timeout: d.timeout, BreakerOpen: env.metrics.breakerOpen, Log: env.log,
	})
	r.binder, r.Keys = &binder{ruleEnv: env}, newKeySpace(env)
	if r.Shadows() {
		r.Keys.addIndex(nil)
	} else {
		r.Loader = g.newLoader(env, r.Keys, r.binder)
		r.Feed = newFeed(env, r.Keys, g.heartbeatOf(cfg.DB), r.Loader.afterDelete)
	}
	r.addAuditors()
	return r
}

func (r *Rule) addAuditors() {
	opts := audit.Options{
		Rule: &r.config, Cache: r.cache, Table: r.table, CacheTimeout: r.database.cacheTimeout(),
		Metrics: r.metrics.audit, Log: r.log, Report: r.report,
	}
	if r.Keys.index != nil {
		opts.Index = r.Keys.index
	}
	if r.writesBehind() {
		opts.Backlog = r.Loader.Backlog
	}
	r.auditor, r.observer = audit.NewAuditor(opts), audit.NewObserver(opts)
}

// run runs the rule's workers until the rule is stopped. They need the schema, so they
// start once it has been read.
func (r *Rule) run() {
	var workers panics.Group
	defer workers.Wait()
	markReady := sync.OnceFunc(func() { close(r.ready) })
	if r.Loader != nil {
		workers.Keep(r.ctx, r.Loader.retractor.Run)
	}
	for !r.table.IsBound() {
		markReady()
		if !pause.For(r.ctx, pause.Retry) {
			return
		}
		if err := panics.AsError(r.binder.retry); err != nil {
			r.report("cannot read the schema", err)
		}
	}
	workers.Keep(r.ctx, r.table.RunRecovery)
	workers.Keep(r.ctx, r.auditor.Run)
	workers.Keep(r.ctx, r.observer.Run)
	var starting sync.WaitGroup
	if r.binder.hasUncheckedValues.Load() {
		// A sweep would delete values in a form that the rule cannot write.
		workers.Go(func() {
			if r.binder.checkValuesLate() {
				r.Feed.run(func() {})
			}
		})
	} else if r.Feed != nil {
		starting.Add(1)
		workers.Go(func() { r.Feed.run(starting.Done) })
	}
	if r.Keys.index != nil {
		starting.Add(1)
		workers.Go(func() { r.Keys.index.Run(r.ctx, starting.Done) })
	}
	if r.Loader != nil {
		r.Loader.start(&workers)
	}
	starting.Wait()
	markReady()
}

// Name returns the rule's name.
func (r *Rule) Name() string { return r.config.Name }

// Config returns the rule's settings. The caller must not change them.
func (r *Rule) Config() *config.Rule { return &r.config }

// DB returns the Redis database of the rule's keys.
func (r *Rule) DB() int { return r.config.DB }

// Shadows reports whether the rule only watches, and must change no reply.
func (r *Rule) Shadows() bool { return r.config.Mode == config.ModeShadow }

// HoldsStrings is false for a rule of hashes or collections.
func (r *Rule) HoldsStrings() bool { return r.holdsStrings }

func (r *Rule) writesBehind() bool { return r.config.Write == config.WriteBehind }

// IsStrongUnder reports whether the rule is strong, and may have keys that start with prefix.
func (r *Rule) IsStrongUnder(prefix []byte) bool {
	own := r.config.Key.Prefix()
	return r.isStrong && (strings.HasPrefix(own, string(prefix)) || strings.HasPrefix(string(prefix), own))
}

// ServesOffline reports whether the rule can answer reads without Redis. A rule that writes
// behind cannot, since its rows may be older than the writes that wait in Redis. Neither can a
// rule of hashes or collections, whose commands only Redis can run.
func (r *Rule) ServesOffline() bool { return r.Loader != nil && !r.writesBehind() && r.holdsStrings }
