package mysql

import (
	"fmt"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/value"
)

// maxWritten bounds the size of a value that is written to a row.
const maxWritten = 16 << 20

// A form is what a rule's values must look like to become rows.
type form struct {
	// fields has the rule's columns, in the order of a load's result.
	fields []field
	// keyFields has the key's columns, in the order of its placeholders.
	keyFields []field
}

type field struct {
	column
	// as is the column as a value has it.
	as     value.Column
	domain *domain
	// key is the column's place in an ID, or -1.
	key int
}

// settable reports whether a value decides what the column holds.
func (f *field) settable() bool { return f.key < 0 && !f.generated }

func (p *plan) newForm(l *layout, columns []value.Column) form {
	newField := func(name string, as value.Column) field {
		c, _ := p.table.column(name)
		d := newDomain(as.Type, c, &p.server)
		return field{c, as, d, slices.IndexFunc(p.keys, func(k key) bool { return k.Name == c.name })}
	}
	var f form
	for i, c := range columns {
		f.fields = append(f.fields, newField(c.Name, l.Fields[i]))
	}
	for _, k := range p.keys {
		as := value.Column{Type: value.Text}
		switch {
		case k.uuid.isPacked:
			as.Type, as.Form.As = value.Binary, k.uuid.as()
		case k.IsUUID:
			as.Form.As = k.uuid.as()
		case k.Kind == backend.Integer:
			as.Type = value.Number
		case k.Kind == backend.Binary:
			as.Type = value.Binary
		}
		f.keyFields = append(f.keyFields, newField(k.Name, as))
	}
	return f
}

// A change is a decoded upsert.
type change struct {
	// position is the upsert's place in its call of Write.
	position int
	id       backend.ID
	key      []value.Cell
	// cells has one entry per field, which is nil if the column is left alone.
	cells []*value.Cell
}

func valueError(format string, args ...any) error {
	return &backend.ValueError{Problem: fmt.Sprintf(format, args...)}
}

// decode returns a *backend.ValueError if u cannot be a row.
func (p *plan) decode(u backend.Upsert) (change, error) {
	c := change{id: u.ID, cells: make([]*value.Cell, len(p.form.fields))}
	if u.ID == nil {
		return c, valueError("no row of rule %s can have this key's ID", p.rule.Name)
	}
	for i := range p.keys {
		f := &p.form.keyFields[i]
		cell, err := p.format.ParseText(f.as, f.domain, u.ID[i])
		if err != nil {
			return c, valueError("the key's %s %v", f.name, err)
		}
		if !p.keys[i].admits(u.ID[i]) || f.domain.alters(cell.Data) {
			return c, valueError("the key's %s is not spelt as %s stores it", f.name, f.sqlType)
		}
		c.key = append(c.key, cell)
	}

	var err error
	switch absent := p.rule.Absent.Reply; {
	case len(u.Value) > maxWritten:
		err = valueError("the value is larger than 16 MiB")
	case absent != nil && *absent == string(u.Value):
		err = valueError("the value is the rule's absent.reply, which stands for no row")
	case p.rule.Value.Column != "":
		err = c.set(p, 0, func(d value.Domain) (value.Cell, error) { return p.format.ParsePlain(d, string(u.Value)) })
	case len(u.Value) == 0:
		err = valueError("the value is an empty string; it must be a JSON object")
	default:
		err = c.setObject(p, u.Value)
	}
	// The server hangs up on a longer statement, which would look like an outage.
	if err == nil && sizeOf(c.cells) > p.server.maxPacket-packetMargin {
		err = valueError("the value is too large for MySQL's max_allowed_packet of %d bytes", p.server.maxPacket)
	}
	return c, err
}

func (c *change) setObject(p *plan, object []byte) error {
	members, err := p.format.Members(object)
	if err != nil {
		return valueError("%v", err)
	}
	fields := p.form.fields
	for _, m := range members {
		i := slices.IndexFunc(fields, func(f field) bool { return f.as.Name == m.Name })
		if i < 0 {
			names := make([]string, len(fields))
			for i := range fields {
				names[i] = fields[i].as.Name
			}
			return valueError("field %.64q is not a column of the rule; its fields are %s", m.Name, strings.Join(names, ", "))
		}
		if err := c.set(p, i, func(d value.Domain) (value.Cell, error) { return p.format.ParseField(fields[i].as, d, m.Value) }); err != nil {
			return err
		}
	}
	for i := range fields {
		if f := &fields[i]; c.cells[i] == nil && p.format.OmitsNull(f.as) && f.nullable && f.settable() {
			c.cells[i] = new(value.Omitted())
		}
	}
	return nil
}

// set gives field i the cell that parse returns.
func (c *change) set(p *plan, i int, parse func(value.Domain) (value.Cell, error)) error {
	f := &p.form.fields[i]
	if f.generated && f.key < 0 {
		return nil
	}
	cell, err := parse(f.domain)
	switch {
	case err != nil:
		return valueError("%s %v", f.as.Name, err)
	case f.key < 0:
		c.cells[i] = &cell
	case cell.Kind == value.Null || cell.Data != c.key[f.key].Data:
		return valueError("%s differs from the ID in the key", f.as.Name)
	}
	return nil
}

func sizeOf(cells []*value.Cell) (bytes int) {
	for _, cell := range cells {
		if cell != nil {
			bytes += len(cell.Data)
		}
	}
	return bytes
}
