package demo

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"levee/backend"
	"levee/backend/value"
	"levee/config"
)

// A source serves one of the demo's rules. A rule with an ID must list that as its first column.
type source struct {
	*database
	rule    config.Rule
	columns []string
	layout  value.Layout
}

// Bind serves the demo's own rules.
func (d *database) Bind(_ context.Context, _ backend.Budget, rule config.Rule) (backend.Loader, error) {
	return d.newSource(rule)
}

func (d *database) newSource(rule config.Rule) (s *source, err error) {
	s = &source{database: d, rule: rule, columns: slices.Concat(rule.Columns, strings.Fields(rule.Value.Score))}
	var columns []value.Column
	for _, name := range s.columns {
		kind := value.Text
		if name == "id" || name == "sold" {
			kind = value.Number
		}
		columns = append(columns, value.Column{Name: name, Type: kind})
	}
	format := value.NewFormat(rule.Value, time.UTC)
	s.layout, err = format.NewLayout(columns, value.Shape{Type: rule.Type})
	return s, err
}

func (s *source) hasID() bool { return len(s.rule.Key.Names()) > 0 }

func (s *source) Shape() backend.Shape {
	if !s.hasID() {
		return backend.Shape{MaxLoad: 1}
	}
	span := backend.Range{Min: strconv.FormatInt(math.MinInt64, 10), Max: strconv.FormatInt(math.MaxInt64, 10)}
	return backend.Shape{Keys: []backend.KeyColumn{{Name: "id", Kind: backend.Integer, Range: span}}, MaxLoad: backend.MaxExists, Ranged: true}
}

func (s *source) Fields() (fields []backend.Field) {
	for _, name := range s.columns {
		fields = append(fields, backend.Field{Name: name, Key: slices.Index(s.rule.Key.Names(), name)})
	}
	return fields
}

func (s *source) Statement(backend.ID) string { return s.statement(1) }

// statement returns the SELECT for a number of IDs.
func (s *source) statement(ids int) string {
	selection := "SELECT " + strings.Join(s.columns, ", ") + " FROM shop "
	if !s.hasID() {
		return fmt.Sprintf("%sORDER BY %s LIMIT %d", selection, s.rule.OrderBy, s.rule.Limit)
	}
	return selection + "WHERE id IN (?" + strings.Repeat(",?", ids-1) + ")"
}

func (s *source) Load(ctx context.Context, budget backend.Budget, ids []backend.ID) ([]backend.Row, error) {
	var args []any
	places := map[string]int{}
	for place, id := range ids {
		for _, part := range id {
			args, places[part] = append(args, part), place
		}
	}
	built := make([]value.Builder, len(ids))
	err := s.query(ctx, budget, func(rows *sql.Rows) error {
		texts, targets, row := make([][]byte, len(s.columns)), make([]any, len(s.columns)), make([]driver.Value, len(s.columns))
		for i := range targets {
			targets[i] = &texts[i]
		}
		err := rows.Scan(targets...)
		for i, text := range texts {
			row[i] = text
		}
		s.layout.Add(&built[places[string(texts[0])]], row) // without IDs, every row has place 0
		return err
	}, s.statement(len(ids)), args...)
	if err != nil {
		return nil, fmt.Errorf("load shops: %w", err)
	}
	results := make([]backend.Row, len(ids))
	for i, b := range built {
		results[i] = b.Row
		results[i].Cacheable = true
	}
	return results, nil
}

func (s *source) Exists(ctx context.Context, budget backend.Budget, ids []backend.ID) ([]bool, error) {
	rows, err := s.Load(ctx, budget, ids)
	if err != nil {
		return nil, err
	}
	exists := make([]bool, len(rows))
	for i, row := range rows {
		exists[i] = row.Found
	}
	return exists, nil
}

func (s *source) Range(ctx context.Context, budget backend.Budget) (backend.Range, error) {
	var span backend.Range
	err := s.query(ctx, budget, func(rows *sql.Rows) error { return rows.Scan(&span.Min, &span.Max) },
		"SELECT (SELECT min(id) FROM shop), (SELECT max(id) FROM shop)")
	return span, err
}

func (s *source) Estimate(context.Context, backend.Budget) (int, error) { return shopCount, nil }

// Scan returns the whole table as one page.
func (s *source) Scan(ctx context.Context, budget backend.Budget, _ backend.ID) (backend.Page, error) {
	var ids []backend.ID
	err := s.query(ctx, budget, func(rows *sql.Rows) error {
		id := make(backend.ID, 1)
		ids = append(ids, id)
		return rows.Scan(&id[0])
	}, "SELECT id FROM shop ORDER BY id")
	return backend.PageOf(ids, nil), err
}
