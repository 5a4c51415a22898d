package mysql

import (
	"cmp"
	"context"
	"database/sql/driver"
	"slices"
	"time"

	"levee/backend"
	"levee/backend/value"
)

// maxHalvings bounds the statements that one batch spends on finding its locked
// rows. It is enough for one such row among maxLoad.
const maxHalvings = 14

// A batch is one call of Load. Its methods take positions in ids.
type batch struct {
	*plan
	session *session
	// ids has the key's columns. pages is nil for a rule without.
	ids     []backend.ID
	pages   []int
	results []value.Builder
	// maxBytes bounds the values of one statement, and hurry the time of one with several
	// branches. Both are 0 unless the caller can try again with fewer IDs.
	maxBytes int
	hurry    time.Duration
}

// admitted returns the positions of the IDs that can have a row.
func (p *plan) admitted(ids []backend.ID) []int {
	positions := make([]int, 0, len(ids))
	for i, id := range ids {
		if p.keys.admit(id) {
			positions = append(positions, i)
		}
	}
	return positions
}

// load reads under a shared lock, so that a change in progress is noticed:
//
//	A: updates the row, deletes the key
//	B: misses, reads the last committed row, caches it
//	A: commits, and the old row lasts its whole TTL
func (b *batch) load(ctx context.Context, positions []int) error {
	err := b.read(ctx, positions, b.noWait())
	if err == nil {
		return b.explainAbsences(ctx, positions)
	}
	if !isLocked(err) {
		return err
	}
	locked, err := b.readUnlocked(ctx, positions)
	if err != nil {
		return err
	}
	err = b.read(ctx, locked, "")
	for _, i := range locked {
		b.results[i].Locked = true
	}
	return err
}

// readUnlocked reads what it can of a batch that has met a lock, and returns the rest.
func (b *batch) readUnlocked(ctx context.Context, positions []int) (locked []int, err error) {
	if b.unique && b.branches == 0 && len(positions) > 1 {
		// A skipped row looks like an absent one, so both count as locked. With
		// several rows to an ID, a skip would go unnoticed.
		if err := b.read(ctx, positions, b.server.shareLock()+" SKIP LOCKED"); isLocked(err) {
			return positions, nil
		} else if err != nil {
			return nil, err
		}
		return slices.DeleteFunc(positions, func(i int) bool { return b.results[i].Rows > 0 }), nil
	}
	for failed, spent := [][]int{positions}, 0; len(failed) > 0; failed = failed[1:] {
		group := failed[0]
		if len(group) == 1 || spent == maxHalvings {
			locked = append(locked, group...)
			continue
		}
		spent += 2
		for _, half := range [][]int{group[:len(group)/2], group[len(group)/2:]} {
			if err := b.read(ctx, half, b.noWait()); isLocked(err) {
				failed = append(failed, half)
			} else if err != nil {
				return nil, err
			}
		}
	}
	return locked, nil
}

// read replaces the results at positions. After an error they are unfinished.
func (b *batch) read(ctx context.Context, positions []int, lock string) error {
	for _, i := range positions {
		b.results[i] = value.Builder{}
	}
	switch {
	case len(positions) == 0:
		return nil
	case b.branches == 0:
		where, args := b.keys.match(b.ids, positions)
		m := b.keys.newMatcher(b.ids, positions)
		return b.readRows(ctx, b.bind(condition{b.tableSQL(where+b.filter, lock), args}), 0, func(row []driver.Value) (int, []driver.Value, bool) {
			position, ok := m.find(row[len(row)-len(b.keys):])
			return position, row, ok
		})
	case b.query != nil && !b.echoes:
		return b.readFound(ctx, positions, lock)
	}
	return b.readBranches(ctx, positions, lock)
}

// readFound is for a query that has to be told how the table spells the key, or whose rows do not show that.
func (b *batch) readFound(ctx context.Context, positions []int, lock string) error {
	found, err := b.find(ctx, b.session, b.ids, positions, lock)
	if err != nil {
		return err
	}
	positions = slices.DeleteFunc(slices.Clone(positions), func(i int) bool { return !found[i].isFound })
	asStored := *b
	asStored.ids = slices.Clone(b.ids)
	for _, i := range positions {
		if found[i].stored != nil {
			asStored.ids[i] = found[i].stored
		}
	}
	err = asStored.readBranches(ctx, positions, lock)
	for _, i := range positions {
		b.results[i].Locked = found[i].isOtherwise
	}
	return err
}

func (b *batch) readBranches(ctx context.Context, positions []int, lock string) error {
	for some := range slices.Chunk(positions, b.branches) {
		err := b.readUnion(ctx, some, lock)
		if len(some) > 1 && (errorNumber(err) != 0 || isTimeout(err)) && !isLocked(err) {
			err = b.readApart(ctx, some, lock)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *batch) readUnion(ctx context.Context, positions []int, lock string) error {
	limit := b.session.serverLimit
	if len(positions) == 1 && b.query != nil && (b.rule.MaxRows == 0 || b.branches == 1) {
		statement := b.bind(condition{b.querySQL(lock), b.queryArgs(b.ids[positions[0]])})
		err := b.readRows(ctx, statement, 0, func(row []driver.Value) (int, []driver.Value, bool) { return positions[0], row, true })
		return cmp.Or(err, b.checkWhole(limit))
	}
	statement := b.bind(union(positions, b.loadBranch(b.ids, b.pages, lock)))
	if len(positions) > 1 && b.hurry > 0 {
		statement, limit = statement.within(b.hurry), b.hurry
	}
	err := b.readRows(ctx, statement, 1, func(row []driver.Value) (int, []driver.Value, bool) { return untag(positions, row) })
	return cmp.Or(err, b.checkWhole(limit))
}

// checkWhole distrusts a rule's query that has run until its limit. A function that waits, such
// as GET_LOCK, may then just return, and the server reports no error for the rows that are missing.
func (b *batch) checkWhole(limit time.Duration) error {
	if b.query != nil && time.Since(b.session.queriedAt) >= limit.Truncate(time.Millisecond) {
		return errCutShort
	}
	return nil
}

// readApart follows a statement that any one of its IDs may have failed.
func (b *batch) readApart(ctx context.Context, positions []int, lock string) error {
	if b.hurry > 0 {
		return backend.ErrBulky
	}
	for _, i := range positions {
		b.results[i] = value.Builder{}
		switch err := b.readUnion(ctx, []int{i}, lock); {
		case isTimeout(err) || isAboutValues(err):
			b.results[i].Row = backend.Row{Err: backend.ErrRow}
		case err != nil:
			return err
		}
	}
	return nil
}

// readRows runs a statement whose rows end in so many tags. route says which ID a row is
// for, and takes those off.
func (b *batch) readRows(ctx context.Context, statement condition, tags int, route func([]driver.Value) (int, []driver.Value, bool)) error {
	// Hanging up is the only way to stop a result. The server notices at its next write.
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	size := 0
	err := b.session.query(ctx, statement.sql, statement.args, func(r result) error {
		columns := r.columns[:len(r.columns)-b.trailing()-tags]
		l, err := b.newLayout(columns)
		if err != nil {
			return err
		}
		echoes, err := b.echoesIn(columns)
		if err != nil {
			return err
		}
		return r.each(func(row []driver.Value) {
			if i, row, ok := route(row); ok {
				size -= len(b.results[i].Value)
				b.add(l, i, row, echoes)
				size += len(b.results[i].Value)
			}
			if b.isTooLarge(size) {
				hangUp()
			}
		})
	})
	if b.isTooLarge(size) {
		b.session.ready = false
		return backend.ErrBulky
	}
	return err
}

func (b *batch) isTooLarge(size int) bool {
	return b.maxBytes > 0 && size > b.maxBytes && len(b.ids) > 1
}

// echoesIn returns, for each key, the column of a query's result that must hold it, or -1.
func (b *batch) echoesIn(columns []value.Column) ([]int, error) {
	echoes := slices.Repeat([]int{-1}, len(b.keys))
	for n, k := range b.keys {
		if b.query == nil || k.Kind == backend.Integer || k.folds || !k.hasOneSpelling() {
			continue
		}
		echoes[n] = k.columnIn(columns)
		if echoes[n] < 0 && b.echoes {
			return nil, errSchemaChanged
		}
	}
	return echoes, nil
}

func (b *batch) add(l *layout, position int, row []driver.Value, echoes []int) {
	spells := func(n int, v driver.Value) bool { return string(b.keys[n].appendPart(nil, v)) == b.ids[position][n] }
	for n, i := range echoes {
		if i >= 0 && !spells(n, row[i]) {
			l.Skip(&b.results[position])
			return
		}
	}
	l.add(&b.results[position], row)
	if b.query != nil {
		return
	}
	parts := row[len(row)-len(b.keys):]
	b.session.identity.readOnly = b.session.identity.readOnly || isOn(row[len(row)-len(parts)-1])
	for n, k := range b.keys {
		b.results[position].Locked = b.results[position].Locked || (k.folds && !spells(n, parts[n]))
	}
}

func (p *plan) queryArgs(id backend.ID) []driver.Value {
	args := make([]driver.Value, len(p.query.params))
	for i, n := range p.query.params {
		args[i] = p.keys[n].arg(id[n])
	}
	return args
}
