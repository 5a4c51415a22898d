package mysql

import (
	"context"
	"database/sql/driver"
	"hash/maphash"
	"log/slog"
	"maps"
	"sync/atomic"
	"time"
)

// This file is how a load notices a change in progress without taking a lock.

const (
	// These set the isolation of the next transaction alone.
	nextReadsUncommitted = "SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED"
	nextReadsSnapshot    = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
	// readCommitted also takes back either of those.
	readCommitted = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"
)

// volatilityPause is the least time between two tests of whether a rule is volatile.
const volatilityPause = 10 * time.Second

// A selection is a SELECT of some IDs' rows.
type selection struct {
	sql string
	// positions has the IDs, and owner says which of them a row belongs to.
	positions []int
	owner     func(row []driver.Value) (position int, ok bool)
}

func (s *session) readOnce(ctx context.Context, sel selection, read func(result) error) error {
	return s.script(ctx, []string{sel.sql}, read)
}

// readTwice gives read the committed rows, and marks the IDs whose uncommitted rows differ from
// those. A lease would not keep their old rows out of the cache:
//
//	A: updates the row, deletes the key
//	B: misses, reads the last committed row, caches it
//	A: commits, and the old row lasts its whole TTL
func (b *batch) readTwice(ctx context.Context, sel selection, read func(result) error) error {
	if b.volatility.isProven.Load() {
		return b.run(ctx, []string{sel.sql}, read)
	}
	seed := maphash.MakeSeed()
	uncommitted, committed := newChecksums(seed, sel), newChecksums(seed, sel)
	err := b.run(ctx, []string{nextReadsUncommitted, sel.sql, sel.sql}, uncommitted.read, committed.tee(read))
	// A statement that opens no InnoDB table, as when all partitions are pruned, is no transaction
	// and leaves the isolation set. Only a row of the table itself proves otherwise.
	b.session.needsIsolationReset = err != nil || b.query != nil || b.table.view || len(uncommitted.sums) == 0

	if !uncommitted.isWhole && mayBeAboutRows(err) {
		b.markUncacheable(sel.positions)
		return b.run(ctx, []string{sel.sql}, read)
	}
	if err != nil {
		return err
	}
	changing := uncommitted.differences(committed)
	if changing != nil && b.mayBeVolatile() && b.volatility.claimTest() {
		b.testVolatility(ctx, sel)
	}
	if !b.volatility.isProven.Load() {
		b.markUncacheable(changing)
	}
	return nil
}

func (b *batch) markUncacheable(positions []int) {
	for _, i := range positions {
		b.uncacheable[i] = true
	}
}

// checksums sum up one result, in order, for each ID apart.
type checksums struct {
	selection
	hash maphash.Hash
	// sums goes by position.
	sums    map[int]uint64
	isWhole bool
}

// nobody is the position of the rows that belong to no ID.
const nobody = -1

func newChecksums(seed maphash.Seed, sel selection) *checksums {
	c := &checksums{selection: sel, sums: make(map[int]uint64, len(sel.positions))}
	c.hash.SetSeed(seed)
	return c
}

func (c *checksums) add(row []driver.Value) {
	position, ok := c.owner(row)
	if !ok {
		position = nobody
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

func (c *checksums) read(r result) error {
	err := r.each(c.add)
	c.isWhole = err == nil
	return err
}

// tee sums up the rows as read visits them.
func (c *checksums) tee(read func(result) error) func(result) error {
	return func(r result) error { return read(r.observedBy(c.add)) }
}

// differences returns the positions of the IDs whose rows differ.
func (c *checksums) differences(other *checksums) (positions []int) {
	if c.sums[nobody] != other.sums[nobody] {
		return c.positions
	}
	for _, i := range c.positions {
		if c.sums[i] != other.sums[i] {
			positions = append(positions, i)
		}
	}
	return positions
}

// A volatility says whether a rule's result differs from run to run, as with RAND(). Such a
// rule is read once, or it would never be cached.
type volatility struct {
	log      *slog.Logger
	isProven atomic.Bool
	// tested is when the last test began, or nil.
	tested atomic.Pointer[time.Time]
}

func (v *volatility) claimTest() bool {
	last := v.tested.Load()
	return (last == nil || time.Since(*last) >= volatilityPause) && v.tested.CompareAndSwap(last, new(time.Now()))
}

// testVolatility reads one snapshot, which no writer can change, three times. Twice would
// take NOW() for volatile whenever a second ends in between.
func (b *batch) testVolatility(ctx context.Context, sel selection) {
	seed := maphash.MakeSeed()
	first, second, third := newChecksums(seed, sel), newChecksums(seed, sel), newChecksums(seed, sel)
	err := b.session.script(ctx, []string{nextReadsSnapshot, "START TRANSACTION READ ONLY", sel.sql, sel.sql, sel.sql, "COMMIT"}, first.read, second.read, third.read)
	if err != nil {
		b.session.ready = false // its transaction may be open
		return
	}
	if !maps.Equal(first.sums, second.sums) && !maps.Equal(second.sums, third.sums) {
		b.volatility.isProven.Store(true)
		b.volatility.log.Warn("the rule's values differ from run to run, so a load cannot notice a change in progress; send DEL after COMMIT", "rule", b.rule.Name)
	}
}
