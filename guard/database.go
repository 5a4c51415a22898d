package guard

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"levee/backend"
	"levee/backend/pause"
	"levee/config"
	"levee/guard/budget"
	"levee/guard/follow"
	"levee/guard/sweep"
	"levee/guard/table"
)

// addressInterval is the time between two probes of a database.
const addressInterval = time.Second

// Every checkInterval, up to maxChecks rules are checked against the schema.
const checkInterval, maxChecks = 2 * time.Second, 100

// A database is one server that rules read. It has its own budget, timeout and
// follower, so its trouble stays with its rules.
type database struct {
	settings config.Database
	// login is the LoginTag of the password in use.
	login  atomic.Pointer[string]
	events *slog.Logger
	server backend.Database
	// log is nil if the server has no change log, or the settings turn it off.
	log backend.Feed

	budget *budget.Budget
	// These accounts pay for the statements about the log and the server, which belong to no single rule.
	logAccount, barrierAccount, watchAccount *budget.Account
	// follower is nil if no rule wants the log, and for a moment during a reload.
	follower atomic.Pointer[follow.Follower]
	// eraser sweeps the rules that the application fills, and scanner the others.
	scanner, eraser *sweep.Scanner
	// lastProbe is nil unless the server is being watched.
	lastProbe atomic.Pointer[probe]
}

func newDatabase(server backend.Database, settings config.Database, m *metrics, log *slog.Logger) *database {
	d := &database{
		settings: settings,
		events:   settings.Logger(log),
		server:   server,
		budget:   budget.New(settings),
		scanner:  sweep.NewScanner(),
		eraser:   sweep.NewEraser(),
	}
	d.login.Store(new(settings.LoginTag()))
	d.logAccount = d.budget.Account(func(budget.Purpose) prometheus.Counter { return m.feedStatements })
	d.barrierAccount = d.budget.Account(func(budget.Purpose) prometheus.Counter { return m.barrierStatements })
	d.watchAccount = d.budget.Account(func(budget.Purpose) prometheus.Counter { return m.watchStatements })
	if settings.Feed != config.FeedNever {
		d.log, _ = server.(backend.Feed)
	}
	return d
}

// databaseOf returns the database that a rule reads. It is nil if Levee was started without that database.
func (g *Guard) databaseOf(rule *config.Rule) *database {
	for _, d := range g.databases {
		if d.settings.Name == rule.Database {
			return d
		}
	}
	return nil
}

// followAddress keeps a database that has rules on its primary, until ctx ends.
func (g *Guard) followAddress(ctx context.Context, d *database, server backend.Movable) {
	for again := true; again; again = pause.For(ctx, addressInterval) {
		if len(g.rules.Load().rulesOf(d)) == 0 {
			d.lastProbe.Store(nil)
			continue
		}
		d.lastProbe.CompareAndSwap(nil, &probe{ended: time.Now()})
		// Connections to a server that has vanished may hold all of the background budget.
		_ = d.watchAccount.Run(ctx, budget.ForLoad, func(ctx context.Context, ticket *budget.Ticket) error {
			err := server.FollowAddress(ctx, ticket)
			d.lastProbe.Store(&probe{time.Now(), err})
			return nil
		})
	}
}

// checkRules notices, until ctx ends, which of a database's rules are broken.
func (g *Guard) checkRules(ctx context.Context, d *database) {
	var unchecked []*Rule
	for again := true; again; again = pause.For(ctx, checkInterval) {
		rules := g.rules.Load().rulesOf(d)
		if len(unchecked) == 0 {
			unchecked = slices.DeleteFunc(slices.Clone(rules), func(r *Rule) bool { return !r.env.Table.IsBound() })
		}
		some := unchecked[:min(len(unchecked), maxChecks)]
		unchecked = unchecked[len(some):]
		if len(some) > 0 && d.condition().Level != backend.Failed {
			_ = d.watchAccount.Run(ctx, budget.ForSchema, func(ctx context.Context, ticket *budget.Ticket) error {
				ctx, cancel := context.WithTimeout(ctx, checkInterval)
				defer cancel()
				for _, r := range some {
					r.env.Table.Check(ctx, ticket)
				}
				return nil
			})
		}
		for _, r := range rules {
			r.logIfBroken()
		}
	}
}

// follow prepares a follower for a database's serving rules. announceRules starts it later. If the database is known to
// answer, the log is opened now, so that an index built next can rely on it. The follower starts at resume, unless that
// is nil. The indexes of the kept rules have had every change up to that position.
func (g *Guard) follow(d *database, rules, kept []*Rule, resume backend.Position, answers bool) error {
	rules = serving(rules)
	if d.log == nil || len(rules) == 0 {
		return d.checkLog(g.ctx, rules)
	}
	opts := follow.Options{Source: d.log, Database: d.settings, Budget: d.logAccount, BarrierBudget: d.barrierAccount, Resume: resume, Log: d.events}
	for _, r := range rules {
		member := follow.Member{Env: r.env, Sweeper: r.Feed.sweeper, Tags: r.tags, Parents: r.parents, IsNew: !slices.Contains(kept, r)}
		if r.Keys.index != nil {
			member.Index = r.Keys.index
		}
		opts.Rules = append(opts.Rules, member)
	}
	follower := follow.New(g.ctx, opts)
	defer d.follower.Store(follower)
	if !answers {
		return nil
	}
	err := follower.Open()
	_, isRefused := errors.AsType[*backend.FeedError](err)
	for _, r := range d.needingLog(rules) {
		switch missed := follower.MissedChanges(&r.config); {
		case isRefused && !r.binder.tolerates(err):
			return d.withoutLog(r, err)
		case missed != nil && !r.binder.tolerates(missed):
			return d.withIncompleteLog(r, missed)
		}
	}
	return nil
}

// needingLog returns those of the rules that serve, and cannot do without a complete log. The strong ones come first.
func (d *database) needingLog(rules []*Rule) []*Rule {
	var strong, others []*Rule
	for _, r := range serving(rules) {
		if r.isStrong {
			strong = append(strong, r)
		} else if d.settings.Feed == config.FeedRequired && d.log != nil {
			others = append(others, r)
		}
	}
	return append(strong, others...)
}

// stopFollowing returns once the follower has handed over its leads, with the position
// from which another can go on, or nil.
func (d *database) stopFollowing() backend.Position {
	follower := d.follower.Swap(nil)
	if follower == nil {
		return nil
	}
	return follower.Close()
}

// checkLog fails if one of the rules, which are bound, would go without a complete log that it needs.
func (d *database) checkLog(ctx context.Context, rules []*Rule) error {
	for _, r := range d.needingLog(rules) {
		if d.log == nil {
			return d.withoutLog(r, fmt.Errorf("it is not to be followed; remove %s: never", d.settings.FeedSetting()))
		}
		asking, cancel := context.WithTimeout(ctx, table.BindTimeout)
		shown, err := budget.Ask(asking, d.logAccount, budget.ForSchema, func(ctx context.Context, ticket backend.Budget) (backend.Coverage, error) {
			return d.log.Coverage(ctx, ticket, r.config)
		})
		cancel()
		if err != nil {
			return d.withoutLog(r, err)
		}
		if missed := shown.Err(); missed != nil {
			return d.withIncompleteLog(r, missed)
		}
	}
	return nil
}

// withIncompleteLog returns the error for a rule whose log misses changes.
func (d *database) withIncompleteLog(r *Rule, why error) error {
	if !r.isStrong {
		why = fmt.Errorf("it is incomplete for rule %s: %w", r.Name(), why)
	}
	return d.withoutLog(r, why)
}

// withoutLog returns the error for a rule that needs the log, and does not have it.
func (d *database) withoutLog(r *Rule, why error) error {
	if r.isStrong {
		return &backend.RuleError{Rule: r.Name(), Setting: "consistency", Problem: "strong needs a complete " + d.settings.LogName() + ", but " + why.Error()}
	}
	return fmt.Errorf("%s is required, but %w", d.settings.FeedSetting(), why)
}

// hasFeed reports whether the log can replay the changes that were made while no instance was running.
func (d *database) hasFeed() bool {
	follower := d.follower.Load()
	return follower != nil && follower.HasPosition()
}

// CatchUp implements index.Follower, with whichever follower the database has now.
func (d *database) CatchUp(ctx context.Context, ticket backend.Budget) bool {
	follower := d.follower.Load()
	return follower != nil && follower.CatchUp(ctx, ticket)
}
