package backend

import (
	"context"
	"errors"
	"log/slog"

	"levee/config"
)

// A Feed reports a database's changes in the order of their commits. It reads them from a log,
// such as MySQL's binlog or PostgreSQL's WAL.
type Feed interface {
	// End returns the position after every change that is visible now.
	End(ctx context.Context, budget Budget) (Position, error)

	// Follow streams the changes to the rules' rows, on a connection of its own. It starts at from,
	// or at the end if from is nil. It never skips a change in silence: if it cannot start at from,
	// it fails with ErrGap. It fails with a *FeedError if trying again will not help. The stream
	// draws on budget until it is closed.
	Follow(ctx context.Context, budget Budget, rules []config.Rule, from Position) (Stream, error)

	// CanRewind reports whether Follow is worth trying at a position that an open stream has
	// passed. If not, an instance that needs earlier changes keeps its stream, and sweeps instead.
	CanRewind() bool

	// Coverage returns what a stream would show of a rule, without opening one. It fails if Follow would.
	Coverage(ctx context.Context, budget Budget, rule config.Rule) (Coverage, error)

	// ParsePosition reads the JSON of a Position.
	ParsePosition(text []byte) (Position, error)
}

// ErrGap means that the log no longer has a position: it was purged or reset, or
// the server has restarted or been replaced.
var ErrGap = errors.New("the log does not go on from the last known position")

// ErrOutdated means that a stream has to be opened again, because a table or a
// setting of the server has changed.
var ErrOutdated = errors.New("the schema or the server's settings have changed")

// A FeedError says why the log cannot be followed or is incomplete, and what to do about it.
type FeedError struct {
	Reason, Fix string
}

func (e *FeedError) Error() string { return e.Reason + "; " + e.Fix }

// Coverage says which changes to one rule's rows a stream can see, and lists those that it cannot.
type Coverage struct {
	// Watched is a digest of the server and of the rule's tables, as the stream knows them.
	Watched string
	// MissedChanges has every reason why the stream may miss a change to the rule's values.
	// Without any, the log is complete for the rule.
	MissedChanges []*FeedError
	// HasInserts is set if the log is complete, and gives the ID of every new row.
	HasInserts bool
	// Sweeps has the changes that the log shows, but for which the whole rule is swept, and how to spare that.
	Sweeps []*FeedError
	// TagScheme is a digest of the foreign keys whose cascades are reported as Tags. It is empty if there are none.
	TagScheme string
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
	// Coverage takes the index of a rule among those given to Follow.
	Coverage(rule int) Coverage
	// Recheck looks for changes that cause no event. It reports whether rows have changed without
	// being logged, since the stream began or the last call. It fails with ErrOutdated if a
	// Coverage may no longer hold. One goroutine calls it, every few seconds.
	Recheck(ctx context.Context, budget Budget) (unlogged bool, err error)
	// Events is closed when the stream ends. Err then says why.
	Events() <-chan Event
	Err() error
	Close()
}

// An Event is one entry of the log. Its changes may not be visible to readers of the database yet.
type Event struct {
	Changes []Change
	// Reached is the position after the event. Resumable is set if a stream can start
	// there, which it cannot within a transaction.
	Reached   Position
	Resumable bool
}

// A Change is what an event means for one rule.
type Change struct {
	Rule int
	// IDs lists the IDs whose values have changed. Present lists the ones among them that have
	// a new row in the rule's table. No ID here, or from a Lookup, has a page number.
	IDs, Present []ID
	// Lookups find more such IDs.
	Lookups []Lookup
	// Tags stand for parent rows whose change may have cascaded. It reaches the values whose Rows had any of them.
	Tags []string
	// Unmapped is set for a change that cannot be mapped to IDs, and says why any value may have changed. Inserts is set
	// if the rule's table may also have new rows.
	Unmapped string
	Inserts  bool
	// Suspected is set if the Unmapped change probably left the rule's tables alone, but
	// that cannot be proved.
	Suspected bool
}

// A Lookup asks the database which IDs a changed row reaches.
type Lookup func(ctx context.Context, budget Budget) ([]ID, error)

// A Position is a place in one server's log. Only its Feed knows what it is made of.
// It can be saved as JSON, which Feed.ParsePosition reads.
type Position interface {
	// SameLog reports whether other is from the same server, with no restart in between.
	SameLog(other Position) bool
	// Before reports whether this comes before other, which must be of the same log.
	Before(other Position) bool
	// Attrs describes the place, for a line in Levee's own log.
	Attrs() []slog.Attr
}
