package mysql

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/mysql/binlog"
	"levee/backend/mysql/sqltoken"
	"levee/config"
)

// A watcher works out which tables matter to the rules, and how.
type watcher struct {
	db      *DB
	session *session
	server  server
	setup   logSetup
	// functions has the names of the stored functions, in lower case.
	functions   []string
	definitions map[binlog.Table]definition

	watches []binlog.Watch
	// shown has an item for each rule.
	shown []backend.Coverage
}

func (db *DB) newWatcher(ctx context.Context, s *session, setup logSetup) (*watcher, error) {
	rec, err := s.record(ctx, "SELECT DATABASE() AS db, @@sql_mode AS mode")
	if err != nil {
		return nil, err
	}
	w := &watcher{db: db, session: s, server: server{database: rec["db"], sqlMode: listOf(rec["mode"])}, setup: setup, definitions: map[binlog.Table]definition{}}
	functions, err := s.records(ctx, "SELECT LOWER(ROUTINE_NAME) AS name FROM information_schema.ROUTINES WHERE ROUTINE_TYPE = 'FUNCTION' AND ROUTINE_SCHEMA <> 'sys'")
	for _, function := range functions {
		w.functions = append(w.functions, function["name"])
	}
	return w, err
}

func (w *watcher) definitionOf(ctx context.Context, name binlog.Table) (definition, error) {
	d, known := w.definitions[name]
	if known {
		return d, nil
	}
	d, err := readDefinition(ctx, w.session, name)
	w.definitions[name] = d
	return d, err
}

// addRule adds a rule's watches, and what they will show of it.
func (w *watcher) addRule(ctx context.Context, rule *config.Rule) error {
	own, first := tableNamed(rule.Table, w.server.database), len(w.watches)
	r, err := w.readsOf(ctx, rule, own)
	if err == nil {
		err = w.watchAll(ctx, rule, r, own)
	}
	if err != nil {
		return err
	}

	var tables []binlog.Table
	watched := []string{w.session.identity.name}
	for _, watch := range w.watches[first:] {
		// Any other name in a query is of no table, or the query would be refused.
		d := w.definitions[watch.Table]
		if d.isVisible || watch.Own || watch.Cascade != nil {
			tables = append(tables, watch.Table)
		}
		watched = append(watched, describeWatch(watch, d))
	}
	shown := backend.Coverage{MissedChanges: w.missedChanges(rule, r, tables)}
	shown.Watched = config.Digest(append(watched, fmt.Sprint(shown.Err()))...)
	shown.HasInserts = shown.MissedChanges == nil && w.watches[first].Keys != nil && len(w.definitions[own].parents) == 0 && !rule.IgnoresCase()
	w.shown = append(w.shown, shown)
	return nil
}

// describeWatch changes with all about a table that gives its events another meaning. Its indexes do not.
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

// watchAll watches the rule's own table by its key, those in also_reads as they say, and
// any other that it reads as a whole.
func (w *watcher) watchAll(ctx context.Context, rule *config.Rule, r *reads, own binlog.Table) error {
	n := len(w.shown)
	watch := binlog.Watch{Rule: n, Table: own, Own: true, RunsHiddenCode: r.hidden != nil}
	if err := w.watch(ctx, rule, r, watch, config.Dependency{Key: rule.KeyColumns()}); err != nil {
		return err
	}
	// Any other mention of the rule's own table may read other rows than the key's.
	others := r.tables
	if r.byKey >= 0 {
		others = slices.Delete(slices.Clone(others), r.byKey, r.byKey+1)
	}
	for _, dependency := range rule.AlsoReads {
		watch := binlog.Watch{Rule: n, Table: tableNamed(dependency.Table, w.server.database)}
		others = slices.DeleteFunc(slices.Clone(others), watch.Table.Is)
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

// readsOf follows a rule through its query and any views.
func (w *watcher) readsOf(ctx context.Context, rule *config.Rule, own binlog.Table) (*reads, error) {
	r := newReads()
	for _, name := range slices.Concat(rule.Columns, rule.KeyColumns(), placingColumns(rule)) {
		r.names[strings.ToLower(name)], r.allColumns = true, r.allColumns || name == "*"
	}
	tokens, err := tokenise(rule.Query+rule.Where+"\n"+rule.OrderBy, &w.server)
	if err != nil {
		return nil, ruleError(rule, "query", "%v", err)
	}
	r.add(tokens, w.server.database)
	d, err := w.definitionOf(ctx, own)
	if err != nil {
		return nil, err
	}
	for i, table := range r.tables {
		if own.Is(table) && readsOnlyByKey(tokens, r.places[i], rule.KeyColumns()) && !d.foldsRowsTogether(rule.KeyColumns()) {
			r.byKey = i
		}
	}
	if rule.Query == "" {
		r.tables, r.byKey = []binlog.Table{own}, 0
	}

	inQuery, mentions := len(r.tables), map[binlog.Table]int{}
	for i := 0; i < len(r.tables); i++ {
		table := r.tables[i]
		mentions[table]++
		d, err := w.definitionOf(ctx, table)
		switch {
		case err != nil:
			return nil, err
		case d.isView && d.query == "":
			r.hide("the user in mysql.dsn may not see the definition of the view "+table.Name, "GRANT SHOW VIEW on it")
		case d.isView && mentions[table] <= 2:
			// The server gives each of a view's tables its schema, so any other name is of none.
			r.add(slices.Collect(sqltoken.All(d.query, sqltoken.Mode{})), "")
		case !d.isVisible && i >= inQuery && table.Schema != "":
			r.hide("the user in mysql.dsn may not see "+table.Name+", which a view reads", "GRANT SELECT on it")
		}
	}
	if r.callsStored || slices.ContainsFunc(w.functions, func(name string) bool { return r.calls[name] }) {
		r.hide("it calls a stored function", "write its SQL out")
	}
	return r, nil
}

func (r *reads) hide(reason, fix string) {
	r.allColumns, r.hidden = true, append(r.hidden, backend.FeedError{Reason: reason, Fix: fix})
}

func (w *watcher) watch(ctx context.Context, rule *config.Rule, r *reads, watch binlog.Watch, dependency config.Dependency) error {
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
		// If it no longer fits the table, any change sweeps.
		if l, err := newLookup(rule, dependency, d, &w.server); err == nil {
			keyColumns, watch.Lookup = l.columnNames(), w.db.lookUpWith(l)
		}
	}
	watch.Columns, watch.HiddenLast, watch.Reads = len(d.columns), w.session.identity.isMariaDB(), r.placesIn(d, rule.HasManyRows() || rule.Limit > 0)
	if !watch.Own && !slices.ContainsFunc(r.tables, watch.Table.Is) {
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
		k := binlog.Key{Place: place, Type: d.columns[place]["Type"], Collation: d.columns[place]["Collation"]}
		if watch.Lookup == nil {
			k.Format = rule.IDs[rule.KeyColumns()[n]].Format
		}
		watch.Keys = append(watch.Keys, k)
		if watch.Reads != nil {
			watch.Reads = append(watch.Reads, place)
		}
	}
	w.watches = append(w.watches, watch)
	return w.watchParents(ctx, watch.Rule, d, map[binlog.Table]bool{})
}

func (db *DB) lookUpWith(l *lookup) func(backend.ID) backend.Lookup {
	return func(values backend.ID) backend.Lookup {
		return func(ctx context.Context, budget backend.Budget) (ids []backend.ID, err error) {
			err = db.withPrimary(ctx, budget, func(s *session) error {
				s.serverLimit = db.timeout
				ids, err = l.run(ctx, s, values)
				return err
			})
			return ids, err
		}
	}
}

// watchParents watches every table from which a change can cascade to child.
func (w *watcher) watchParents(ctx context.Context, rule int, child definition, seen map[binlog.Table]bool) error {
	for _, p := range child.parents {
		d, err := w.definitionOf(ctx, p.parent)
		if err != nil {
			return err
		}
		cascade := &binlog.Cascade{OnDelete: p.onDelete}
		for _, name := range p.referenced {
			if p.onUpdate {
				cascade.OnUpdate = append(cascade.OnUpdate, d.place(name))
			}
		}
		w.watches = append(w.watches, binlog.Watch{Rule: rule, Table: p.parent, Cascade: cascade})
		if !seen[p.parent] {
			seen[p.parent] = true
			if err := w.watchParents(ctx, rule, d, seen); err != nil {
				return err
			}
		}
	}
	return nil
}
