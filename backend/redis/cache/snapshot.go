package cache

import (
	"context"

	"levee/backend"
	"levee/backend/redis"
	"levee/wire"
)

// Snapshots reads the keys, and runs no script.
func (s *Cache) Snapshots(ctx context.Context, db int, keys []string) ([]backend.Snapshot, error) {
	reads := []string{"PEXPIRETIME", "GET", "PEXPIRETIME"}
	var names, commands [][]byte
	for _, key := range keys {
		for _, read := range reads {
			names, commands = append(names, []byte(key)), append(commands, wire.AppendCommand(nil, read, key))
		}
	}
	replies, err := s.redis.Do(ctx, s.redis.Login(db), names, commands)
	if err != nil {
		return nil, err
	}
	snapshots := make([]backend.Snapshot, len(keys))
	for i := range snapshots {
		expiry, value, expiryAfter := replies[3*i], replies[3*i+1], replies[3*i+2]
		switch {
		case expiry.IsError():
			return nil, redis.NewRefusal(expiry)
		case value.HasPrefix("$") && !value.IsNull() && expiry.Int() == expiryAfter.Int():
			snapshots[i] = backend.Snapshot{Value: append([]byte{}, value.Text()...), Expires: expiry.Int()}
		}
	}
	return snapshots, nil
}
