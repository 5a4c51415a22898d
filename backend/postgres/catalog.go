package postgres

import (
	"context"
	"regexp"
	"strings"

	"levee/backend"
	"levee/backend/catalog"
	"levee/backend/sqlsource"
)

var _ catalog.Catalog = (*DB)(nil)

const (
	// tableNameSQL is what a rule calls the pg_class named c: its bare name if it is on search_path.
	tableNameSQL = `CASE WHEN c.relname ~ '[."]' OR c.relnamespace::regnamespace::text ~ '"' THEN c.oid::regclass::text
		WHEN pg_table_is_visible(c.oid) THEN c.relname::text ELSE c.relnamespace::regnamespace || '.' || c.relname END`
	// isListedSQL admits the application's own tables and views that the user may read, but not their partitions.
	isListedSQL = `c.oid >= ` + firstUserOID + ` AND c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition AND c.relpersistence <> 't'
		AND has_schema_privilege(c.relnamespace, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')`
	// Lower OIDs are the system's.
	firstUserOID = "16384"
)

// newCatalog describes every schema of the database.
func newCatalog(db *sqlsource.DB) sqlsource.Catalog {
	nameOf := func(oid string) string {
		return "(SELECT " + tableNameSQL + " FROM pg_class c WHERE c.oid = " + oid + " AND " + isListedSQL + ")"
	}
	return sqlsource.Catalog{
		Of: db, Describe: catalogColumn, QuoteIfNeeded: quoteIfNeeded,
		ColumnsSQL: "SELECT " + tableNameSQL + ` COLLATE "C" AS t, attname AS name, ` + typeSQL + " AS type FROM pg_class c JOIN pg_attribute a ON attrelid = c.oid" +
			" WHERE " + isListedSQL + " AND " + isReadableSQL + " ORDER BY 1, attnum",
		IndexesSQL: "SELECT " + nameOf("indrelid") + " AS t, place, attname AS name" + indexColumnsSQL +
			" AND indrelid >= " + firstUserOID + " ORDER BY indrelid, NOT indisprimary, indexrelid, place",
		ForeignKeysSQL: `SELECT * FROM (SELECT ` + nameOf("conrelid") + ` AS child, ` + nameOf("confrelid") + ` AS parent, f.oid, place,
			(SELECT attname FROM pg_attribute WHERE attrelid = conrelid AND attnum = own) AS name,
			(SELECT attname FROM pg_attribute WHERE attrelid = confrelid AND attnum = other) AS referenced
			FROM pg_constraint f, unnest(conkey, confkey) WITH ORDINALITY AS k (own, other, place) WHERE contype = 'f') keys
			WHERE child IS NOT NULL AND parent IS NOT NULL AND ? IN (child, parent) ORDER BY oid, place`,
	}
}

func catalogColumn(name, sqlType string) catalog.Column {
	t := parseType(sqlType)
	c := catalog.Column{Name: name, Type: families[t.base]}
	if c.Type == catalog.Text {
		c.Length = t.size
	}
	return c
}

var sequentialScan = regexp.MustCompile(`Seq Scan on ("(?:[^"]|"")+"|\S+)`)

// PlanLoad rules out a scan that the planner only prefers because the table is still small.
func (src *source) PlanLoad(ctx context.Context, budget backend.Budget, id backend.ID) (load catalog.LoadPlan, err error) {
	err = src.WithPlan(ctx, budget, "explain a load from", func(s *session, p *sqlsource.Plan) error {
		load.AddIndex = p.MissingIndex()
		if load.AddIndex != "" {
			return nil
		}
		var steps []record
		err := s.Script(ctx, []string{"SET LOCAL enable_seqscan = off", "EXPLAIN " + p.Inline(p.LoadOf(id))}, collect(&steps))
		for _, step := range steps {
			if match := sequentialScan.FindStringSubmatch(step["QUERY PLAN"]); match != nil {
				load.Scanned = append(load.Scanned, strings.Trim(match[1], `"`))
			}
		}
		return err
	})
	return load, err
}

// ProgressTable has none to name, since no rule writes behind.
func (*source) ProgressTable() (name string, exists bool) { return "", false }
