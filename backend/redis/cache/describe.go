package cache

import (
	"context"
	"fmt"
	"time"

	"levee/backend"
	"levee/backend/redis"
	"levee/wire"
)

// Describe reads a key's state, and changes nothing.
func (s *Cache) Describe(ctx context.Context, db int, key string) (backend.KeyState, error) {
	name := []byte(key)
	replies, err := s.redis.Do(ctx, s.redis.Login(db), [][]byte{name, name},
		[][]byte{wire.AppendCommand(nil, "GET", key), wire.AppendCommand(nil, "PTTL", key)})
	if err != nil {
		return backend.KeyState{}, err
	}
	if replies[1].IsError() {
		return backend.KeyState{}, redis.NewRefusal(replies[1])
	}
	side, err := s.runEach(ctx, db, s.scripts.describe, nil, 1, func(c *call, _ int) { c.keys = []string{sideKey(key)} })
	if err != nil {
		return backend.KeyState{}, fmt.Errorf("describe a key: %w", err)
	}
	state := backend.KeyState{
		TTL: time.Duration(replies[1].Int()) * time.Millisecond, Exists: !replies[0].IsNull(),
		Lease: milliseconds(side[0]), Absence: milliseconds(side[1]), Settling: milliseconds(side[2]), Fresh: milliseconds(side[3]), Recorded: side[4] == int64(1),
	}
	if replies[0].HasPrefix("$") {
		state.Value = replies[0].Text()
	}
	return state, nil
}
