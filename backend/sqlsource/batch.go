package sqlsource

import (
	"context"
	"database/sql/driver"
	"slices"
	"time"

	"levee/backend"
	"levee/backend/value"
)

// A batch is some IDs that are read on one session. Its methods take positions in ids.
type batch struct {
	*Plan
	session *Session
	// run runs each SELECT. It is readPlain or readChecked.
	run func(context.Context, Selection, func(Result) error) error
	// ids has the key's columns. pages is nil for a rule without pages.
	ids     []backend.ID
	pages   []int
	results []value.Builder
	// uncacheable marks the results that may be served, but not cached.
	uncacheable []bool
	// parents has the Tags of each result.
	parents [][]string
	// lock is a locking clause for readPlain, or "".
	lock string
	// unionLimit bounds the time of a statement with several branches. It is 0 unless the caller
	// can try again with fewer IDs.
	unionLimit time.Duration
}

func (p *Plan) newBatch(s *Session, ids []backend.ID) *batch {
	b := &batch{Plan: p, session: s, results: make([]value.Builder, len(ids)), uncacheable: make([]bool, len(ids))}
	b.ids, b.pages = p.splitPages(ids)
	b.run, b.parents = b.readPlain, make([][]string, len(ids))
	return b
}

// ReadRows returns the values of IDs as the session's transaction sees them. lock is a locking
// clause, or "". The rows are not Cacheable.
func (p *Plan) ReadRows(ctx context.Context, s *Session, ids []backend.ID, lock string) (rows []backend.Row, err error) {
	together := maxLoad
	if p.branches > 0 {
		together = 1 // a UNION takes no lock
	}
	for chunk := range slices.Chunk(ids, together) {
		b := p.newBatch(s, chunk)
		b.lock = lock
		if err := b.read(ctx, p.Keys.admitted(b.ids)); err != nil {
			return nil, err
		}
		rows = append(rows, Map(b.results, func(result value.Builder) backend.Row { return result.Row })...)
	}
	return rows, nil
}

func (b *batch) readPlain(ctx context.Context, sel Selection, read func(Result) error) error {
	return b.session.Script(ctx, []string{sel.SQL + b.lock}, read)
}

// readChecked also marks the IDs that an open transaction may be changing.
func (b *batch) readChecked(ctx context.Context, sel Selection, read func(Result) error) error {
	changing, err := b.ReadCommitted(ctx, b.session, b.Plan, sel, read)
	for _, i := range changing {
		b.uncacheable[i] = true
	}
	return err
}

func (b *batch) load(ctx context.Context) error {
	b.run = b.readChecked
	positions := b.Keys.admitted(b.ids)
	if err := b.probe(ctx, positions); err != nil {
		return err
	}
	if err := b.read(ctx, positions); err != nil {
		return err
	}
	return b.markValueless(ctx, positions)
}

// probe reads Plan.Probe, only to notice changes in progress.
func (b *batch) probe(ctx context.Context, positions []int) error {
	if b.Probe == "" || len(positions) == 0 {
		return nil
	}
	sel := b.byKey(positions, func(where Statement) Statement {
		return where.Between("SELECT "+b.Probe+", "+b.Keys.Columns()+b.From+" WHERE ", "")
	})
	return b.run(ctx, sel, func(r Result) error { return r.Each(func([]driver.Value) {}) })
}

func (b *batch) read(ctx context.Context, positions []int) error {
	switch {
	case len(positions) == 0:
		return nil
	case b.branches == 0:
		return b.build(ctx, b.byKey(positions, func(where Statement) Statement { return b.SelectWhere(b.filtered(where)) }), 0)
	case b.query != nil && !b.returnsKey:
		return b.readFound(ctx, positions)
	}
	return b.readBranches(ctx, positions)
}

// readFound looks the IDs up in the table first. That is for a query that has to be given the
// table's spelling of the key, or whose rows do not show which spelling matched.
func (b *batch) readFound(ctx context.Context, positions []int) error {
	stored, err := b.find(ctx, positions)
	if err != nil {
		return err
	}
	asStored := *b
	asStored.ids = stored
	return asStored.readBranches(ctx, slices.DeleteFunc(slices.Clone(positions), func(i int) bool { return stored[i] == nil }))
}

func (b *batch) readBranches(ctx context.Context, positions []int) error {
	for some := range slices.Chunk(positions, b.branches) {
		err := b.readUnion(ctx, some)
		if f := b.session.Classify(err); len(some) > 1 && (f.FromServer || f.TimedOut) && !f.Locked {
			err = b.readApart(ctx, some)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *batch) readUnion(ctx context.Context, positions []int) error {
	var sel Selection
	tags, limit := 0, b.session.ServerLimit
	if len(positions) == 1 && b.query != nil && (b.Rule.MaxRows == 0 || b.branches == 1) {
		owner := func([]driver.Value) (int, bool) { return positions[0], true }
		sel = Selection{SQL: b.Inline(b.queryFor(b.ids[positions[0]])), Positions: positions, Owner: owner}
	} else {
		sel, tags = b.byTag(positions, b.loadBranch(b.ids, b.pages)), 1
	}
	if len(positions) > 1 && b.unionLimit > 0 {
		sel.SQL, limit = b.WithTimeLimit(b.unionLimit, sel.SQL), b.unionLimit
	}
	b.session.slowest = 0
	err := b.build(ctx, sel, tags)
	// A query that ran until its time limit may lack rows. A function that waits can then
	// just return, and the server reports no error.
	if err == nil && b.query != nil && b.session.slowest >= limit.Truncate(time.Millisecond) {
		return errCutShort
	}
	return err
}

// readApart retries a failed statement one ID at a time, since any one ID may be the cause.
func (b *batch) readApart(ctx context.Context, positions []int) error {
	if b.unionLimit > 0 {
		return backend.ErrBulky
	}
	for _, i := range positions {
		err := b.readUnion(ctx, []int{i})
		if f := b.session.Classify(err); f.TimedOut || f.BadValue {
			b.results[i].Row = backend.Row{Err: backend.ErrRow}
		} else if err != nil {
			return err
		}
	}
	return nil
}

// build makes the results from a selection whose rows end in so many tags. After an error they are unfinished.
func (b *batch) build(ctx context.Context, sel Selection, tags int) error {
	return b.run(ctx, sel, func(r Result) error {
		l, err := b.newLayout(b.ownColumns(r, tags))
		if err != nil {
			return err
		}
		for _, i := range sel.Positions {
			b.results[i], b.parents[i] = value.Builder{}, nil
		}
		return sel.each(r, func(position int, row []driver.Value) { b.add(l, position, row[:len(row)-tags]) })
	})
}

// add puts one row into the result at a position.
func (b *batch) add(l *layout, position int, row []driver.Value) {
	result := &b.results[position]
	spells := func(n int, v driver.Value) bool { return string(b.Keys[n].AppendPart(nil, v)) == b.ids[position][n] }
	for n, i := range l.keyPlaces {
		if i >= 0 && !spells(n, row[i]) {
			l.Skip(result)
			return
		}
	}
	l.makeExact(row)
	l.Add(result, row)
	if b.query != nil {
		result.Valueless = false // a query's row does not show that the table has the ID
		return
	}
	parts := row[len(row)-len(b.Keys):]
	b.session.Identity.ReadOnly = b.session.Identity.ReadOnly || IsOn(row[len(row)-len(parts)-1])
	b.parents[position] = b.Parents.appendTags(b.parents[position], row[:len(row)-len(parts)-1], b.Rule.FilledByClient())
	for n := range b.Keys {
		b.uncacheable[position] = b.uncacheable[position] || (b.Keys[n].Folds && !spells(n, parts[n]))
	}
}
