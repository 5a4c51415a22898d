package mysql

import (
	"context"
	"database/sql/driver"
	"hash/maphash"
	"maps"
	"slices"
	"time"

	"levee/backend/sqlsource"
	"levee/config"
)

// This file is the sqlsource.Isolation: how a read notices a change in progress without taking a lock.

const (
	// These set the isolation of the next transaction alone.
	nextReadsUncommitted = "SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED"
	nextReadsSnapshot    = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
	// readCommitted also cancels either of those.
	readCommitted = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"
)

// volatilityPause is the least time between two tests of whether a rule is volatile.
const volatilityPause = 10 * time.Second

func (*dialect) ReadUncommitted(ctx context.Context, s *session, sql string, read func(sqlsource.Result) error) error {
	err := s.Script(ctx, []string{"SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED", sql, readCommitted}, read)
	if err != nil {
		s.Reusable = isRefusal(err) && s.Exec(ctx, readCommitted) == nil
	}
	return err
}

// ReadCommitted reads the rows under READ UNCOMMITTED and then under READ COMMITTED, in one round
// trip. An ID is changing if its rows differ between the two.
func (d *dialect) ReadCommitted(ctx context.Context, s *session, p *sqlsource.Plan, sel sqlsource.Selection, read func(sqlsource.Result) error) (changing []int, err error) {
	if d.isVolatile.Load() {
		return nil, s.Script(ctx, []string{sel.SQL}, read)
	}
	uncommitted, committed, hasReadUncommitted := checksums{}, checksums{}, false
	s.Cleanup = "" // the script sets the isolation level itself
	err = s.Script(ctx, []string{nextReadsUncommitted, sel.SQL, sel.SQL}, func(r sqlsource.Result) error {
		err := r.Each(uncommitted.adder(sel))
		hasReadUncommitted = err == nil
		return err
	}, func(r sqlsource.Result) error {
		r.Observe = committed.adder(sel)
		return read(r)
	})
	// A statement that opens no InnoDB table, as when all partitions are pruned, is no transaction
	// and leaves the isolation level set. Only a row of the table itself proves otherwise.
	if err != nil || p.Rule.Query != "" || p.Table.IsView || len(uncommitted) == 0 {
		s.Cleanup = readCommitted
	}

	if !hasReadUncommitted && mayBeAboutRows(err) {
		return sel.Positions, s.Script(ctx, []string{sel.SQL}, read)
	}
	if err != nil {
		return nil, err
	}
	for _, i := range sel.Positions {
		if uncommitted[i] != committed[i] || uncommitted[noOwner] != committed[noOwner] {
			changing = append(changing, i)
		}
	}
	if changing != nil && mayBeVolatile(p) && d.volatilityTests.Allow() && differsFromRunToRun(ctx, s, sel) {
		d.isVolatile.Store(true)
		s.Options().Log.Warn("the rule's values differ from run to run, so a load cannot notice a change in progress; send DEL after COMMIT", "rule", p.Rule.Name)
		return nil, nil
	}
	return changing, nil
}

// checksums has, by position, a checksum of each ID's rows in one result. The order of the rows counts.
type checksums map[int]uint64

// noOwner is the position of the rows that belong to no ID.
const noOwner = -1

var checksumSeed = maphash.MakeSeed()

// adder returns a function that takes the rows of sel's result.
func (sums checksums) adder(sel sqlsource.Selection) func(row []driver.Value) {
	var hash maphash.Hash
	hash.SetSeed(checksumSeed)
	return func(row []driver.Value) {
		position, ok := sel.Owner(row)
		if !ok {
			position = noOwner
		}
		hash.Reset()
		maphash.WriteComparable(&hash, sums[position])
		for _, v := range row {
			if text, isText := v.([]byte); isText {
				maphash.WriteComparable(&hash, len(text))
				_, _ = hash.Write(text)
			} else {
				maphash.WriteComparable(&hash, v == nil)
				maphash.WriteComparable(&hash, v)
			}
		}
		sums[position] = hash.Sum64()
	}
}

// mayBeVolatile reports whether a load can run an expression, such as RAND(). It is false for a
// strong rule, which leaves a row uncached whenever its two reads differ.
func mayBeVolatile(p *sqlsource.Plan) bool {
	hasGenerated := slices.ContainsFunc(p.Table.Columns, func(c sqlsource.Column) bool { return c.Generated })
	return p.Rule.Consistency != config.Strong && (p.Rule.Query+p.Rule.Where+p.Rule.OrderBy != "" || p.Table.IsView || hasGenerated)
}

// differsFromRunToRun reads one snapshot, which no writer can change, three times. Two reads would
// take NOW() for volatile whenever a second ends in between.
func differsFromRunToRun(ctx context.Context, s *session, sel sqlsource.Selection) bool {
	var runs []checksums
	read := func(r sqlsource.Result) error {
		runs = append(runs, checksums{})
		return r.Each(runs[len(runs)-1].adder(sel))
	}
	s.Cleanup = "" // the script sets the isolation level itself
	err := s.Script(ctx, []string{nextReadsSnapshot, "START TRANSACTION READ ONLY", sel.SQL, sel.SQL, sel.SQL, "COMMIT"}, read, read, read)
	s.Reusable = s.Reusable && err == nil // otherwise its transaction may be open
	return err == nil && !maps.Equal(runs[0], runs[1]) && !maps.Equal(runs[1], runs[2])
}
