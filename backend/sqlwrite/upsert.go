package sqlwrite

import (
	"context"
	"database/sql/driver"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/sqlsource"
	"levee/backend/value"
)

// A MergedRow is one row of the table, with all of a batch's changes to it merged.
type MergedRow struct {
	// change has the last value given for each field.
	change
	// stored has each field as a read shows it, or is nil if the row does not exist.
	stored []string
	// changed marks the fields for which some value differed from stored.
	changed []bool
}

// replaces reports whether cell takes the place of another value of field i.
func (r *MergedRow) replaces(i int, cell *value.Cell) bool {
	if r.cells[i] != nil {
		return r.cells[i].Shown != cell.Shown
	}
	return r.stored != nil && r.stored[i] != cell.Shown
}

// HasChanged reports whether pick accepts the new value of any changed field.
func (r *MergedRow) HasChanged(pick func(*value.Cell) bool) bool {
	for i, cell := range r.cells {
		if r.changed[i] && pick(cell) {
			return true
		}
	}
	return false
}

// CellOf returns the value that r gives a column, or nil. isNew is set if the table lacks that value so far.
func (tx *Tx) CellOf(r *MergedRow, column string) (cell *value.Cell, isNew bool) {
	if n := placeOf(tx.keyFields, column); n >= 0 {
		return &r.key[n], r.stored == nil
	}
	if i := placeOf(tx.fields, column); i >= 0 {
		return r.cells[i], r.changed[i]
	}
	return nil, false
}

// apply merges changes and sends them. After an error, some may have been made.
func (tx *Tx) apply(ctx context.Context, changes []change) error {
	var rows []*MergedRow
	rowOf, m := make([]*MergedRow, len(changes)), tx.Keys.NewMatcher()
	for i, c := range changes {
		n := m.Add(c.id, len(rows))
		if n == len(rows) {
			rows = append(rows, &MergedRow{change: change{id: c.id, key: c.key, cells: make([]*value.Cell, len(c.cells))}, changed: make([]bool, len(c.cells))})
		}
		rowOf[i] = rows[n]
	}
	if err := tx.lock(ctx, rows, m); err != nil {
		return err
	}
	for n, c := range changes {
		for i, cell := range c.cells {
			if cell == nil {
				continue
			}
			r := rowOf[n]
			if r.replaces(i, cell) && tx.delaysChange(c.position, tx.fields[i].Name) {
				return waitError{c.position}
			}
			r.cells[i], r.changed[i] = cell, r.changed[i] || r.stored == nil || r.stored[i] != cell.Shown
		}
	}

	var updates, inserts []*MergedRow
	for _, r := range rows {
		if r.stored == nil {
			inserts = append(inserts, r)
		} else if slices.Contains(r.changed, true) {
			updates = append(updates, r)
		}
	}
	if err := tx.dialect.BeforeWrite(ctx, tx, rows); err != nil {
		return err
	}
	if err := tx.update(ctx, updates, tx.chooseAction); err != nil {
		return err
	}
	if err := tx.insert(ctx, inserts); err != nil {
		return err
	}
	return tx.dialect.AfterWrite(ctx, tx, rows)
}

func (tx *Tx) match(rows []*MergedRow) sqlsource.Statement {
	return tx.Keys.Match(sqlsource.Map(rows, func(r *MergedRow) backend.ID { return r.id }))
}

// lock reads the rows that exist. m has their positions. A row that matches only by collation
// counts as missing, so its unique index then refuses the insert.
func (tx *Tx) lock(ctx context.Context, rows []*MergedRow, m *sqlsource.Matcher) error {
	store := func(fields []value.Column, row []driver.Value) {
		if n, ok := m.Find(row); ok {
			rows[n].stored = make([]string, len(fields))
			for i, f := range fields {
				rows[n].stored[i] = tx.Format.Show(f, row[i])
			}
		}
	}
	locking := func(some []*MergedRow) sqlsource.Statement {
		return tx.SelectWhere(tx.match(some)).Between("", tx.lockClause())
	}
	return Send(ctx, tx.Session, tx.Plan, rows, locking, func(r sqlsource.Result) error { return tx.EachRow(r, store) })
}

// An action is what a statement does with one field.
type action = byte

const (
	leave action = iota
	assign
	// keep assigns an AutoUpdated column to itself, so that the server does not set it.
	keep
)

func (tx *Tx) chooseAction(r *MergedRow, i int) action {
	switch f := &tx.fields[i]; {
	case r.cells[i] == nil:
		return leave
	case r.changed[i], f.domain.IsLossless() && f.as.HasUsualForm(): // so that more rows share a statement
		return assign
	case f.AutoUpdated:
		return keep
	}
	return leave
}

// update sends one statement for the rows that have the same actions. It also keeps the value of
// each of the kept columns that it does not assign.
func (tx *Tx) update(ctx context.Context, rows []*MergedRow, choose func(r *MergedRow, i int) action, kept ...string) error {
	var order []string
	groups := map[string][]*MergedRow{}
	for _, r := range rows {
		actions := make([]action, len(r.cells))
		for i := range actions {
			actions[i] = choose(r, i)
		}
		name := string(actions)
		if groups[name] == nil {
			order = append(order, name)
		}
		groups[name] = append(groups[name], r)
	}
	for _, actions := range order {
		if err := Send(ctx, tx.Session, tx.Plan, groups[actions], func(group []*MergedRow) sqlsource.Statement { return tx.updateSQL(group, []action(actions), kept) }); err != nil {
			return err
		}
	}
	return nil
}

func (tx *Tx) updateSQL(group []*MergedRow, actions []action, kept []string) sqlsource.Statement {
	var assignments []sqlsource.Statement
	unchanged := slices.Clone(kept)
	for i, f := range tx.fields {
		switch actions[i] {
		case assign:
			assignments = append(assignments, tx.choice(group, i).Between(tx.Quote(f.Name)+" = ", ""))
			unchanged = slices.DeleteFunc(unchanged, func(name string) bool { return name == f.Name })
		case keep:
			unchanged = append(unchanged, f.Name)
		}
	}
	for _, name := range unchanged {
		assignments = append(assignments, sqlsource.SQL(tx.Quote(name)+" = "+tx.Quote(name)))
	}
	set := sqlsource.Join(", ", assignments...).Between("UPDATE"+strings.TrimPrefix(tx.From, " FROM")+" SET ", "")
	return sqlsource.Join(" WHERE ", set, tx.match(group))
}

// Rewrite assigns again the changed fields whose new values pick accepts, and changes no other column.
func (tx *Tx) Rewrite(ctx context.Context, rows []*MergedRow, pick func(*value.Cell) bool) error {
	var kept []string
	for _, c := range tx.Table.Columns {
		if c.AutoUpdated {
			kept = append(kept, c.Name)
		}
	}
	return tx.update(ctx, rows, func(r *MergedRow, i int) action {
		if r.changed[i] && pick(r.cells[i]) {
			return assign
		}
		return leave
	}, kept...)
}

// choice returns an expression that gives each row its own cell of field i.
func (tx *Tx) choice(group []*MergedRow, i int) sqlsource.Statement {
	if len(group) == 1 {
		return tx.dialect.Cell(group[0].cells[i])
	}
	cases := sqlsource.Map(group, func(r *MergedRow) sqlsource.Statement {
		return sqlsource.Join(" THEN ", tx.Keys.Equal(r.id), tx.dialect.Cell(r.cells[i]))
	})
	return sqlsource.Join(" WHEN ", cases...).Between("CASE WHEN ", tx.dialect.EndCase(tx.Quote(tx.fields[i].Name)))
}

func (tx *Tx) insert(ctx context.Context, rows []*MergedRow) error {
	if n := slices.IndexFunc(tx.keyFields, func(f field) bool { return f.Generated }); n >= 0 && len(rows) > 0 {
		return valueError("there is no such row, and none can be inserted because the key's %s is generated", tx.Keys[n].Name)
	}
	return Send(ctx, tx.Session, tx.Plan, rows, func(group []*MergedRow) sqlsource.Statement {
		var given []int
		columns := tx.Keys.Columns()
		for i, f := range tx.fields {
			if slices.ContainsFunc(group, func(r *MergedRow) bool { return r.cells[i] != nil }) {
				given = append(given, i)
				columns += ", " + tx.Quote(f.Name)
			}
		}
		tuples := sqlsource.Map(group, func(r *MergedRow) sqlsource.Statement {
			cells := sqlsource.Map(r.key, func(cell value.Cell) sqlsource.Statement { return tx.dialect.Cell(&cell) })
			for _, i := range given {
				if r.cells[i] == nil {
					cells = append(cells, sqlsource.SQL("DEFAULT"))
				} else {
					cells = append(cells, tx.dialect.Cell(r.cells[i]))
				}
			}
			return sqlsource.Join(", ", cells...)
		})
		return sqlsource.Join("), (", tuples...).Between("INSERT INTO "+tx.TableSQL()+" ("+columns+") VALUES (", ")")
	})
}
