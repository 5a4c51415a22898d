package backend

import (
	"context"
	"time"
)

// A MissTracker gives leases to clients that know nothing of them. It counts each key's unanswered misses, takes
// every SET for the answer to one of them, and refuses a SET that may have been computed before a change:
//
//	A: misses, reads the old row
//	B: commits the new row, which deletes the key
//	A: SETs the old value, which then lasts its whole TTL
//
// Whatever ends a lease counts as a change. A miss is forgotten after config.MissMemory.
//
// In a cluster, a call may reach only some of its keys. It returns a result for each, and the zero
// result and an error for those that it has not reached.
type MissTracker interface {
	// TrackMisses answers each miss, and counts those that it tells to compute.
	TrackMisses(ctx context.Context, db int, opts MissOptions, misses []ClientMiss) ([]MissResult, error)

	// ReviewSets is called once the SETs have run. It deletes the values that may be old, shortens the life of
	// those that came too soon after a change, and adds jitter to the others.
	ReviewSets(ctx context.Context, db int, sets []ClientSet) ([]SetResult, error)

	// ScreenSets is called before the SETs run. A SET whose result is SetDropped must be neither sent nor reviewed.
	ScreenSets(ctx context.Context, db int, sets []ClientSet) ([]SetResult, error)

	// NeedScreening reports for which of the SETs ScreenSets would do anything. It changes no value and no count.
	NeedScreening(ctx context.Context, db int, sets []ClientSet) ([]bool, error)

	// CountMisses returns how many of a key's misses are unanswered, and how many of those came before a change.
	CountMisses(ctx context.Context, db int, key string) (unanswered, overtaken int, err error)

	// TTLs returns each key's remaining time, which is negative if it is missing or does not expire.
	TTLs(ctx context.Context, db int, keys []string) ([]time.Duration, error)
}

// MissOptions are a rule's settings for a MissTracker.
type MissOptions struct {
	// Wait is how long after the first miss the others wait for its SET.
	Wait time.Duration
	// Ahead is how long before its expiry a value is due for a refresh.
	Ahead time.Duration
}

// A ClientMiss is a read whose client will compute the value if it gets nil.
type ClientMiss struct {
	Key  string
	Mode MissMode
	// Connection identifies the client's connection among all instances. A read never waits for a miss of its own connection.
	Connection string
	// Recent is how much longer the last change of the key's tag is recent, or 0.
	Recent time.Duration
}

// MissMode is what a reader is prepared to do. The words are those of track_misses.lua.
type MissMode string

// The modes of a ClientMiss.
const (
	// MayWait waits if another reader is computing the value.
	MayWait MissMode = "wait"
	// CannotWait computes the value, unless the key has one by now.
	CannotWait MissMode = "now"
	// KeepsNil computes it even then.
	KeepsNil MissMode = "nil"
	// MayRefresh is CannotWait that also computes a value which is due, unless another reader does.
	MayRefresh MissMode = "refresh"
	// OnlyLooks asks whether MayWait would wait, and changes nothing.
	OnlyLooks MissMode = "look"
)

// A MissResult says what a reader gets. The zero value means nil, and that it is to compute the value.
type MissResult struct {
	// Value is nil unless the key has one now.
	Value    []byte
	MustWait bool
}

// A ClientSet is a value that a client stores.
type ClientSet struct {
	Key string
	// Digest is the value's SHA-1, in hexadecimal.
	Digest string
	// Connection is as in ClientMiss. A SET is dropped if its own connection's miss is overtaken, whatever the count says.
	Connection string
	Condition  SetCondition
	// MustBeSent is set if ScreenSets may neither drop it nor delete its key.
	MustBeSent bool
	// Jitter is the share of its TTL to add.
	Jitter float64
	// Recent is as in ClientMiss.
	Recent time.Duration
}

// SetCondition says whether a command surely stores its value. The words are those of client_sets.lua.
type SetCondition string

// The conditions of a ClientSet.
const (
	Always SetCondition = "always"
	// IfMissing is as SET NX. With no miss before it, it is a lock, and is left alone.
	IfMissing SetCondition = "nx"
	// Maybe is any other condition.
	Maybe SetCondition = "maybe"
)

// A SetResult says what has become of a ClientSet.
type SetResult struct {
	Outcome SetOutcome
	// Left is the life of a provisional value. The caller must call Retract after that long.
	Left time.Duration
}

// SetOutcome labels levee_client_sets_total.
type SetOutcome int

// The outcomes of a ClientSet, and their number.
const (
	// SetRelayed was no fill: it was a lock, or its condition failed.
	SetRelayed SetOutcome = iota
	SetStored
	SetProvisional
	SetDropped
	SetOutcomes
)

func (o SetOutcome) String() string {
	return [SetOutcomes]string{"relayed", "stored", "provisional", "dropped"}[o]
}
