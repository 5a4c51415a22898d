package postgres

import (
	"fmt"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/postgres/wal"
	"levee/backend/sqlsource"
	"levee/config"
)

// missedChanges lists every reason why the log may miss a change to a rule's values. All code that
// needs a complete log goes by this list.
func (w *watchPlanner) missedChanges(rule *config.Rule, r *ruleReads) (missed []*backend.FeedError) {
	add := func(reason, fix string) {
		if e := (backend.FeedError{Reason: reason, Fix: fix}); !slices.ContainsFunc(missed, func(other *backend.FeedError) bool { return *other == e }) {
			missed = append(missed, &e)
		}
	}
	publication := quoteIfNeeded(w.feed.publication)
	if !w.setup.hasAllActions {
		add("the publication leaves out some kinds of change", "give every table in it a primary key, and then run ALTER PUBLICATION "+publication+" SET (publish = 'insert, update, delete, truncate')")
	}
	for _, m := range r.members {
		switch {
		case m.kind == view, m.kind == partitionedTable && !w.setup.isViaRoot:
		case m.kind == partitionedTable, w.setup.isViaRoot && fmt.Sprint(m.oid) != m.root:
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
	if r.callsFunction && rule.Consistency == config.Strong {
		add(hidden, "write its SQL out")
	} else if r.callsFunction && rule.AlsoReads == nil {
		add(hidden, "write its SQL out, or list them in also_reads")
	}
	return missed
}

// hasIdentity reports whether the table can be published without making its UPDATEs and DELETEs fail.
func (m member) hasIdentity() bool { return m.identity != nil || m.hasFullIdentity && !m.hasGenerated }

func needsIdentity(m member) string {
	return "first give " + m.name + " a primary key that is not deferrable, and its default replica identity: without those, publishing it would make its UPDATEs fail"
}

// missingPublication advises one of the tables that are safe to publish. It names a partitioned table in the place
// of its partitions only if that is safe for them all.
func missingPublication(name string, members []member) error {
	var tables, notes []string
	for _, m := range members {
		isUnsafe := func(part member) bool { return part.root == m.root && (!part.hasIdentity() || !part.isLogged) }
		isWhole := slices.ContainsFunc(members, func(root member) bool { return fmt.Sprint(root.oid) == m.root && root.kind == partitionedTable }) &&
			!slices.ContainsFunc(members, isUnsafe)
		switch {
		case isWhole && fmt.Sprint(m.oid) == m.root:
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

// untraceable lists the tables of a watch whose log does not show which key a changed row used to have.
func untraceable(watch wal.Watch, members []member) (found []*backend.FeedError) {
	keys := sqlsource.Map(watch.Keys, func(k wal.Key) string { return k.Column })
	for _, m := range members {
		lacking := slices.DeleteFunc(slices.Clone(keys), func(name string) bool { return slices.Contains(m.identity, name) })
		if !slices.Contains(watch.OIDs, m.oid) || m.kind != plainTable || m.identity == nil || len(lacking) == 0 {
			continue
		}
		index := quote("levee_identity_" + config.Digest(append(lacking, m.name)...)[:8])
		columns := strings.Join(sqlsource.Map(append(lacking, m.identity...), quote), ", ")
		found = append(found, &backend.FeedError{
			Reason: fmt.Sprintf("a row of %s is updated or deleted, because the WAL does not show its old %s", m.name, strings.Join(lacking, ", ")),
			Fix: fmt.Sprintf("if that is NOT NULL, run CREATE UNIQUE INDEX CONCURRENTLY %[1]s ON %[2]s (%[3]s); ALTER TABLE %[2]s REPLICA IDENTITY USING INDEX %[1]s;"+
				" and never drop that index without first restoring REPLICA IDENTITY DEFAULT", index, m.name, columns),
		})
	}
	return found
}
