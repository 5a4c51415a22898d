package cache

import (
	"context"
	"fmt"
	"time"

	"levee/backend"
	"levee/config"
)

// unaskedWait is the ms after which a key whose node did not answer is worth another look.
const unaskedWait = 100

func staleMS(f backend.Freshness) int64 {
	if f.Stale == config.Forever {
		return -1
	}
	return f.Stale.Milliseconds()
}

// Due returns, per key, zero if it is due. Otherwise it returns the time until
// it may be, which is negative if the value is a client's.
func (s *Cache) Due(ctx context.Context, db int, r backend.Refresh) ([]time.Duration, error) {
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
func (s *Cache) TakeTurn(ctx context.Context, db int, job string, ttl time.Duration) (bool, error) {
	results, err := s.runEach(ctx, db, s.scripts.turn, []any{s.instance, ttl.Milliseconds()}, 1, func(c *call, _ int) {
		c.keys = []string{config.ReservedPrefix + job}
	})
	if err != nil {
		return false, fmt.Errorf("claim %s: %w", job, err)
	}
	return results[0] == int64(1), nil
}
