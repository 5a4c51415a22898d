package cache

import (
	"context"
	"crypto/sha1"
	"fmt"

	"levee/backend"
)

// The scripts here take no key together with its side key, so they work while a
// slot moves.

func digest(c backend.CachedValue) string { return fmt.Sprintf("%x", sha1.Sum(c.Value)) }

// Release ends the lease and the cached absence of each key, and leaves its value.
func (s *Cache) Release(ctx context.Context, db int, keys []string) error {
	_, err := s.runEach(ctx, db, s.scripts.release, nil, len(keys), func(c *call, i int) {
		c.keys = append(c.keys, sideKey(keys[i]))
	})
	if err != nil {
		return fmt.Errorf("end leases: %w", err)
	}
	return nil
}

// Strings reads those of the keys that hold a string and have no write in
// pending, which is as in Freshness.
func (s *Cache) Strings(ctx context.Context, db int, backlog string, keys []string) ([]backend.CachedValue, error) {
	results, err := s.runEach(ctx, db, s.scripts.strings, []any{pendingKey(backlog)}, len(keys), func(c *call, i int) {
		c.keys = append(c.keys, keys[i])
	})
	if err != nil {
		return nil, fmt.Errorf("read cached values: %w", err)
	}
	var values []backend.CachedValue
	for i, result := range results {
		if text, ok := result.(string); ok {
			values = append(values, backend.CachedValue{Key: keys[i], Value: []byte(text)})
		}
	}
	return values, nil
}

// Recorded reports which of the values are on record as Levee's own fills.
func (s *Cache) Recorded(ctx context.Context, db int, values []backend.CachedValue) ([]bool, error) {
	results, err := s.runEach(ctx, db, s.scripts.recorded, nil, len(values), func(c *call, i int) {
		c.keys, c.args = append(c.keys, sideKey(values[i].Key)), append(c.args, digest(values[i]))
	})
	if err != nil {
		return nil, fmt.Errorf("read the record of fills: %w", err)
	}
	recorded := make([]bool, len(results))
	for i, result := range results {
		recorded[i] = result == int64(1)
	}
	return recorded, nil
}

// Remove deletes each key that still holds the value, and has no write in pending.
// It returns the keys that it deleted.
func (s *Cache) Remove(ctx context.Context, db int, backlog string, values []backend.CachedValue) (removed []string, err error) {
	results, err := s.runEach(ctx, db, s.scripts.remove, []any{pendingKey(backlog)}, len(values), func(c *call, i int) {
		c.keys, c.args = append(c.keys, values[i].Key), append(c.args, digest(values[i]))
	})
	if err != nil {
		return nil, fmt.Errorf("delete old values: %w", err)
	}
	for i, result := range results {
		if result == int64(1) {
			removed = append(removed, values[i].Key)
		}
	}
	return removed, nil
}
