package backend

import (
	"context"
	"time"
)

// An Inspector reads keys, and changes nothing.
type Inspector interface {
	// Describe reads all that is known of one key.
	Describe(ctx context.Context, db int, key string) (KeyState, error)

	// Snapshots returns one Snapshot per key. It needs no right to run scripts.
	Snapshots(ctx context.Context, db int, keys []string) ([]Snapshot, error)
}

// A KeyState is what Redis holds for a guarded key.
type KeyState struct {
	// Value is nil unless the key holds a string.
	Value []byte
	// TTL is negative for a key that is missing or does not expire.
	TTL    time.Duration
	Exists bool
	// These say for how much longer a lease is held, an absence is cached, and fills are provisional.
	Lease, Absence, Provisional time.Duration
	// Fresh is the time until Levee's last fill is stale, if Recorded is set.
	Fresh    time.Duration
	Recorded bool
}

// A Snapshot is a key's string and its expiry, at one moment.
type Snapshot struct {
	// Value is nil if the key held no string, or its expiry moved while it was read.
	Value []byte
	// Expires is in ms since the epoch, and negative for a key that does not expire.
	Expires int
}
