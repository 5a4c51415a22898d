package backend

import (
	"context"
	"time"
)

// ProvisionalTime is how long after a delete a fill is only provisional, in case the
// application has yet to change the row.
const ProvisionalTime = 2 * time.Second

// A Leaser lets one load at a time fill a key, and refuses the fill if the key was written during the load.
//
// In a cluster, a call may reach only some of its keys. For each of the others, Lease answers Unleased and
// the error, Due that it is not due yet, and Fill that it is not accepted. Due and Fill return the error.
type Leaser interface {
	// NewToken returns a lease token, which is valid only until the next failover, because a failover may bring back a
	// lease that a write had voided.
	NewToken() string

	// Lease answers each request. A lease that it gives carries token, and ends after ttl.
	Lease(ctx context.Context, db int, token string, ttl time.Duration, requests []LeaseRequest) ([]LeaseResult, error)

	// Due returns, per key, zero if it is due. Otherwise it returns the time until
	// it may be, which is negative if the value is a client's.
	Due(ctx context.Context, db int, r RefreshQuery) ([]time.Duration, error)

	// Adopt records each client's value as a stale fill of Levee's, if its key still holds it, and returns those keys. A
	// value that is written later counts as the client's again.
	Adopt(ctx context.Context, db int, values []CachedValue) (adopted []string, err error)

	// Fill caches each result unless its key was written since the lease was taken:
	//
	//	A: misses, reads the old row
	//	B: commits the new row, deletes the key
	//	A: stores the old row, which then lasts its whole TTL
	//
	// If the same lease is given twice, only one fill is stored. There is a result for each fill, also with an error.
	Fill(ctx context.Context, db int, freshness FillOptions, fills []Fill) ([]FillResult, error)

	// Void ends the lease and the cached absence of each key. With an error, it
	// reports which keys it may have failed for.
	Void(ctx context.Context, db int, writes []KeyWrite) (failed []bool, err error)
	// ShardOf returns the same number for keys that are on the same server.
	ShardOf(key string) int
}

// LeaseMode is why a caller wants to load a key.
type LeaseMode string

// The purposes of a load.
const (
	// ToFill takes the lease on a missing key.
	ToFill LeaseMode = "fill"
	// ToServe takes no lease, and ignores any value: the load will not be cached.
	ToServe LeaseMode = "serve"
	// Offline is ToServe while Redis is unavailable. It is never sent to Redis.
	Offline LeaseMode = "offline"
)

// A LeaseRequest asks whether a key may be loaded, and for its lease if the load is to be cached.
type LeaseRequest struct {
	Key  string
	Mode LeaseMode
	// Found is set if the table is known to have the ID. That overrules a cached absence of the kind Absent.
	Found bool
}

// A LeaseResult is the answer to a LeaseRequest.
type LeaseResult struct {
	Status LeaseStatus
	// Value is set if the status is Present.
	Value []byte
	// HeldUntil is set if the status is Held. It is by the cache's clock, and good only
	// for telling one lease from the next.
	HeldUntil int64
	// Err is set if the status is Unleased because the key's server has failed.
	Err error
}

// LeaseStatus says whether a key may be loaded, and if not, why. The numbers are
// those of lease.lua.
type LeaseStatus int

// The statuses of a LeaseRequest.
const (
	// Leased means that the caller holds the lease, and must pass it to Fill.
	Leased LeaseStatus = iota
	// Unleased means that the caller may load the row, but not cache it.
	Unleased
	// Held means that another load has the lease.
	Held
	// Absent means that an absence is cached, because the table lacked the ID.
	Absent
	// Valueless means that an absence is cached, though the table had the ID.
	Valueless
	// NotString means that a client has put another type under the key.
	NotString
	// Present means that the key has a value.
	Present
)

// A Fill ends a lease, and caches the result of its load.
type Fill struct {
	Key   string
	Token string
	Kind  FillKind
	Value []byte
	// TTL is that of the value, or of the absence.
	TTL time.Duration
}

// FillKind is what a load has to cache. The numbers are those of fill.lua.
type FillKind int

// The kinds of Fill.
const (
	// FillNothing leaves the key as it is: the load failed, or the row is being changed.
	FillNothing FillKind = iota
	// FillRow caches a value.
	FillRow
	// FillNoRow caches the absence of an ID that the table lacks.
	FillNoRow
	// FillNoValue caches an absence, though the table has the ID.
	FillNoValue
)

// A FillResult says what became of a Fill.
type FillResult struct {
	// Accepted is false if the key was written during the load, or the kind was
	// FillNothing.
	Accepted bool
	// Provisional is what is left of ProvisionalTime. The caller must call Retract after that long, to be sure that the
	// fill is gone. It is all of ProvisionalTime if Redis did not answer.
	Provisional time.Duration
}

// FillOptions says how long a rule's values are served, and whether they are recorded.
type FillOptions struct {
	// Stale is how long a value is served past its TTL, or config.Forever.
	Stale time.Duration
	// Recorded is set if Levee must store a digest of each fill: to refresh only its own values, or because nothing else
	// tells them from the application's own data. The fills of a rule that serves stale values are always recorded.
	Recorded bool
	// Backlog is the rule's name if it writes behind, and otherwise empty. A key
	// with a pending write is not filled.
	Backlog string
}

// A RefreshQuery asks which keys need a load: those that are missing, and those that
// hold Levee's own fill and are stale or nearly so.
type RefreshQuery struct {
	Keys []string
	// Stale is as in FillOptions.
	Stale time.Duration
	// Ahead is how long before it goes stale a value becomes due for a refresh.
	Ahead time.Duration
	// Token, unless it is empty, is used to lease the due keys. The leases last for Lease.
	Token string
	Lease time.Duration
}

// A KeyWrite is a key that a client is about to change.
type KeyWrite struct {
	Key string
	// Stores is set if the write surely gives the key a new value, and Deletes if
	// it surely deletes it.
	Stores, Deletes bool
	// Recent is how long fills are provisional after a write that may not store. Zero means ProvisionalTime.
	Recent time.Duration
}
