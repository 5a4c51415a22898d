package mysql

import (
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"levee/backend"
	"levee/backend/catalog"
	"levee/backend/sqlsource"
	"levee/config"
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

// TableOf implements catalog.Catalog.
func (db *DB) TableOf(ctx context.Context, budget backend.Budget, rule config.Rule) (info catalog.Table, err error) {
	info.Quote = quoteIfNeeded
	err = db.WithSession(ctx, budget, func(s *session) error {
		p, err := s.PlanKey(ctx, &rule)
		if p == nil {
			return err
		}
		info.Name, info.Many = p.Table.Name, !p.IsUnique && (!p.Table.IsView || len(p.Keys) == 0)
		for _, c := range p.Table.Columns {
			info.Columns = append(info.Columns, catalogColumn(c.Name, c.SQLType))
		}
		return err
	})
	return info, err
}

// maxCatalogRows bounds the columns that Tables reads, and the columns of indexes.
const maxCatalogRows = 100_000

// Tables implements catalog.Catalog, for the database that the DSN names.
func (db *DB) Tables(ctx context.Context, budget backend.Budget) (tables []catalog.Table, err error) {
	var indexes, columns []record
	err = db.WithSession(ctx, budget, func(s *session) (err error) {
		from := func(view, order string) string {
			return " FROM information_schema." + view + " WHERE TABLE_SCHEMA = DATABASE() ORDER BY CAST(TABLE_NAME AS BINARY), " + order + " LIMIT " + strconv.Itoa(maxCatalogRows)
		}
		indexes, err = s.Records(ctx, "SELECT TABLE_NAME AS t, SEQ_IN_INDEX AS place, COLUMN_NAME AS name"+from("STATISTICS", "INDEX_NAME <> 'PRIMARY', INDEX_NAME, SEQ_IN_INDEX"))
		if err == nil {
			columns, err = s.Records(ctx, "SELECT TABLE_NAME AS t, COLUMN_NAME AS name, COLUMN_TYPE AS type"+from("COLUMNS", "ORDINAL_POSITION"))
		}
		return err
	})
	places := map[string]int{}
	for _, rec := range columns {
		if _, seen := places[rec["t"]]; !seen {
			places[rec["t"]], tables = len(tables), append(tables, catalog.Table{Name: rec["t"]})
		}
		t := &tables[places[rec["t"]]]
		t.Columns = append(t.Columns, catalogColumn(rec["name"], rec["type"]))
	}
	for _, rec := range indexes {
		place, isListed := places[rec["t"]]
		if !isListed {
			continue
		}
		t := &tables[place]
		if rec["place"] == "1" || t.Indexes == nil {
			t.Indexes = append(t.Indexes, nil)
		}
		t.Indexes[len(t.Indexes)-1] = append(t.Indexes[len(t.Indexes)-1], rec["name"])
	}
	return tables, err
}

// ForeignKeys implements catalog.Catalog.
func (db *DB) ForeignKeys(ctx context.Context, budget backend.Budget, table string) (keys []catalog.ForeignKey, err error) {
	err = db.WithSession(ctx, budget, func(s *session) error {
		columns, err := s.Records(ctx, `SELECT TABLE_NAME AS child, COLUMN_NAME AS name, ORDINAL_POSITION AS place,
			REFERENCED_TABLE_NAME AS parent, REFERENCED_COLUMN_NAME AS referenced FROM information_schema.KEY_COLUMN_USAGE
			WHERE TABLE_SCHEMA = DATABASE() AND REFERENCED_TABLE_SCHEMA = DATABASE() AND ? IN (TABLE_NAME, REFERENCED_TABLE_NAME)
			ORDER BY CAST(TABLE_NAME AS BINARY), CONSTRAINT_NAME, ORDINAL_POSITION`, table)
		for _, rec := range columns {
			if rec["place"] == "1" || keys == nil {
				keys = append(keys, catalog.ForeignKey{Table: rec["child"], Parent: rec["parent"]})
			}
			k := &keys[len(keys)-1]
			k.Columns, k.ParentColumns = append(k.Columns, rec["name"]), append(k.ParentColumns, rec["referenced"])
		}
		return err
	})
	return keys, err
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
