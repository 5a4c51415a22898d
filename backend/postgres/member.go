package postgres

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"levee/backend/sqlsource"
)

// A member is a table or a view that a rule reads, or a partition or an heir of one.
type member struct {
	// root is the OID of the one that the rule reads, and digest is that one's. name is SQL.
	oid, root, digest, name string
	// kind is as pg_class.relkind.
	kind                  string
	isLogged, isPublished bool
	// isFiltered is set if Levee's publication has only some of its rows or columns, and hasColumnList if any has only some columns.
	isFiltered, hasColumnList bool
	// identity has the columns whose old values are logged, unless hasFullIdentity says that all are.
	identity, generated []string
	hasFullIdentity     bool
	// composites has the pg_class of each composite type within its columns.
	composites []string
	// calls is what a view calls.
	calls callKind
}

// The kinds of member that matter.
const plainTable, partitionedTable, view = "r", "p", "v"

func (m member) isRoot() bool { return m.oid == m.root }

func (m member) number() uint32 {
	oid, _ := strconv.ParseUint(m.oid, 10, 32)
	return uint32(oid)
}

// hasIdentity reports whether the table can be published without making its UPDATEs and DELETEs fail. From
// PostgreSQL 18 on, they do if the identity has a generated column.
func (m member) hasIdentity() bool {
	if m.hasFullIdentity {
		return m.generated == nil
	}
	return m.identity != nil && !m.generatesAny(m.identity)
}

func (m member) generatesAny(columns []string) bool {
	return slices.ContainsFunc(columns, func(name string) bool { return slices.Contains(m.generated, name) })
}

// A callKind says what the stored functions behind some SQL may do. A later kind includes the earlier.
type callKind int

const (
	callsNothing callKind = iota
	callsImmutable
	// callsAnything may read any table.
	callsAnything
)

// callKindSQL is the callKind of a pg_proc that userCodeSQL admits.
const callKindSQL = "CASE provolatile WHEN 'i' THEN 1 ELSE 2 END"

// readMembers describes the tables that a query reads, also through views, and those with the other OIDs. It has the
// server parse the query, and looks at the locks that this has taken. They also keep DDL out meanwhile.
//
// It does not ask pg_publication_tables, which waits for a lock on any published table.
func (f *feed) readMembers(ctx context.Context, s *session, query string, others []string) ([]member, error) {
	isOurs := " = (SELECT oid FROM pg_publication WHERE pubname = " + literal(f.publication) + ")"
	var records []record
	err := s.Script(ctx, []string{"PREPARE levee AS " + query, "DEALLOCATE levee", treesSQL(ownTablesSQL+" UNION SELECT unnest("+oidArray(others)+")") +
		`SELECT root, c.oid, c.oid::regclass::text AS name, relkind AS kind, sum(` + f.digestSQL() + `) OVER (PARTITION BY root) AS digest,
		relpersistence = 'p' AS logged, relreplident = 'f' AS is_full,
		EXISTS (SELECT FROM pg_publication WHERE puballtables AND oid` + isOurs + `)
			OR EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = ANY (line) AND prpubid` + isOurs + `)
			OR EXISTS (SELECT FROM pg_publication_namespace JOIN pg_class up ON up.relnamespace = pnnspid WHERE up.oid = ANY (line) AND pnpubid` + isOurs + `) AS published,
		EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = c.oid AND (prqual IS NOT NULL OR prattrs IS NOT NULL) AND prpubid` + isOurs + `) AS filtered,
		EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = ANY (line) AND prattrs IS NOT NULL) AS listed,
		(SELECT json_agg(attname ORDER BY place)` + indexColumnsSQL + ` AND indrelid = c.oid AND indimmediate
			AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END) AS identity,
		(SELECT json_agg(attname) FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped) AS generated,
		CASE WHEN c.oid = root THEN (SELECT json_agg(typrelid::text) FROM (` + typesSQL + `) t WHERE typrelid <> 0) END AS composites,
		(SELECT max(` + callKindSQL + `) FROM pg_rewrite r JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid
			JOIN pg_proc ON pg_proc.oid = CASE refclassid WHEN 'pg_proc'::regclass THEN refobjid
				WHEN 'pg_operator'::regclass THEN (SELECT oprcode::oid FROM pg_operator o WHERE o.oid = refobjid) END
			WHERE ev_class = c.oid AND ` + userCodeSQL + `) AS calls
		FROM tree JOIN pg_class c ON c.oid = member, LATERAL (SELECT ARRAY(` + selfAndAncestorsSQL + `) AS line OFFSET 0) family ORDER BY root, c.oid`}, collect(&records))
	if err != nil {
		return nil, fmt.Errorf("find the tables that a rule reads: %w", err)
	}
	return sqlsource.Map(records, func(rec record) member {
		return member{
			oid: rec["oid"], root: rec["root"], digest: rec["digest"], name: rec["name"], kind: rec["kind"],
			isLogged: isTrue(rec["logged"]), isPublished: isTrue(rec["published"]), isFiltered: isTrue(rec["filtered"]), hasColumnList: isTrue(rec["listed"]),
			identity: listIn(rec["identity"]), generated: listIn(rec["generated"]), hasFullIdentity: isTrue(rec["is_full"]),
			composites: listIn(rec["composites"]), calls: callKind(rec.Number("calls")),
		}
	}), nil
}

// listIn reads a JSON array of strings. NULL stands for none.
func listIn(text string) (list []string) {
	_ = json.Unmarshal([]byte(text), &list)
	return list
}
