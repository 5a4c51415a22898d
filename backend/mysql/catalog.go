package mysql

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/catalog"
	"levee/backend/sqlsource"
)

var _ catalog.Catalog = (*DB)(nil)

func catalogColumn(name, sqlType string) catalog.Column {
	t := parseType(sqlType)
	c := catalog.Column{Name: name, Type: families[t.base]}
	if c.Type == catalog.Text || t.base == "binary" {
		c.Length = t.size
	}
	return c
}

// needsNoQuotes matches the usual names of columns, none of which MySQL reserves.
var needsNoQuotes = regexp.MustCompile(`^(?i:id|sort|name|sold|score|price|deleted|[a-z]+_(id|at|time|flag|state|order|count|deleted))$`)

func quoteIfNeeded(column string) string {
	if needsNoQuotes.MatchString(column) && !slices.Contains([]string{"current_time", "utc_time"}, strings.ToLower(column)) {
		return column
	}
	return quote(column)
}

// newCatalog describes the database that the DSN names.
func newCatalog(db *sqlsource.DB) sqlsource.Catalog {
	from := func(view, order string) string {
		return " FROM information_schema." + view + " WHERE TABLE_SCHEMA = DATABASE() ORDER BY CAST(TABLE_NAME AS BINARY), " + order
	}
	return sqlsource.Catalog{
		Of: db, Describe: catalogColumn, QuoteIfNeeded: quoteIfNeeded,
		ColumnsSQL: "SELECT TABLE_NAME AS t, COLUMN_NAME AS name, COLUMN_TYPE AS type" + from("COLUMNS", "ORDINAL_POSITION"),
		IndexesSQL: "SELECT TABLE_NAME AS t, SEQ_IN_INDEX AS place, COLUMN_NAME AS name" + from("STATISTICS", "INDEX_NAME <> 'PRIMARY', INDEX_NAME, SEQ_IN_INDEX"),
		ForeignKeysSQL: `SELECT TABLE_NAME AS child, COLUMN_NAME AS name, ORDINAL_POSITION AS place,
			REFERENCED_TABLE_NAME AS parent, REFERENCED_COLUMN_NAME AS referenced FROM information_schema.KEY_COLUMN_USAGE
			WHERE TABLE_SCHEMA = DATABASE() AND REFERENCED_TABLE_SCHEMA = DATABASE() AND ? IN (TABLE_NAME, REFERENCED_TABLE_NAME)
			ORDER BY CAST(TABLE_NAME AS BINARY), CONSTRAINT_NAME, ORDINAL_POSITION`,
	}
}

func (src *source) PlanLoad(ctx context.Context, budget backend.Budget, id backend.ID) (load catalog.LoadPlan, err error) {
	err = src.WithPlan(ctx, budget, "explain a load from", func(s *session, p *sqlsource.Plan) error {
		load.AddIndex = p.MissingIndex()
		if load.AddIndex != "" {
			return nil
		}
		steps, err := s.Records(ctx, "EXPLAIN FORMAT=TRADITIONAL "+p.Inline(p.LoadOf(id)))
		for _, step := range steps {
			isTemporary := strings.HasPrefix(step["table"], "<")
			if !isTemporary && (step["type"] == "ALL" || (step["type"] == "index" && p.Rule.Limit == 0)) {
				load.Scanned = append(load.Scanned, step["table"])
			}
		}
		return err
	})
	return load, err
}
