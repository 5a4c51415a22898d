package wal

import (
	"slices"

	"github.com/jackc/pglogrepl"

	"levee/backend"
)

// A Watch says what the rows of one table mean for one rule.
type Watch struct {
	Rule int
	// Name is for messages. OIDs has the table's own, and those of its partitions and heirs.
	Name string
	OIDs []uint32
	// Own is set for the table that has a row for each of the rule's keys.
	Own bool
	// Keys has the column for each placeholder. If it is nil, any change to the table may change any value.
	Keys []Key
	// Lookup, unless it is nil, finds the IDs by a query. Keys then has that query's parameters.
	Lookup func(values backend.ID) backend.Lookup
}

// A Key is a column that holds part of an ID.
type Key struct {
	Column string
	// Spell takes the column's text in the log, and returns the part as a key has it.
	Spell func(text []byte) string
}

// A mapper collects what pgoutput's messages mean for the watches.
type mapper struct {
	watches []Watch
	byOID   map[uint32][]int
	// columns has each table's columns, as the log last described them.
	columns map[uint32][]*pglogrepl.RelationMessageColumn
	// changes has an entry for each of the watches that has met any, and rows counts them.
	changes map[int]*backend.Change
	rows    int
}

func newMapper(watches []Watch) *mapper {
	m := &mapper{watches: watches, byOID: map[uint32][]int{}, columns: map[uint32][]*pglogrepl.RelationMessageColumn{}, changes: map[int]*backend.Change{}}
	for i, w := range watches {
		for _, oid := range w.OIDs {
			m.byOID[oid] = append(m.byOID[oid], i)
		}
	}
	return m
}

func (m *mapper) take() (changes []backend.Change) {
	for _, change := range m.changes {
		changes = append(changes, *change)
	}
	clear(m.changes)
	m.rows = 0
	return changes
}

func (m *mapper) changeOf(watch int) *backend.Change {
	if m.changes[watch] == nil {
		m.changes[watch] = &backend.Change{Rule: m.watches[watch].Rule}
	}
	m.rows++
	return m.changes[watch]
}

// noteUnknown says that any row may have changed.
func (m *mapper) noteUnknown(why string) {
	for i, w := range m.watches {
		change := m.changeOf(i)
		change.Unmapped, change.Inserts = why, w.Own
	}
}

func (m *mapper) read(message pglogrepl.Message) {
	switch e := message.(type) {
	case *pglogrepl.RelationMessage:
		m.columns[e.RelationID] = e.Columns
	case *pglogrepl.InsertMessage:
		m.mapRow(e.RelationID, rowChange{after: e.Tuple})
	case *pglogrepl.UpdateMessage:
		m.mapRow(e.RelationID, rowChange{existed: true, before: e.OldTuple, after: e.NewTuple})
	case *pglogrepl.DeleteMessage:
		m.mapRow(e.RelationID, rowChange{existed: true, before: e.OldTuple})
	case *pglogrepl.TruncateMessage:
		for _, oid := range e.RelationIDs {
			for _, i := range m.byOID[oid] {
				m.changeOf(i).Unmapped = "TRUNCATE of " + m.watches[i].Name
			}
		}
	}
}

// A rowChange is an insert, an update or a delete. before has only the columns of the table's replica
// identity. An update that leaves all of those alone has none.
type rowChange struct {
	existed       bool
	before, after *pglogrepl.TupleData
}

func (m *mapper) mapRow(oid uint32, row rowChange) {
	for _, i := range m.byOID[oid] {
		w, change := &m.watches[i], m.changeOf(i)
		if w.Keys == nil {
			change.Unmapped = "a change to " + w.Name
			continue
		}
		before, after := w.idsOf(m.columns[oid], row)
		if before.isHidden {
			change.Unmapped = "a row of " + w.Name + " has changed, and the log does not show its old key"
		}
		if after.isHidden {
			change.Unmapped, change.Inserts = "rows of "+w.Name+" whose key the log does not show", w.Own
		}
		w.add(change, before.id)
		if after.id != nil && (before.id == nil || !slices.Equal(before.id, after.id)) {
			w.add(change, after.id)
			if w.Own {
				change.Present = append(change.Present, after.id)
			}
		}
	}
}

func (w *Watch) add(change *backend.Change, id backend.ID) {
	switch {
	case id == nil:
	case w.Lookup != nil:
		change.Lookups = append(change.Lookups, w.Lookup(id))
	default:
		change.IDs = append(change.IDs, id)
	}
}

// A loggedID is what the log shows of a row's ID. id is nil if that is hidden, has a NULL, or there is no row.
type loggedID struct {
	id       backend.ID
	isHidden bool
}

func (w *Watch) idsOf(columns []*pglogrepl.RelationMessageColumn, row rowChange) (before, after loggedID) {
	const inIdentity = 1
	var old, current []*pglogrepl.TupleDataColumn
	for _, k := range w.Keys {
		var was, is *pglogrepl.TupleDataColumn
		place := slices.IndexFunc(columns, func(c *pglogrepl.RelationMessageColumn) bool { return c.Name == k.Column })
		if place >= 0 && row.after != nil {
			is = row.after.Columns[place]
		}
		if place >= 0 && columns[place].Flags&inIdentity != 0 {
			was = is
			if row.before != nil {
				was = row.before.Columns[place]
			}
		}
		if is != nil && is.DataType == pglogrepl.TupleDataTypeToast {
			is = was // a long value is left out if it is unchanged
		}
		old, current = append(old, was), append(current, is)
	}
	if row.existed {
		before = w.spell(old)
	}
	if row.after != nil {
		after = w.spell(current)
	}
	return before, after
}

// spell takes a cell for each key, or nil for one that is not logged.
func (w *Watch) spell(cells []*pglogrepl.TupleDataColumn) loggedID {
	id := make(backend.ID, len(cells))
	for n, cell := range cells {
		switch {
		case cell != nil && cell.DataType == pglogrepl.TupleDataTypeNull:
			return loggedID{}
		case cell == nil || cell.DataType != pglogrepl.TupleDataTypeText:
			return loggedID{isHidden: true}
		}
		id[n] = w.Keys[n].Spell(cell.Data)
	}
	return loggedID{id: id}
}
