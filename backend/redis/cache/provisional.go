package cache

import (
	"context"
	"strconv"

	"levee/backend"
	"levee/backend/redis"
)

// ListProvisional implements backend.Retractor.
func (c *Cache) ListProvisional(ctx context.Context, db int, fills []backend.ProvisionalFill) error {
	call := redis.Call{Keys: []string{provisionalList}}
	for _, f := range fills {
		call.Args = append(call.Args, f.Key, spellDuration(f.Left))
	}
	_, err := c.run(ctx, db, "list provisional fills", c.scripts.listProvisional, call)
	return err
}

// TakeEnded implements backend.Retractor.
func (c *Cache) TakeEnded(ctx context.Context, db, n int) ([]string, error) {
	reply, err := c.run(ctx, db, "read the list of provisional fills", c.scripts.takeEnded, redis.Call{Keys: []string{provisionalList}, Args: []string{strconv.Itoa(n)}})
	var keys []string
	for _, key := range reply.All() {
		keys = append(keys, string(key.Text()))
	}
	return keys, err
}

// Retract implements backend.Retractor.
func (c *Cache) Retract(ctx context.Context, db int, keys []string, early bool) (remaining []backend.ProvisionalFill, err error) {
	replies, err := c.runEach(ctx, db, "retract provisional fills", c.scripts.retract, withArgs(spellBool(early)), len(keys), func(call *redis.Call, i int) {
		call.Keys = append(call.Keys, keys[i], provisionalKey.of(keys[i]))
	})
	for i, reply := range replies {
		if left := readDuration(reply); reply == nil || left > 0 {
			remaining = append(remaining, backend.ProvisionalFill{Key: keys[i], Left: left})
		}
	}
	return remaining, err
}
