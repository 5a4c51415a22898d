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
