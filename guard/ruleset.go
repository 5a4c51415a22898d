package guard

import (
	"context"
	"reflect"
	"slices"

	"levee/backend"
	"levee/config"
	"levee/guard/table"
)

// A ruleSet is the rules of one reading of the configuration. It does not change.
type ruleSet struct {
	rules    []*Rule
	byPrefix prefixes
	// behind has the settings of the rules that write behind.
	behind []*config.Rule
	// takesOverWrites is set if any rule takes over its clients' writes.
	takesOverWrites bool
	// These are set if any rule is strong, holds another type than strings, or is filled by the application.
	hasStrong, hasCollections, hasClientFills bool
	number                                    int64
	samples                                   sampler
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
		set.add(g.ruleFor(cfg))
	}
	set.byPrefix = newPrefixes(set.rules)
	return set
}

func (g *Guard) ruleFor(cfg config.Rule) *Rule {
	for _, r := range g.Rules() {
		if reflect.DeepEqual(r.config, cfg) {
			return r
		}
	}
	return g.newRule(cfg)
}

func (set *ruleSet) add(r *Rule) {
	set.rules = append(set.rules, r)
	if r.writesBehind() {
		set.behind = append(set.behind, &r.config)
	}
	set.takesOverWrites = set.takesOverWrites || (r.config.TakesOverWrites() && !r.Shadows())
	set.hasStrong, set.hasCollections = set.hasStrong || r.isStrong, set.hasCollections || !r.HoldsStrings()
	set.hasClientFills = set.hasClientFills || r.ClientFill != nil
}

// watchOnly removes from a rule every setting that would write to Redis or the database.
func watchOnly(cfg config.Rule) config.Rule {
	cfg.Stale, cfg.RefreshAhead, cfg.Warm = 0, 0, ""
	cfg.Local, cfg.Write, cfg.Consistency = config.Local{}, config.WriteAside, config.Eventual
	cfg.Index.Filter, cfg.Index.Confirm = "", true
	return cfg
}

func (set *ruleSet) rulesOf(d *database) []*Rule {
	return slices.DeleteFunc(slices.Clone(set.rules), func(r *Rule) bool { return r.database != d })
}

// without returns the rules that other does not have.
func (set *ruleSet) without(other *ruleSet) []*Rule {
	return slices.DeleteFunc(slices.Clone(set.rules), func(r *Rule) bool { return slices.Contains(other.rules, r) })
}

// named returns nil if there is no such rule.
func (set *ruleSet) named(name string) *Rule {
	for _, r := range set.rules {
		if r.Name() == name {
			return r
		}
	}
	return nil
}

// serving leaves out the rules that only watch.
func serving(rules []*Rule) []*Rule { return slices.DeleteFunc(slices.Clone(rules), (*Rule).Shadows) }

// check binds those of the given rules that are not bound yet. A *backend.RuleError
// says that a rule is wrong. If mayWait allows it, a refused rule is left to bind later instead.
func (set *ruleSet) check(rules []*Rule, mayWait func(*binder, error) bool) error {
	for _, r := range rules {
		if !r.writesBehind() {
			continue
		}
		if err := r.Loader.Backlog.CheckPolicy(r.ctx); err != nil {
			return &backend.RuleError{Rule: r.Name(), Setting: "write", Problem: err.Error()}
		}
	}
	for _, r := range rules {
		if r.env.Table.IsBound() {
			continue
		}
		switch err := r.binder.bind(set); {
		case isRefusal(err) && mayWait(r.binder, err):
			r.env.Log.Error("the database refuses the rule, so its misses fail until that is mended", "error", err)
		case err != nil:
			return err
		}
	}
	return nil
}

// prepareBacklogs readies the database for the rules that write behind, which must
// not be running yet. It fails only with a *backend.RuleError: after any other
// failure, the rule tries again before it drains.
func prepareBacklogs(ctx context.Context, rules []*Rule, mayWait func(*binder, error) bool) error {
	ctx, cancel := context.WithTimeout(ctx, table.BindTimeout)
	defer cancel()
	for _, r := range rules {
		if !r.writesBehind() || !r.env.Table.IsBound() {
			continue
		}
		if err := r.Loader.Backlog.Prepare(ctx); isRuleError(err) && !mayWait(r.binder, err) {
			return err
		}
	}
	return nil
}

// peersOf returns the other rules that write behind to a rule's database.
func (set *ruleSet) peersOf(cfg *config.Rule) []*config.Rule {
	return slices.DeleteFunc(slices.Clone(set.behind), func(rule *config.Rule) bool { return rule.Database != cfg.Database || rule.Name == cfg.Name })
}

// servesFirst reports whether a rule is the first that serves its Redis database. That one does the
// work that all those rules share.
func (set *ruleSet) servesFirst(cfg *config.Rule) bool {
	i := slices.IndexFunc(set.rules, func(r *Rule) bool { return r.DB() == cfg.DB && !r.Shadows() })
	return i >= 0 && &set.rules[i].config == cfg
}
