package mysql

import (
	"context"
	"database/sql/driver"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"levee/backend"
	"levee/backend/catalog"
	"levee/backend/value"
	"levee/config"
)

// Inspect implements catalog.Catalog.
func (db *DB) Inspect(ctx context.Context, budget backend.Budget, rule config.Rule) (catalog.Source, error) {
	bound, err := db.Bind(ctx, budget, rule)
	if err != nil {
		return nil, err
	}
	return bound.(*source), nil
}

func (src *source) PlanLoad(ctx context.Context, budget backend.Budget, id backend.ID) (load catalog.LoadPlan, err error) {
	err = src.withPlan(ctx, budget, "explain a load from", func(s *session, p *plan) error {
		if p.lacksIndex() {
			load.AddIndex = fmt.Sprintf("ALTER TABLE %s ADD INDEX (%s)", p.table.sql(), p.keys.columns())
			return nil
		}
		steps, err := s.records(ctx, "EXPLAIN FORMAT=TRADITIONAL "+p.inline(p.loadOf(id)))
		for _, step := range steps {
			isTemporary := strings.HasPrefix(step["table"], "<")
			if !isTemporary && (step["type"] == "ALL" || (step["type"] == "index" && p.rule.Limit == 0)) {
				load.Scanned = append(load.Scanned, step["table"])
			}
		}
		return err
	})
	return load, err
}

func (src *source) RowLayout() catalog.RowLayout {
	p := src.plan.Load()
	layout := catalog.RowLayout{Columns: slices.Clone(p.columns), Order: p.table.rowOrder(), Zone: p.server.zone}
	for i, f := range p.form.fields {
		layout.Columns[i].Type = f.as.Type
		layout.Nullable = append(layout.Nullable, f.nullable)
	}
	return layout
}

func (src *source) ReadRows(ctx context.Context, budget backend.Budget, request catalog.RowRequest) (rows [][]driver.Value, isCut bool, err error) {
	layout, bytesLeft := src.RowLayout(), request.MaxBytes
	err = src.withPlan(ctx, budget, "read rows of", func(s *session, p *plan) error {
		if !p.keys.admit(request.ID) {
			return nil
		}
		where := p.keys.equalExactly(request.ID)
		if len(request.Among) > 0 && layout.Order != nil {
			list := condition{sql: quote(layout.Order[0]) + " IN (?" + strings.Repeat(", ?", len(request.Among)-1) + ")"}
			for _, text := range request.Among {
				list.args = append(list.args, text)
			}
			where = where.and(list)
		}
		sql := p.inline(condition{p.tableSQL(where.sql) + " LIMIT " + strconv.Itoa(request.MaxRows), where.args})
		return s.script(ctx, []string{sql}, func(result result) error {
			l, err := p.newLayout(result.columns[:len(layout.Columns)])
			if err != nil {
				return err
			}
			return result.each(func(row []driver.Value) {
				if bytesLeft > 0 {
					l.makeExact(row)
					unswapUUIDs(l.Fields, row)
					copied, size := copyRow(row[:len(layout.Columns)])
					rows, bytesLeft = append(rows, copied), bytesLeft-size
				}
			})
		})
	})
	return rows, len(rows) == request.MaxRows || bytesLeft <= 0, err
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
