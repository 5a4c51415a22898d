package postgres

import (
	"encoding/json"
	"slices"
	"strings"
)

// DDL is not in the log, so the feed notices it by digests of the catalog. They go by the transactions
// that wrote its rows, and so also show a change that was undone.

// digests has the digest of each table with its partitions, by its OID. It has that of all stored functions under storedCode.
type digests map[string]string

const (
	storedCode = "0"
	// userCodeSQL admits a pg_proc unless it is built in, or written in C.
	userCodeSQL = "pg_proc.oid >= " + firstUserOID + " AND prolang NOT IN (SELECT oid FROM pg_language WHERE lanname IN ('c', 'internal'))"
)

func versionsOf(rows string) string { return "(SELECT sum(xmin::text::int8) FROM " + rows + ")" }

var codeDigestSQL = versionsOf("pg_proc WHERE prorettype <> 'trigger'::regtype AND " + userCodeSQL)

// treesSQL defines tree, which pairs each root with itself and with all its partitions and heirs.
func treesSQL(roots string) string {
	return `WITH RECURSIVE tree (root, member) AS (SELECT oid, oid FROM pg_class WHERE oid IN (` + roots + `)
		UNION SELECT root, inhrelid FROM tree JOIN pg_inherits ON inhparent = member) `
}

// typesSQL selects the oid and the typrelid of every user's type within the columns of the pg_class called c.
const typesSQL = `WITH RECURSIVE used (type) AS (SELECT atttypid FROM pg_attribute WHERE attrelid = c.oid AND atttypid >= ` + firstUserOID + `
		UNION SELECT unnest(ARRAY[typbasetype, typelem] || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0))
		FROM used JOIN pg_type ON oid = type)
	SELECT oid, typrelid FROM used JOIN pg_type ON oid = type`

// selfAndAncestorsSQL selects the pg_class called c, and the tables that it is a partition of.
const selfAndAncestorsSQL = "SELECT c.oid UNION ALL SELECT pg_partition_ancestors(c.oid)"

// digestSQL is a number that changes with any DDL that matters to a member of tree, called c. Indexes leave it alone. So does a
// new file, as after VACUUM FULL, unless the table may have been unlogged meanwhile: being listed in a publication forbids that.
func (f *feed) digestSQL() string {
	ofRoot := []string{
		"pg_table_is_visible(c.oid)",
		versionsOf("pg_attribute WHERE attnum > 0 AND attrelid = ANY (c.oid || ARRAY(SELECT typrelid FROM (" + typesSQL + ") t))"),
		versionsOf("pg_enum WHERE enumtypid IN (SELECT oid FROM (" + typesSQL + ") t)"),
		versionsOf("pg_rewrite WHERE ev_class = c.oid"),
		versionsOf("pg_publication WHERE pubname = " + literal(f.publication)),
		versionsOf("pg_publication_namespace"),
	}
	return "hashtextextended(concat_ws(' ', " + strings.Join([]string{
		"c.oid, c.relnamespace::regnamespace, c.relname, c.relpersistence, c.relrowsecurity",
		"CASE WHEN NOT EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = c.oid) THEN c.relfilenode END",
		versionsOf("pg_inherits WHERE inhrelid = c.oid"),
		versionsOf("pg_publication_rel WHERE prrelid = ANY (ARRAY(" + selfAndAncestorsSQL + "))"),
		"CASE WHEN c.oid = root THEN concat(" + strings.Join(ofRoot, ", ' ', ") + ") END",
	}, ", ") + "), 0)"
}

// digestsSQL is a JSON object with the digest of each of the tables that still exists.
func (f *feed) digestsSQL(oids []string) string {
	each := "SELECT root, sum(" + f.digestSQL() + ") AS digest FROM tree JOIN pg_class c ON c.oid = member GROUP BY root"
	if slices.Contains(oids, storedCode) {
		each += " UNION ALL SELECT " + storedCode + ", " + codeDigestSQL
	}
	return "(" + treesSQL("SELECT unnest("+oidArray(oids)+")") + "SELECT json_object_agg(root, digest::text) FROM (" + each + ") each_root)"
}

func oidArray(oids []string) string { return "'{" + strings.Join(oids, ",") + "}'::oid[]" }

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

// A stampScope lists OIDs: of some tables, of those and their partitions, and of the composite types in their columns.
type stampScope struct{ roots, members, composites []string }

func (s *stampScope) add(m member) {
	s.members = append(s.members, m.oid)
	if m.isRoot() && !slices.Contains(s.roots, m.root) {
		s.roots, s.composites = append(s.roots, m.root), append(s.composites, m.composites...)
	}
}

// stampSQL changes whenever the digest of one of the roots does, and after much other DDL. It is far quicker to plan.
func (s *stampScope) stampSQL() string {
	among := func(oids ...[]string) string { return " = ANY (" + oidArray(slices.Concat(oids...)) + ")" }
	rows := []string{
		"pg_class WHERE oid" + among(s.members), "pg_class WHERE pg_table_is_visible(oid) AND oid" + among(s.roots), "pg_inherits WHERE inhparent" + among(s.members),
		"pg_attribute WHERE attrelid" + among(s.roots, s.composites), "pg_rewrite WHERE ev_class" + among(s.roots),
		"pg_enum", "pg_namespace", "pg_publication", "pg_publication_namespace", "pg_publication_rel",
	}
	if slices.Contains(s.roots, storedCode) {
		rows = append(rows, "pg_proc WHERE oid >= "+firstUserOID)
	}
	return "md5(ARRAY(SELECT xmin FROM " + strings.Join(rows, " UNION ALL SELECT xmin FROM ") + ")::text)"
}
