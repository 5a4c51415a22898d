package guard

import (
	"cmp"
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

// maxCatchUp bounds a check's wait for the follower.
const maxCatchUp = 250 * time.Millisecond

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
	log         backend.Feed
	logRequired bool
	timeout     time.Duration

	budget *budget.Budget
	// These accounts pay for the statements about the log and the server, which belong to no single rule.
	logAccount, barrierAccount, watchAccount *budget.Account
	// follower is nil if no rule wants the log, and for a moment during a reload.
	follower atomic.Pointer[follow.Follower]
	scanner  *sweep.Scanner
	// lastProbe is nil unless the server is being watched.
	lastProbe atomic.Pointer[probe]
}

func newDatabase(server backend.Database, settings config.Database, m *metrics, log *slog.Logger) *database {
	d := &database{
		settings:    settings,
		events:      settings.Logger(log),
		server:      server,
		logRequired: settings.Feed == config.FeedRequired,
		timeout:     settings.Timeout,
		budget:      budget.New(settings.MaxConns, settings.MaxQPS),
		scanner:     sweep.NewScanner(),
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

// cacheTimeout bounds a call to Redis, and leaves a miss time for its load.
func (d *database) cacheTimeout() time.Duration { return d.timeout / 2 }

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
			unchecked = slices.DeleteFunc(slices.Clone(rules), func(r *Rule) bool { return !r.table.IsBound() })
		}
		some := unchecked[:min(len(unchecked), maxChecks)]
		unchecked = unchecked[len(some):]
		if len(some) > 0 && d.condition().Level != backend.Failed {
			_ = d.watchAccount.Run(ctx, budget.ForSchema, func(ctx context.Context, ticket *budget.Ticket) error {
				ctx, cancel := context.WithTimeout(ctx, checkInterval)
				defer cancel()
				for _, r := range some {
					r.table.Check(ctx, ticket)
				}
				return nil
			})
		}
		for _, r := range rules {
			r.showIfBroken()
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
	opts := follow.Options{
		Source: d.log, Name: d.settings.Label(), Budget: d.logAccount, BarrierBudget: d.barrierAccount, Resume: resume,
		MaxCatchUp: min(maxCatchUp, d.timeout/4), CacheTimeout: d.cacheTimeout(), Log: d.events,
	}
	for _, r := range rules {
		rule := r.Feed.forFollower()
		rule.IsNew = !slices.Contains(kept, r)
		opts.Rules = append(opts.Rules, rule)
	}
	follower := follow.New(g.ctx, opts)
	var err error
	if answers {
		err = follower.Open()
	}
	var unfit error
	if _, refused := errors.AsType[*backend.FeedError](err); refused {
		unfit = d.withoutLog(d.newlyNeedingLog(rules, err), err)
	}
	for _, r := range rules {
		if missed := follower.MissedChanges(&r.config); missed != nil && len(d.newlyNeedingLog([]*Rule{r}, missed)) > 0 {
			unfit = cmp.Or(unfit, d.withIncompleteLog(r, missed))
		}
	}
	d.follower.Store(follower)
	return unfit
}

// newlyNeedingLog returns the rules that need the log, and have never had it.
func (d *database) newlyNeedingLog(rules []*Rule, refusal error) []*Rule {
	return slices.DeleteFunc(slices.Clone(rules), func(r *Rule) bool { return !d.needsLog([]*Rule{r}) || r.binder.tolerates(refusal) })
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

// checkLog fails if rules that serve would go without a log that they need.
func (d *database) checkLog(ctx context.Context, rules []*Rule) error {
	rules = serving(rules)
	if d.log == nil {
		strong := slices.DeleteFunc(rules, func(r *Rule) bool { return !r.isStrong })
		return d.withoutLog(strong, errors.New("it is not to be followed; remove mysql.binlog: never"))
	}
	if !d.needsLog(rules) {
		return nil
	}
	if _, err := follow.End(ctx, d.log, d.logAccount); err != nil {
		return d.withoutLog(rules, err)
	}
	return nil
}

// checkComplete fails if a rule, which is bound, needs a complete log and would not have one.
func (d *database) checkComplete(ctx context.Context, r *Rule) error {
	if !d.needsLog([]*Rule{r}) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, table.BindTimeout)
	defer cancel()
	var shown backend.Coverage
	err := d.logAccount.Run(ctx, budget.ForSchema, func(ctx context.Context, ticket *budget.Ticket) (err error) {
		shown, err = d.log.Coverage(ctx, ticket, r.config)
		return err
	})
	if err = cmp.Or(err, shown.Err()); err != nil {
		return d.withIncompleteLog(r, err)
	}
	return nil
}

// withIncompleteLog returns the error for a rule whose log misses changes, or nil if the rule can do with such a log.
func (d *database) withIncompleteLog(r *Rule, why error) error {
	if !r.isStrong {
		why = fmt.Errorf("it is incomplete for rule %s: %w", r.Name(), why)
	}
	return d.withoutLog([]*Rule{r}, why)
}

func (d *database) needsLog(rules []*Rule) bool {
	return len(rules) > 0 && (d.logRequired || slices.ContainsFunc(rules, isStrong))
}

// withoutLog returns the error for rules that have no log, or nil if they can do without it.
func (d *database) withoutLog(rules []*Rule, why error) error {
	if !d.needsLog(rules) {
		return nil
	}
	if i := slices.IndexFunc(rules, isStrong); i >= 0 {
		return &backend.RuleError{Rule: rules[i].Name(), Setting: "consistency", Problem: "strong needs a complete binlog, but " + why.Error()}
	}
	return fmt.Errorf("mysql.binlog is required, but %w", why)
}

// logState reports whether the log is followed, and how far behind.
func (d *database) logState() (following bool, lag time.Duration) {
	follower := d.follower.Load()
	if follower == nil {
		return false, 0
	}
	return follower.State()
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

func isStrong(r *Rule) bool { return r.isStrong }
