package sqlsource

import (
	"context"
	"fmt"
	"strings"

	"levee/backend"
	"levee/backend/catalog"
	"levee/backend/checks"
	"levee/config"
)

// A Catalog is all of a catalog.Catalog but Inspect, made of one kind of database's own SQL.
type Catalog struct {
	Of *DB
	// ColumnsSQL selects t, name and type, in the order of the tables' names and their columns.
	ColumnsSQL string
	// IndexesSQL selects t, place and name for each column of each index, in order. The first place is 1.
	IndexesSQL string
	// ForeignKeysSQL selects child, parent, place, name and referenced in the same way. Its one ? is a table's name.
	ForeignKeysSQL string
	// Describe takes a Column's SQLType, and QuoteIfNeeded spells a name for a person to read.
	Describe      func(name, sqlType string) catalog.Column
	QuoteIfNeeded func(name string) string
}

// maxCatalogRows bounds the columns that Tables reads, and the columns of indexes.
const maxCatalogRows = 100_000

// TableOf implements catalog.Catalog.
func (c Catalog) TableOf(ctx context.Context, budget backend.Budget, rule config.Rule) (info catalog.Table, err error) {
	info.Quote = c.QuoteIfNeeded
	err = c.Of.WithSession(ctx, budget, func(s *Session) error {
		p, err := s.PlanKey(ctx, &rule)
		if p == nil {
			return err
		}
		info.Name, info.Many = p.Table.Name, !p.IsUnique && (!p.Table.IsView || len(p.Keys) == 0)
		if info.SQLName = c.QuoteIfNeeded(p.Table.Name); strings.Contains(rule.Table, ".") {
			info.SQLName = p.Table.Quoted(c.QuoteIfNeeded)
		}
		info.Columns = Map(p.Table.Columns, func(column Column) catalog.Column { return c.Describe(column.Name, column.SQLType) })
		return err
	})
	return info, err
}

// Tables implements catalog.Catalog.
func (c Catalog) Tables(ctx context.Context, budget backend.Budget) (tables []catalog.Table, err error) {
	var indexes, columns []Record
	err = c.Of.WithSession(ctx, budget, func(s *Session) (err error) {
		limit := fmt.Sprint(" LIMIT ", maxCatalogRows)
		if indexes, err = s.Records(ctx, c.IndexesSQL+limit); err == nil {
			columns, err = s.Records(ctx, c.ColumnsSQL+limit)
		}
		return err
	})
	places := map[string]int{}
	for _, rec := range columns {
		if _, seen := places[rec["t"]]; !seen {
			places[rec["t"]], tables = len(tables), append(tables, catalog.Table{Name: rec["t"]})
		}
		t := &tables[places[rec["t"]]]
		t.Columns = append(t.Columns, c.Describe(rec["name"], rec["type"]))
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
func (c Catalog) ForeignKeys(ctx context.Context, budget backend.Budget, table string) (keys []catalog.ForeignKey, err error) {
	err = c.Of.WithSession(ctx, budget, func(s *Session) error {
		columns, err := s.Records(ctx, c.ForeignKeysSQL, table)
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

// idleConns is what an idle instance holds: one connection for the log, and one for the rest.
const idleConns = 2

// TestRoom says how many instances a server has room for. It takes the number of connections that others have open, and the server's limit.
func (o *Options) TestRoom(r *checks.Report, others, allowed int) {
	room := max(0, shareOf(allowed)-others)
	text := fmt.Sprintf("%d of the server's %d connections are in use, so it has room for %d more instances that are idle, or %d at %s.max_conns",
		others, allowed, room/idleConns, room/o.MaxConns, o.Section)
	if room < o.MaxConns {
		r.Add(checks.Warning, text, "raise max_connections; Levee leaves the application the last fifth, and misses wait meanwhile")
	} else {
		r.Pass("%s", text)
	}
}
