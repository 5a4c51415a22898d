package store

import (
	"context"
	"fmt"
	"strings"
	"time"

	"levee/config"
)

// scanPage is how many keys one step of a scan looks at.
const scanPage = 1000

// Lead claims the job of invalidating a rule's keys for ttl, unless another
// instance has it. The leader's progress replaces the saved one, if that is
// still known. Lead returns the progress that is saved afterwards.
func (s *Store) Lead(ctx context.Context, db int, rule string, ttl time.Duration, known, progress string) (leads bool, saved string, err error) {
	results, err := s.runEach(ctx, db, s.scripts.lead, []any{s.instance, ttl.Milliseconds(), known, progress}, 1, func(c *call, _ int) {
		c.keys = []string{config.ReservedPrefix + "binlog:" + rule}
	})
	if err != nil {
		return false, "", fmt.Errorf("save the binlog position: %w", err)
	}
	return results[0] == int64(1), results[1].(string), nil
}

// Invalidate deletes keys, with their leases and cached absences.
func (s *Store) Invalidate(ctx context.Context, db int, keys []string) error {
	_, err := s.runEach(ctx, db, s.scripts.drop, nil, len(keys), func(c *call, i int) {
		c.keys = append(c.keys, keys[i], sideKey(keys[i]))
	})
	if err != nil {
		return fmt.Errorf("invalidate: %w", err)
	}
	return nil
}

// Scan visits, a page at a time, the keys that start with prefix: first those
// that have a side key, and then those that have a value. A load that was under
// way at the start has its lease visited, or else its fill.
func (s *Store) Scan(ctx context.Context, db int, prefix string, visit func(keys []string, took time.Duration) error) error {
	pattern := strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`).Replace(prefix) + "*"
	for _, ofSideKeys := range []bool{true, false} {
		match := pattern
		if ofSideKeys {
			match = config.ReservedPrefix + "{*}" + pattern
		}
		for cursor, first := uint64(0), true; cursor != 0 || first; first = false {
			started := time.Now()
			keys, next, err := s.client(db).Scan(ctx, cursor, match, scanPage).Result()
			if err != nil {
				return fmt.Errorf("scan Redis: %w", describe(err))
			}
			for i := 0; ofSideKeys && i < len(keys); i++ {
				_, keys[i], _ = strings.Cut(keys[i], "}")
			}
			if err := visit(keys, time.Since(started)); err != nil {
				return err
			}
			cursor = next
		}
	}
	return nil
}
