package cache

import (
	"context"

	"levee/backend/redis"
	"levee/wire"
)

// A Snapshot is a key's string and its expiry, at one moment.
type Snapshot struct {
	// Value is nil if the key held no string, or its expiry moved while it was read.
	Value []byte
	// Expires is in ms since the epoch, and negative for a key that does not expire.
	Expires int
}

// Snapshots reads the keys, and runs no script.
func (s *Store) Snapshots(ctx context.Context, db int, keys []string) ([]Snapshot, error) {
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
	snapshots := make([]Snapshot, len(keys))
	for i := range snapshots {
		expiry, value, expiryAfter := replies[3*i], replies[3*i+1], replies[3*i+2]
		switch {
		case expiry.IsError():
			return nil, redis.NewRefusal(expiry)
		case value.HasPrefix("$") && !value.IsNull() && expiry.Int() == expiryAfter.Int():
			snapshots[i] = Snapshot{append([]byte{}, value.Text()...), expiry.Int()}
		}
	}
	return snapshots, nil
}
