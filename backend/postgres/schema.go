package postgres

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"levee/backend/sqlsource"
)

// This file reads what the feed needs to know of tables. DDL is not in the log, so it is noticed by digests.

// treesSQL defines tree, which pairs each root with itself and with all its partitions and heirs.
func treesSQL(roots string) string {
	return `WITH RECURSIVE tree (root, member) AS (SELECT oid, oid FROM pg_class WHERE oid IN (` + roots + `)
		UNION SELECT root, inhrelid FROM tree JOIN pg_inherits ON inhparent = member) `
}

// digestSQL is a number that changes with any DDL that matters to the pg_class called c. It goes by the transactions that
// wrote the catalog's rows, so it also notices a change that was undone. VACUUM, TRUNCATE and indexes leave it alone.
func (f *feed) digestSQL() string {
	versions := func(from string) string { return "(SELECT sum(xmin::text::int8) FROM " + from + ")" }
	return "hashtextextended(concat(" + strings.Join([]string{
		"c.oid, ' ', c.relnamespace::regnamespace, ' ', c.relname, c.relpersistence, c.relrowsecurity",
		versions("pg_attribute WHERE attrelid = c.oid AND attnum > 0"),
		versions("pg_rewrite WHERE ev_class = c.oid"),
		versions("pg_inherits WHERE inhrelid = c.oid"),
		versions("pg_enum WHERE enumtypid IN (SELECT unnest(ARRAY[t.oid, typbasetype, typelem]) FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = c.oid AND attnum > 0)"),
		versions("pg_publication WHERE pubname = " + literal(f.publication)),
		versions("pg_publication_namespace"),
		versions("pg_publication_rel WHERE prrelid = c.oid OR c.relispartition AND prrelid IN (SELECT pg_partition_ancestors(c.oid))"),
	}, ", ' ', ") + "), 0)"
}

// digestsSQL is a JSON object with the digest of each of the tables that still exists.
func (f *feed) digestsSQL(oids []string) string {
	return "(" + treesSQL(strings.Join(append(oids[:len(oids):len(oids)], "0"), ", ")) + "SELECT json_object_agg(root, digest) FROM" +
		" (SELECT root, sum(" + f.digestSQL() + ")::text AS digest FROM tree JOIN pg_class c ON c.oid = member GROUP BY root) each_root)"
}

// stampSQL changes whenever the digest of one of the members does, and after much other DDL. It is far quicker to plan.
func stampSQL(members []string) string {
	isMember := " = ANY ('{" + strings.Join(members, ",") + "}')"
	return "md5(ARRAY(SELECT xmin FROM " + strings.Join([]string{
		"pg_class WHERE oid" + isMember, "pg_attribute WHERE attrelid" + isMember, "pg_rewrite WHERE ev_class" + isMember, "pg_inherits WHERE inhparent" + isMember,
		"pg_enum", "pg_namespace", "pg_publication", "pg_publication_namespace", "pg_publication_rel",
	}, " UNION ALL SELECT xmin FROM ") + ")::text)"
}

// digests has the digest of each table with its partitions, by its OID.
type digests map[string]string

// agreesWith takes the result of digestsSQL for so many of the tables.
func (known digests) agreesWith(result string, tables int) bool {
	var now digests
	_ = json.Unmarshal([]byte(result), &now) // NULL stands for none
	for oid, digest := range now {
		if known[oid] != digest {
			return false
		}
	}
	return len(now) == tables
}

// A member is a table or a view that a rule reads, or a partition or an heir of one.
type member struct {
	// root is the OID of the one that the rule names, and digest is that one's. name is SQL.
	root, digest, name string
	oid                uint32
	// kind is as pg_class.relkind.
	kind                  string
	isLogged, isPublished bool
	// isFiltered is set if the publication has only some of its rows or columns.
	isFiltered bool
	// identity has the columns whose old values are logged, unless hasFullIdentity says that all are.
	identity                      []string
	hasFullIdentity, hasGenerated bool
	// callsFunction is set for a view that calls a function which may read any table.
	callsFunction bool
}

// The kinds of member that matter.
const plainTable, partitionedTable, view = "r", "p", "v"

// mayReadTablesSQL admits a pg_proc unless it is built in, written in C, or declared immutable.
const mayReadTablesSQL = "pg_proc.oid >= " + firstUserOID + " AND provolatile <> 'i' AND prolang NOT IN (SELECT oid FROM pg_language WHERE lanname IN ('c', 'internal'))"

// readMembers describes the tables that a query reads, also through views, and those with the other OIDs. It has the
// server parse the query, and looks at the locks that this has taken. They also keep DDL out meanwhile.
func (f *feed) readMembers(ctx context.Context, s *session, query string, others []string) ([]member, error) {
	roots := ownTablesSQL + " UNION SELECT unnest('{" + strings.Join(others, ",") + "}'::oid[])"
	var records []record
	err := s.Script(ctx, []string{"PREPARE levee AS " + query, "DEALLOCATE levee", treesSQL(roots) + `SELECT root, c.oid, c.oid::regclass::text AS name, relkind AS kind,
		sum(` + f.digestSQL() + `) OVER (PARTITION BY root) AS digest, relpersistence = 'p' AS logged, relreplident = 'f' AS is_full,
		c.oid IN (SELECT relid FROM pg_publication, pg_get_publication_tables(pubname) WHERE pubname = ` + literal(f.publication) + `) AS published,
		EXISTS (SELECT FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
			WHERE pubname = ` + literal(f.publication) + ` AND prrelid = c.oid AND (prqual IS NOT NULL OR prattrs IS NOT NULL)) AS filtered,
		(SELECT json_agg(attname ORDER BY place)` + indexColumnsSQL + ` AND indrelid = c.oid AND indimmediate
			AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END) AS identity,
		EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped) AS generated,
		EXISTS (SELECT FROM pg_rewrite r JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid
			JOIN pg_proc ON refclassid = 'pg_proc'::regclass AND refobjid = pg_proc.oid WHERE ev_class = c.oid AND ` + mayReadTablesSQL + `) AS calls
		FROM tree JOIN pg_class c ON c.oid = member ORDER BY root, c.oid`}, collect(&records))
	if err != nil {
		return nil, fmt.Errorf("find the tables that a rule reads: %w", err)
	}
	return sqlsource.Map(records, func(rec record) member {
		oid, _ := strconv.ParseUint(rec["oid"], 10, 32)
		m := member{
			root: rec["root"], digest: rec["digest"], name: rec["name"], oid: uint32(oid), kind: rec["kind"],
			isLogged: isTrue(rec["logged"]), isPublished: isTrue(rec["published"]), isFiltered: isTrue(rec["filtered"]),
			hasFullIdentity: isTrue(rec["is_full"]), hasGenerated: isTrue(rec["generated"]), callsFunction: isTrue(rec["calls"]),
		}
		_ = json.Unmarshal([]byte(rec["identity"]), &m.identity) // NULL stands for none
		return m
	}), nil
}
