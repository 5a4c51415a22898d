package guard

import (
	"context"
	"sync"

	"levee/backend"
	"levee/backend/panics"
	"levee/backend/pause"
	"levee/config"
	"levee/guard/audit"
	"levee/guard/budget"
	"levee/guard/failure"
	"levee/guard/follow"
	"levee/guard/index"
	"levee/guard/load"
	"levee/guard/local"
	"levee/guard/refresh"
	"levee/guard/sweep"
	"levee/guard/table"
	"levee/guard/write"
)

// newRule builds a rule and its workers, none of which runs yet.
func (g *Guard) newRule(cfg config.Rule) *Rule {
	r := &Rule{
		config:       cfg,
		database:     g.databaseOf(&cfg),
		cache:        g.cache.Holding(cfg.Type),
		strong:       cfg.Consistency == config.Strong,
		holdsStrings: cfg.Type.IsString(),
		ignoresCase:  cfg.IgnoresCase(),
		metrics:      g.metrics.forRule(cfg.Name),
		log:          g.log.With("rule", cfg.Name),
		ready:        make(chan struct{}),
	}
	r.identity = cfg.IdentityOn(r.database.settings)
	r.ctx, r.stop = context.WithCancel(g.ctx)
	r.sweeps, r.stopSweeps = context.WithCancel(r.ctx)
	r.report = failure.NewReport(r.ctx, r.log, &r.lastFailure)
	account := r.database.budget.Account(r.metrics.statementsFor)
	r.table = table.New(table.Options{
		Rule: &r.config, Database: r.database.server, Budget: account, Timeout: r.database.timeout,
		BreakerOpen: r.metrics.breakerOpen, Log: r.log,
	})
	r.forecast = load.NewForecast(g.cached, cfg.TTL)
	r.addLoader(account, &g.rules, &g.fills)
	r.addIndex(account)
	r.addRefreshers(account)
	r.addWriters(account, &g.rules, g.policy)
	r.addAuditors()
	r.addLocal()
	r.addSweeper(account, g.heartbeatOf(cfg.DB))
	return r
}

func (r *Rule) addLoader(account *budget.Account, rules *currentRules, fills *load.Fills) {
	cfg, d := &r.config, r.database
	r.retractor = load.NewRetractor(load.RetractorOptions{
		DB: cfg.DB, Cache: r.cache, CacheTimeout: d.cacheTimeout(),
		ReadsList: func() bool { return rules.servesFirst(cfg) }, Report: r.report,
	})
	r.filler = load.NewFiller(load.FillerOptions{
		Rule: cfg, Cache: r.cache, Schema: r.table, Retractor: r.retractor, CacheTimeout: d.cacheTimeout(),
	})
	r.loader = load.NewLoader(load.Options{
		DB: cfg.DB, Cache: r.cache, Table: r.table, Filler: r.filler, Fills: fills, Forecast: r.forecast, Budget: account,
		LeaseTime: d.timeout, CacheTimeout: d.cacheTimeout(), Report: r.report,
	})
}

func (r *Rule) addIndex(account *budget.Account) {
	if !r.config.Index.Enabled {
		return
	}
	d := r.database
	r.index = index.New(index.Options{
		Rule: &r.config, Table: r.table, Cache: r.cache, Follower: d, Loader: r.loader, Budget: account,
		Timeout: d.timeout, CacheTimeout: d.cacheTimeout(), Metrics: r.metrics.index, Log: r.log, Report: r.report,
	})
	// Under index.confirm: false, announcing a row ends its cached absence instead.
	if r.config.Index.Confirm {
		r.loader.CheckAbsencesWith(r.index)
	}
}

func (r *Rule) addRefreshers(account *budget.Account) {
	if !load.IsRefreshed(&r.config) {
		return
	}
	r.refresher = refresh.NewRefresher(refresh.Options{
		Rule: &r.config, Cache: r.cache, Table: r.table, Filler: r.filler, Budget: account,
		Timeout: r.database.timeout, Report: r.report,
	})
	if r.config.Warm != "" {
		r.warmer = refresh.NewWarmer(refresh.WarmerOptions{
			Rule: &r.config, Refresher: r.refresher, Elector: r.cache, Lister: r.table, Budget: account,
			Timeout: r.database.timeout, Log: r.log, Report: r.report,
		})
	}
}

// afterDelete is what a worker calls with the keys that it has deleted.
func (r *Rule) afterDelete(keys []string) {
	for _, key := range keys {
		r.Forget(key)
		r.forecast.NoteDeleted(key)
	}
	if r.warmer != nil {
		r.warmer.Reload(keys)
	}
}

func (r *Rule) addWriters(account *budget.Account, rules *currentRules, policy *write.PolicyWatcher) {
	d := r.database
	if r.config.Write == config.WriteBehind {
		r.backlog = write.NewBacklog(write.BacklogOptions{
			Rule: &r.config, Identity: r.identity, Cache: r.cache, Policy: policy, Table: r.table, Budget: account,
			RulesBehind: func() []*config.Rule { return rules.writingBehind(r.config.Database) },
			Timeout:     d.timeout, CacheTimeout: d.cacheTimeout(), Metrics: r.metrics.backlog, Report: r.report,
		})
	}
	r.writer = write.NewWriter(write.Options{
		Rule: &r.config, Cache: r.cache, Table: r.table, Backlog: r.backlog, Budget: account,
		Timeout: d.timeout, Invalidated: r.afterDelete, Report: r.report,
	})
}

func (r *Rule) addAuditors() {
	opts := audit.Options{
		Rule: &r.config, Cache: r.cache, Table: r.table, CacheTimeout: r.database.cacheTimeout(),
		Metrics: r.metrics.audit, Log: r.log, Report: r.report,
	}
	if r.index != nil {
		opts.Index = r.index
	}
	if r.backlog != nil {
		opts.Backlog = r.backlog
	}
	r.auditor = audit.NewAuditor(opts)
	r.edits = audit.NewEditWatcher(audit.EditOptions{
		Rule: &r.config, Cache: r.cache, Table: r.table, CacheTimeout: r.database.cacheTimeout(),
		ChangedInPlace: r.metrics.changedInPlace, Log: r.log,
	})
	if r.Shadows() && r.HoldsStrings() {
		r.patrol = &audit.Patrol{
			Rule: &r.config, Cache: r.cache, Table: r.table, CacheTimeout: r.database.cacheTimeout(),
			Found: func(key string) { r.edits.Report(key, "unseen") }, Report: r.report,
		}
	}
	r.fallbacks = audit.NewFallbackWatcher(r.log)
	r.hot = audit.NewHotKeys()
}

func (r *Rule) addLocal() {
	if r.config.Local.MaxBytes > 0 {
		r.local = local.New(r.cache, r.DB(), r.config.Local.MaxBytes)
		context.AfterFunc(r.ctx, r.local.Close)
	}
}

func (r *Rule) addSweeper(account *budget.Account, heartbeat *sweep.Heartbeat) {
	if r.Shadows() {
		return
	}
	d := r.database
	r.era.Store(r.cache.Era())
	r.sweeper = sweep.New(sweep.Options{
		Rule: &r.config, Heartbeat: heartbeat, Servers: r.servers, CatchesUp: d.catchesUp,
		Backlog: load.BacklogOf(&r.config), Cache: r.cache, Table: r.table, Budget: account, Scanner: d.scanner,
		LeaseTime: d.timeout, CacheTimeout: d.cacheTimeout(), Patience: d.timeout / 4, Emptied: r.afterDelete, Ending: r.forgetAll,
		Metrics: r.metrics.sweep, Log: r.log, Report: r.report,
	})
}

// servers changes whenever Redis or the rule's database restarts or is replaced. It is empty
// while that is unknown.
func (r *Rule) servers(ctx context.Context) string {
	redis, database := r.cache.Incarnation(ctx), "fixed"
	if server, moves := r.database.server.(backend.Movable); moves {
		database = server.Incarnation()
	}
	if redis == "" || database == "" {
		return ""
	}
	return config.Digest(redis, database)
}

// forFollower returns the rule as a follower is to see it.
func (r *Rule) forFollower() follow.Rule {
	rule := follow.Rule{
		Config: &r.config, Definition: r.identity.Definition, Cache: r.cache, Key: r.table.Key, Sweeper: r.sweeper, Invalidated: r.afterDelete, CaughtUp: r.forgetAll,
		Invalidations: r.metrics.sweep.Invalidations, Complete: r.metrics.logComplete, Report: r.report,
	}
	if r.index != nil {
		rule.Index = r.index
	}
	return rule
}

// run runs the rule's workers until it is stopped. Those that need the schema wait
// until bind has succeeded.
func (r *Rule) run(bind func() error, rules *currentRules) {
	var workers panics.Group
	defer workers.Wait()
	start := func(run func(context.Context)) { workers.Keep(r.ctx, run) }
	markReady := sync.OnceFunc(func() { close(r.ready) })

	start(r.retractor.Run)
	for !r.table.IsBound() {
		markReady()
		if !pause.For(r.ctx, pause.Retry) {
			return
		}
		if err := panics.AsError(bind); err != nil {
			r.report("cannot read the schema", err)
		}
	}
	start(r.loader.Run)
	start(r.table.TendBreaker)
	start(r.auditor.Run)
	start(r.edits.Run)
	if r.patrol != nil {
		start(r.patrol.Run)
	}
	if r.refresher != nil {
		start(r.refresher.Run)
	}
	if r.backlog != nil {
		start(r.backlog.Run)
	}
	var starting sync.WaitGroup
	if r.hasUncheckedValues.Load() {
		workers.Go(func() {
			if r.checkValuesLate(rules) {
				r.sweeper.Run(r.sweeps, func() {})
			}
		})
	} else if r.sweeper != nil {
		starting.Add(1)
		workers.Go(func() { r.sweeper.Run(r.sweeps, starting.Done) })
	}
	if r.index != nil {
		starting.Add(1)
		workers.Go(func() { r.index.Run(r.ctx, starting.Done) })
	}
	if r.warmer != nil {
		panics.Contain(func() { r.warmer.WarmUp(r.ctx) })
		start(r.warmer.Run)
	}
	starting.Wait()
	markReady()
}
