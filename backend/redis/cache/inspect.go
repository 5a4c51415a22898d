package cache

import (
	"context"

	"levee/backend"
	"levee/backend/redis"
	"levee/wire"
)

// Describe implements backend.Inspector.
func (c *Cache) Describe(ctx context.Context, db int, key string) (backend.KeyState, error) {
	keys := []string{key, leaseKey.of(key), recordKey.of(key), deletedKey.of(key)}
	reply, err := c.run(ctx, db, "describe a key", c.scripts.describe, redis.Call{Keys: keys})
	if err != nil {
		return backend.KeyState{}, err
	}
	parts := reply.Elements()
	return backend.KeyState{
		Value: readString(parts[0]), TTL: readDuration(parts[1]), Exists: parts[1].Int() != backend.NoKey,
		Lease: readDuration(parts[2]), Absence: readDuration(parts[3]), Provisional: readDuration(parts[4]),
		Fresh: readDuration(parts[5]), Recorded: readBool(parts[6]),
	}, nil
}

// Snapshots implements backend.Inspector. Without a script, a write may come between
// a key's reads, which the second look at its expiry shows.
func (c *Cache) Snapshots(ctx context.Context, db int, keys []string) ([]backend.Snapshot, error) {
	var routingKeys, requests [][]byte
	for _, key := range keys {
		for _, command := range []string{"PEXPIRETIME", "GET", "PEXPIRETIME"} {
			routingKeys = append(routingKeys, []byte(key))
			requests = append(requests, wire.AppendCommand(nil, command, key))
		}
	}
	replies, err := c.redis.Do(ctx, c.redis.Login(db), routingKeys, requests)
	if err != nil {
		return nil, err
	}
	snapshots := make([]backend.Snapshot, len(keys))
	for i := range snapshots {
		expiry, value, expiryAfter := replies[3*i], readString(replies[3*i+1]), replies[3*i+2]
		switch {
		case expiry.IsError():
			return nil, redis.NewRefusal(expiry)
		case value != nil && expiry.Int() == expiryAfter.Int():
			snapshots[i] = backend.Snapshot{Value: value, Expires: expiry.Int()}
		}
	}
	return snapshots, nil
}
