package postgres

import (
	"context"
	"errors"
	"slices"

	"levee/backend"
	"levee/backend/postgres/wal"
	"levee/config"
)

// A watchPlan says which tables the WAL has to be watched for, and how their rows map to keys.
// It has the server and the schema as they were when it was made.
type watchPlan struct {
	setup   logSetup
	schema  digests
	watches []wal.Watch
	// members has those of all the rules.
	members []member
	// coverage has an item for each rule.
	coverage []backend.Coverage
	// tablesOf has a digest of each rule's tables, by the rule's name.
	tablesOf map[string]string
	// reliedOn has the tables behind strong rules and indexes, whose DDL must be noticed at once.
	reliedOn stampScope
	// unfit has the rules whose tables are missing or locked, and which so have no watches.
	unfit []*config.Rule
}

// A watchPlanner makes a watchPlan, on one session.
type watchPlanner struct {
	watchPlan
	feed    *feed
	session *session
	dialect *dialect
	// functions has a name, a form and a callKind for each way to call a stored function.
	functions  []record
	codeDigest string
}

func (f *feed) planWatches(ctx context.Context, budget backend.Budget, rules []config.Rule) (plan watchPlan, err error) {
	err = f.db.WithPrimary(ctx, budget, func(s *session) error {
		setup, err := f.readSetup(ctx, s)
		if err != nil {
			return err
		}
		w, err := f.newPlanner(ctx, s, setup)
		for i := 0; i < len(rules) && err == nil; i++ {
			err = w.addRule(ctx, &rules[i])
		}
		if err == nil && !setup.isPublished {
			err = missingPublication(f.publication, w.members)
		}
		w.noteUntraceable()
		plan = w.watchPlan
		return err
	})
	return plan, err
}

func (f *feed) newPlanner(ctx context.Context, s *session, setup logSetup) (w *watchPlanner, err error) {
	w = &watchPlanner{feed: f, session: s, watchPlan: watchPlan{setup: setup, schema: digests{}, tablesOf: map[string]string{}}}
	if w.dialect, err = f.db.newDialect(ctx, s); err != nil {
		return w, err
	}
	var code []record
	err = s.Script(ctx, []string{"SELECT " + codeDigestSQL + " AS digest", functionsSQL}, collect(&code), collect(&w.functions))
	if err == nil {
		w.codeDigest = code[0]["digest"]
	}
	return w, err
}

// fitsAgain reports whether a rule that was unfit now has its tables.
func (s *stream) fitsAgain(ctx context.Context, session *session, rule *config.Rule) bool {
	w, err := s.feed.newPlanner(ctx, session, s.setup)
	return err == nil && w.addRule(ctx, rule) == nil && w.unfit == nil
}

// addRule adds a rule's watches, and its coverage. Trouble with its tables stays with the rule.
func (w *watchPlanner) addRule(ctx context.Context, rule *config.Rule) error {
	n := len(w.coverage)
	r, err := w.readsOf(ctx, rule)
	if _, isUnfit := errors.AsType[*backend.RuleError](err); isUnfit || classify(err).Refused || classify(err).Locked {
		w.unfit, w.coverage = append(w.unfit, rule), append(w.coverage, backend.Coverage{Watched: w.setup.server})
		w.addMissed(n, &backend.FeedError{Reason: "the rule does not fit the schema, or DDL holds its table: " + err.Error(), Fix: "correct the rule or the table, or let the DDL end"})
		return nil
	} else if err != nil {
		return err
	}

	var coverage backend.Coverage
	var tables []string
	for _, m := range r.dependencies(w.codeDigest) {
		if rule.Consistency == config.Strong || rule.Index.Enabled {
			w.reliedOn.add(m)
		}
		if !m.isRoot() {
			continue
		}
		// A table whose DDL has come between two rules keeps its older digest, so that the stream is found outdated.
		if w.schema[m.root] == "" {
			w.schema[m.root] = m.digest
		}
		tables = append(tables, m.digest)
		for _, watch := range r.watchesOf(m) {
			watch.Rule, coverage.HasInserts = n, coverage.HasInserts || (watch.Own && watch.Keys != nil && !rule.IgnoresCase())
			w.watches = append(w.watches, watch)
		}
	}
	w.tablesOf[rule.Name] = config.Digest(tables...)
	coverage.Watched = config.Digest(w.setup.server, w.tablesOf[rule.Name])
	w.coverage, w.members = append(w.coverage, coverage), append(w.members, r.members...)
	for _, missed := range w.missedChanges(rule, r) {
		w.addMissed(n, missed)
	}
	return nil
}

// addMissed adds to a rule's MissedChanges, unless they have that reason.
func (p *watchPlan) addMissed(rule int, missed *backend.FeedError) {
	c := &p.coverage[rule]
	if !slices.ContainsFunc(c.MissedChanges, func(other *backend.FeedError) bool { return *other == *missed }) {
		c.MissedChanges, c.HasInserts, c.Watched = append(c.MissedChanges, missed), false, config.Digest(c.Watched, missed.Reason)
	}
}

func (p *watchPlan) watchesOn(m member) []wal.Watch {
	return slices.DeleteFunc(slices.Clone(p.watches), func(w wal.Watch) bool { return !slices.Contains(w.OIDs, m.number()) })
}
