package cache

import (
	"context"
	"fmt"

	"levee/bloomidx/bf"
)

// A Testimony is what a shared filter says of some items.
type Testimony struct {
	// Identity changes whenever the filter may have lost items.
	Identity string
	Count    int
	Has      []bool
}

// Witness tests items against the filter under key, and creates it if it is missing.
func (s *Store) Witness(ctx context.Context, db int, key string, o bf.Options, items [][]byte) (Testimony, error) {
	witness, args := bf.Witness(o, items)
	reply, err := s.runEach(ctx, db, witness.Script, []any{args[0], args[1]}, 1, func(c *call, _ int) {
		c.keys = []string{key}
	})
	if err != nil {
		return Testimony{}, fmt.Errorf("read the filter %s: %w", key, err)
	}
	t := Testimony{Identity: reply[0].(string), Count: int(reply[1].(int64))}
	for _, has := range reply[2:] {
		t.Has = append(t.Has, has == int64(1))
	}
	return t, nil
}
