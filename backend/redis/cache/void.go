package cache

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"levee/backend"
	"levee/backend/redis"
	"levee/backend/redis/relay"
	"levee/backend/redis/slot"
)

// Every write of a guarded key waits for this file, so it uses no script.

// ShardOf implements backend.Leaser.
func (c *Cache) ShardOf(key string) int {
	if !c.isSharded() {
		return 0
	}
	return c.redis.Upstream().ShardOf(slot.Of(key))
}

// Void implements backend.Leaser. A void that runs twice costs at most a load, so it
// is sent again if its connection was lost, rather than fail a client's write.
func (c *Cache) Void(ctx context.Context, db int, writes []backend.KeyWrite) (failed []bool, err error) {
	failed, err = c.void(ctx, db, writes)
	if relay.IsSilence(err) {
		failed, err = c.void(ctx, db, writes)
	}
	if err != nil {
		return failed, fmt.Errorf("void leases: %w", err)
	}
	return nil, nil
}

func (c *Cache) void(ctx context.Context, db int, writes []backend.KeyWrite) (failed []bool, err error) {
	settlingTime := spellDuration(backend.SettlingTime)
	settles, deletes := c.newSideOps(), c.newSideOps()
	defer settles.recycle()
	defer deletes.recycle()
	for i, w := range writes {
		item := itemOf(i, w.Key)
		if !w.Stores {
			settles.set(item, settlingKey, settlingTime)
		}
		deletes.delete(item, leaseKey)
		// After a write that may do nothing, such as SET NX, the digest tells.
		if w.Stores || w.Deletes {
			deletes.delete(item, recordKey)
		}
	}
	c.redis.Run(ctx, db, slices.Concat(settles.seal(), deletes.seal()))
	if slices.ContainsFunc(settles.ops, func(op sideOp) bool { return op.Reply.HasPrefix("-OOM ") }) {
		c.settleEvenIfFull(ctx, db, writes, settles.ops)
	}
	for _, ops := range [][]sideOp{settles.ops, deletes.ops} {
		for _, op := range ops {
			if op.Err == nil {
				continue
			}
			if err = cmp.Or(err, op.Err); failed == nil {
				failed = make([]bool, len(writes))
			}
			for i := op.first; i <= op.last; i++ {
				failed[i] = true
			}
		}
	}
	return failed, err
}

func (c *Cache) settleEvenIfFull(ctx context.Context, db int, writes []backend.KeyWrite, ops []sideOp) {
	replies, err := c.runEach(ctx, db, c.scripts.settle, withArgs(spellDuration(backend.SettlingTime)), len(ops), func(call *redis.Call, i int) {
		call.Keys = append(call.Keys, settlingKey.of(writes[ops[i].first].Key))
	})
	for i, reply := range replies {
		ops[i].Err = nil
		if reply == nil {
			ops[i].Err = err
		}
	}
}

// Release implements backend.Invalidator.
func (c *Cache) Release(ctx context.Context, db int, keys []string) error {
	deletes := c.newSideOps()
	defer deletes.recycle()
	for i, key := range keys {
		deletes.delete(itemOf(i, key), leaseKey)
	}
	c.redis.Run(ctx, db, deletes.seal())
	for _, op := range deletes.ops {
		if op.Err != nil {
			return fmt.Errorf("end leases: %w", op.Err)
		}
	}
	return nil
}
