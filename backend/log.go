package backend

import (
	"context"
	"errors"
	"log/slog"

	"levee/config"
)

// A Log is a Database that can report its changes.
type Log interface {
	// End returns the position after every change that is visible now.
	End(ctx context.Context, budget Budget) (Position, error)

	// Follow streams the changes to the rules' rows, on a connection of its own.
	// It starts at from, or at the end if that is nil. It fails
	// with a *LogError or ErrGap if trying again will not help. The stream draws on
	// budget until it is closed.
	Follow(ctx context.Context, budget Budget, rules []config.Rule, from Position) (Stream, error)

	// Coverage returns what a stream would show of a rule, without opening one.
	Coverage(ctx context.Context, budget Budget, rule config.Rule) (Coverage, error)

	// ParsePosition reads the JSON of a Position, also as an earlier release saved it.
	ParsePosition(text []byte) (Position, error)
}

// ErrGap means that the log no longer has a position: it was purged or reset, or
// the server has restarted or is another.
var ErrGap = errors.New("the binlog does not go on from the last known position")

// ErrOutdated means that a stream has to be opened again, because a table or a
// setting of the server has changed.
var ErrOutdated = errors.New("the schema or the server's settings have changed")

// A LogError says why the log cannot be followed or is incomplete, and what to do about it.
type LogError struct {
	Reason, Fix string
}

func (e *LogError) Error() string { return e.Reason + "; " + e.Fix }

// Coverage is what a stream shows of one rule.
type Coverage struct {
	// Watched is a digest of the server and of the rule's tables, as the stream knows them.
	Watched string
	// MissedChanges has every reason why the stream may miss a change to the rule's values.
	// Without any, the log is complete for the rule.
	MissedChanges []*LogError
	// HasInserts is set if the log is complete, and gives the ID of every new row.
	HasInserts bool
}

// Err returns the MissedChanges as one error, or nil.
func (c Coverage) Err() error {
	var reasons []error
	for _, reason := range c.MissedChanges {
		reasons = append(reasons, reason)
	}
	return errors.Join(reasons...)
}

// A Stream is an open log.
type Stream interface {
	// Start returns where the stream began.
	Start() Position
	// Coverage takes the number of a rule.
	Coverage(rule int) Coverage
	// Recheck looks for what no event tells of. It reports whether rows have changed without
	// being logged, since the stream began or the last call. It fails with ErrOutdated if a
	// Coverage may no longer hold. One goroutine calls it, every few seconds.
	Recheck(ctx context.Context, budget Budget) (unlogged bool, err error)
	// Events is closed when the stream ends. Err then says why.
	Events() <-chan Event
	Err() error
	Close()
}

// An Event is a step along the log. Its changes may not be visible yet.
type Event struct {
	Changes []Change
	// Reached is the position after the event, and Resumable whether a stream
	// can start there.
	Reached   Position
	Resumable bool
}

// A Change is what an event means for one rule.
type Change struct {
	Rule int
	// IDs are those whose value has changed, and Present those of them that now
	// have a row in the rule's table. Like those of a Lookup, they have no page.
	IDs, Present []ID
	// Lookups find more such IDs.
	Lookups []Lookup
	// Unmapped says why any value may have changed, or is empty. Inserts is set
	// if the rule's table may also have new rows.
	Unmapped string
	Inserts  bool
	// Suspected is set if nothing shows that the Unmapped change has touched the rule's tables,
	// but nothing rules that out.
	Suspected bool
}

// A Lookup asks the database which IDs a changed row reaches.
type Lookup func(ctx context.Context, budget Budget) ([]ID, error)

// A Position is a place in one server's log. Only its Log knows what it is made of.
// It can be saved as JSON, which Log.ParsePosition reads.
type Position interface {
	// SameLog reports whether other is of the same run of the same server.
	SameLog(other Position) bool
	// Before reports whether this comes before other, which must be of the same log.
	Before(other Position) bool
	// Attrs describes the place, for a line in Levee's own log.
	Attrs() []slog.Attr
}
