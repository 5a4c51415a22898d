package cache

import (
	"context"

	"levee/backend"
	"levee/backend/redis"
	"levee/bloomidx/bf"
)

// TestFilter implements backend.FilterTester.
func (c *Cache) TestFilter(ctx context.Context, db int, key string, o bf.Options, items [][]byte) (backend.SharedFilterResult, error) {
	script, args := bf.TestFilter(o, items)
	call := redis.Call{Keys: []string{key}}
	for _, arg := range args {
		call.Args = append(call.Args, string(arg))
	}
	reply, err := c.run(ctx, db, "read the filter "+key, script.Script, call)
	if err != nil {
		return backend.SharedFilterResult{}, err
	}
	parts := reply.Elements()
	result := backend.SharedFilterResult{Identity: string(parts[0].Text()), Count: parts[1].Int()}
	for _, has := range parts[2:] {
		result.Has = append(result.Has, readBool(has))
	}
	return result, nil
}
