package guard

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"levee/backend"
	"levee/config"
)

// A ruleSet is the rules of one reading of the configuration. It does not change.
type ruleSet struct {
	rules []*Rule
	// writes is set if any rule writes to its table.
	writes bool
	number int64
}

// newRuleSet keeps those of the present rules whose settings are the same.
func (g *Guard) newRuleSet(configs []config.Rule) *ruleSet {
	set := &ruleSet{number: g.Reloads() + 1}
	for _, cfg := range configs {
		if cfg.Mode == config.ModeBypass {
			continue
		}
		if cfg.Mode == config.ModeShadow {
			cfg = watchOnly(cfg)
		}
		if i := slices.IndexFunc(g.Rules(), func(r *Rule) bool { return reflect.DeepEqual(r.config, cfg) }); i >= 0 {
			set.rules = append(set.rules, g.Rules()[i])
		} else {
			set.rules = append(set.rules, newRule(g, cfg))
		}
		set.writes = set.writes || cfg.Write.ReachesTable()
	}
	return set
}

// watchOnly takes out of a rule all that would write to Redis or the database.
func watchOnly(cfg config.Rule) config.Rule {
	cfg.Stale, cfg.RefreshAhead, cfg.Warm, cfg.Local, cfg.Write = 0, 0, "", config.Local{}, config.WriteAside
	cfg.Index.Filter, cfg.Index.Confirm = "", true
	return cfg
}

// check binds the rules that are not bound yet. A *backend.RuleError says that
// one is wrong.
func (set *ruleSet) check() error {
	for _, r := range set.rules {
		if r.drainer != nil {
			if err := r.drainer.checkPolicy(r.ctx); err != nil {
				return &backend.RuleError{Rule: r.Name(), Setting: "write", Problem: err.Error()}
			}
		}
	}
	for _, r := range set.rules {
		if r.bound.Load() == nil {
			if err := r.bind(set.rules); err != nil {
				return err
			}
		}
	}
	return nil
}

// prepare readies the database for the rules that write behind, which must not
// have been started. It fails only with a *backend.RuleError: after any other
// failure, the rule tries again before it drains.
func prepare(ctx context.Context, rules []*Rule) error {
	ctx, cancel := context.WithTimeout(ctx, bindTimeout)
	defer cancel()
	for _, r := range rules {
		if r.drainer == nil {
			continue
		}
		err := r.drainer.prepare(ctx)
		if _, wrong := errors.AsType[*backend.RuleError](err); wrong {
			return err
		}
	}
	return nil
}

// checkOverlap fails if a key could belong both to r, with the given shape,
// and to another of the rules whose shape is known.
func checkOverlap(r *Rule, shape backend.Shape, rules []*Rule) error {
	for _, other := range rules {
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

// Reload replaces the rules, or fails and leaves them as they are. Those whose
// settings are the same keep their indexes and caches. It must not run twice at once.
func (g *Guard) Reload(configs []config.Rule) error {
	old, set := g.set.Load(), g.newRuleSet(configs)
	if slices.Equal(old.rules, set.rules) {
		return nil
	}
	added := slices.DeleteFunc(slices.Clone(set.rules), func(r *Rule) bool { return slices.Contains(old.rules, r) })
	removed := slices.DeleteFunc(slices.Clone(old.rules), func(r *Rule) bool { return slices.Contains(set.rules, r) })
	err := g.checkReload(set, removed)
	if err == nil {
		err = prepare(g.ctx, added)
	}
	if err != nil {
		for _, r := range added {
			r.stop()
		}
		for _, r := range removed {
			if r.drainer != nil {
				r.drainer.closed.Store(false)
			}
		}
		return err
	}
	for _, r := range removed {
		r.retire(set)
	}
	if f := g.follower.Swap(nil); f != nil {
		f.close()
	}
	g.set.Store(set)
	if err := g.follow(set, true); err != nil {
		g.log.Error("not following the binlog", "error", err)
	}
	for _, r := range added {
		r.start()
	}
	return nil
}

// retire stops a rule that next does not have, once the misses that are under
// way have their answers. They fill nothing, since no write may void them.
func (r *Rule) retire(next *ruleSet) {
	r.retired.Store(true)
	time.AfterFunc(r.guard.timeout, r.stop)
	i := slices.IndexFunc(next.rules, func(other *Rule) bool { return other.Name() == r.Name() })
	if i < 0 {
		r.guard.metrics.forget(r.Name())
	}
	if r.config.Write.ReachesTable() && (i < 0 || !next.rules[i].config.Write.ReachesTable()) {
		r.log.Warn("a SET of the rule's keys no longer reaches the database")
	}
}

func (g *Guard) checkReload(set *ruleSet, removed []*Rule) error {
	if g.db == nil {
		return errors.New("Levee was started without mysql.dsn; restart it") //nolint:staticcheck // Levee is a name
	}
	for _, r := range removed {
		succeeds := func(next *Rule) bool {
			return next.drainer != nil && next.Name() == r.Name() && next.DB() == r.DB() && next.config.Table == r.config.Table &&
				reflect.DeepEqual(next.config.Key, r.config.Key) && reflect.DeepEqual(next.config.Value, r.config.Value) &&
				slices.Equal(next.config.Columns, r.config.Columns) && reflect.DeepEqual(next.config.IDs, r.config.IDs)
		}
		if r.drainer != nil && !slices.ContainsFunc(set.rules, succeeds) {
			r.drainer.closed.Store(true)
			if err := r.drainer.checkEmpty(); err != nil {
				return err
			}
		}
	}
	serves := slices.ContainsFunc(set.rules, func(r *Rule) bool { return !r.Shadows() })
	if log, ok := g.db.(backend.Log); ok && serves && g.binlog == config.BinlogRequired {
		if _, err := (&follower{guard: g, log: log}).end(g.ctx); err != nil {
			return fmt.Errorf("mysql.binlog is required, but %w", err)
		}
	}
	return set.check()
}
