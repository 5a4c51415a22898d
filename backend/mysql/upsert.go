package mysql

import (
	"context"
	"database/sql/driver"
	"slices"
	"strings"
	"time"

	"levee/backend"
	"levee/backend/value"
)

// The bounds of one statement. MariaDB turns a list of 1,000 IDs into a join,
// which may scan, and the protocol counts parameters in 16 bits.
const (
	maxStatementRows  = 512
	maxStatementArgs  = 30_000
	maxStatementBytes = 1 << 20
	// packetMargin is room for a row's key and the protocol's own bytes.
	packetMargin = 16 << 10
)

// A target is a row, and the sum of the changes to it.
type target struct {
	id  backend.ID
	key []value.Cell
	// stored has each field as a read shows it, or is nil if there is no row.
	stored []string
	// cells has the last value given for each field, or nil.
	cells []*value.Cell
	// changed marks the fields for which some value differed from stored.
	changed []bool
}

// replaces reports whether cell takes the place of another value of field i.
func (t *target) replaces(i int, cell *value.Cell) bool {
	if t.cells[i] != nil {
		return t.cells[i].Shown != cell.Shown
	}
	return t.stored != nil && t.stored[i] != cell.Shown
}

// apply merges changes and sends them. After an error, some may have been made.
func (tx *transaction) apply(ctx context.Context, changes []change) error {
	var targets []*target
	targetOf, byID := make([]*target, len(changes)), map[string]*target{}
	var m matcher
	for i, c := range changes {
		id := string(m.encode(c.id))
		if byID[id] == nil {
			byID[id] = &target{id: c.id, key: c.key, cells: make([]*value.Cell, len(c.cells)), changed: make([]bool, len(c.cells))}
			targets = append(targets, byID[id])
		}
		targetOf[i] = byID[id]
	}
	for chunk := range slices.Chunk(targets, maxStatementRows) {
		if err := tx.lock(ctx, chunk); err != nil {
			return err
		}
	}
	for n, c := range changes {
		for i, cell := range c.cells {
			if cell == nil {
				continue
			}
			t := targetOf[n]
			if t.replaces(i, cell) && tx.order.holdsChange(c.position, tx.form.fields[i].name) {
				return errTooEarly
			}
			t.cells[i], t.changed[i] = cell, t.changed[i] || t.stored == nil || t.stored[i] != cell.Shown
		}
	}

	var updates, inserts []*target
	for _, t := range targets {
		if t.stored == nil {
			inserts = append(inserts, t)
		} else if slices.Contains(t.changed, true) {
			updates = append(updates, t)
		}
	}
	if err := tx.lockParents(ctx, targets); err != nil {
		return err
	}
	if err := tx.update(ctx, updates); err != nil {
		return err
	}
	if err := tx.insert(ctx, inserts); err != nil {
		return err
	}
	return tx.rewriteRepeatedTimes(ctx, targets)
}

func (p *plan) matchTargets(targets []*target) (condition, *matcher) {
	ids, positions := make([]backend.ID, len(targets)), make([]int, len(targets))
	for i, t := range targets {
		ids[i], positions[i] = t.id, i
	}
	where, args := p.keys.match(ids, positions)
	return condition{where, args}, p.keys.newMatcher(ids, positions)
}

// lock reads the rows that exist. One that matches only by collation counts as
// missing, so its unique index then refuses the insert.
func (tx *transaction) lock(ctx context.Context, targets []*target) error {
	where, m := tx.matchTargets(targets)
	return tx.session.query(ctx, tx.tableSQL(where.sql)+tx.writeLock(), where.args, func(r result) error {
		l, err := tx.newLayout(r.columns[:len(r.columns)-tx.trailing()])
		if err != nil {
			return err
		}
		if !slices.EqualFunc(l.Fields, tx.form.fields, func(c value.Column, f field) bool { return c.Name == f.as.Name && c.Type == f.domain.Type() }) {
			return errSchemaChanged
		}
		return r.each(func(row []driver.Value) {
			n, ok := m.find(row[len(row)-len(tx.keys):])
			if !ok {
				return
			}
			l.makeExact(row)
			targets[n].stored = make([]string, len(l.Fields))
			for i, f := range l.Fields {
				targets[n].stored[i] = tx.format.Show(f, row[i])
			}
		})
	})
}

// An action is what a statement does with one field.
type action = byte

const (
	leave action = iota
	assign
	// keep assigns a column to itself, which stops ON UPDATE CURRENT_TIMESTAMP.
	keep
)

// inGroups calls send for runs of targets that one statement can serve.
func (tx *transaction) inGroups(targets []*target, choose func(t *target, i int) action, send func([]action, []*target) error) error {
	var order []string
	groups := map[string][]*target{}
	for _, t := range targets {
		actions := make([]action, len(t.cells))
		for i := range actions {
			actions[i] = choose(t, i)
		}
		name := string(actions)
		if groups[name] == nil {
			order = append(order, name)
		}
		groups[name] = append(groups[name], t)
	}
	maxRows := min(maxStatementRows, maxStatementArgs/((len(tx.form.fields)+4)*(len(tx.keys.equal(make(backend.ID, len(tx.keys))).args)+1)))
	maxBytes := min(maxStatementBytes, tx.server.maxPacket/2)
	for _, name := range order {
		for group := groups[name]; len(group) > 0; {
			n := 0
			for size := 0; n < len(group); n++ {
				t := group[n]
				size += sizeOf(t.cells) + (len(t.cells)+4)*(len(strings.Join(t.id, ""))+64*len(t.id))
				if n > 0 && (n >= maxRows || size > maxBytes) {
					break
				}
			}
			if err := send([]action(name), group[:n]); err != nil {
				return err
			}
			group = group[n:]
		}
	}
	return nil
}

// A statement is SQL under construction.
type statement struct {
	strings.Builder
	args []driver.Value
}

func (s *statement) add(sql string, args ...driver.Value) {
	s.WriteString(sql)
	s.args = append(s.args, args...)
}

// addCell states the parameter's type, which the servers would otherwise guess.
func (s *statement) addCell(cell *value.Cell) {
	switch cell.Kind {
	case value.Null:
		s.add("NULL")
	case value.Bytes:
		s.add("CAST(? AS BINARY)", cell.Data)
	case value.Instant:
		s.add("FROM_UNIXTIME(CAST(? AS DECIMAL(16, 6)))", cell.Data)
	default:
		s.add("CONVERT(? USING utf8mb4)", cell.Data)
	}
}

func (tx *transaction) send(ctx context.Context, s *statement, rows int) error {
	_, err := tx.session.records(ctx, s.String(), s.args...)
	if err == nil && rows > 1 {
		tx.session.forget(s.String()) // it is large, and unlikely to recur
	}
	return err
}

func (tx *transaction) update(ctx context.Context, targets []*target) error {
	return tx.inGroups(targets, func(t *target, i int) action {
		switch f := &tx.form.fields[i]; {
		case t.cells[i] == nil:
			return leave
		case t.changed[i], f.domain.isLossless() && f.as.HasUsualForm(): // so that more rows share a statement
			return assign
		case f.autoUpdated:
			return keep
		}
		return leave
	}, func(actions []action, group []*target) error {
		return tx.send(ctx, tx.updateSQL(actions, group, nil), len(group))
	})
}

// updateSQL also keeps the values of the given columns.
func (p *plan) updateSQL(actions []action, group []*target, kept []string) *statement {
	var s statement
	s.add("UPDATE" + strings.TrimPrefix(p.from, " FROM"))
	separator := " SET "
	for i, action := range actions {
		name := p.form.fields[i].name
		if action == keep {
			kept = append(kept, name)
		}
		if action != assign {
			continue
		}
		s.add(separator + quote(name) + " = ")
		p.addChoice(&s, group, i)
		separator = ", "
	}
	for _, name := range kept {
		s.add(", " + quote(name) + " = " + quote(name))
	}
	where, _ := p.matchTargets(group)
	s.add(" WHERE "+where.sql, where.args...)
	return &s
}

// addChoice adds an expression that gives each row its own cell of field i.
func (p *plan) addChoice(s *statement, group []*target, i int) {
	if len(group) == 1 {
		s.addCell(group[0].cells[i])
		return
	}
	s.add("CASE")
	for _, t := range group {
		when := p.keys.equal(t.id)
		s.add(" WHEN "+when.sql+" THEN ", when.args...)
		s.addCell(t.cells[i])
	}
	s.add(" END")
}

func (tx *transaction) insert(ctx context.Context, targets []*target) error {
	if n := slices.IndexFunc(tx.form.keyFields, func(f field) bool { return f.generated }); n >= 0 && len(targets) > 0 {
		return valueError("there is no such row, and none can be inserted because the key's %s is generated", tx.keys[n].Name)
	}
	return tx.inGroups(targets, func(*target, int) action { return assign }, func(_ []action, group []*target) error {
		var s statement
		var given []int
		s.add("INSERT INTO " + tx.table.sql() + " (" + tx.keys.columns())
		for i, f := range tx.form.fields {
			if slices.ContainsFunc(group, func(t *target) bool { return t.cells[i] != nil }) {
				given = append(given, i)
				s.add(", " + quote(f.name))
			}
		}
		separator := ") VALUES ("
		for _, t := range group {
			for n := range t.key {
				s.add(separator)
				s.addCell(&t.key[n])
				separator = ", "
			}
			for _, i := range given {
				s.add(", ")
				if t.cells[i] == nil {
					s.add("DEFAULT")
				} else {
					s.addCell(t.cells[i])
				}
			}
			separator = "), ("
		}
		s.add(")")
		return tx.send(ctx, &s, len(group))
	})
}

// rewriteRepeatedTimes writes again, in UTC, each TIMESTAMP that the session's clock
// shows twice. The first write cannot be in UTC, because defaults and triggers
// would then put UTC into DATETIME columns.
func (tx *transaction) rewriteRepeatedTimes(ctx context.Context, targets []*target) error {
	choose := func(t *target, i int) action {
		if t.changed[i] && t.cells[i].Kind == value.Instant && isRepeated(t.cells[i].At.In(tx.server.zone)) {
			return assign
		}
		return leave
	}
	targets = slices.DeleteFunc(targets, func(t *target) bool {
		for i := range t.cells {
			if choose(t, i) == assign {
				return false
			}
		}
		return true
	})
	if len(targets) == 0 {
		return nil
	}
	if err := tx.session.exec(ctx, "SET time_zone = '+00:00'"); err != nil {
		return err
	}
	err := tx.inGroups(targets, choose, func(actions []action, group []*target) error {
		var kept []string
		for _, c := range tx.table.columns {
			i := slices.IndexFunc(tx.form.fields, func(f field) bool { return f.name == c.name })
			if c.autoUpdated && (i < 0 || actions[i] != assign) {
				kept = append(kept, c.name)
			}
		}
		return tx.send(ctx, tx.updateSQL(actions, group, kept), len(group))
	})
	if err == nil || rejection(err) != nil {
		if err := tx.session.exec(ctx, "SET time_zone = @levee_zone"); err != nil {
			return err
		}
	}
	return err
}

// isRepeated reports whether clocks in at's zone show its time at another moment too.
func isRepeated(at time.Time) bool {
	_, offset := at.Zone()
	return slices.ContainsFunc([]time.Duration{-24 * time.Hour, 24 * time.Hour}, func(shift time.Duration) bool {
		_, other := at.Add(shift).Zone()
		_, atTwin := at.Add(time.Duration(offset-other) * time.Second).Zone()
		return other != offset && atTwin == other
	})
}
