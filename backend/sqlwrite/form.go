package sqlwrite

import (
	"fmt"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/sqlsource"
	"levee/backend/value"
)

// maxWritten bounds the size of a value that is written to a row.
const maxWritten = 16 << 20

// A valueSchema is what a rule's values must look like to become rows, under one plan.
type valueSchema struct {
	*sqlsource.Plan
	dialect Dialect
	// fields has the rule's columns, in the order of a load's result.
	fields []field
	// keyFields has the key's columns, in the order of its placeholders.
	keyFields []field
}

// A field is a column that a value or a key can give.
type field struct {
	sqlsource.Column
	// as is the column as a value has it.
	as     value.Column
	domain Domain
	// key is the column's place in an ID, or -1.
	key int
}

// settable reports whether a value decides what the column holds.
func (f *field) settable() bool { return f.key < 0 && !f.Generated }

func placeOf(fields []field, column string) int {
	return slices.IndexFunc(fields, func(f field) bool { return strings.EqualFold(f.Name, column) })
}

func newForm(p *sqlsource.Plan) *valueSchema {
	f := &valueSchema{Plan: p, dialect: p.Dialect.(Dialect)}
	newField := func(name string, as value.Column) field {
		c, _ := p.Table.Columns.Find(name)
		return field{c, as, f.dialect.Domain(as.Type, c), slices.IndexFunc(p.Keys, func(k sqlsource.Key) bool { return k.Name == c.Name })}
	}
	for i, c := range p.Selected {
		f.fields = append(f.fields, newField(c.Name, p.Fields[i]))
	}
	for _, k := range p.Keys {
		as := value.Column{Type: value.Text}
		if k.IsUUID {
			as.Form.As = k.UUID.As()
		}
		switch {
		case k.Kind == backend.Integer:
			as.Type = value.Number
		case k.Kind == backend.Binary, k.UUID.IsPacked:
			as.Type = value.Binary
		}
		f.keyFields = append(f.keyFields, newField(k.Name, as))
	}
	return f
}

// A change is a decoded upsert.
type change struct {
	// position is the upsert's place in its batch.
	position int
	id       backend.ID
	key      []value.Cell
	// cells has one entry per field, which is nil if the column is left alone.
	cells []*value.Cell
	// bytes is the size of their data.
	bytes int
}

func valueError(format string, args ...any) error {
	return &backend.ValueError{Problem: fmt.Sprintf(format, args...)}
}

func (f *valueSchema) newTx(s *sqlsource.Session, upserts []backend.Upsert, mode backend.WriteMode) *Tx {
	tx := &Tx{Session: s, Mode: mode, valueSchema: f}
	for i, u := range upserts {
		c, err := f.decode(u)
		if err == nil {
			c.position = i
			tx.changes = append(tx.changes, c)
		}
		tx.invalid = append(tx.invalid, err)
	}
	tx.rejected = tx.invalid
	return tx
}

// decode returns a *backend.ValueError if u cannot be a row.
func (f *valueSchema) decode(u backend.Upsert) (change, error) {
	c := change{id: u.ID, cells: make([]*value.Cell, len(f.fields))}
	if u.ID == nil {
		return c, valueError("no row of rule %s can have this key's ID", f.Rule.Name)
	}
	for i := range f.keyFields {
		part := &f.keyFields[i]
		cell, err := f.Format.ParseText(part.as, part.domain, u.ID[i])
		if err != nil {
			return c, valueError("the key's %s %v", part.Name, err)
		}
		if !f.Keys[i].Admits(u.ID[i]) || part.domain.Alters(cell.Data) {
			return c, valueError("the key's %s is not spelt as %s stores it", part.Name, part.SQLType)
		}
		c.key = append(c.key, cell)
	}

	var err error
	switch absent := f.Rule.Absent.Reply; {
	case len(u.Value) > maxWritten:
		err = valueError("the value is larger than 16 MiB")
	case absent != nil && *absent == string(u.Value):
		err = valueError("the value is the rule's absent.reply, which stands for no row")
	case f.Rule.Value.Column != "":
		err = f.set(&c, 0, u.Value)
	case len(u.Value) == 0:
		err = valueError("the value is an empty string; it must be a JSON object")
	default:
		err = f.setObject(&c, u.Value)
	}
	// The server hangs up on a longer statement, which would look like an outage.
	if limit, setting := f.dialect.MaxStatementBytes(); err == nil && c.bytes > limit-statementMargin {
		err = valueError("the value is too large for %s of %d bytes", setting, limit)
	}
	return c, err
}

func (f *valueSchema) setObject(c *change, object []byte) error {
	members, err := f.Format.Members(object)
	if err != nil {
		return valueError("%v", err)
	}
	for _, m := range members {
		i := slices.IndexFunc(f.Fields, func(as value.Column) bool { return as.Name == m.Name })
		if i < 0 {
			names := sqlsource.Map(f.Fields, func(as value.Column) string { return as.Name })
			return valueError("field %.64q is not a column of the rule; its fields are %s", m.Name, strings.Join(names, ", "))
		}
		if err := f.set(c, i, m.Value); err != nil {
			return err
		}
	}
	for i := range f.fields {
		if field := &f.fields[i]; c.cells[i] == nil && f.Format.OmitsNull(field.as) && field.Nullable && field.settable() {
			c.cells[i] = &value.Cell{Kind: value.Null}
		}
	}
	return nil
}

// set gives field i of c the cell that text stands for.
func (f *valueSchema) set(c *change, i int, text []byte) error {
	field := &f.fields[i]
	if field.Generated && field.key < 0 {
		return nil
	}
	cell, err := f.Format.ParseField(field.as, field.domain, text)
	switch {
	case err != nil:
		return valueError("%s %v", field.as.Name, err)
	case field.key < 0:
		c.cells[i] = &cell
		c.bytes += len(cell.Data)
	case cell.Kind == value.Null || cell.Data != c.key[field.key].Data:
		return valueError("%s differs from the ID in the key", field.as.Name)
	}
	return nil
}
