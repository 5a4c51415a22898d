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
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"levee/backend"
	"levee/backend/store"
	"levee/config"
)

// A Guard serves the rules of one instance.
type Guard struct {
	store    *store.Store
	db       backend.Database
	budget   *budget
	timeout  time.Duration
	metrics  *metrics
	log      *slog.Logger
	follower *follower // nil if the binlog is not wanted
	rules    []*Rule
	toVoid   *queue[*voiding]

	ctx     context.Context // ends the workers
	stop    context.CancelFunc
	workers sync.WaitGroup
	ready   chan struct{}
}

// Start checks the rules against the schema and starts their workers. If the
// database does not answer, the rules are checked once it does.
func Start(cfg *config.Config, db backend.Database, s *store.Store, registry prometheus.Registerer, log *slog.Logger) (*Guard, error) {
	g := &Guard{
		store: s, db: db, log: log,
		budget:  newBudget(cfg.MySQL.MaxConns, cfg.MySQL.MaxQPS),
		timeout: cfg.MySQL.Timeout,
		metrics: newMetrics(registry),
		ready:   make(chan struct{}),
		toVoid:  newQueue[*voiding](cfg.MaxClients),
	}
	g.ctx, g.stop = context.WithCancel(context.Background())
	for _, rule := range cfg.Rules {
		g.rules = append(g.rules, newRule(g, rule))
	}
	if log, ok := db.(backend.Log); ok && cfg.MySQL.Binlog != config.BinlogNever && len(g.rules) > 0 {
		g.follower = newFollower(g, log)
		g.follower.watch(registry)
	}
	pause, err := g.firstContact(cfg.MySQL.Binlog)
	if err != nil {
		g.stop()
		return nil, err
	}
	if f := g.follower; f != nil {
		g.workers.Go(func() { f.run(pause) })
		for _, l := range f.leaders {
			g.workers.Go(func() { l.runSweeps(g.ctx) })
		}
	}
	for _, r := range g.rules {
		r.start()
	}
	g.workers.Go(g.runVoids)
	g.workers.Go(func() {
		for _, r := range g.rules {
			<-r.ready
		}
		close(g.ready)
	})
	return g, nil
}

// firstContact binds the rules and opens the binlog, before any index is built.
// It fails only for a mistake, and returns when to try the binlog again.
func (g *Guard) firstContact(binlog config.Binlog) (time.Duration, error) {
	for _, r := range g.rules {
		if r.drainer != nil {
			if err := r.drainer.checkPolicy(g.ctx); err != nil {
				return 0, err
			}
		}
	}
	for _, r := range g.rules {
		err := r.bind()
		if _, wrong := errors.AsType[*backend.RuleError](err); wrong {
			return 0, err
		}
		if err != nil {
			g.log.Warn("cannot read the schema; misses fail until MySQL answers", "error", err)
			return retryDelay, nil
		}
	}
	if g.follower == nil {
		return 0, nil
	}
	err := g.follower.open()
	if err == nil {
		return 0, nil
	}
	if _, refused := errors.AsType[*backend.LogError](err); refused && binlog == config.BinlogRequired {
		return 0, fmt.Errorf("mysql.binlog is required, but %w", err)
	}
	return g.follower.complain(err), nil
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

// FitsCluster fails if a rule cannot keep its promises on a Redis Cluster.
func (g *Guard) FitsCluster() error {
	for _, r := range g.rules {
		switch {
		case r.DB() != 0:
			return &backend.RuleError{Rule: r.Name(), Setting: "db", Problem: "a Redis Cluster has only database 0"}
		case r.drainer != nil:
			return &backend.RuleError{Rule: r.Name(), Setting: "write",
				Problem: "behind stores a value and queues it in one step, which a Redis Cluster cannot do across slots; use through"}
		}
	}
	return nil
}

// Rules returns the rules. The caller must not change the slice.
func (g *Guard) Rules() []*Rule { return g.rules }

// Match returns the rule that guards key in database db, or nil.
func (g *Guard) Match(db int, key []byte) *Rule {
	for _, r := range g.rules {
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
		if err := g.store.Signal(ctx, db, keys); err != nil {
			return err
		}
	}
	return nil
}

// checkOverlap fails if a key could belong both to r, with the given shape,
// and to another rule whose shape is known.
func (g *Guard) checkOverlap(r *Rule, shape backend.Shape) error {
	for _, other := range g.rules {
		b := other.bound.Load()
		if other == r || b == nil || other.config.DB != r.config.DB {
			continue
		}
		if key, ok := r.config.Key.Overlap(other.config.Key, integers(shape), integers(b.Shape)); ok {
			return &backend.RuleError{Rule: r.Name(), Setting: "key", Problem: fmt.Sprintf(
				"overlaps rule %s: %q would belong to both; give one of them another prefix", other.Name(), key)}
		}
	}
	return nil
}

func integers(shape backend.Shape) []bool {
	is := make([]bool, len(shape.Keys))
	for i, column := range shape.Keys {
		is[i] = column.Kind == backend.Integer
	}
	return is
}
