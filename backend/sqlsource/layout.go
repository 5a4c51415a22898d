package sqlsource

import (
	"database/sql/driver"
	"errors"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/value"
)

// A layout turns the rows of one result into values. It comes from the types
// that the result reports, which ALTER TABLE can change at any moment.
type layout struct {
	value.Layout
	// inexact has, for each of the plan's inexact columns, the place of its field or -1.
	inexact []int
	// keyPlaces has, for each key of a query, the place of the column that must spell it, or -1.
	keyPlaces []int
	// returnsKey is Plan.returnsKey for this result.
	returnsKey bool
}

func (p *Plan) newLayout(columns []value.Column) (*layout, error) {
	fields, err := p.Format.NewLayout(columns, value.Shape{Type: p.Rule.Type, Many: p.Rule.Many, MaxRows: p.Rule.MaxRows, Hidden: p.hidden})
	if err != nil {
		return nil, p.layoutError(columns, err)
	}
	l := &layout{Layout: fields, inexact: slices.Repeat([]int{-1}, len(p.inexact))}
	for i, c := range columns {
		switch {
		case p.Exact(c) != "":
			n := slices.Index(p.inexact, c)
			if n < 0 {
				return nil, ErrSchemaChanged
			}
			l.inexact[n] = i
		case c.Type == value.Text && p.query == nil:
			if declared, _ := p.Table.Columns.Find(c.Name); declared.IsJSONText {
				l.Fields[i].Type = value.JSON
			}
		}
	}
	l.returnsKey = p.query != nil
	for _, k := range p.Keys {
		place := -1
		if p.query != nil && k.Kind != backend.Integer {
			place = k.columnIn(columns)
			l.returnsKey = l.returnsKey && place >= 0
		}
		l.keyPlaces = append(l.keyPlaces, place)
	}
	if p.returnsKey && !l.returnsKey {
		return nil, ErrSchemaChanged
	}
	return l, nil
}

// layoutError names the setting that has to change.
func (p *Plan) layoutError(columns []value.Column, err error) error {
	switch {
	case errors.Is(err, value.ErrNoColumn):
		name, _, _ := strings.Cut(err.Error(), " "+value.ErrNoColumn.Error())
		hint := p.opts.Suggest(name, "columns", namesOf(columns))
		if name == p.Rule.Value.Column {
			return RuleError(p.Rule, "value.column", "the query returns no column %s; %s", name, hint)
		}
		return RuleError(p.Rule, "value", "the rule reads no column %s; %s", name, hint)
	case errors.Is(err, value.ErrField), errors.Is(err, value.ErrPlace):
		return RuleError(p.Rule, "value", "%v", err)
	case p.query != nil:
		return RuleError(p.Rule, "query", "%v; rename one with AS", err)
	default:
		return RuleError(p.Rule, "columns", "%v; leave one out", err)
	}
}

func namesOf(columns []value.Column) []string {
	return Map(columns, func(c value.Column) string { return c.Name })
}

// makeExact replaces each inexact column of a row with its exact form.
func (l *layout) makeExact(row []driver.Value) {
	for n, i := range l.inexact {
		if i < 0 || row[i] == nil || value.IsZeroTime(row[i]) {
			continue
		}
		_, isFloat := row[i].(float32)
		row[i] = row[len(l.Fields)+n]
		if double, ok := row[i].(float64); ok && isFloat {
			row[i] = float32(double)
		}
	}
}

// EachRow visits the result of SelectWhere. Each row starts with the exact values of p.Fields,
// and ends with the key's columns. It fails with ErrSchemaChanged if the result has other fields.
func (p *Plan) EachRow(r Result, visit func(fields []value.Column, row []driver.Value)) error {
	l, err := p.newLayout(p.ownColumns(r, 0))
	if err != nil {
		return err
	}
	if !slices.EqualFunc(l.Fields, p.Fields, func(a, b value.Column) bool { return a.Name == b.Name && a.Type == b.Type }) {
		return ErrSchemaChanged
	}
	return r.Each(func(row []driver.Value) {
		l.makeExact(row)
		visit(l.Fields, row)
	})
}

// columnIn returns the place of the column in a query's result that must spell k as an ID does, or -1.
func (k *Key) columnIn(columns []value.Column) int {
	if k.Folds || !k.hasOneSpelling() {
		return -1
	}
	return slices.IndexFunc(columns, func(c value.Column) bool {
		return strings.EqualFold(c.Name, k.Name) && (c.Type == value.Binary || c.Type == value.Text && k.Kind == backend.Text)
	})
}
