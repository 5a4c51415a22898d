package guard

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"levee/backend/panics"
	"levee/backend/pause"
	"levee/config"
	"levee/guard/audit"
	"levee/guard/budget"
	"levee/guard/failure"
	"levee/guard/local"
	"levee/guard/table"
	"levee/guard/tags"
	"levee/guard/worker"
)

// A Rule guards the keys of one pattern. It has three parts, each with workers of its own.
type Rule struct {
	*ruleBase
	// Keys knows which keys are the rule's, and which of them can have a row.
	Keys *KeySpace
	// Feed removes the values of changed rows, and Loader answers misses and writes rows. A
	// rule that the application fills has a ClientFill in place of the Loader. A rule in shadow mode has none of these.
	Feed       *Feed
	Loader     *Loader
	ClientFill *ClientFill

	binder   *binder
	auditor  *audit.Auditor
	observer *audit.Observer
	hot      *audit.HotKeys

	// isLoggedBroken belongs to the database's checkRules.
	isLoggedBroken bool

	stop context.CancelFunc
	// ready is closed once the first index build and warm-up have ended, or the
	// database has failed to answer.
	ready chan struct{}
}

// A ruleBase is what all the parts of a Rule share.
type ruleBase struct {
	config config.Rule
	// These follow from config. They are kept because every hit needs them.
	isStrong, holdsStrings, ignoresCase bool

	env      *worker.Env
	tags     *tags.Index
	parents  *tags.Parents
	ctx      context.Context // ends the workers
	database *database
	// rules has the rules in force, with or without this one.
	rules       *atomic.Pointer[ruleSet]
	lastFailure atomic.Pointer[failure.Latest]
}

// newRule builds a rule and its workers, none of which runs yet.
func (g *Guard) newRule(cfg config.Rule) *Rule {
	d := g.databaseOf(&cfg)
	base := &ruleBase{
		config: cfg, database: d, rules: &g.rules,
		isStrong: cfg.Consistency == config.Strong, holdsStrings: cfg.Type.IsString(), ignoresCase: cfg.SharesSpellings(),
	}
	r := &Rule{ruleBase: base, Keys: &KeySpace{ruleBase: base}, binder: &binder{ruleBase: base}, hot: audit.NewHotKeys(), ready: make(chan struct{})}
	r.ctx, r.stop = context.WithCancel(g.ctx)
	r.env = g.newEnv(base)
	r.tags, r.parents = tags.New(r.env), tags.NewParents(r.env)
	switch {
	case r.Shadows():
		r.Keys.addIndex(nil)
	case cfg.FilledByClient():
		r.ClientFill = newClientFill(base, r.Keys)
		r.Feed = newFeed(base, g.heartbeatOf(cfg.DB), d.eraser)
		r.env.Deleted = r.ClientFill.afterDelete
	default:
		r.Loader = g.newLoader(base, r.Keys, r.binder)
		r.Feed = newFeed(base, g.heartbeatOf(cfg.DB), d.scanner)
		r.env.Deleted = r.Loader.afterDelete
	}
	r.auditor, r.observer = audit.NewAuditor(r.env, r.Keys.mayHaveRow), audit.NewObserver(r.env)
	return r
}

func (g *Guard) newEnv(base *ruleBase) *worker.Env {
	cfg, d := &base.config, base.database
	env := &worker.Env{
		Rule: cfg, Identity: cfg.IdentityOn(d.settings), Timeout: d.settings.Timeout, Cache: g.cache.Holding(cfg.Type),
		Log: g.log.With("rule", cfg.Name),
	}
	env.Report = failure.NewReport(base.ctx, env.Log, &base.lastFailure)
	env.Budget = d.budget.Account(func(p budget.Purpose) prometheus.Counter { return env.Metrics.Statements[p] })
	env.Table = table.New(table.Options{Rule: cfg, Database: d.server, Budget: env.Budget, Timeout: env.Timeout, Log: env.Log})
	env.Metrics = g.metrics.forRule(cfg)
	if cfg.Local.MaxBytes > 0 {
		env.Local = local.New(env.Cache, cfg.DB, cfg.Local.MaxBytes)
		context.AfterFunc(base.ctx, env.Local.Close)
	}
	return env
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
	if r.ClientFill != nil {
		workers.Keep(r.ctx, r.ClientFill.retractor.Run)
		workers.Keep(r.ctx, r.ClientFill.Run)
	}
	for !r.env.Table.IsBound() {
		markReady()
		if !pause.For(r.ctx, pause.Retry) {
			return
		}
		if err := panics.AsError(r.binder.retry); err != nil {
			r.env.Report("cannot read the schema", err)
		}
	}
	workers.Keep(r.ctx, r.env.Table.RunRecovery)
	workers.Keep(r.ctx, r.auditor.Run)
	workers.Keep(r.ctx, r.observer.Run)
	if !r.Shadows() {
		workers.Keep(r.ctx, r.tags.Run)
		workers.Keep(r.ctx, r.parents.RunListing)
		workers.Keep(r.ctx, r.parents.RunUpkeep)
	}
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
