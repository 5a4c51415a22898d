package cache

import (
	"context"
	"fmt"

	"levee/backend"
	"levee/config"
)

// provisionalList names, in each database, the list of keys with a provisional fill.
const provisionalList = config.ReservedPrefix + "provisional"

// ListProvisional tells every instance of the fills, in case this one dies.
func (s *Cache) ListProvisional(ctx context.Context, db int, fills []backend.ProvisionalFill) error {
	_, err := s.runEach(ctx, db, s.scripts.enlist, nil, 1, func(c *call, _ int) {
		c.keys = []string{provisionalList}
		for _, f := range fills {
			c.args = append(c.args, f.Key, f.Left.Milliseconds())
		}
	})
	if err != nil {
		return fmt.Errorf("list provisional fills: %w", err)
	}
	return nil
}

// TakeEnded takes off the list up to n keys whose provisional fill is due to be
// retracted, whichever instance made it.
func (s *Cache) TakeEnded(ctx context.Context, db, n int) ([]string, error) {
	results, err := s.runEach(ctx, db, s.scripts.ended, []any{n}, 1, func(c *call, _ int) { c.keys = []string{provisionalList} })
	if err != nil {
		return nil, fmt.Errorf("read the list of provisional fills: %w", err)
	}
	keys := make([]string, len(results))
	for i, result := range results {
		keys[i], _ = result.(string)
	}
	return keys, nil
}

// Retract deletes the keys' provisional fills, even if their expiry was moved.
// Unless early is set, it leaves those whose time is not up. It returns the fills
// that remain, also with an error.
func (s *Cache) Retract(ctx context.Context, db int, keys []string, early bool) (remaining []backend.ProvisionalFill, err error) {
	results, err := s.runEach(ctx, db, s.scripts.retract, []any{early}, len(keys), func(c *call, i int) {
		c.keys = append(c.keys, keys[i], sideKey(keys[i]))
	})
	for i, key := range keys {
		if results == nil || results[i] == nil {
			remaining = append(remaining, backend.ProvisionalFill{Key: key})
		} else if left := milliseconds(results[i]); left > 0 {
			remaining = append(remaining, backend.ProvisionalFill{Key: key, Left: left})
		}
	}
	if err != nil {
		return remaining, fmt.Errorf("retract provisional fills: %w", err)
	}
	return remaining, nil
}
