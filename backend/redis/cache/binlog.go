package cache

import (
	"context"
	"fmt"
	"strings"
	"time"

	"levee/backend"
	"levee/backend/redis"
	"levee/config"
)

// Lead claims the job of invalidating a rule's keys for ttl, unless another
// instance has it. The leader's progress replaces the saved one, if that is
// still known. Lead returns the progress that is saved afterwards.
func (s *Cache) Lead(ctx context.Context, db int, rule string, ttl time.Duration, known, progress string) (leads bool, saved string, err error) {
	results, err := s.runEach(ctx, db, s.scripts.lead, []any{s.instance, ttl.Milliseconds(), known, progress}, 1, func(c *call, _ int) {
		c.keys = []string{config.ReservedPrefix + "binlog:" + rule}
	})
	if err != nil {
		return false, "", fmt.Errorf("save the binlog position: %w", err)
	}
	return results[0] == int64(1), results[1].(string), nil
}

// Invalidate deletes the keys that hold a string, and ends the leases and cached
// absences of all. A key of another type is the application's own.
func (s *Cache) Invalidate(ctx context.Context, db int, keys []string) error {
	if s.redis.Upstream().IsSharded() {
		return s.invalidateApart(ctx, keys)
	}
	_, err := s.runEach(ctx, db, s.scripts.drop, nil, len(keys), func(c *call, i int) {
		c.keys = append(c.keys, keys[i], sideKey(keys[i]))
	})
	if err != nil {
		return fmt.Errorf("invalidate: %w", err)
	}
	return nil
}

// invalidateApart touches one key at a time, which works while a slot moves.
func (s *Cache) invalidateApart(ctx context.Context, keys []string) error {
	if err := s.Release(ctx, 0, keys); err != nil {
		return err
	}
	_, err := s.runEach(ctx, 0, s.scripts.remove, []any{""}, len(keys), func(c *call, i int) {
		c.keys, c.args = append(c.keys, keys[i]), append(c.args, "")
	})
	if err != nil {
		return fmt.Errorf("invalidate: %w", err)
	}
	return nil
}

// ScanKeys visits the keys, of any type, that start with prefix.
func (s *Cache) ScanKeys(ctx context.Context, db int, prefix string, visit backend.VisitKeys) error {
	return s.redis.Scan(ctx, db, redis.Glob(prefix), visit)
}

// ScanSideKeys visits the keys that start with prefix and have a side key.
func (s *Cache) ScanSideKeys(ctx context.Context, db int, prefix string, visit backend.VisitKeys) error {
	return s.redis.Scan(ctx, db, config.ReservedPrefix+"{*}"+redis.Glob(prefix), func(keys []string, took time.Duration) error {
		for i := range keys {
			_, keys[i], _ = strings.Cut(keys[i], "}")
		}
		return visit(keys, took)
	})
}
