package postgres

import (
	"context"
	"database/sql/driver"
	"slices"
	"time"

	"levee/backend/sqlsource"
)

// This file is the sqlsource.Isolation: how a read notices a change in progress without taking a lock.
// PostgreSQL has no dirty reads, so it goes by the marks that a writer leaves.

// maxWriterWait is how long a load waits for the transactions that are writing its tables.
const maxWriterWait = 50 * time.Millisecond

// ReadCommitted reads the rows again once their tables' writers have ended. If those take too long, the IDs are
// changing. Most rows of a plain table show by themselves that they have no writer.
func (d *dialect) ReadCommitted(ctx context.Context, s *session, p *sqlsource.Plan, sel sqlsource.Selection, read func(sqlsource.Result) error) (changing []int, err error) {
	changing = sel.Positions
	if d.table.showsWriters && p.IsUnique && sel.Match.SQL != "" && readsOnlyItsRows(p) {
		if changing, err = readMarkedRows(ctx, s, p, sel, read); err != nil || len(changing) == 0 {
			return nil, err
		}
	}
	var locks, tables []record
	if err := s.Script(ctx, []string{writeLocksSQL, sel.SQL, ownTablesSQL}, collect(&locks), read, collect(&tables)); err != nil {
		return nil, err
	}
	writers := writersOf(locks, sqlsource.Map(tables, func(rec record) string { return rec["relation"] })...)
	if writers == nil {
		return nil, nil
	}
	if d.db.slowWriters.hasAny(writers) {
		return changing, nil
	}
	left, err := awaitWriters(ctx, s, writers, maxWriterWait)
	if err != nil || left != nil {
		d.db.slowWriters.add(left)
		return changing, err
	}
	return nil, s.Script(ctx, []string{sel.SQL}, read)
}

// readsOnlyItsRows reports whether a value depends on nothing but the table's row with its ID.
func readsOnlyItsRows(p *sqlsource.Plan) bool {
	isFunction := func(c sqlsource.Call) bool {
		return !slices.Contains([]string{"AND", "OR", "NOT", "IN"}, c.Function.Keyword)
	}
	return p.Rule.Query == "" && !slices.ContainsFunc(p.Facts.Calls, isFunction)
}

// hasNoWriterSQL admits a row whose xmax shows that no open transaction has updated or deleted it. xmax may also
// be left over from a lock or a rollback. That is harmless if it is too high to be the number of a group of
// transactions, and is the row's own creator or older than every open one.
const hasNoWriterSQL = "(xmax = 0 OR mxid_age(xmax) <= 0 AND (xmax = xmin OR age(xmax) > age(pg_snapshot_xmin(pg_current_snapshot())::xid)))"

// readMarkedRows reads the rows, and returns the IDs that may have a writer. Those include the IDs without a
// row, which someone may be inserting. The probe needs a snapshot before the load's:
//
//	A: updates the row, deletes the key
//	B: misses, takes a snapshot that has the old row
//	A: commits
//	B: finds no writer, caches the old row
func readMarkedRows(ctx context.Context, s *session, p *sqlsource.Plan, sel sqlsource.Selection, read func(sqlsource.Result) error) (uncertain []int, err error) {
	probe := p.Inline(sel.Match.Between("SELECT "+p.Keys.Columns()+p.From+" WHERE ", " AND "+hasNoWriterSQL))
	hasNoWriter := make(map[int]bool, len(sel.Positions))
	err = s.Script(ctx, []string{probe, sel.SQL}, func(r sqlsource.Result) error {
		return r.Each(func(row []driver.Value) {
			if position, ok := sel.Owner(row); ok {
				hasNoWriter[position] = true
			}
		})
	}, read)
	return slices.DeleteFunc(slices.Clone(sel.Positions), func(position int) bool { return hasNoWriter[position] }), err
}
