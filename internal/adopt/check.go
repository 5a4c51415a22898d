package adopt

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/redis"
	"levee/config"
	"levee/guard/follow"
	"levee/internal/databases"
	"levee/internal/preflight"
)

// A checker tests one configuration. server is nil unless it has passed the preflight.
type checker struct {
	checklist
	cfg    *config.Config
	server *redis.Server
	// settings and db belong to the database that is being tested, and rules has its bound rules.
	settings config.Database
	db       databases.Database
	rules    []config.Rule
	// bound has the rules of all databases so far that fit their schema.
	bound []boundRule
}

// Check prints a checklist for cfg, and returns an error if any item failed.
func Check(ctx context.Context, cfg *config.Config, out io.Writer) error {
	c := &checker{checklist: checklist{out: log.New(out, "", 0)}, cfg: cfg}
	server, err := redis.Open(cfg.Redis, slog.New(&c.checklist))
	if err != nil {
		return err
	}
	defer server.Close()
	c.step(ctx, "Redis", func(ctx context.Context) { c.checkRedis(ctx, server) })
	for _, settings := range cfg.AllDatabases() {
		if err := c.checkDatabase(ctx, settings); err != nil {
			return settings.Reword(err)
		}
	}
	return c.verdict()
}

func (c *checker) step(ctx context.Context, title string, run func(context.Context)) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	c.out.Print(title)
	run(ctx)
}

// checkDatabase tests one server, and the rules that read it.
func (c *checker) checkDatabase(ctx context.Context, settings config.Database) error {
	db, err := databases.Open(settings, slog.New(&c.checklist))
	if err != nil {
		return err
	}
	defer db.Close()
	c.settings, c.db, c.rules = settings, db, nil
	var hasPassed bool
	c.step(ctx, strings.TrimSpace(string(settings.Kind)+" "+settings.Name), func(ctx context.Context) {
		report, err := db.Preflight(ctx, backend.Unlimited{})
		hasPassed = c.passes(report, err, fmt.Sprintf("start %s, or correct %s.dsn", settings.Kind, settings.Section()))
	})
	if !hasPassed {
		return nil
	}
	for i, rule := range c.cfg.Rules {
		if rule.Database == settings.Name {
			c.step(ctx, "Rule "+rule.Name, func(ctx context.Context) { c.checkRule(ctx, &c.cfg.Rules[i]) })
		}
	}
	if len(c.rules) > 0 {
		c.step(ctx, settings.LogTitle(), c.checkFeed)
	}
	return nil
}

func (c *checker) checkRedis(ctx context.Context, server *redis.Server) {
	ctx, cancel := context.WithTimeout(ctx, c.cfg.Redis.Timeout)
	defer cancel()
	report, err := preflight.Redis(ctx, server, c.cfg.Rules)
	if err != nil {
		err = fmt.Errorf("cannot connect: %w", err)
	}
	if c.passes(report, err, "start Redis, or correct the address in redis.url") {
		c.server = server
	}
}

func (c *checker) checkFeed(ctx context.Context) {
	if c.settings.Feed == config.FeedNever && slices.ContainsFunc(c.rules, isStrong) {
		c.fail("not followed, but a strong rule needs it", "remove "+c.settings.FeedSetting()+": never")
		return
	}
	if c.settings.Feed == config.FeedNever {
		c.pass("not followed, as %s says: the application deletes the keys of changed rows", c.settings.FeedSetting())
		return
	}
	err := c.tryFeed(ctx)
	if err == nil {
		c.pass("can be followed: a changed row invalidates its key")
		return
	}
	problem, fix := err.Error(), "see to that, and check that the server takes replication connections"
	if refusal, ok := errors.AsType[*backend.FeedError](err); ok {
		problem, fix = refusal.Reason, refusal.Fix
	}
	if c.settings.Feed == config.FeedRequired || slices.ContainsFunc(c.rules, isStrong) {
		c.fail(problem, fix)
	} else {
		c.warn(problem+", so a changed row stays cached until its key is deleted or expires", fix)
	}
}

func (c *checker) tryFeed(ctx context.Context) error {
	if c.settings.MaxConns < 3 {
		return &backend.FeedError{Reason: "the " + c.settings.LogName() + " needs a connection of its own", Fix: "raise " + c.settings.Section() + ".max_conns to 3"}
	}
	stream, err := c.db.Follow(ctx, backend.Unlimited{}, c.rules, nil)
	if err != nil {
		return err
	}
	defer stream.Close()
	for i, rule := range c.rules {
		for _, swept := range stream.Coverage(i).Sweeps {
			c.warn("rule "+rule.Name+" is swept whenever "+swept.Reason, swept.Fix)
		}
		for _, missed := range stream.Coverage(i).MissedChanges {
			switch {
			case isStrong(rule):
				c.fail("rule "+rule.Name+" is strong, but "+missed.Reason, missed.Fix)
			case c.settings.Feed == config.FeedRequired && rule.Mode == config.ModeServe:
				c.fail("the "+c.settings.LogName()+" is required, but changes to rule "+rule.Name+" may be missed: "+missed.Reason, missed.Fix)
			case rule.FilledByClient():
				c.warn(fmt.Sprintf("changes to rule %s may be missed, so all its values are deleted every %v: %s", rule.Name, follow.SweepInterval(&rule), missed.Reason), missed.Fix)
			default:
				c.warn(fmt.Sprintf("changes to rule %s may be missed, so it is swept every %v: %s", rule.Name, follow.SweepInterval(&rule), missed.Reason), missed.Fix)
			}
		}
	}
	return nil
}

func isStrong(rule config.Rule) bool {
	return rule.Consistency == config.Strong && rule.Mode == config.ModeServe
}

// databaseFix is the advice after a statement has failed for no fault of the rule.
func (c *checker) databaseFix() string {
	return fmt.Sprintf("check %s's health, and run this again", c.settings.Kind)
}
