package mysql

import (
	"context"
	"database/sql/driver"
	"slices"
	"strconv"
	"strings"
	"time"

	"levee/backend"
	"levee/backend/value"
	"levee/config"
)

// This file reads what a rule has to be written from.

// A TableInfo is the outline of a table.
type TableInfo struct {
	Name string
	// Types has each column's, as in "binary(16)".
	Columns, Types []string
	// Indexes has the columns of each. Only Tables sets it.
	Indexes [][]string
	// Many is set if several rows can share the rule's key. Only TableInfo sets it.
	Many bool
}

// TypeOf returns a column's type, or "".
func (t *TableInfo) TypeOf(column string) string {
	i := slices.IndexFunc(t.Columns, func(name string) bool { return strings.EqualFold(name, column) })
	if i < 0 {
		return ""
	}
	return t.Types[i]
}

// TableInfo reads the schema of rule's table, and checks its key against it.
func (db *DB) TableInfo(ctx context.Context, budget backend.Budget, rule config.Rule) (info TableInfo, err error) {
	err = db.withSession(ctx, budget, func(s *session) error {
		srv, err := db.describeServer(ctx, s)
		if err != nil {
			return err
		}
		t, err := db.describeTable(ctx, s, &srv, &rule)
		if err != nil {
			return err
		}
		p := &plan{rule: &rule, server: srv, table: t}
		err = p.chooseKeys()
		info.Name, info.Many = t.name, !p.unique && (!t.view || len(p.keys) == 0)
		for _, c := range t.columns {
			info.Columns, info.Types = append(info.Columns, c.name), append(info.Types, c.sqlType)
		}
		return err
	})
	return info, err
}

// maxCatalogRows bounds the columns that Tables reads, and the columns of indexes.
const maxCatalogRows = 100_000

// Tables returns those of the DSN's database that have an index, by name.
func (db *DB) Tables(ctx context.Context, budget backend.Budget) (tables []TableInfo, err error) {
	var indexes, columns []record
	err = db.withSession(ctx, budget, func(s *session) (err error) {
		from := func(view, order string) string {
			return " FROM information_schema." + view + " WHERE TABLE_SCHEMA = DATABASE() ORDER BY CAST(TABLE_NAME AS BINARY), " + order + " LIMIT " + strconv.Itoa(maxCatalogRows)
		}
		indexes, err = s.records(ctx, "SELECT TABLE_NAME AS t, SEQ_IN_INDEX AS place, COLUMN_NAME AS name"+from("STATISTICS", "INDEX_NAME <> 'PRIMARY', INDEX_NAME, SEQ_IN_INDEX"))
		if err == nil {
			columns, err = s.records(ctx, "SELECT TABLE_NAME AS t, COLUMN_NAME AS name, COLUMN_TYPE AS type"+from("COLUMNS", "ORDINAL_POSITION"))
		}
		return err
	})
	places := map[string]int{}
	for _, rec := range indexes {
		if _, seen := places[rec["t"]]; !seen {
			places[rec["t"]], tables = len(tables), append(tables, TableInfo{Name: rec["t"]})
		}
		t := &tables[places[rec["t"]]]
		if rec["place"] == "1" || t.Indexes == nil {
			t.Indexes = append(t.Indexes, nil)
		}
		t.Indexes[len(t.Indexes)-1] = append(t.Indexes[len(t.Indexes)-1], rec["name"])
	}
	for _, rec := range columns {
		if i, ok := places[rec["t"]]; ok {
			tables[i].Columns, tables[i].Types = append(tables[i].Columns, rec["name"]), append(tables[i].Types, rec["type"])
		}
	}
	return tables, err
}

// A RowReader reads the rows of a table rule before they become values.
type RowReader struct {
	// Columns and Nullable describe the rows, which Order sorts. Zone is the server's.
	Columns  []value.Column
	Nullable []bool
	Order    []string
	Zone     *time.Location

	src *source
}

// NewRowReader takes a source that comes from Bind.
func NewRowReader(bound backend.Source) RowReader {
	src := bound.(*source)
	p := src.plan.Load()
	r := RowReader{Columns: slices.Clone(p.columns), Order: p.table.rowOrder(), Zone: p.server.zone, src: src}
	for i, f := range p.form.fields {
		r.Columns[i].Type, r.Nullable = f.as.Type, append(r.Nullable, f.nullable)
	}
	return r
}

// First returns an ID's first rows: at most maxRows, and few more than fit in maxBytes.
// isCut is set if there may be more. With among, it takes only those whose first column of Order is one of them.
func (r RowReader) First(ctx context.Context, budget backend.Budget, id backend.ID, among []string, maxRows, maxBytes int) (rows [][]driver.Value, isCut bool, err error) {
	err = r.src.withPlan(ctx, budget, "read rows of", func(s *session, p *plan) error {
		if !p.keys.admit(id) {
			return nil
		}
		where := p.keys.equalExactly(id)
		if len(among) > 0 && r.Order != nil {
			list := condition{sql: quote(r.Order[0]) + " IN (?" + strings.Repeat(", ?", len(among)-1) + ")"}
			for _, text := range among {
				list.args = append(list.args, text)
			}
			where = where.and(list)
		}
		sql := p.inline(condition{p.tableSQL(where.sql) + " LIMIT " + strconv.Itoa(maxRows), where.args})
		return s.script(ctx, []string{sql}, func(result result) error {
			l, err := p.newLayout(result.columns[:len(r.Columns)])
			if err != nil {
				return err
			}
			return result.each(func(row []driver.Value) {
				if maxBytes > 0 {
					l.makeExact(row)
					unswapUUIDs(l.Fields, row)
					copied, size := copyRow(row[:len(r.Columns)])
					rows, maxBytes = append(rows, copied), maxBytes-size
				}
			})
		})
	})
	return rows, len(rows) == maxRows || maxBytes <= 0, err
}

// unswapUUIDs leaves a reader one kind of UUID in bytes to deal with.
func unswapUUIDs(fields []value.Column, row []driver.Value) {
	for i, f := range fields {
		if swapped, ok := row[i].([]byte); ok && f.Form.As == config.AsSwappedUUID {
			row[i] = value.UnswapUUID(swapped)
		}
	}
}

func copyRow(row []driver.Value) (copied []driver.Value, size int) {
	const perValue = 40
	copied = slices.Clone(row)
	for i, v := range row {
		if text, ok := v.([]byte); ok {
			copied[i], size = slices.Clone(text), size+len(text)
		}
	}
	return copied, size + perValue*len(row)
}
