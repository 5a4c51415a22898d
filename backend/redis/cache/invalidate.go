package cache

import (
	"context"

	"levee/backend/redis"
)

// Invalidate implements backend.Invalidator.
func (c *Cache) Invalidate(ctx context.Context, db int, keys []string) error {
	if c.isSharded() {
		return c.invalidateApart(ctx, db, keys)
	}
	_, err := c.runEach(ctx, db, "invalidate", c.scripts.invalidate, redis.Call{}, len(keys), func(call *redis.Call, i int) {
		call.Keys = appendAllKeys(call.Keys, keys[i])
	})
	return err
}

// invalidateApart touches one key at a time, which works while a slot moves. The
// leases end first, or a fill of the old row could land between the two steps.
func (c *Cache) invalidateApart(ctx context.Context, db int, keys []string) error {
	const noBacklog, anyValue = "", ""
	if err := c.Release(ctx, db, keys); err != nil {
		return err
	}
	_, err := c.runEach(ctx, db, "invalidate", c.scripts.remove, withArgs(noBacklog), len(keys), func(call *redis.Call, i int) {
		call.Keys = append(call.Keys, keys[i])
		call.Args = append(call.Args, anyValue)
	})
	return err
}
