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
	"maps"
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
	return g.enforce("", testVersion(identity), err)
}

func (g *Gate) testRedis(ctx context.Context, rules []config.Rule) error {
	report, err := Redis(ctx, g.server, rules)
	if err := g.enforce("", report, err); err != nil {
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
	return g.enforce("rule "+rule.Name+": ", report, err)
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

// enforce logs the new warnings, and returns the failures. The report does not count if the server left a question unanswered.
func (g *Gate) enforce(subject string, report checks.Report, unanswered error) error {
	if unanswered != nil {
		return unanswered
	}
	var failures []error
	for _, f := range report {
		switch f.Level {
		case checks.Failure:
			failures = append(failures, fmt.Errorf("%s%s; %s%.0w", subject, f.Text, f.Fix, backend.ErrUnfit)) // %.0w wraps without printing
		case checks.Warning:
			if _, logged := g.warned.LoadOrStore(subject+f.Text, nil); !logged {
				g.log.Warn(subject+f.Text, "fix", f.Fix)
			}
		}
	}
	return errors.Join(failures...)
}

// Databases returns all, changed so that none binds a rule until it has passed its preflight. Only a server can fail one.
func (g *Gate) Databases(all backend.Databases) backend.Databases {
	gated := maps.Clone(all)
	for name, db := range all {
		if server, ok := db.(backend.Server); ok {
			gated[name] = gatedServer{server, g, name}
		}
	}
	return gated
}

type gatedServer struct {
	backend.Server
	gate *Gate
	name string
}

func (db gatedServer) Bind(ctx context.Context, budget backend.Budget, rule config.Rule) (backend.Loader, error) {
	if _, hasPassed := db.gate.passed.Load(db.name); !hasPassed {
		subject := ""
		if db.name != "" {
			subject = "database " + db.name + ": "
		}
		report, err := db.Preflight(ctx, budget)
		if err := db.gate.enforce(subject, report, err); err != nil {
			return nil, err
		}
		db.gate.passed.Store(db.name, nil)
	}
	return db.Server.Bind(ctx, budget, rule)
}
