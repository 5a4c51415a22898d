package backend

import (
	"context"
	"errors"
	"time"
)

// EntryVersion is the format of the entries that this release writes and reads.
const EntryVersion = "1"

// BacklogKeptTime is how long a rule's definition keeps a backlog, and its own entries there, after it last used the
// backlog.
const BacklogKeptTime = 5 * time.Second

// The reasons for which nothing is queued.
var (
	ErrBacklogFull = errors.New("too many writes are waiting for the database, or were rejected by it; see max_backlog")
	ErrNoLetter    = errors.New("no such dead letter")
	ErrSuperseded  = errors.New("a later write of the key has superseded the letter")
	ErrOtherTarget = errors.New("a rule of this name with another table or key is running, or has writes waiting; give this one a name of its own")
)

// ErrDrainLost means that another instance may have taken the batch.
var ErrDrainLost = errors.New("another instance has taken over the backlog")

// A Backlog is one rule's writes that wait for the database, and its dead letters:
// those that the database rejected. Any instance appends, and one at a time drains.
//
// A backlog belongs to one config.Identity.Target. Append and Retry fail with ErrOtherTarget for any other target, until
// the backlog is empty and its present target has not used it for BacklogKeptTime.
//
// All definitions of the rule that have the same target share the backlog, which keeps the order of a key's writes. Each
// takes its own entries, and those of a definition that has called neither Append nor Take for BacklogKeptTime.
type Backlog interface {
	// Append caches the entries' values and queues them, all or none. It reads only
	// the Key and the Value of each.
	Append(ctx context.Context, options AppendOptions, entries []BacklogEntry) error

	// Pending returns the value of each key's last pending write, or nil.
	Pending(ctx context.Context, keys []string) ([][]byte, error)

	// Poll returns the backlog's state, and keeps an idle backlog from passing to another target. It costs Redis much
	// less than Take.
	Poll(ctx context.Context) (BacklogState, error)

	// Take claims the right to drain for the duration hold, and returns up to n entries. It works when Redis is full.
	Take(ctx context.Context, n int, hold time.Duration, peers []BacklogID) (BacklogBatch, error)

	// Leave lets another target or definition have the backlog at once, unless writes are waiting.
	Leave(ctx context.Context) error

	// Keep extends a claim. It fails with ErrDrainLost if the claim has ever lapsed, as does Acknowledge.
	Keep(ctx context.Context, claim DrainClaim) error

	// Acknowledge removes the batch's first entries, one for each of reasons. Those
	// whose reason is not empty become dead letters. The next entry is left to wait.
	Acknowledge(ctx context.Context, batch BacklogBatch, reasons []string) error

	// Dead returns up to n dead letters: from the given ID on, after it if "(" comes
	// first, or from the first letter if it is "-".
	Dead(ctx context.Context, from string, n int) ([]BacklogEntry, error)

	// Retry moves a dead letter back into the queue, unless a write of its key is waiting.
	Retry(ctx context.Context, options AppendOptions, letter BacklogEntry) error

	// Discard deletes a dead letter.
	Discard(ctx context.Context, id string) error
}

// A BacklogState counts the pending writes and the dead letters.
type BacklogState struct {
	Length, Dead int
	// IsOwn is false if the backlog may have gone to another target, or to none.
	IsOwn bool
}

// A BacklogID names the Backlog of a rule.
type BacklogID struct {
	DB   int
	Rule string
}

// AppendOptions say how writes are queued.
type AppendOptions struct {
	// Limit is the most writes that may wait, and the most dead letters.
	Limit int
	// TTL is the lifetime of the cached values.
	TTL time.Duration
	// Peers are the other rules' backlogs. The writes are ordered after all of theirs.
	Peers []BacklogID
}

// A BacklogEntry is one write in a Backlog: a queued write or a dead letter.
type BacklogEntry struct {
	ID, Version string
	Key, Value  string
	Origin      Origin
	Order       WriteOrder
	// RetryOf is the origin of the dead letter that the write repeats, or zero.
	RetryOf Origin
	// Reason is why the database rejected it, or empty.
	Reason string
}

// A WriteOrder places a write among those of all backlogs: somewhere from Earliest to Latest. The two differ only for an
// entry that has no order field.
type WriteOrder struct{ Earliest, Latest int64 }

// Before reports whether o was surely queued before other.
func (o WriteOrder) Before(other WriteOrder) bool { return o.Latest < other.Earliest }

// A BacklogBatch is the oldest entries of a Backlog, taken for draining, and the backlog's state at that moment.
type BacklogBatch struct {
	// Length and Dead count all the queued and the dead entries. Age is the oldest's.
	Length, Dead int
	Age          time.Duration
	// OtherTarget is set while the backlog belongs to another target, and Shared while other definitions use it.
	OtherTarget, Shared bool

	// If another instance is draining, Entries is empty and the fields below mean nothing.
	Claim   DrainClaim
	Entries []BacklogEntry
	// Heads has the first entry of each peer, as it was when Entries were read.
	Heads []BacklogHead
}

// A DrainClaim is the right to apply one BacklogBatch. Only its Backlog reads it.
type DrainClaim struct {
	Token string
	Hold  time.Duration
}

// A BacklogHead is the first entry of a backlog.
type BacklogHead struct {
	// ID is empty if the backlog is.
	ID    string
	Order WriteOrder
	// Waits is set if the entry has been left to wait for another backlog.
	Waits bool
}
