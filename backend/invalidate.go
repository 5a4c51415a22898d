package backend

import (
	"context"
	"time"
)

// An Invalidator finds and removes what is cached of rows that have changed. A backlog parameter means the same as
// FillOptions.Backlog.
type Invalidator interface {
	// Invalidate deletes the keys that hold the Cache's type, and ends the leases and cached
	// absences of all. A key of another type is the application's own.
	Invalidate(ctx context.Context, db int, keys []string) error

	// Release ends the lease and the cached absence of each key, and leaves its value.
	Release(ctx context.Context, db int, keys []string) error

	// ScanKeys visits the keys, of any type, that start with prefix.
	ScanKeys(ctx context.Context, db int, prefix string, visit VisitKeys) error

	// ScanCached is ScanKeys that also finds, in the same scan, the keys that have a lease or a cached absence.
	ScanCached(ctx context.Context, db int, prefix string, visit VisitCached) error

	// Values reads those of the keys that hold the Cache's type and have no write in backlog.
	Values(ctx context.Context, db int, backlog string, keys []string) ([]CachedValue, error)

	// Recorded reports which of the values are on record as Levee's own fills.
	Recorded(ctx context.Context, db int, values []CachedValue) ([]bool, error)

	// Remove deletes each key that still holds the value, and has no write in backlog.
	// It returns the keys that it deleted. Only a string is compared.
	Remove(ctx context.Context, db int, backlog string, values []CachedValue) (removed []string, err error)
}

// VisitKeys takes one page of a scan, and the time that Redis took to return it.
type VisitKeys func(keys []string, took time.Duration) error

// VisitCached is VisitKeys for ScanCached. leased has the keys with a lease or a cached absence.
type VisitCached func(keys, leased []string, took time.Duration) error

// A CachedValue is a key and the string that it was seen to hold.
type CachedValue struct {
	Key   string
	Value []byte
	// IsPermanent is set if the key has no TTL, although every key that Levee fills has one.
	IsPermanent bool
}
