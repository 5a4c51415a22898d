package cache

import (
	"context"
	"time"

	"levee/backend/redis"
)

// TakeTurn implements backend.Elector.
func (c *Cache) TakeTurn(ctx context.Context, db int, job string, ttl time.Duration) (bool, error) {
	reply, err := c.run(ctx, db, "claim "+job, c.scripts.takeTurn, redis.Call{Keys: []string{jobKey(job)}, Args: []string{c.instance, spellDuration(ttl)}})
	return readBool(reply), err
}
