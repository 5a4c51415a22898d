package cache

import (
	"context"
	"crypto/sha1"
	"fmt"
	"strings"
	"time"

	"levee/backend"
	"levee/backend/redis"
	"levee/backend/redis/route"
	"levee/backend/redis/slot"
	"levee/config"
	"levee/wire"
)

// No command here takes a key together with a side key, so they work while a slot moves.

// ScanKeys implements backend.Invalidator.
func (c *Cache) ScanKeys(ctx context.Context, db int, prefix string, visit backend.VisitKeys) error {
	return c.redis.Scan(ctx, db, redis.Glob(prefix), visit)
}

// ScanCached implements backend.Invalidator. SCAN takes one pattern, so the pattern allows any text before prefix.
func (c *Cache) ScanCached(ctx context.Context, db int, prefix string, visit backend.VisitCached) error {
	return c.redis.Scan(ctx, db, "*"+redis.Glob(prefix), func(page []string, took time.Duration) error {
		var keys, leased []string
		for _, name := range page {
			key, isLease := leaseKey.guardedKey(name)
			switch {
			case isLease && strings.HasPrefix(key, prefix):
				leased = append(leased, key)
			case !strings.HasPrefix(name, config.ReservedPrefix) && strings.HasPrefix(name, prefix):
				keys = append(keys, name)
			}
		}
		return visit(keys, leased, took)
	})
}

// Values implements backend.Invalidator.
func (c *Cache) Values(ctx context.Context, db int, backlog string, keys []string) ([]backend.CachedValue, error) {
	replies, err := c.runEach(ctx, db, "read cached values", c.scripts.values, withArgs(pendingKey(backlog)), len(keys), func(call *redis.Call, i int) {
		call.Keys = append(call.Keys, keys[i])
	})
	if err != nil {
		return nil, err
	}
	var values []backend.CachedValue
	for i, reply := range replies {
		if parts := reply.Elements(); len(parts) > 0 {
			values = append(values, backend.CachedValue{Key: keys[i], Value: readString(parts[0]), IsPermanent: readBool(parts[1])})
		}
	}
	return values, nil
}

// Recorded implements backend.Invalidator.
func (c *Cache) Recorded(ctx context.Context, db int, values []backend.CachedValue) ([]bool, error) {
	var ops []*route.Op
	for _, v := range values {
		ops = append(ops, &route.Op{Command: wire.AppendCommand(nil, "HMGET", recordKey.of(v.Key), "digest"), Slot: slot.Of(v.Key)},
			&route.Op{Command: wire.AppendCommand(nil, "GET", provisionalKey.of(v.Key)), Slot: slot.Of(v.Key)})
	}
	if err := c.runOps(ctx, db, ops...); err != nil {
		return nil, fmt.Errorf("read the record of fills: %w", err)
	}
	recorded := make([]bool, len(values))
	for i, v := range values {
		record, provisional := ops[2*i], ops[2*i+1]
		sum := digest(v.Value)
		recorded[i] = string(record.Reply.Elements()[0].Text()) == sum || string(provisional.Reply.Text()) == sum
	}
	return recorded, nil
}

// Remove implements backend.Invalidator.
func (c *Cache) Remove(ctx context.Context, db int, backlog string, values []backend.CachedValue) (removed []string, err error) {
	replies, err := c.runEach(ctx, db, "delete old values", c.scripts.remove, withArgs(pendingKey(backlog)), len(values), func(call *redis.Call, i int) {
		call.Keys = append(call.Keys, values[i].Key)
		call.Args = append(call.Args, digest(values[i].Value))
	})
	return keysWhereTrue(values, replies), err
}

// digest is what a script's redis.sha1hex gives.
func digest(value []byte) string { return fmt.Sprintf("%x", sha1.Sum(value)) }
