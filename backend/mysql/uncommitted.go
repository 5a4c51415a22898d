package mysql

import (
	"context"
	"database/sql/driver"
	"hash/maphash"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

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

func (*dialect) ReadUncommitted(ctx context.Context, s *session, work func() error) error {
	s.Reusable = false
	if err := s.Exec(ctx, "SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED"); err != nil {
		return err
	}
	err := work()
	if err == nil || isRefusal(err) {
		if err := s.Exec(ctx, readCommitted); err != nil {
			return err
		}
		s.Reusable = true
	}
	return err
}

// ReadCommitted reads the rows under READ UNCOMMITTED and then under READ COMMITTED, in one round
// trip. An ID is changing if its rows differ between the two.
func (d *dialect) ReadCommitted(ctx context.Context, s *session, p *sqlsource.Plan, sel sqlsource.Selection, read func(sqlsource.Result) error) (changing []int, err error) {
	if d.volatility.isProven.Load() {
		return nil, sel.Run(ctx, s, []string{sel.SQL}, read)
	}
	seed := maphash.MakeSeed()
	uncommitted, committed := newChecksums(seed, sel), newChecksums(seed, sel)
	s.Cleanup = "" // the script sets the isolation level itself
	err = sel.Run(ctx, s, []string{nextReadsUncommitted, sel.SQL, sel.SQL}, uncommitted.read, committed.tee(read))
	// A statement that opens no InnoDB table, as when all partitions are pruned, is no transaction
	// and leaves the isolation level set. Only a row of the table itself proves otherwise.
	if err != nil || p.Rule.Query != "" || p.Table.IsView || len(uncommitted.sums) == 0 {
		s.Cleanup = readCommitted
	}

	if !uncommitted.isWhole && mayBeAboutRows(err) {
		return sel.Positions, sel.Run(ctx, s, []string{sel.SQL}, read)
	}
	if err != nil {
		return nil, err
	}
	changing = uncommitted.differences(committed)
	if changing != nil && mayBeVolatile(p) && d.volatility.tests.Allow() {
		d.volatility.test(ctx, s, p.Rule, sel)
	}
	if d.volatility.isProven.Load() {
		return nil, nil
	}
	return changing, nil
}

// checksums has a checksum of each ID's rows in one result. The order of the rows counts.
type checksums struct {
	sqlsource.Selection
	hash maphash.Hash
	// sums is keyed by position. isWhole is set once read has seen every row.
	sums    map[int]uint64
	isWhole bool
}

// noOwner is the position of the rows that belong to no ID.
const noOwner = -1

func newChecksums(seed maphash.Seed, sel sqlsource.Selection) *checksums {
	c := &checksums{Selection: sel, sums: make(map[int]uint64, len(sel.Positions))}
	c.hash.SetSeed(seed)
	return c
}

func (c *checksums) add(row []driver.Value) {
	position, ok := c.Owner(row)
	if !ok {
		position = noOwner
	}
	c.hash.Reset()
	maphash.WriteComparable(&c.hash, c.sums[position])
	for _, v := range row {
		if text, isText := v.([]byte); isText {
			maphash.WriteComparable(&c.hash, len(text))
			_, _ = c.hash.Write(text)
		} else {
			maphash.WriteComparable(&c.hash, v == nil)
			maphash.WriteComparable(&c.hash, v)
		}
	}
	c.sums[position] = c.hash.Sum64()
}

func (c *checksums) read(r sqlsource.Result) error {
	err := r.Each(c.add)
	c.isWhole = err == nil
	return err
}

// tee sums up the rows as read visits them.
func (c *checksums) tee(read func(sqlsource.Result) error) func(sqlsource.Result) error {
	return func(r sqlsource.Result) error { return read(r.ObservedBy(c.add)) }
}

// differences returns the positions of the IDs whose rows differ.
func (c *checksums) differences(other *checksums) (positions []int) {
	if c.sums[noOwner] != other.sums[noOwner] {
		return c.Positions
	}
	for _, i := range c.Positions {
		if c.sums[i] != other.sums[i] {
			positions = append(positions, i)
		}
	}
	return positions
}

// A volatility says whether a rule's result differs from run to run, as with RAND(). Such a
// rule is read once, or it would never be cached.
type volatility struct {
	isProven atomic.Bool
	tests    *rate.Limiter
}

func newVolatility() volatility {
	return volatility{tests: rate.NewLimiter(rate.Every(volatilityPause), 1)}
}

// mayBeVolatile reports whether a load can run an expression, such as RAND(). It is false for a
// strong rule, which leaves a row uncached whenever its two reads differ.
func mayBeVolatile(p *sqlsource.Plan) bool {
	hasGenerated := slices.ContainsFunc(p.Table.Columns, func(c sqlsource.Column) bool { return c.Generated })
	return p.Rule.Consistency != config.Strong && (p.Rule.Query+p.Rule.Where+p.Rule.OrderBy != "" || p.Table.IsView || hasGenerated)
}

// test reads one snapshot, which no writer can change, three times. Two reads would
// take NOW() for volatile whenever a second ends in between.
func (v *volatility) test(ctx context.Context, s *session, rule *config.Rule, sel sqlsource.Selection) {
	seed := maphash.MakeSeed()
	first, second, third := newChecksums(seed, sel), newChecksums(seed, sel), newChecksums(seed, sel)
	s.Cleanup = "" // the script sets the isolation level itself
	err := s.Script(ctx, []string{nextReadsSnapshot, "START TRANSACTION READ ONLY", sel.SQL, sel.SQL, sel.SQL, "COMMIT"}, first.read, second.read, third.read)
	if err != nil {
		s.Reusable = false // its transaction may be open
		return
	}
	if !maps.Equal(first.sums, second.sums) && !maps.Equal(second.sums, third.sums) {
		v.isProven.Store(true)
		s.Options().Log.Warn("the rule's values differ from run to run, so a load cannot notice a change in progress; send DEL after COMMIT", "rule", rule.Name)
	}
}
