package cache

import (
	"context"
	"fmt"
	"slices"
	"time"

	"levee/backend"
	"levee/backend/redis/slot"
)

// sideKey names the key that holds Levee's state for key. It is in key's
// cluster slot, so that one script can change both.
func sideKey(key string) string { return "levee:{" + slot.Tag(slot.Of(key)) + "}" + key }

// Lease rules on each claim. A lease that it gives carries token, and ends
// after ttl.
func (s *Cache) Lease(ctx context.Context, db int, token string, ttl time.Duration, claims []backend.Claim) ([]backend.LeaseResult, error) {
	results, err := s.runEach(ctx, db, s.scripts.lease, []any{token, ttl.Milliseconds()}, len(claims), func(c *call, i int) {
		c.keys = append(c.keys, claims[i].Key, sideKey(claims[i].Key))
		c.args = append(c.args, string(claims[i].Purpose), claims[i].Found)
	})
	if results == nil && err != nil {
		return nil, fmt.Errorf("take leases: %w", err)
	}
	rulings := make([]backend.LeaseResult, len(results))
	for i, result := range results {
		switch result := result.(type) {
		case int64:
			rulings[i].Status = backend.LeaseStatus(result)
		case nil:
			rulings[i].Status = backend.Unleased
		case string:
			rulings[i] = backend.LeaseResult{Status: backend.Present, Value: []byte(result)}
		}
	}
	return rulings, nil
}

// Fill caches each result unless its key was written since the lease was taken:
//
//	A: misses, reads the old row
//	B: commits the new row, deletes the key
//	A: stores the old row, which then lasts its whole TTL
//
// There is a Receipt for each fill, also with an error.
func (s *Cache) Fill(ctx context.Context, db int, freshness backend.Freshness, fills []backend.Fill) ([]backend.FillResult, error) {
	results, err := s.runEach(ctx, db, s.scripts.fill, []any{staleMS(freshness), freshness.Refreshed || freshness.Recorded, pendingKey(freshness.Backlog)}, len(fills), func(c *call, i int) {
		f := fills[i]
		if !s.isCurrent(f.Token) {
			f.Kind = backend.FillNothing
		}
		c.keys = append(c.keys, f.Key, sideKey(f.Key))
		c.args = append(c.args, f.Token, int(f.Kind), f.Value, f.TTL.Milliseconds())
	})
	receipts := slices.Repeat([]backend.FillResult{{Provisional: backend.SettlingTime}}, len(fills))
	if results == nil && err != nil {
		return receipts, fmt.Errorf("fill: %w", err)
	}
	for i, result := range results {
		if ms, ok := result.(int64); ok {
			receipts[i] = backend.FillResult{Accepted: ms >= 0, Provisional: time.Duration(max(ms, 0)) * time.Millisecond}
		}
	}
	return receipts, nil
}

// Void ends the lease and the cached absence of each key. With an error, it
// reports which keys it may have failed for.
func (s *Cache) Void(ctx context.Context, db int, writes []backend.KeyWrite) (failed []bool, err error) {
	results, err := s.runEach(ctx, db, s.scripts.void, []any{backend.SettlingTime.Milliseconds()}, len(writes), func(c *call, i int) {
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

// NotifyTracking makes Redis invalidate missing keys in the clients that track them.
func (s *Cache) NotifyTracking(ctx context.Context, db int, keys []string) error {
	_, err := s.runEach(ctx, db, s.scripts.signal, nil, len(keys), func(c *call, i int) {
		c.keys = append(c.keys, keys[i])
	})
	if err != nil {
		return fmt.Errorf("signal tracking clients: %w", err)
	}
	return nil
}
