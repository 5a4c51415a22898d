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
	"levee/backend/mysql"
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
	// passed has the name of each database from its pass until the next reload.
	passed sync.Map

	mu          sync.Mutex // guards the rest, and lets one test of Redis run at a time
	rules       []config.Rule
	redisPassed bool
}

// NewGate returns the Gate of an instance that starts with the given rules.
func NewGate(server *redis.Server, rules []config.Rule, log *slog.Logger) *Gate {
	return &Gate{server: server, rules: rules, log: log}
}

// Open reports whether nothing is known of Redis that would have stopped start-up.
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
	var r Report
	r.testVersion(identity)
	return g.enforce("", r)
}

func (g *Gate) testRedis(ctx context.Context, rules []config.Rule) error {
	report, err := Redis(ctx, g.server, rules)
	if err == nil {
		err = g.enforce("", report)
	}
	if err != nil {
		return err
	}
	// A rule takes dozens of round trips, so they go side by side.
	rules = activeRules(rules)
	reports, failures := make([]Report, len(rules)), make([]error, len(rules))
	var tests sync.WaitGroup
	for i, rule := range rules {
		tests.Go(func() {
			failures[i] = panics.AsError(func() (err error) {
				reports[i], err = Rule(ctx, g.server, rule)
				return err
			})
		})
	}
	tests.Wait()
	for i, rule := range rules {
		if err := cmp.Or(failures[i], g.enforce("rule "+rule.Name+": ", reports[i])); err != nil {
			return err
		}
	}
	return nil
}

// Reload tests Redis for the rules that are new or changed, and then calls
// apply, during which MySQL is tested again.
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
func (g *Gate) enforce(subject string, report Report) error {
	var failures []error
	for _, f := range report {
		switch f.Level {
		case Failure:
			failures = append(failures, failureError(fmt.Sprintf("%s%s; %s", subject, f.Text, f.Fix)))
		case Warning:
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

// Database returns db, which binds no rule until the server has passed.
func (g *Gate) Database(db *mysql.DB, cfg config.Database) backend.Database {
	return gatedDB{db, g, cfg}
}

type gatedDB struct {
	*mysql.DB
	gate *Gate
	cfg  config.Database
}

// subject starts a line about the database.
func (db gatedDB) subject() string {
	if db.cfg.Name == "" {
		return ""
	}
	return "database " + db.cfg.Name + ": "
}

func (db gatedDB) Bind(ctx context.Context, budget backend.Budget, rule config.Rule) (backend.Source, error) {
	if _, hasPassed := db.gate.passed.Load(db.cfg.Name); !hasPassed {
		report, err := MySQL(ctx, db.DB, budget, db.cfg)
		if err == nil {
			err = db.gate.enforce(db.subject(), report)
		}
		if err != nil {
			return nil, err
		}
		db.gate.passed.Store(db.cfg.Name, nil)
	}
	return db.DB.Bind(ctx, budget, rule)
}
