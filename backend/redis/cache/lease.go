package cache

import (
	"context"
	"fmt"
	"slices"
	"time"

	"levee/backend/redis/slot"
)

// Settling is how long after a delete a fill is only provisional, in case the
// application has yet to change the row.
const Settling = 2 * time.Second

// sideKey names the key that holds Levee's state for key. It is in key's
// cluster slot, so that one script can change both.
func sideKey(key string) string { return "levee:{" + slot.Tag(slot.Of(key)) + "}" + key }

// Purpose is why a caller wants to load a key.
type Purpose string

// The purposes of a load.
const (
	// ToFill takes the lease on a missing key.
	ToFill Purpose = "fill"
	// ToServe takes no lease, and ignores any value: the load will not be cached.
	ToServe Purpose = "serve"
	// Offline is ToServe while Redis is away. It is never put to Redis.
	Offline Purpose = "offline"
)

// A Claim asks to load a key.
type Claim struct {
	Key     string
	Purpose Purpose
	// Found is set if the table has been seen to have the ID, which overrules an
	// absence that was cached for lack of it.
	Found bool
}

// Verdict is Redis's answer to a Claim. The numbers are those of lease.lua.
type Verdict int

// The verdicts.
const (
	// Leased means that the caller holds the lease, and must pass it to Fill.
	Leased Verdict = iota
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

// A Ruling is a Verdict, with the value if that is Present.
type Ruling struct {
	Verdict Verdict
	Value   []byte
}

// Lease rules on each claim. A lease that it gives carries token, and ends
// after ttl.
func (s *Store) Lease(ctx context.Context, db int, token string, ttl time.Duration, claims []Claim) ([]Ruling, error) {
	results, err := s.runEach(ctx, db, s.scripts.lease, []any{token, ttl.Milliseconds()}, len(claims), func(c *call, i int) {
		c.keys = append(c.keys, claims[i].Key, sideKey(claims[i].Key))
		c.args = append(c.args, string(claims[i].Purpose), claims[i].Found)
	})
	if results == nil && err != nil {
		return nil, fmt.Errorf("take leases: %w", err)
	}
	rulings := make([]Ruling, len(results))
	for i, result := range results {
		switch result := result.(type) {
		case int64:
			rulings[i].Verdict = Verdict(result)
		case nil:
			rulings[i].Verdict = Unleased
		case string:
			rulings[i] = Ruling{Present, []byte(result)}
		}
	}
	return rulings, nil
}

// A Fill ends a lease, and caches the result of its load.
type Fill struct {
	Key     string
	Token   string
	Finding Finding
	Value   []byte
	// TTL is that of the value, or of the absence.
	TTL time.Duration
}

// Finding is what a load has to cache. The numbers are those of fill.lua.
type Finding int

// The findings.
const (
	// Nothing leaves the key as it is: the load failed, or the row is locked.
	Nothing Finding = iota
	Row
	// NoRow and NoValue are cached as absence. With NoValue, the table has the ID.
	NoRow
	NoValue
)

// A Receipt says what became of a Fill.
type Receipt struct {
	// Accepted is false if the key was written during the load, or the finding
	// was Nothing.
	Accepted bool
	// Provisional is the time left of Settling. The fill lasts no longer, provided
	// that Retract is called then. It is all of Settling if Redis did not answer.
	Provisional time.Duration
}

// Fill caches each result unless its key was written since the lease was taken:
//
//	A: misses, reads the old row
//	B: commits the new row, deletes the key
//	A: stores the old row, which then lasts its whole TTL
//
// There is a Receipt for each fill, also with an error.
func (s *Store) Fill(ctx context.Context, db int, freshness Freshness, fills []Fill) ([]Receipt, error) {
	results, err := s.runEach(ctx, db, s.scripts.fill, []any{freshness.staleMS(), freshness.Refreshed || freshness.Recorded, freshness.Pending}, len(fills), func(c *call, i int) {
		f := fills[i]
		if !s.isCurrent(f.Token) {
			f.Finding = Nothing
		}
		c.keys = append(c.keys, f.Key, sideKey(f.Key))
		c.args = append(c.args, f.Token, int(f.Finding), f.Value, f.TTL.Milliseconds())
	})
	receipts := slices.Repeat([]Receipt{{Provisional: Settling}}, len(fills))
	if results == nil && err != nil {
		return receipts, fmt.Errorf("fill: %w", err)
	}
	for i, result := range results {
		if ms, ok := result.(int64); ok {
			receipts[i] = Receipt{Accepted: ms >= 0, Provisional: time.Duration(max(ms, 0)) * time.Millisecond}
		}
	}
	return receipts, nil
}

// A Write is a key that a client is about to change.
type Write struct {
	Key string
	// Stores is set if the write surely gives the key a new value, and Deletes if
	// it surely deletes it.
	Stores, Deletes bool
}

// Void ends the lease and the cached absence of each key. With an error, it
// reports which keys it may have failed for.
func (s *Store) Void(ctx context.Context, db int, writes []Write) (failed []bool, err error) {
	results, err := s.runEach(ctx, db, s.scripts.void, []any{Settling.Milliseconds()}, len(writes), func(c *call, i int) {
		c.keys = append(c.keys, sideKey(writes[i].Key))
		c.args = append(c.args, writes[i].Stores, writes[i].Deletes)
	})
	if err == nil {
		return nil, nil
	}
	for i := range writes {
		failed = append(failed, results == nil || results[i] == nil)
	}
	return failed, fmt.Errorf("void leases: %w", err)
}

// Signal makes Redis invalidate missing keys in the clients that track them.
func (s *Store) Signal(ctx context.Context, db int, keys []string) error {
	_, err := s.runEach(ctx, db, s.scripts.signal, nil, len(keys), func(c *call, i int) {
		c.keys = append(c.keys, keys[i])
	})
	if err != nil {
		return fmt.Errorf("signal tracking clients: %w", err)
	}
	return nil
}
