package mysql

import (
	"database/sql/driver"
	"errors"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/mysql/rowjson"
)

// maxValue bounds the size of a cached value.
const maxValue = 64 << 20

var (
	errSchemaChanged = errors.New("the table's columns have changed")
	errTooLarge      = errors.New("the value is larger than 64 MiB; cache fewer columns or rows")
	errSeveralRows   = errors.New("several rows match the key; set many: true, or select only one")
)

// A layout turns the rows of one result into values. It comes from the types
// that the result reports, which ALTER TABLE can change at any moment.
type layout struct {
	plan   *plan
	fields []rowjson.Column
	// instants has, for each of the plan's instants, its field or -1.
	instants []int
	// only is the field of value.column, or -1.
	only int
}

func (p *plan) newLayout(columns []rowjson.Column) (*layout, error) {
	l := &layout{plan: p, fields: slices.Clone(columns), instants: slices.Repeat([]int{-1}, len(p.instants)), only: -1}
	setting, fix := "columns", "leave one out"
	if p.query != nil {
		setting, fix = "query", "rename one with AS"
	}
	for i, c := range columns {
		field := &l.fields[i]
		field.Name = p.format.FieldName(c.Name)
		if twin := slices.IndexFunc(l.fields[:i], func(f rowjson.Column) bool { return f.Name == field.Name }); twin >= 0 {
			return nil, ruleError(p.rule, setting, "%s and %s are both named %s in JSON; %s", columns[twin].Name, c.Name, field.Name, fix)
		}
		if p.rule.Value.Column != "" && strings.EqualFold(c.Name, p.rule.Value.Column) {
			l.only = i
		}
		switch {
		case c.Type == rowjson.Timestamp:
			n := slices.Index(p.instants, c.Name)
			if n < 0 {
				return nil, errSchemaChanged
			}
			l.instants[n] = i
		case c.Type == rowjson.Text && p.query == nil && p.server.mariaDB:
			if declared, _ := p.table.column(c.Name); declared.jsonAlias {
				field.Type = rowjson.JSON
			}
		}
	}
	if name := p.rule.Value.Column; name != "" && l.only < 0 {
		var names []string
		for _, c := range columns {
			names = append(names, c.Name)
		}
		return nil, ruleError(p.rule, "value.column", "the query returns no column %s; %s", name, suggest(name, "columns", names))
	}
	return l, nil
}

// placeInstants replaces the wall-clock time of each TIMESTAMP with its instant.
func (l *layout) placeInstants(row []driver.Value) {
	for n, i := range l.instants {
		if i >= 0 && row[i] != nil && !rowjson.IsZeroTime(row[i]) {
			row[i] = row[len(l.fields)+n]
		}
	}
}

// A draft is a value to which rows are still being added.
type draft struct {
	backend.Row
	rows int
}

// add puts a result row into d.
func (l *layout) add(d *draft, row []driver.Value) {
	rule, format := l.plan.rule, &l.plan.format
	d.rows++
	if d.rows > 1 && !rule.Many {
		d.Row = backend.Row{Err: errSeveralRows}
	}
	if d.Err != nil {
		return
	}
	l.placeInstants(row)

	if rule.Many {
		if d.rows == 1 {
			d.Value = append(d.Value, '[')
		} else {
			d.Value[len(d.Value)-1] = ','
		}
	}
	switch {
	case l.only < 0:
		d.Value = format.AppendObject(slices.Grow(d.Value, 256), l.fields, row)
	case row[l.only] != nil:
		d.Value = format.AppendPlain([]byte{}, l.fields[l.only].Type, row[l.only])
	default:
		d.Valueless = l.plan.query == nil
		return
	}
	if rule.Many {
		d.Value = append(d.Value, ']')
	}
	d.Found = true
	if len(d.Value) > maxValue {
		d.Row = backend.Row{Err: errTooLarge}
	}
}

// echoIn returns the column of a query's result that repeats k, or -1.
func (k *key) echoIn(columns []rowjson.Column) int {
	return slices.IndexFunc(columns, func(c rowjson.Column) bool {
		return strings.EqualFold(c.Name, k.Name) && (c.Type == rowjson.Binary || c.Type == rowjson.Text && k.Kind == backend.Text)
	})
}
