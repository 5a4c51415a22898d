package value

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strings"

	"levee/backend"
)

// maxSize bounds the size of a cached value.
const maxSize = 64 << 20

// The reasons why an ID's rows make no value.
var (
	ErrTooLarge    = errors.New("the value is larger than 64 MiB; cache fewer columns or rows")
	ErrSeveralRows = errors.New("several rows match the key; set many: true, or select only one")
)

// ErrNoColumn says that a result lacks the column that value.column names.
var ErrNoColumn = errors.New("value.column is not in the result")

// A Layout turns the rows of one result into values.
type Layout struct {
	// Fields has the result's columns, under their JSON names.
	Fields []Column

	format *Format
	many   bool
	// only is the field of value.column, or -1.
	only int
}

// NewLayout returns the layout of a result. If many is set, a value is an array
// of rows. It fails with ErrNoColumn, or if two columns would share a JSON name.
func (f *Format) NewLayout(columns []Column, many bool) (Layout, error) {
	l := Layout{Fields: make([]Column, len(columns)), format: f, many: many, only: -1}
	for i, c := range columns {
		name := f.FieldName(c.Name)
		if twin := slices.IndexFunc(l.Fields[:i], func(field Column) bool { return field.Name == name }); twin >= 0 {
			return Layout{}, fmt.Errorf("%s and %s are both named %s in JSON", columns[twin].Name, c.Name, name)
		}
		l.Fields[i] = Column{Name: name, Type: c.Type}
		if f.settings.Column != "" && strings.EqualFold(c.Name, f.settings.Column) {
			l.only = i
		}
	}
	if f.settings.Column != "" && l.only < 0 {
		return Layout{}, ErrNoColumn
	}
	return l, nil
}

// A Builder collects the rows of one ID. Its Row is complete after every Add,
// and absent before the first.
type Builder struct {
	backend.Row
	// Rows counts the rows that were added.
	Rows int
}

// Add puts a row into b. It copies what it needs, and ignores any columns that
// follow the fields.
func (l *Layout) Add(b *Builder, row []driver.Value) {
	b.Rows++
	if b.Rows > 1 && !l.many {
		b.Row = backend.Row{Err: ErrSeveralRows}
	}
	if b.Err != nil {
		return
	}

	if l.many {
		if b.Rows == 1 {
			b.Value = append(b.Value, '[')
		} else {
			b.Value[len(b.Value)-1] = ','
		}
	}
	switch {
	case l.only < 0:
		b.Value = l.format.appendObject(slices.Grow(b.Value, 256), l.Fields, row)
	case row[l.only] != nil:
		b.Value = l.format.appendPlain([]byte{}, l.Fields[l.only].Type, row[l.only])
	default:
		b.Valueless = true
		return
	}
	if l.many {
		b.Value = append(b.Value, ']')
	}
	b.Found = true
	if len(b.Value) > maxSize {
		b.Row = backend.Row{Err: ErrTooLarge}
	}
}
