package guard

import (
	"errors"
	"reflect"
	"slices"
	"time"

	"levee/backend"
	"levee/config"
)

// Reload replaces the rules, or fails and leaves them as they are. Those whose settings
// are the same keep their indexes and caches. It must not run twice at once.
func (g *Guard) Reload(configs []config.Rule) error {
	for _, cfg := range configs {
		if g.databaseOf(&cfg) == nil {
			return errors.New("Levee was started without " + config.DSNSettingOf(cfg.Database) + "; restart it")
		}
	}
	old, next := g.rules.Load(), g.newRuleSet(configs)
	if slices.Equal(old.rules, next.rules) {
		g.announceRules(configs)
		return nil
	}
	added, removed := next.without(old), old.without(next)
	if err := g.checkReload(next, added, removed); err != nil {
		abandonReload(added, removed)
		return err
	}
	for _, r := range removed {
		retire(r, next.named(r.Name()))
	}
	changed := g.databasesOf(slices.Concat(added, removed))
	positions := make([]backend.Position, len(changed))
	for i, d := range changed {
		positions[i] = d.stopFollowing()
	}
	for _, r := range serving(added) {
		r.Feed.inheritSweep(old.named(r.Name()))
	}
	g.rules.Store(next)
	for i, d := range changed {
		if err := g.follow(d, next.rulesOf(d), old.rules, positions[i], true); err != nil {
			d.events.Error("not following the "+d.settings.LogName(), "error", err)
		}
	}
	g.announceRules(configs)
	for _, r := range added {
		g.workers.Go(r.run)
	}
	return nil
}

func (g *Guard) databasesOf(rules []*Rule) []*database {
	return slices.DeleteFunc(slices.Clone(g.databases), func(d *database) bool {
		return !slices.ContainsFunc(rules, func(r *Rule) bool { return r.database == d })
	})
}

// checkReload does all that can fail. It closes the backlogs that would be left
// without a drainer.
func (g *Guard) checkReload(next *ruleSet, added, removed []*Rule) error {
	for _, r := range removed {
		if !r.writesBehind() || canDrain(next.named(r.Name()), r) {
			continue
		}
		if err := r.Loader.Backlog.Close(r.ctx); err != nil {
			return err
		}
	}
	// A rule that is broken and is unchanged does not hold up a change to another.
	never := func(*binder, error) bool { return false }
	for _, d := range g.databasesOf(added) {
		rules := slices.DeleteFunc(next.rulesOf(d), func(r *Rule) bool { return !slices.Contains(added, r) })
		if err := next.check(rules, never); err != nil {
			return d.settings.Reword(err)
		}
		if err := d.checkLog(g.ctx, rules); err != nil {
			return d.settings.Reword(err)
		}
	}
	return prepareBacklogs(g.ctx, added, never)
}

// canDrain reports whether successor, which may be nil, would make the same rows of the
// writes that r has queued.
func canDrain(successor, r *Rule) bool {
	if successor == nil || !successor.writesBehind() || successor.database != r.database {
		return false
	}
	a, b := &successor.config, &r.config
	return a.DB == b.DB && a.Table == b.Table && slices.Equal(a.Columns, b.Columns) &&
		reflect.DeepEqual(a.Key, b.Key) && reflect.DeepEqual(a.Value, b.Value) && reflect.DeepEqual(a.IDs, b.IDs)
}

func abandonReload(added, removed []*Rule) {
	for _, r := range added {
		r.stop()
	}
	for _, r := range removed {
		if r.writesBehind() {
			r.Loader.Backlog.Reopen()
		}
	}
}

// retire stops a rule, once the misses that are under way have their answers.
// successor is the new rule of its name, or nil.
func retire(r, successor *Rule) {
	if r.Loader != nil {
		r.Loader.filler.Retire()
	}
	if r.Feed != nil {
		r.Feed.stopSweeps()
	}
	time.AfterFunc(r.env.Timeout+r.config.FillWait, r.stop)
	stillWrites := successor != nil && successor.config.Write.ReachesTable()
	if r.config.Write.ReachesTable() && !stillWrites {
		r.env.Log.Warn("a SET of the rule's keys no longer reaches the database")
	}
}
