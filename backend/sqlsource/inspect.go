package sqlsource

import (
	"context"
	"database/sql/driver"
	"slices"
	"strconv"

	"levee/backend"
	"levee/backend/catalog"
	"levee/backend/value"
	"levee/config"
)

// RowLayout implements catalog.Source.
func (src *Source) RowLayout() catalog.RowLayout {
	p := src.Plan()
	layout := catalog.RowLayout{Columns: slices.Clone(p.Selected), Order: p.Table.RowOrder(), Zone: p.Zone()}
	for i, selected := range p.Selected {
		c, _ := p.Table.Columns.Find(selected.Name)
		layout.Columns[i].Type = p.Fields[i].Type
		layout.Nullable = append(layout.Nullable, c.Nullable)
	}
	return layout
}

// ReadRows implements catalog.Source.
func (src *Source) ReadRows(ctx context.Context, budget backend.Budget, request catalog.RowRequest) (rows [][]driver.Value, isCut bool, err error) {
	width, bytesLeft := len(src.Plan().Selected), request.MaxBytes
	err = src.WithPlan(ctx, budget, "read rows of", func(s *Session, p *Plan) error {
		if len(p.Selected) != width {
			return ErrSchemaChanged
		}
		if !p.Keys.Admit(request.ID) {
			return nil
		}
		where := p.Keys.equalExactly(request.ID)
		if order := p.Table.RowOrder(); len(request.Among) > 0 && order != nil {
			first := Key{Quoted: p.Quote(order[0]), Param: "?"}
			where = and(where, first.in(Map(request.Among, func(text string) driver.Value { return text })))
		}
		sql := p.Inline(p.SelectWhere(where)) + " LIMIT " + strconv.Itoa(request.MaxRows)
		return s.Script(ctx, []string{sql}, func(r Result) error {
			return p.EachRow(r, func(fields []value.Column, row []driver.Value) {
				if bytesLeft > 0 {
					copied, size := copyRow(fields, row)
					rows, bytesLeft = append(rows, copied), bytesLeft-size
				}
			})
		})
	})
	return rows, len(rows) == request.MaxRows || bytesLeft <= 0, err
}

// copyRow copies a row's fields. It unswaps UUIDs, so that a reader meets only one order of their bytes.
func copyRow(fields []value.Column, row []driver.Value) (copied []driver.Value, size int) {
	const perValue = 40
	copied = slices.Clone(row[:len(fields)])
	for i, v := range copied {
		if text, ok := v.([]byte); ok {
			if fields[i].Form.As == config.AsSwappedUUID {
				text = value.UnswapUUID(text)
			}
			copied[i], size = slices.Clone(text), size+len(text)
		}
	}
	return copied, size + perValue*len(fields)
}
