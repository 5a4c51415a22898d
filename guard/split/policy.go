// Package split decides how a rule's misses are split, so that large or slow rows hold up only
// the reads that need them.
//
//	a client's misses → portions, each with a timeout of its own → statements → lanes
//
// A Policy learns from each statement's result:
//
//	it loads rows                      their size sets the size of portions and statements
//	it is given up as too large        for a while, expect large rows and merge no queries;
//	  or held up by one of its queries   its misses are tried again
//	it times out with several keys     each of them is loaded alone
//	it times out with one key          that key takes the slow lane
package split

import (
	"errors"
	"sync/atomic"
	"time"

	"levee/backend"
	"levee/guard/agenda"
)

const (
	// statementBytes is about the most that one statement loads, and one script then fills.
	statementBytes = 4 << 20
	// A portion is the misses that one timeout is enough for. It has about portionBytes or portionStatements.
	portionBytes, portionStatements = 16 << 20, 128
	// largeRow is the size that is assumed of a row that may be large.
	largeRow = 512 << 10
	// cautionTime is how long a Policy expects large rows after a statement was given up.
	cautionTime = 10 * time.Second
	// slowKeyTime is how long the keys of a statement that timed out are remembered.
	slowKeyTime = time.Minute
)

// A Lane says whether a key shares its statement, and on which connections it is loaded.
type Lane int

// The lanes.
const (
	// Shared puts the key in one statement with others.
	Shared Lane = iota
	// Alone gives it a statement of its own.
	Alone
	// Slow gives it a statement of its own, on one of the few connections for slow work.
	Slow
)

// A Policy splits the misses of one rule. It is safe for concurrent use.
type Policy struct {
	shape backend.Shape
	// rowSize estimates the bytes of a row. It rises at once and falls slowly, and is 0 until a row has been seen.
	rowSize atomic.Int64
	// cautiousUntil is in Unix nanoseconds.
	cautiousUntil atomic.Int64
	// suspects has the keys of statements that timed out, and slow those that timed out by themselves.
	suspects, slow *agenda.Agenda
}

// NewPolicy returns the Policy of a rule that has loaded nothing yet.
func NewPolicy(shape backend.Shape) *Policy {
	return &Policy{shape: shape, suspects: agenda.New(agenda.Small), slow: agenda.New(agenda.Small)}
}

// Portion returns how many keys can be loaded well within the timeout.
func (p *Policy) Portion() int {
	perStatement := p.shape.MaxLoad
	if p.shape.MergesQueries {
		perStatement = 1 // each key costs the database a query all the same
	}
	return min(portionStatements*perStatement, p.rowsIn(portionBytes))
}

// KeysPerStatement returns the most keys that one statement is to load.
func (p *Policy) KeysPerStatement() int {
	if p.shape.MergesQueries && p.isCautious() {
		return 1
	}
	return min(p.shape.MaxLoad, p.rowsIn(statementBytes))
}

// GiveUpAt returns the bytes at which to give up a statement for the given number of keys, or 0 for never.
func (p *Policy) GiveUpAt(keys int) int {
	if keys == 1 || (keys <= statementBytes/largeRow && !p.shape.MergesQueries) {
		return 0
	}
	return 3 * statementBytes
}

// LaneOf returns Shared for every key but those of statements that have lately timed out.
func (p *Policy) LaneOf(key string) Lane {
	switch now := time.Now(); {
	case p.slow.Pending([]byte(key), now):
		return Slow
	case p.suspects.Pending([]byte(key), now):
		return Alone
	}
	return Shared
}

// NoteRows updates the estimated row size from the rows of any load.
func (p *Policy) NoteRows(rows []backend.Row) {
	total, found := 0, 0
	for _, row := range rows {
		if row.Found {
			total, found = total+len(row.Value), found+1
		}
	}
	if found > 0 {
		p.rowSize.Store(max(1, int64(total/found), p.rowSize.Load()/2))
	}
}

// NoteResult learns from a statement for misses, given its keys and its error or nil.
func (p *Policy) NoteResult(keys []string, err error) {
	switch {
	case errors.Is(err, backend.ErrBulky):
		p.cautiousUntil.Store(time.Now().Add(cautionTime).UnixNano())
	case errors.Is(err, backend.ErrSlow) && len(keys) == 1:
		p.slow.Set([]byte(keys[0]), slowKeyTime)
	case errors.Is(err, backend.ErrSlow):
		for _, key := range keys {
			p.suspects.Set([]byte(key), slowKeyTime)
		}
	case err == nil && len(keys) == 1 && p.LaneOf(keys[0]) != Shared:
		p.slow.Set([]byte(keys[0]), 0)
		p.suspects.Set([]byte(keys[0]), 0)
	}
}

func (p *Policy) isCautious() bool { return time.Now().UnixNano() < p.cautiousUntil.Load() }

// rowsIn returns how many rows fit into the given bytes, but at least one.
func (p *Policy) rowsIn(bytes int) int {
	size := int(p.rowSize.Load())
	if (size == 0 && p.shape.MayBeLarge) || p.isCautious() {
		size = max(size, largeRow)
	}
	return max(1, bytes/max(1, size))
}
