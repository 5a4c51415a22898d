// Package preflight tests that Redis is a server on which Levee can keep its promises, as each
// database does for itself. levee check prints the findings, and a Gate holds start-up and
// reloads to the same tests. They change nothing on any server.
package preflight

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"levee/backend"
	"levee/backend/checks"
	"levee/backend/panics"
	"levee/backend/redis"
	"levee/config"
)

// A Gate keeps an instance from relying on a server that has not passed. A server
// that is away is tested when it answers.
type Gate struct {
	server *redis.Server
	log    *slog.Logger
	// warned has the text of each warning that has been logged.
	warned sync.Map
	// redisUnfit is set while Redis answers and fails.
	redisUnfit atomic.Bool
	// passed has the name of each database that has passed its preflight since the last reload.
	passed sync.Map

	mu          sync.Mutex // guards the rest, and lets one test of Redis run at a time
	rules       []config.Rule
	redisPassed bool
}

// NewGate returns the Gate of an instance that starts with the given rules.
func NewGate(server *redis.Server, rules []config.Rule, log *slog.Logger) *Gate {
	return &Gate{server: server, rules: rules, log: log}
}

// Open is false while Redis fails a test that would have stopped start-up.
func (g *Gate) Open() bool { return !g.redisUnfit.Load() }

// Redis is called whenever Redis answers anew. Once it has passed, only its
// version is tested again: any other change costs just the requests that it touches.
func (g *Gate) Redis(ctx context.Context) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	var err error
	if g.redisPassed {
		err = g.testVersion(ctx)
	} else {
		err = g.testRedis(ctx, g.rules)
	}
	g.redisPassed = g.redisPassed || err == nil
	g.redisUnfit.Store(errors.Is(err, backend.ErrUnfit))
	return err
}

func (g *Gate) testVersion(ctx context.Context) error {
	identity, err := g.server.Identify(ctx)
	if err != nil {
		return err
	}
	var r checks.Report
	testVersion(&r, identity)
	return g.enforce("", r)
}

func (g *Gate) testRedis(ctx context.Context, rules []config.Rule) error {
	report, err := Redis(ctx, g.server, rules)
	if err := cmp.Or(err, g.enforce("", report)); err != nil {
		return err
	}
	// A rule takes dozens of round trips, so they go side by side.
	rules = activeRules(rules)
	failures := make([]error, len(rules))
	var tests sync.WaitGroup
	for i, rule := range rules {
		tests.Go(func() { failures[i] = panics.AsError(func() error { return g.testRule(ctx, rule) }) })
	}
	tests.Wait()
	return cmp.Or(failures...)
}

func (g *Gate) testRule(ctx context.Context, rule config.Rule) error {
	report, err := Rule(ctx, g.server, rule)
	return cmp.Or(err, g.enforce("rule "+rule.Name+": ", report))
}

// Reload tests Redis for the rules that are new or changed, and then calls
// apply, during which each database is tested again.
func (g *Gate) Reload(ctx context.Context, rules []config.Rule, apply func() error) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	changed := slices.DeleteFunc(activeRules(rules), func(rule config.Rule) bool {
		return slices.ContainsFunc(g.rules, func(old config.Rule) bool { return reflect.DeepEqual(old, rule) })
	})
	if g.redisPassed && len(changed) > 0 {
		if err := g.testRedis(ctx, changed); err != nil {
			return err
		}
	}
	g.passed.Clear()
	if err := apply(); err != nil {
		return err
	}
	g.rules = rules
	return nil
}

// enforce logs the new warnings, and returns the failures.
func (g *Gate) enforce(subject string, report checks.Report) error {
	var failures []error
	for _, f := range report {
		switch f.Level {
		case checks.Failure:
			failures = append(failures, failureError(fmt.Sprintf("%s%s; %s", subject, f.Text, f.Fix)))
		case checks.Warning:
			if _, logged := g.warned.LoadOrStore(subject+f.Text, nil); !logged {
				g.log.Warn(subject+f.Text, "fix", f.Fix)
			}
		}
	}
	return errors.Join(failures...)
}

type failureError string

func (e failureError) Error() string      { return string(e) }
func (failureError) Is(target error) bool { return target == backend.ErrUnfit }

// Database returns db, changed so that it binds no rule until it has passed its preflight. Only a server can fail one.
func (g *Gate) Database(name string, db backend.Database) backend.Database {
	if server, ok := db.(backend.Server); ok {
		return gatedServer{server, g, name}
	}
	return db
}

type gatedServer struct {
	backend.Server
	gate *Gate
	name string
}

func (db gatedServer) Bind(ctx context.Context, budget backend.Budget, rule config.Rule) (backend.Loader, error) {
	if _, hasPassed := db.gate.passed.Load(db.name); !hasPassed {
		report, err := db.Preflight(ctx, budget)
		if err != nil {
			return nil, err
		}
		subject := ""
		if db.name != "" {
			subject = "database " + db.name + ": "
		}
		if err := db.gate.enforce(subject, report); err != nil {
			return nil, err
		}
		db.gate.passed.Store(db.name, nil)
	}
	return db.Server.Bind(ctx, budget, rule)
}
