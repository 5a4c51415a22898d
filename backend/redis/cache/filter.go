package cache

import (
	"context"
	"fmt"

	"levee/backend"
	"levee/bloomidx/bf"
)

// TestFilter tests items against the filter under key, and creates it if it is missing.
func (s *Cache) TestFilter(ctx context.Context, db int, key string, o bf.Options, items [][]byte) (backend.FilterResult, error) {
	witness, args := bf.Witness(o, items)
	reply, err := s.runEach(ctx, db, witness.Script, []any{args[0], args[1]}, 1, func(c *call, _ int) {
		c.keys = []string{key}
	})
	if err != nil {
		return backend.FilterResult{}, fmt.Errorf("read the filter %s: %w", key, err)
	}
	t := backend.FilterResult{Identity: reply[0].(string), Count: int(reply[1].(int64))}
	for _, has := range reply[2:] {
		t.Has = append(t.Has, has == int64(1))
	}
	return t, nil
}
