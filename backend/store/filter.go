package store

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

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
	script, args := bf.Witness(o, items)
	reply, err := s.client(db).EvalSha(ctx, script.SHA, []string{key}, args[0], args[1]).Slice()
	if redis.HasErrorPrefix(err, "NOSCRIPT") {
		reply, err = s.client(db).Eval(ctx, script.Source, []string{key}, args[0], args[1]).Slice()
	}
	if err != nil {
		return Testimony{}, fmt.Errorf("read the filter %s: %w", key, describe(err))
	}
	t := Testimony{Identity: reply[0].(string), Count: int(reply[1].(int64))}
	for _, has := range reply[2:] {
		t.Has = append(t.Has, has == int64(1))
	}
	return t, nil
}
