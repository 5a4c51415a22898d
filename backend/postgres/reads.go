package postgres

import (
	"context"
	"slices"
	"strings"

	"levee/backend/postgres/wal"
	"levee/backend/sqlsource"
	"levee/config"
)

// ruleReads is all that a rule reads, through its query and any views.
type ruleReads struct {
	members []member
	// byKey has the watches that map a table's rows to keys, by its OID. Any change to another table may change any value.
	byKey map[string][]wal.Watch
	// members may be incomplete under callsAnything.
	calls callKind
}

// dependencies returns the members, and one for the stored functions if the rule calls any.
func (r *ruleReads) dependencies(codeDigest string) []member {
	if r.calls == callsNothing {
		return r.members
	}
	return append(slices.Clip(r.members), member{oid: storedCode, root: storedCode, digest: codeDigest, kind: view})
}

// functionsSQL lists the ways to call a stored function. One that takes a row can be written as a column of it.
const functionsSQL = `WITH code AS (SELECT oid, proname, proargtypes[0] AS argument, ` + callKindSQL + ` AS kind FROM pg_proc WHERE prorettype <> 'trigger'::regtype AND ` + userCodeSQL + `)
	SELECT proname AS name, CASE WHEN (SELECT typtype IN ('c', 'p') FROM pg_type WHERE oid = argument) THEN 'column' ELSE 'call' END AS form, kind FROM code
	UNION SELECT oprname, 'operator', kind FROM pg_operator JOIN code ON code.oid = oprcode`

// callsIn goes by names alone, and so may find more than a rule's SQL calls.
func (w *watchPlanner) callsIn(rule *config.Rule, facts *sqlsource.QueryFacts) (calls callKind) {
	for _, f := range w.functions {
		name, form := f["name"], f["form"]
		isOperator := form == "operator" && strings.Contains(rule.Query+rule.Where+rule.OrderBy, name)
		if isOperator || (form == "column" && facts.Names[strings.ToLower(name)]) || facts.CallsFunction(name) {
			calls = max(calls, callKind(f.Number("kind")))
		}
	}
	return calls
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
	r.calls = w.callsIn(rule, facts)
	for _, m := range r.members {
		r.calls = max(r.calls, m.calls)
	}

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
				watches[i].OIDs = append(watches[i].OIDs, m.number())
			}
		}
	}
	return watches
}
