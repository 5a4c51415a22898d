package demo

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"strings"
	"time"

	"levee/backend"
	"levee/backend/value"
	"levee/config"
)

// A shapeSource serves one of the demo's rules that hold no strings, and have no index.
type shapeSource struct {
	*database
	rule    config.Rule
	columns []value.Column
}

func newShapeSource(d *database, rule config.Rule) shapeSource {
	s := shapeSource{database: d, rule: rule}
	for _, name := range append(rule.Columns, strings.Fields(rule.Value.Score)...) {
		kind := value.Text
		if name == "id" || name == "sold" {
			kind = value.Number
		}
		s.columns = append(s.columns, value.Column{Name: name, Type: kind})
	}
	return s
}

func (s shapeSource) Shape() backend.Shape {
	return backend.Shape{Keys: s.database.Shape().Keys[:len(s.rule.Key.Names())], MaxLoad: 1}
}

func (s shapeSource) Statement(id backend.ID) string {
	var names []string
	for _, c := range s.columns {
		names = append(names, c.Name)
	}
	rest := "WHERE id = ?"
	if len(id) == 0 {
		rest = fmt.Sprintf("ORDER BY %s LIMIT %d", s.rule.OrderBy, s.rule.Limit)
	}
	return "SELECT " + strings.Join(names, ", ") + " FROM shop " + rest
}

func (s shapeSource) Load(ctx context.Context, budget backend.Budget, ids []backend.ID) ([]backend.Row, error) {
	format := value.NewFormat(s.rule.Value, time.UTC)
	layout, err := format.NewLayout(s.columns, value.Shape{Type: s.rule.Type})
	if err != nil {
		return nil, err
	}
	var args []any
	for _, part := range ids[0] {
		args = append(args, part)
	}
	var built value.Builder
	err = s.query(ctx, budget, func(rows *sql.Rows) error {
		texts, targets, row := make([][]byte, len(s.columns)), make([]any, len(s.columns)), make([]driver.Value, len(s.columns))
		for i := range targets {
			targets[i] = &texts[i]
		}
		err := rows.Scan(targets...)
		for i, text := range texts {
			row[i] = text
		}
		layout.Add(&built, row)
		return err
	}, s.Statement(ids[0]), args...)
	built.Cacheable = true
	return []backend.Row{built.Row}, err
}
