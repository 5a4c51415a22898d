package mysql

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/mysql/binlog"
	"levee/backend/sqlsource"
	"levee/config"
)

// A watchPlan says which tables the binlog has to be watched for, and how their rows map to keys.
// It has the server and the schema as they were when it was made.
type watchPlan struct {
	identity sqlsource.ServerInfo
	start    binlog.Position
	setup    logSetup
	// unlogged is as readLogSetup last gave it.
	unlogged    string
	definitions map[sqlsource.TableName]definition
	watches     []binlog.Watch
	// coverage has an item for each rule.
	coverage []backend.Coverage
}

// A watchPlanner makes a watchPlan, on one session.
type watchPlanner struct {
	watchPlan
	db      *DB
	session *session
	server  *serverSettings
	// functions has the names of the stored functions, in lower case.
	functions []string
}

// planWatches takes the position up to which the log has been followed, or nil to start at its end.
func (db *DB) planWatches(ctx context.Context, budget backend.Budget, rules []config.Rule, from backend.Position) (watchPlan, error) {
	w := &watchPlanner{db: db, watchPlan: watchPlan{definitions: map[sqlsource.TableName]definition{}}}
	err := db.WithPrimary(ctx, budget, func(s *session) error {
		w.session, w.identity = s, s.Identity
		err := w.readServer(ctx, from)
		for i := 0; i < len(rules) && err == nil; i++ {
			err = w.addRule(ctx, &rules[i])
		}
		return err
	})
	return w.watchPlan, err
}

// readServer reads all that does not depend on the rules. It fails if the log cannot be followed.
func (w *watchPlanner) readServer(ctx context.Context, from backend.Position) error {
	s := w.session
	status, err := s.Record(ctx, logStatusSQL(s.Identity))
	w.start, err = endIn(s, status, err)
	if err != nil {
		return err
	}
	if from != nil && !w.start.SameLog(from) {
		return backend.ErrGap
	} else if from != nil {
		w.start = from.(binlog.Position)
	}
	w.setup, w.unlogged, err = readLogSetup(ctx, s, status)
	if err != nil {
		return err
	}
	if refusal := w.setup.refusal(from != nil); refusal != nil {
		return refusal
	}
	rec, err := s.Record(ctx, "SELECT DATABASE() AS db, @@sql_mode AS mode")
	if err != nil {
		return err
	}
	w.server = &serverSettings{database: rec["db"], sqlMode: listOf(rec["mode"])}
	functions, err := s.Records(ctx, "SELECT LOWER(ROUTINE_NAME) AS name FROM information_schema.ROUTINES WHERE ROUTINE_TYPE = 'FUNCTION' AND ROUTINE_SCHEMA <> 'sys'")
	w.functions = sqlsource.Map(functions, func(rec record) string { return rec["name"] })
	return err
}

func (w *watchPlanner) definitionOf(ctx context.Context, name sqlsource.TableName) (definition, error) {
	d, known := w.definitions[name]
	if known {
		return d, nil
	}
	d, err := readDefinition(ctx, w.session, name)
	w.definitions[name] = d
	return d, err
}

// addRule adds a rule's watches, and its coverage.
func (w *watchPlanner) addRule(ctx context.Context, rule *config.Rule) error {
	own, first := sqlsource.ParseTableName(rule.Table, w.server.database), len(w.watches)
	r, err := w.readsOf(ctx, rule, own)
	if err == nil {
		err = w.watchAll(ctx, rule, r, own)
	}
	if err != nil {
		return err
	}

	var tables []sqlsource.TableName
	watched := []string{w.identity.Name}
	for _, watch := range w.watches[first:] {
		// A name that is not visible is no table's, or the server would refuse the query.
		d := w.definitions[watch.Table]
		if d.isVisible || watch.Own || watch.Cascade != nil {
			tables = append(tables, watch.Table)
		}
		watched = append(watched, describeWatch(watch, d))
	}
	coverage := backend.Coverage{MissedChanges: w.missedChanges(rule, r, tables)}
	coverage.Watched = config.Digest(append(watched, fmt.Sprint(coverage.Err()))...)
	coverage.HasInserts = coverage.MissedChanges == nil && w.watches[first].Keys != nil && len(w.definitions[own].parents) == 0 && !rule.IgnoresCase()
	if d := w.definitions[own]; slices.ContainsFunc(w.watches[first:], func(watch binlog.Watch) bool { return watch.Tag != nil }) {
		coverage.TagScheme = w.server.parentKeys(rule, d.parents, columnsIn(d.columns)).Scheme()
	}
	w.coverage = append(w.coverage, coverage)
	return nil
}

// describeWatch returns a text that changes whenever the table's events take on another meaning.
// A change of index does not count.
func describeWatch(watch binlog.Watch, d definition) string {
	text := fmt.Sprint(watch.Table, watch.Keys, d.parents, d.engine, d.query, d.isVersioned, d.isVisible)
	if watch.Cascade != nil {
		return text + fmt.Sprint(*watch.Cascade)
	}
	for _, c := range d.columns {
		text += fmt.Sprintf("%q", []string{c["Field"], c["Type"], c["Collation"], c["Extra"]})
	}
	return text
}

// watchAll watches the rule's own table by its key, the tables in also_reads as configured there,
// and any other table that the rule reads as a whole.
func (w *watchPlanner) watchAll(ctx context.Context, rule *config.Rule, r *ruleReads, own sqlsource.TableName) error {
	n := len(w.coverage)
	watch := binlog.Watch{Rule: n, Table: own, Own: true, RunsHiddenCode: r.hidden != nil}
	if err := w.watch(ctx, rule, r, watch, config.Dependency{Key: rule.KeyColumns()}); err != nil {
		return err
	}
	// Any other mention of the rule's own table may read other rows than the key's.
	others := r.tableNames()
	if r.byKey >= 0 {
		others = slices.Delete(others, r.byKey, r.byKey+1)
	}
	for _, dependency := range rule.AlsoReads {
		watch := binlog.Watch{Rule: n, Table: sqlsource.ParseTableName(dependency.Table, w.server.database)}
		others = slices.DeleteFunc(others, watch.Table.Is)
		if err := w.watch(ctx, rule, r, watch, dependency); err != nil {
			return err
		}
	}
	for i, table := range others {
		if slices.IndexFunc(others, table.Is) < i {
			continue
		}
		if err := w.watch(ctx, rule, r, binlog.Watch{Rule: n, Table: table}, config.Dependency{}); err != nil {
			return err
		}
	}
	return nil
}

func (w *watchPlanner) watch(ctx context.Context, rule *config.Rule, r *ruleReads, watch binlog.Watch, dependency config.Dependency) error {
	if watch.Table.Schema == "" && !watch.Own {
		return nil
	}
	if watch.Own && w.setup.leavesOut(watch.Table.Schema) {
		return &backend.FeedError{Reason: "the binlog leaves out database " + watch.Table.Schema, Fix: "change binlog_do_db or binlog_ignore_db"}
	}
	d, err := w.definitionOf(ctx, watch.Table)
	if err != nil {
		return err
	}
	keyColumns := dependency.Key
	if dependency.Keys != "" {
		// If the lookup no longer fits the table, any change to that table causes a sweep.
		if l, err := sqlsource.NewLookup(w.server, rule, dependency, columnsIn(d.columns)); err == nil {
			keyColumns, watch.Lookup = sqlsource.Map(l.Columns, func(k sqlsource.Key) string { return k.Name }), l.On(w.db.DB)
		}
	}
	watch.Columns, watch.HiddenLast, watch.Reads = len(d.columns), isMariaDB(w.identity), r.placesIn(d, rule.HasManyRows() || rule.Limit > 0)
	if !watch.Own && !slices.ContainsFunc(r.tableNames(), watch.Table.Is) {
		watch.Reads = nil
	}
	if len(rule.KeyColumns()) == 0 {
		keyColumns, watch.Keys, watch.Lookup = nil, []binlog.Key{}, nil
	}
	for n, name := range keyColumns {
		place := d.place(name)
		// A join under a folding collation also takes in rows that spell the ID otherwise.
		if place < 0 || (!watch.Own && watch.Lookup == nil && strings.HasSuffix(d.columns[place]["Collation"], "_ci")) {
			watch.Keys = nil
			break
		}
		k := d.loggedKey(name)
		if watch.Lookup == nil {
			k.Format = rule.IDs[rule.KeyColumns()[n]].Format
		}
		watch.Keys = append(watch.Keys, k)
		if watch.Reads != nil {
			watch.Reads = append(watch.Reads, place)
		}
	}
	// A row that gets another parent has to be loaded again, and so tagged anew.
	if watch.Own && watch.Reads != nil {
		for _, k := range slices.Concat(w.server.parentKeys(rule, d.parents, columnsIn(d.columns))...) {
			watch.Reads = append(watch.Reads, d.place(k.Name))
		}
	}
	w.watches = append(w.watches, watch)
	return w.watchParents(ctx, child{rule: rule, definition: d, watch: watch, keyColumns: keyColumns}, map[sqlsource.TableName]bool{})
}
