package backend

import (
	"context"
	"strconv"
)

// A QueueWriter writes the rows of a rule that writes behind. Redis can be restored from an
// old snapshot, so the database records which queued writes have been processed, that is,
// applied or rejected.
type QueueWriter interface {
	// Prepare creates the table for those records. A *RuleError says what an
	// administrator has to do instead. Unlike Bind, it may change the database.
	Prepare(ctx context.Context, budget Budget) error

	// Apply processes up to MaxWrite writes in order, and records them in the
	// transaction that changes their rows. A write that was processed before is not
	// applied again, and gets its earlier result. With every lock held,
	// Apply calls beforeCommit, and rolls back if that fails.
	//
	// Only a single write waits for a lock. A batch fails with ErrLocked, so that it does not
	// keep its other rows locked while it waits.
	//
	// Apply stops before the first write that has to wait for another queue. reasons has an
	// element for each write before that point: why it was rejected, or "".
	Apply(ctx context.Context, budget Budget, writes []QueuedWrite, mustWait MustWait, beforeCommit func() error) (reasons []string, err error)

	// Track records letters that are not Tracked, oldest first, so that later
	// writes of their keys supersede them.
	Track(ctx context.Context, budget Budget, letters []DeadLetter) error

	// Retryable reports, for each letter, whether it is the last processed write of its key.
	Retryable(ctx context.Context, budget Budget, letters []DeadLetter) ([]bool, error)
}

// MustWait reports whether the write at a position, whose result depends on a
// foreign key, has to wait for an earlier write in another queue. tables names the
// tables of that foreign key, without their schemas, or is nil if they are unknown.
type MustWait func(position int, tables []string) bool

// An Origin is the unique ID of a queued write. It stays valid even if Redis loses the queue or its clock goes back.
// Each writer has a random name, and numbers its writes from 1 in the order in which they are queued.
type Origin struct {
	Writer string
	Number uint64
}

func (o Origin) String() string { return o.Writer + "-" + strconv.FormatUint(o.Number, 10) }

// A QueuedWrite is an Upsert that a client has been told is accepted. Its ID is
// nil if no row can have the key.
type QueuedWrite struct {
	Upsert
	Key    string
	Origin Origin
	// RetryOf is the origin of the DeadLetter that the write repeats, or zero. The write
	// is rejected if another write of its key has been processed since that letter.
	RetryOf Origin
}

// A DeadLetter is a queued write that was rejected.
type DeadLetter struct {
	Key    string
	Origin Origin
}

// Tracked is false for a letter that was made without a record in the database.
// Its origin has the number 0.
func (l DeadLetter) Tracked() bool { return l.Origin.Number > 0 }
