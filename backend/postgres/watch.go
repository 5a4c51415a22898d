package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/postgres/wal"
	"levee/backend/sqlsource"
	"levee/config"
)

// A watchPlan says which tables the WAL has to be watched for, and how their rows map to keys.
// It has the server and the schema as they were when it was made.
type watchPlan struct {
	setup   logSetup
	schema  digests
	watches []wal.Watch
	// coverage has an item for each rule.
	coverage []backend.Coverage
	// tablesOf has a digest of each rule's tables, by the rule's name.
	tablesOf map[string]string
	// reliedOn has the OIDs of the tables behind strong rules and indexes, whose DDL must be noticed at once.
	// reliedOnMembers has their partitions' too.
	reliedOn, reliedOnMembers []string
	// unfit has the rules that do not fit the schema, and so have no watches.
	unfit []*config.Rule
}

// A watchPlanner makes a watchPlan, on one session.
type watchPlanner struct {
	watchPlan
	feed    *feed
	session *session
	dialect *dialect
	// functions has the names of those that may read any table.
	functions []string
	// members has those of all the rules.
	members []member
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
	functions, err := s.Records(ctx, "SELECT DISTINCT proname FROM pg_proc WHERE prorettype <> 'trigger'::regtype AND "+mayReadTablesSQL)
	w.functions = sqlsource.Map(functions, func(rec record) string { return rec["proname"] })
	return w, err
}

// fitsAgain reports whether a rule that was unfit now has its tables.
func (s *stream) fitsAgain(ctx context.Context, session *session, rule *config.Rule) bool {
	w, err := s.feed.newPlanner(ctx, session, s.setup)
	return err == nil && w.addRule(ctx, rule) == nil && w.unfit == nil
}

// addRule adds a rule's watches, and its coverage.
func (w *watchPlanner) addRule(ctx context.Context, rule *config.Rule) error {
	r, err := w.readsOf(ctx, rule)
	if _, isUnfit := errors.AsType[*backend.RuleError](err); isUnfit || classify(err).Refused {
		missed := &backend.FeedError{Reason: "the rule does not fit the schema: " + err.Error(), Fix: "correct the rule or the table"}
		w.unfit, w.coverage = append(w.unfit, rule), append(w.coverage, backend.Coverage{Watched: w.setup.server, MissedChanges: []*backend.FeedError{missed}})
		return nil
	} else if err != nil {
		return err
	}

	coverage := backend.Coverage{MissedChanges: w.missedChanges(rule, r)}
	var tables []string
	isReliedOn := rule.Consistency == config.Strong || rule.Index.Enabled
	for _, m := range r.members {
		if isReliedOn {
			w.reliedOnMembers = append(w.reliedOnMembers, fmt.Sprint(m.oid))
		}
		if fmt.Sprint(m.oid) != m.root {
			continue
		}
		// A table whose DDL has come between two rules keeps its older digest, so that the stream is found outdated.
		if w.schema[m.root] == "" {
			w.schema[m.root] = m.digest
		}
		if isReliedOn && !slices.Contains(w.reliedOn, m.root) {
			w.reliedOn = append(w.reliedOn, m.root)
		}
		tables = append(tables, m.digest)
		for _, watch := range r.watchesOf(m) {
			watch.Rule = len(w.coverage)
			w.watches, coverage.Sweeps = append(w.watches, watch), append(coverage.Sweeps, untraceable(watch, r.members)...)
			coverage.HasInserts = coverage.HasInserts || watch.Own && watch.Keys != nil
		}
	}
	w.tablesOf[rule.Name] = config.Digest(tables...)
	coverage.Watched = config.Digest(w.setup.server, w.tablesOf[rule.Name], fmt.Sprint(coverage.Err()))
	coverage.HasInserts = coverage.HasInserts && coverage.MissedChanges == nil && !rule.IgnoresCase()
	w.coverage, w.members = append(w.coverage, coverage), append(w.members, r.members...)
	return nil
}

// ruleReads is all that a rule reads, through its query and any views.
type ruleReads struct {
	members []member
	// byKey has the watches that map a table's rows to keys, by its OID. Any change to another table may change any value.
	byKey map[string][]wal.Watch
	// callsFunction is set if members may be incomplete.
	callsFunction bool
}

func (w *watchPlanner) readsOf(ctx context.Context, rule *config.Rule) (*ruleReads, error) {
	d, err := w.dialect.on(ctx, w.session, rule)
	if err != nil {
		return nil, err
	}
	facts, err := sqlsource.RuleFacts(d, rule)
	if err != nil {
		return nil, err
	}
	r := &ruleReads{byKey: map[string][]wal.Watch{}}
	named := []string{d.table.oid}
	for _, dependency := range rule.AlsoReads {
		table, err := readRelation(ctx, w.session, dependency.Table)
		if err == nil && table.oid == "" {
			err = sqlsource.RuleError(rule, "also_reads", "there is no table %s", dependency.Table)
		}
		if err != nil {
			return nil, err
		}
		named, r.byKey[table.oid] = append(named, table.oid), append(r.byKey[table.oid], d.watchOf(rule, table, dependency))
	}

	query := "SELECT FROM " + d.table.Quoted(quote)
	if rule.Query != "" {
		query = facts.WithNulls()
	}
	if r.members, err = w.feed.readMembers(ctx, w.session, query, named); err != nil {
		return nil, err
	}
	r.callsFunction = slices.ContainsFunc(w.functions, facts.CallsFunction) || slices.ContainsFunc(r.members, func(m member) bool { return m.callsFunction })

	own := d.watchOf(rule, d.table, config.Dependency{Key: rule.KeyColumns()})
	own.Own = true
	hasView := slices.ContainsFunc(r.members, func(m member) bool { return m.kind == view })
	if rule.Query != "" && r.byKey[d.table.oid] == nil && (hasView || !d.readsOnlyByKey(rule, facts)) {
		r.byKey[d.table.oid] = []wal.Watch{{}}
	}
	r.byKey[d.table.oid] = append(r.byKey[d.table.oid], own)
	return r, nil
}

// readsOnlyByKey reports whether a query plainly reads no other rows of the rule's table than the key's.
func (d *dialect) readsOnlyByKey(rule *config.Rule, facts *sqlsource.QueryFacts) bool {
	mentions := slices.DeleteFunc(slices.Clone(facts.Tables), func(m sqlsource.Mention) bool { return !strings.EqualFold(m.Name, d.table.Name) })
	foldsRowsTogether := slices.ContainsFunc(rule.KeyColumns(), func(name string) bool { return ignoresCase(d.table, name) }) && !rule.IgnoresCase()
	return len(mentions) == 0 || len(mentions) == 1 && mentions[0].ReadsOnlyByKey(rule.KeyColumns()) && !foldsRowsTogether
}

func ignoresCase(table *relation, column string) bool {
	c, _ := table.Columns.Find(column)
	return c.SQLType == "citext" || c.Collation == nondeterministic
}

// watchOf says how the rows of one table reach a rule's keys. The Watch has no Keys if it cannot tell.
func (d *dialect) watchOf(rule *config.Rule, table *relation, dependency config.Dependency) (watch wal.Watch) {
	names, columns := rule.KeyColumns(), dependency.Key
	if len(names) == 0 {
		return wal.Watch{Keys: []wal.Key{}}
	}
	if dependency.Keys != "" {
		if l, err := sqlsource.NewLookup(d, rule, dependency, table.Columns); err == nil {
			columns, watch.Lookup = sqlsource.Map(l.Columns, func(k sqlsource.Key) string { return k.Name }), l.On(d.db.DB)
		}
	}
	for n, name := range columns {
		c, _ := table.Columns.Find(name)
		var check config.IDCheck
		if watch.Lookup == nil {
			check.Format = rule.IDs[names[n]].Format
		}
		// A join that ignores case also takes in rows that spell the ID otherwise.
		k, err := d.NewKey(c, check)
		if err != nil || (table != d.table && watch.Lookup == nil && ignoresCase(table, name)) {
			return wal.Watch{}
		}
		decode := decoderOf(c)
		watch.Keys = append(watch.Keys, wal.Key{Column: c.Name, Spell: func(text []byte) string { return string(k.AppendPart(nil, decode(text))) }})
	}
	return watch
}

// watchesOf takes a member that is its own root.
func (r *ruleReads) watchesOf(root member) (watches []wal.Watch) {
	if root.kind == view {
		return nil
	}
	watches = slices.Clone(r.byKey[root.root])
	if watches == nil {
		watches = []wal.Watch{{}}
	}
	for i := range watches {
		watches[i].Name = root.name
		for _, m := range r.members {
			if m.root == root.root {
				watches[i].OIDs = append(watches[i].OIDs, m.oid)
			}
		}
	}
	return watches
}
