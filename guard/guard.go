// Package guard decides what happens when a guarded key is missed or written.
// It loads a row once however many callers want it, never caches a row that a
// write has overtaken, and keeps within the database's budgets. It knows
// neither RESP nor SQL.
//
// A miss takes this path, and each arrow is a queue in which misses merge:
//
//	ID checks → index ── "maybe" ─────────→ lease → load → fill
//	              └ "no" → check ── found ──┘
package guard

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"levee/backend"
	"levee/config"
)

// A Guard serves the rules of one instance.
type Guard struct {
	store    backend.Cache
	db       backend.Database
	budget   *budget
	timeout  time.Duration
	metrics  *metrics
	log      *slog.Logger
	binlog   config.Binlog
	set      atomic.Pointer[ruleSet]
	follower atomic.Pointer[follower] // nil if the binlog is not wanted
	toVoid   *queue[*voiding]

	ctx     context.Context // ends the workers
	stop    context.CancelFunc
	workers sync.WaitGroup
	ready   chan struct{}
}

// Start checks the rules against the schema and starts their workers. If the
// database does not answer, the rules are checked once it does.
func Start(cfg *config.Config, db backend.Database, s backend.Cache, registry prometheus.Registerer, log *slog.Logger) (*Guard, error) {
	g := &Guard{
		store: s, db: db, log: log, binlog: cfg.MySQL.Binlog,
		budget:  newBudget(cfg.MySQL.MaxConns, cfg.MySQL.MaxQPS),
		timeout: cfg.MySQL.Timeout,
		metrics: newMetrics(registry),
		ready:   make(chan struct{}),
		toVoid:  newQueue[*voiding](cfg.MaxClients),
	}
	g.ctx, g.stop = context.WithCancel(context.Background())
	g.watchFollower(registry)
	g.set.Store(&ruleSet{})
	set := g.newRuleSet(cfg.Rules)
	g.set.Store(set)

	err := set.check()
	if err == nil {
		err = prepare(g.ctx, set.rules)
	}
	if _, wrong := errors.AsType[*backend.RuleError](err); !wrong && !errors.Is(err, backend.ErrUnfit) {
		if err != nil {
			log.Warn("cannot read the schema; misses fail until MySQL answers", "error", err)
		}
		err = g.follow(set, err == nil)
	}
	if err != nil {
		g.Close()
		return nil, err
	}
	for _, r := range set.rules {
		r.start()
	}
	g.workers.Go(g.runVoids)
	g.workers.Go(func() {
		for _, r := range set.rules {
			<-r.ready
		}
		close(g.ready)
	})
	return g, nil
}

// follow starts a follower for the rules that serve. If the database is known to
// answer, the binlog is opened first, so that an index built next can rely on it.
func (g *Guard) follow(set *ruleSet, answers bool) (err error) {
	log, ok := g.db.(backend.Log)
	rules := slices.DeleteFunc(slices.Clone(set.rules), (*Rule).Shadows)
	if !ok || g.binlog == config.BinlogNever || len(rules) == 0 {
		return nil
	}
	f, pause := newFollower(g, log, rules), retryDelay
	if answers {
		if pause, err = 0, f.open(); err != nil {
			pause = f.complain(err)
		}
	}
	g.follower.Store(f)
	f.start(pause)
	if _, refused := errors.AsType[*backend.LogError](err); refused && g.binlog == config.BinlogRequired {
		return fmt.Errorf("mysql.binlog is required, but %w", err)
	}
	return nil
}

// Ready is closed once every rule's first index build and warm-up have ended, well or badly.
func (g *Guard) Ready() <-chan struct{} { return g.ready }

// Close stops the workers and waits for them. If one is still waiting for
// Redis after mysql.timeout, dropping the connections interrupts it.
func (g *Guard) Close() {
	g.stop()
	defer time.AfterFunc(g.timeout, g.store.Drop).Stop()
	g.workers.Wait()
}

// Rules returns the rules that are not bypassed. The caller must not change the slice.
func (g *Guard) Rules() []*Rule { return g.set.Load().rules }

// Reloads counts the times that the rules have changed.
func (g *Guard) Reloads() int64 { return g.set.Load().number }

// WritesRows reports whether any rule writes to its table.
func (g *Guard) WritesRows() bool { return g.set.Load().writes }

// Match returns the rule that guards key in database db, or nil.
func (g *Guard) Match(db int, key []byte) *Rule {
	for _, r := range g.Rules() {
		if r.config.DB == db && r.Matches(key) {
			return r
		}
	}
	return nil
}

// Untrack tells the clients that track the missed keys not to keep their
// answers. Redis would not: a DEL of a key that was never cached changes nothing.
func (g *Guard) Untrack(misses []Miss) error {
	ctx, cancel := context.WithTimeout(g.ctx, g.timeout)
	defer cancel()
	byDB := map[int][]string{}
	for _, m := range misses {
		byDB[m.Rule.config.DB] = append(byDB[m.Rule.config.DB], m.Key)
	}
	for db, keys := range byDB {
		if err := g.store.NotifyTracking(ctx, db, keys); err != nil {
			return err
		}
	}
	return nil
}
