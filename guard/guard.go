// Package guard decides what happens when a guarded key is read or written. It loads
// a row once however many callers want it, never caches a row that a write has
// overtaken, and keeps within each database's budget. It knows neither RESP nor SQL.
//
// This package is the rule set and its entry points. The work is done below it:
//
//	a hit     Rule.Hit       → local, audit, refresh
//	a miss    Guard.Resolve  → table (the ID checks) → index → load
//	          ResolveForClient → table → index → clientfill
//	a write   Guard.Void, Loader.Write → write
//	the log   follow         → index, sweep, refresh
//
// Every statement goes through table and budget. No worker sees a Rule or the Guard:
// those of one rule share a worker.Env.
package guard

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"levee/backend"
	"levee/backend/panics"
	"levee/config"
	"levee/guard/agenda"
	"levee/guard/load"
	"levee/guard/sweep"
	"levee/guard/write"
)

// A Guard serves the rules of one instance.
type Guard struct {
	cache     backend.Cache
	databases []*database
	rules     atomic.Pointer[ruleSet]
	// configured has the rules as the file has them, bypassed ones too.
	configured atomic.Pointer[[]config.Rule]
	// heartbeats is keyed by Redis database. It belongs to Start and Reload.
	heartbeats map[int]*sweep.Heartbeat
	voider     *write.Voider
	policy     *write.PolicyWatcher
	fills      load.PendingFills
	// cached says until when Redis is thought to have each key. The rules' forecasts share it.
	cached  *agenda.Agenda
	metrics *metrics
	log     *slog.Logger
	// timeout bounds a wait for Redis that belongs to no single rule.
	timeout time.Duration

	ctx     context.Context // ends the workers
	stop    context.CancelFunc
	workers panics.Group
	ready   chan struct{}
}

// Start checks the rules against the schema and starts their workers. If the database does not answer, the rules are
// checked once it does. servers has the databases by name.
func Start(cfg *config.Config, servers backend.Databases, cache backend.Cache, registry prometheus.Registerer, log *slog.Logger) (*Guard, error) {
	g := &Guard{
		cache:   cache,
		policy:  write.NewPolicyWatcher(cache, cfg.MainDatabase.Timeout),
		cached:  agenda.New(agenda.Large),
		log:     log,
		timeout: cfg.MainDatabase.Timeout,
		ready:   make(chan struct{}),

		heartbeats: map[int]*sweep.Heartbeat{},
	}
	g.ctx, g.stop = context.WithCancel(context.Background())
	g.voider = write.NewVoider(g.ctx, &g.workers, cache, cfg.MaxClients)
	g.rules.Store(&ruleSet{byPrefix: newPrefixes(nil)})
	g.metrics = newMetrics(registry, g.Rules)
	for _, settings := range cfg.AllDatabases() {
		g.databases = append(g.databases, newDatabase(servers[settings.Name], settings, g.metrics, log))
	}
	g.metrics.watchDatabases(g.databases)
	g.metrics.watch("levee_fills_pending", "Loaded rows that Redis has yet to acknowledge.", nil, func() float64 { return float64(g.fills.Len()) })

	set := g.newRuleSet(cfg.Rules)
	g.rules.Store(set)
	if err := g.connectAll(set); err != nil {
		g.Close()
		return nil, err
	}
	g.announceRules(cfg.Rules)
	for _, r := range set.rules {
		g.workers.Go(r.run)
	}
	for _, d := range g.databases {
		g.workers.Keep(g.ctx, d.scanner.Run)
		g.workers.Keep(g.ctx, d.eraser.Run)
		g.workers.Keep(g.ctx, func(ctx context.Context) { g.checkRules(ctx, d) })
		if server, moves := d.server.(backend.Movable); moves {
			g.workers.Keep(g.ctx, func(ctx context.Context) { g.followAddress(ctx, d, server) })
		}
	}
	g.workers.Go(func() {
		for _, r := range set.rules {
			<-r.ready
		}
		close(g.ready)
	})
	return g, nil
}

// connectAll connects to the databases concurrently, so that the waits for silent ones do not add up.
func (g *Guard) connectAll(set *ruleSet) error {
	failures := make([]error, len(g.databases))
	var connecting panics.Group
	for i, d := range g.databases {
		connecting.Go(func() { failures[i] = d.settings.Reword(panics.AsError(func() error { return g.connect(d, set) })) })
	}
	connecting.Wait()
	// Rules of two databases may have been bound at the same moment.
	for _, r := range set.rules {
		if len(g.databases) > 1 && r.env.Table.IsBound() {
			failures = append(failures, r.binder.checkOverlap(r.env.Table.Shape(), set.rules))
		}
	}
	return cmp.Or(failures...)
}

// connect checks a database's rules and follows its log. It fails only for a rule that
// has never worked: a database that is unavailable does not stop the start.
func (g *Guard) connect(d *database, set *ruleSet) error {
	rules := set.rulesOf(d)
	err := set.check(rules, (*binder).tolerates)
	if err == nil {
		err = prepareBacklogs(g.ctx, rules, (*binder).tolerates)
	}
	if isRefusal(err) {
		return err
	}
	if err != nil {
		d.events.Warn("cannot read the schema; misses fail until the database answers", "error", err)
	}
	return g.follow(d, rules, nil, nil, err == nil)
}

func isRuleError(err error) bool {
	_, is := errors.AsType[*backend.RuleError](err)
	return is
}

func isRefusal(err error) bool { return isRuleError(err) || errors.Is(err, backend.ErrUnfit) }

// Ready is closed once every rule's first index build and warm-up have ended, well or badly.
func (g *Guard) Ready() <-chan struct{} { return g.ready }

// Close stops the workers and waits for them. If one is still waiting for Redis after
// the main database's timeout, dropping the connections interrupts it.
func (g *Guard) Close() {
	g.stop()
	interrupt := time.AfterFunc(g.timeout, func() { g.cache.Drop() })
	defer interrupt.Stop()
	for _, d := range g.databases {
		d.stopFollowing()
	}
	g.workers.Wait()
}

// Rules returns the rules that are not bypassed. The caller must not change the slice.
func (g *Guard) Rules() []*Rule { return g.rules.Load().rules }

// Candidates returns those of Rules that key may belong to, in any database.
func (g *Guard) Candidates(key []byte) []*Rule { return g.rules.Load().byPrefix.find(key) }

// Reloads counts the times that the rules have changed.
func (g *Guard) Reloads() int64 { return g.rules.Load().number }

// TakesOverWrites reports whether any rule does not relay its clients' values.
func (g *Guard) TakesOverWrites() bool { return g.rules.Load().takesOverWrites }

// HasStrongRules reports whether any rule is strong.
func (g *Guard) HasStrongRules() bool { return g.rules.Load().hasStrong }

// HasCollections reports whether any rule holds hashes or collections.
func (g *Guard) HasCollections() bool { return g.rules.Load().hasCollections }

// HasClientFills reports whether the application fills any rule that serves.
func (g *Guard) HasClientFills() bool { return g.rules.Load().hasClientFills }

// Reread is backend.Rereader.Reread.
func (g *Guard) Reread(ctx context.Context, reads []*backend.CollectionReread) {
	g.cache.Reread(ctx, reads)
}

// Match returns the rule that guards key in the Redis database db, or nil.
func (g *Guard) Match(db int, key []byte) *Rule {
	for _, r := range g.Candidates(key) {
		if r.config.DB == db && r.env.Table.Matches(key) {
			return r
		}
	}
	return nil
}
