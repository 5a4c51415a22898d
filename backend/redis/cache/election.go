package cache

import (
	"context"
	"fmt"
	"time"

	"levee/backend/redis"
)

// TakeTurn implements backend.Elector.
func (c *Cache) TakeTurn(ctx context.Context, db int, job string, ttl time.Duration) (bool, error) {
	reply, err := c.run(ctx, db, c.scripts.takeTurn, redis.Call{Keys: []string{jobKey(job)}, Args: []string{c.instance, spellDuration(ttl)}})
	if err != nil {
		return false, fmt.Errorf("claim %s: %w", job, err)
	}
	return readBool(reply), nil
}

// Lead implements backend.Elector.
func (c *Cache) Lead(ctx context.Context, db int, rule string, ttl time.Duration, known, progress string) (leads bool, saved string, err error) {
	reply, err := c.run(ctx, db, c.scripts.lead, redis.Call{Keys: []string{leadKey(rule)}, Args: []string{c.instance, spellDuration(ttl), known, progress}})
	if err != nil {
		return false, "", fmt.Errorf("save the binlog position: %w", err)
	}
	parts := reply.Elements()
	return readBool(parts[0]), string(parts[1].Text()), nil
}
