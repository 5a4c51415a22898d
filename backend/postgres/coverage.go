package postgres

import (
	"fmt"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/sqlsource"
	"levee/config"
)

// missedChanges lists every reason why the log may miss a change to a rule's values. All code that
// needs a complete log goes by this list.
func (w *watchPlanner) missedChanges(rule *config.Rule, r *ruleReads) (missed []*backend.FeedError) {
	add := func(reason, fix string) { missed = append(missed, &backend.FeedError{Reason: reason, Fix: fix}) }
	publication := quoteIfNeeded(w.feed.publication)
	if !w.setup.hasAllActions {
		add("the publication leaves out some kinds of change", "give every table in it a primary key, and then run ALTER PUBLICATION "+publication+" SET (publish = 'insert, update, delete, truncate')")
	}
	for _, m := range r.members {
		switch {
		case m.kind == view, m.kind == partitionedTable && !w.setup.isViaRoot:
		case m.kind == partitionedTable, w.setup.isViaRoot && !m.isRoot():
			add("the publication hides the TRUNCATE of a partition", "run ALTER PUBLICATION "+publication+" SET (publish_via_partition_root = false)")
		case m.kind != plainTable || !m.isLogged:
			add(m.name+" is unlogged, foreign or a materialized view, so its changes are not in the WAL", "read logged tables")
		case m.isFiltered:
			add("the publication has only some rows or columns of "+m.name, "drop it from the publication, and add it whole")
		case !m.isPublished && !m.hasIdentity():
			add(m.name+" is not in the publication", needsIdentity(m))
		case !m.isPublished:
			add(m.name+" is not in the publication", "as its owner, run ALTER PUBLICATION "+publication+" ADD TABLE ONLY "+m.name)
		}
	}
	// For an eventual rule, also_reads is trusted to list every hidden table.
	const hidden = "Levee cannot tell which tables the rule reads: it calls a stored function"
	if r.calls == callsAnything && rule.Consistency == config.Strong {
		add(hidden, "write its SQL out")
	} else if r.calls == callsAnything && rule.AlsoReads == nil {
		add(hidden, "write its SQL out, or list them in also_reads")
	}
	return missed
}

func needsIdentity(m member) string {
	return "first give " + m.name + " a primary key that is not deferrable and has no generated column, and its default replica identity: without those, publishing it would make its UPDATEs fail"
}

// missingPublication says how to create the publication, from only those tables that are safe to publish.
// It names a partitioned table in the place of its partitions only if they are all safe.
func missingPublication(name string, members []member) error {
	var tables, notes []string
	isSafeAsOne := map[string]bool{} // by root
	for _, m := range members {
		isSafeAsOne[m.root] = isSafeAsOne[m.root] || (m.isRoot() && m.kind == partitionedTable)
	}
	for _, m := range members {
		isSafeAsOne[m.root] = isSafeAsOne[m.root] && m.hasIdentity() && m.isLogged
	}
	for _, m := range members {
		isWhole := isSafeAsOne[m.root]
		switch {
		case isWhole && m.isRoot():
			tables = append(tables, m.name)
		case isWhole, m.kind != plainTable || !m.isLogged:
		case m.hasIdentity():
			tables = append(tables, "ONLY "+m.name)
		default:
			notes = append(notes, "; "+needsIdentity(m))
		}
	}
	fix := "as the tables' owner, run CREATE PUBLICATION " + quoteIfNeeded(name)
	if tables != nil {
		fix += " FOR TABLE " + strings.Join(slices.Compact(slices.Sorted(slices.Values(tables))), ", ")
	}
	return &backend.FeedError{Reason: "there is no publication " + name, Fix: fix + strings.Join(slices.Compact(slices.Sorted(slices.Values(notes))), "")}
}

// noteUntraceable finds the tables whose log does not show which key a changed row used to have. A table has
// only one identity, so all its rules get the same advice.
func (p *watchPlan) noteUntraceable() {
	isDone := map[string]bool{}
	for _, m := range p.members {
		if m.kind != plainTable || m.identity == nil || isDone[m.oid] {
			continue
		}
		isDone[m.oid] = true
		var lacking []string
		rules := map[int]bool{}
		for _, watch := range p.watchesOn(m) {
			for _, k := range watch.Keys {
				if !slices.Contains(m.identity, k.Column) {
					lacking, rules[watch.Rule] = append(lacking, k.Column), true
				}
			}
		}
		slices.Sort(lacking)
		for rule := range rules {
			p.coverage[rule].Sweeps = append(p.coverage[rule].Sweeps, m.untraceable(slices.Compact(slices.Clone(lacking))))
		}
	}
}

func (m member) untraceable(lacking []string) *backend.FeedError {
	e := &backend.FeedError{Reason: fmt.Sprintf("a row of %s is updated or deleted, because the WAL does not show its old %s", m.name, strings.Join(lacking, ", "))}
	columns := slices.Concat(lacking, m.identity)
	if m.generatesAny(columns) || m.hasColumnList {
		e.Fix = "use other columns for the key; a wider replica identity would make UPDATEs fail, because of a generated column or a publication's list of columns"
		return e
	}
	e.Fix = fmt.Sprintf("if that is NOT NULL, run CREATE UNIQUE INDEX CONCURRENTLY %[1]s ON %[2]s (%[3]s); ALTER TABLE %[2]s REPLICA IDENTITY USING INDEX %[1]s;"+
		" and restore REPLICA IDENTITY DEFAULT before you ever drop that index or one of its columns",
		quote("levee_identity_"+config.Digest(append(columns, m.name)...)[:8]), m.name, strings.Join(sqlsource.Map(columns, quote), ", "))
	return e
}
