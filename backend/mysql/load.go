package mysql

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"slices"
	"time"

	"levee/backend"
	"levee/backend/value"
)

// A batch is one call of Load. Its methods take positions in ids.
type batch struct {
	*plan
	session *session
	// readBy runs each SELECT.
	readBy func(context.Context, selection, func(result) error) error
	// ids has the key's columns. pages is nil for a rule without.
	ids     []backend.ID
	pages   []int
	results []value.Builder
	// uncacheable marks the results that may be served, but not cached.
	uncacheable []bool
	// maxBytes bounds the values of one statement, and hurry the time of one with several
	// branches. Both are 0 unless the caller can try again with fewer IDs.
	maxBytes int
	hurry    time.Duration
}

func (p *plan) newBatch(s *session, ids []backend.ID) *batch {
	b := &batch{plan: p, session: s, results: make([]value.Builder, len(ids)), uncacheable: make([]bool, len(ids))}
	b.ids, b.pages = p.splitPages(ids)
	b.readBy = b.readTwice
	return b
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

func (b *batch) load(ctx context.Context, positions []int) error {
	if err := b.noticeTextChanges(ctx, positions); err != nil {
		return err
	}
	if err := b.read(ctx, positions); err != nil {
		return err
	}
	return b.explainAbsences(ctx, positions)
}

// noticeTextChanges reads the text behind a MATCH, whose index shows nothing of a change before its commit.
func (b *batch) noticeTextChanges(ctx context.Context, positions []int) error {
	if b.searchedText == "" || len(positions) == 0 {
		return nil
	}
	return b.readBy(ctx, b.byKey(positions, func(where string) string {
		return "SELECT " + b.searchedText + ", " + b.keys.columns() + b.from + " WHERE " + where
	}), func(r result) error { return r.each(func([]driver.Value) {}) })
}

// byKey returns a SELECT that the IDs share. Its rows must end in the key's columns.
func (b *batch) byKey(positions []int, sql func(where string) string) selection {
	where, args := b.keys.matchOnce(b.ids, positions)
	m := b.keys.newMatcher(b.ids, positions)
	return selection{b.inline(condition{sql(where), args}), positions, func(row []driver.Value) (int, bool) { return m.find(row[len(row)-len(b.keys):]) }}
}

func (b *batch) read(ctx context.Context, positions []int) error {
	switch {
	case len(positions) == 0:
		return nil
	case b.branches == 0:
		return b.readRows(ctx, b.byKey(positions, func(where string) string { return b.tableSQL(where + b.filter) }), 0)
	case b.query != nil && !b.echoes:
		return b.readFound(ctx, positions)
	}
	return b.readBranches(ctx, positions)
}

// readFound is for a query that has to be told how the table spells the key, or whose rows do not show that.
func (b *batch) readFound(ctx context.Context, positions []int) error {
	found, err := b.find(ctx, b.session, b.ids, positions, b.readBy)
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
		b.uncacheable[i] = b.uncacheable[i] || found[i].isOtherwise
	}
	return asStored.readBranches(ctx, positions)
}

func (b *batch) readBranches(ctx context.Context, positions []int) error {
	for some := range slices.Chunk(positions, b.branches) {
		err := b.readUnion(ctx, some)
		if len(some) > 1 && (errorNumber(err) != 0 || isTimeout(err)) && !isLocked(err) {
			err = b.readApart(ctx, some)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *batch) readUnion(ctx context.Context, positions []int) error {
	limit := b.session.serverLimit
	b.session.slowest = 0
	if len(positions) == 1 && b.query != nil && (b.rule.MaxRows == 0 || b.branches == 1) {
		sql := b.inline(condition{b.querySQL(), b.queryArgs(b.ids[positions[0]])})
		err := b.readRows(ctx, selection{sql, positions, func([]driver.Value) (int, bool) { return positions[0], true }}, 0)
		return cmp.Or(err, b.checkWhole(limit))
	}
	sel := b.tagged(positions, b.loadBranch(b.ids, b.pages))
	if len(positions) > 1 && b.hurry > 0 {
		sel.sql, limit = within(b.hurry, sel.sql), b.hurry
	}
	err := b.readRows(ctx, sel, 1)
	return cmp.Or(err, b.checkWhole(limit))
}

// checkWhole distrusts a rule's query that has run until its limit. A function that waits, such
// as GET_LOCK, may then just return, and the server reports no error for the rows that are missing.
func (b *batch) checkWhole(limit time.Duration) error {
	if b.query != nil && b.session.slowest >= limit.Truncate(time.Millisecond) {
		return errCutShort
	}
	return nil
}

// readApart follows a statement that any one of its IDs may have failed.
func (b *batch) readApart(ctx context.Context, positions []int) error {
	if b.hurry > 0 {
		return backend.ErrBulky
	}
	for _, i := range positions {
		b.results[i] = value.Builder{}
		switch err := b.readUnion(ctx, []int{i}); {
		case isTimeout(err) || isAboutValues(err):
			b.results[i].Row = backend.Row{Err: backend.ErrRow}
		case err != nil:
			return err
		}
	}
	return nil
}

// readRows builds the results from a selection whose rows end in so many tags. After an error they are unfinished.
func (b *batch) readRows(ctx context.Context, sel selection, tags int) error {
	return b.readBy(ctx, sel, func(r result) error {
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
			if i, ok := sel.owner(row); ok {
				b.add(l, i, row[:len(row)-tags], echoes)
			}
		})
	})
}

// run is session.script, but gives up with backend.ErrBulky on a result of several IDs that passes maxBytes.
func (b *batch) run(ctx context.Context, statements []string, reads ...func(result) error) error {
	if b.maxBytes == 0 || len(b.ids) == 1 {
		return b.session.script(ctx, statements, reads...)
	}
	// Hanging up is the only way to stop a result. The server notices at its next write.
	ctx, hangUp := context.WithCancelCause(ctx)
	defer hangUp(nil)
	for i, read := range reads {
		size := 0
		measure := func(row []driver.Value) {
			size += bytesIn(row)
			if size > b.maxBytes {
				hangUp(backend.ErrBulky)
			}
		}
		reads[i] = func(r result) error { return read(r.observedBy(measure)) }
	}
	err := b.session.script(ctx, statements, reads...)
	if errors.Is(context.Cause(ctx), backend.ErrBulky) {
		b.session.ready = false
		return backend.ErrBulky
	}
	return err
}

// bytesIn is about what a row adds to a value.
func bytesIn(row []driver.Value) (size int) {
	const perValue = 8
	for _, v := range row {
		text, _ := v.([]byte)
		size += perValue + len(text)
	}
	return size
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
		b.uncacheable[position] = b.uncacheable[position] || (k.folds && !spells(n, parts[n]))
	}
}

func (p *plan) queryArgs(id backend.ID) []driver.Value {
	args := make([]driver.Value, len(p.query.params))
	for i, n := range p.query.params {
		args[i] = p.keys[n].arg(id[n])
	}
	return args
}
