package mysql

import (
	"database/sql/driver"
	"errors"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/value"
)

var errSchemaChanged = errors.New("the table's columns have changed")

// A layout turns the rows of one result into values. It comes from the types
// that the result reports, which ALTER TABLE can change at any moment.
type layout struct {
	value.Layout
	plan *plan
	// inexact has, for each of the plan's inexact columns, its field or -1.
	inexact []int
}

func (p *plan) newLayout(columns []value.Column) (*layout, error) {
	fields, err := p.format.NewLayout(columns, value.Shape{Type: p.rule.Type, Many: p.rule.Many, MaxRows: p.rule.MaxRows, Hidden: p.hidden})
	if err != nil {
		return nil, p.layoutError(columns, err)
	}
	l := &layout{Layout: fields, plan: p, inexact: slices.Repeat([]int{-1}, len(p.inexact))}
	for i, c := range columns {
		switch {
		case isInexact(c):
			n := slices.Index(p.inexact, c)
			if n < 0 {
				return nil, errSchemaChanged
			}
			l.inexact[n] = i
		case c.Type == value.Text && p.query == nil && p.server.mariaDB:
			if declared, _ := p.table.column(c.Name); declared.jsonAlias {
				l.Fields[i].Type = value.JSON
			}
		}
	}
	return l, nil
}

// layoutError names the setting that has to change.
func (p *plan) layoutError(columns []value.Column, err error) error {
	switch {
	case errors.Is(err, value.ErrNoColumn):
		var names []string
		for _, c := range columns {
			names = append(names, c.Name)
		}
		name, _, _ := strings.Cut(err.Error(), " "+value.ErrNoColumn.Error())
		if name == p.rule.Value.Column {
			return ruleError(p.rule, "value.column", "the query returns no column %s; %s", name, suggest(name, "columns", names))
		}
		return ruleError(p.rule, "value", "the rule reads no column %s; %s", name, suggest(name, "columns", names))
	case errors.Is(err, value.ErrField), errors.Is(err, value.ErrPlace):
		return ruleError(p.rule, "value", "%v", err)
	case p.query != nil:
		return ruleError(p.rule, "query", "%v; rename one with AS", err)
	default:
		return ruleError(p.rule, "columns", "%v; leave one out", err)
	}
}

// isInexact reports whether the server sends too little of a column. A TIMESTAMP comes as a
// wall-clock time, which is ambiguous for an hour when summer time ends, and a FLOAT with six digits.
func isInexact(c value.Column) bool { return c.Type == value.Timestamp || c.IsRounded }

func (p *plan) exactSQL() []string {
	sql := make([]string, len(p.inexact))
	for i, c := range p.inexact {
		if c.IsRounded {
			sql[i] = "CAST(" + quote(c.Name) + " AS DOUBLE)"
		} else {
			sql[i] = "UNIX_TIMESTAMP(" + quote(c.Name) + ")"
		}
	}
	return sql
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

// add puts a result row into b.
func (l *layout) add(b *value.Builder, row []driver.Value) {
	l.makeExact(row)
	l.Add(b, row)
	if l.plan.query != nil {
		b.Valueless = false // a query's row does not show that the table has the ID
	}
}

// columnIn returns the column of a query's result that repeats k, or -1.
func (k *key) columnIn(columns []value.Column) int {
	return slices.IndexFunc(columns, func(c value.Column) bool {
		return strings.EqualFold(c.Name, k.Name) && (c.Type == value.Binary || c.Type == value.Text && k.Kind == backend.Text)
	})
}
