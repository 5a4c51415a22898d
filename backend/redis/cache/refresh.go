package cache

import (
	"context"
	"fmt"
	"time"

	"levee/config"
)

// unaskedWait is the ms after which a key whose node did not answer is worth another look.
const unaskedWait = 100

// Freshness is how a rule's values age.
type Freshness struct {
	// Stale is how long a value is served past its TTL, or config.Forever.
	Stale time.Duration
	// Refreshed is set if values are replaced before they are gone.
	Refreshed bool
	// Recorded is set if only a record can tell a fill from the application's own
	// data. The fills of a Refreshed rule are on record in any case.
	Recorded bool
	// Pending is the rule's Backlog.PendingKey, if it has one. A key with a
	// pending write is not filled.
	Pending string
}

func (f Freshness) staleMS() int64 {
	if f.Stale == config.Forever {
		return -1
	}
	return f.Stale.Milliseconds()
}

// A Refresh asks which keys need a load: those that are missing, and those that
// hold Levee's own fill and are stale or nearly so.
type Refresh struct {
	Freshness
	Keys []string
	// Ahead is how long before it is stale a value is due.
	Ahead time.Duration
	// Token, unless it is empty, takes the leases of the due keys for Lease.
	Token string
	Lease time.Duration
}

// Due returns, per key, zero if it is due. Otherwise it returns the time until
// it may be, which is negative if the value is a client's.
func (s *Store) Due(ctx context.Context, db int, r Refresh) ([]time.Duration, error) {
	common := []any{r.Token, r.Lease.Milliseconds(), r.Ahead.Milliseconds(), r.Stale == config.Forever}
	results, err := s.runEach(ctx, db, s.scripts.refresh, common, len(r.Keys), func(c *call, i int) {
		c.keys = append(c.keys, r.Keys[i], sideKey(r.Keys[i]))
	})
	if results == nil && err != nil {
		return nil, fmt.Errorf("read the age of values: %w", err)
	}
	waits := make([]time.Duration, len(results))
	for i, result := range results {
		ms, ok := result.(int64)
		if !ok {
			ms = unaskedWait
		}
		waits[i] = time.Duration(ms) * time.Millisecond
	}
	return waits, nil
}

// TakeTurn claims or keeps a job for ttl, unless another instance has it.
func (s *Store) TakeTurn(ctx context.Context, db int, job string, ttl time.Duration) (bool, error) {
	results, err := s.runEach(ctx, db, s.scripts.turn, []any{s.instance, ttl.Milliseconds()}, 1, func(c *call, _ int) {
		c.keys = []string{config.ReservedPrefix + job}
	})
	if err != nil {
		return false, fmt.Errorf("claim %s: %w", job, err)
	}
	return results[0] == int64(1), nil
}
