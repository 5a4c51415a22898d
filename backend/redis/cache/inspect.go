package cache

import (
	"context"

	"levee/backend"
	"levee/backend/redis"
	"levee/wire"
)

// Describe implements backend.Inspector.
func (c *Cache) Describe(ctx context.Context, db int, key string) (backend.KeyState, error) {
	replies, err := c.readEach(ctx, db, []string{key}, "GET", "PTTL")
	if err != nil {
		return backend.KeyState{}, err
	}
	value, ttl := replies[0], replies[1]
	if ttl.IsError() {
		return backend.KeyState{}, redis.NewRefusal(ttl)
	}
	reply, err := c.run(ctx, db, "describe a key", c.scripts.describe, redis.Call{Keys: []string{leaseKey.of(key), recordKey.of(key), deletedKey.of(key)}})
	if err != nil {
		return backend.KeyState{}, err
	}
	content, err := c.contentOf(ctx, db, key, value)
	if err != nil {
		return backend.KeyState{}, err
	}
	side := reply.Elements()
	return backend.KeyState{
		Value: content, TTL: readDuration(ttl), Exists: !value.IsNull(),
		Lease: readDuration(side[0]), Absence: readDuration(side[1]), Provisional: readDuration(side[2]),
		Fresh: readDuration(side[3]), Recorded: readBool(side[4]),
	}, nil
}

// contentOf returns a key's value, given its reply to GET. It returns nil unless the key holds c's type.
func (c *Cache) contentOf(ctx context.Context, db int, key string, got wire.Frame) ([]byte, error) {
	if c.kind.IsString() {
		return readString(got), nil
	}
	values, err := c.Values(ctx, db, "", []string{key})
	if len(values) == 0 {
		return nil, err
	}
	return values[0].Value, nil
}

// Snapshots implements backend.Inspector. Without a script, a write may come between
// a key's reads, which the second look at its expiry shows.
func (c *Cache) Snapshots(ctx context.Context, db int, keys []string) ([]backend.Snapshot, error) {
	replies, err := c.readEach(ctx, db, keys, "PEXPIRETIME", "GET", "PEXPIRETIME")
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

// readEach runs the commands on each key in turn, in one round trip.
func (c *Cache) readEach(ctx context.Context, db int, keys []string, commands ...string) ([]wire.Frame, error) {
	var routingKeys, requests [][]byte
	for _, key := range keys {
		for _, command := range commands {
			routingKeys = append(routingKeys, []byte(key))
			requests = append(requests, wire.AppendCommand(nil, command, key))
		}
	}
	return c.redis.Do(ctx, c.redis.Login(db), routingKeys, requests)
}
