package cache

import (
	"cmp"
	"context"
	"fmt"
	"math"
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

// AppendVoid appends the commands of a Void on a server that is not sharded, and returns
// their number. The last of them ends the leases, and Redis runs it even when it is full.
func AppendVoid(request []byte, writes []backend.KeyWrite) (_ []byte, count int) {
	settles, deletes := spellVoid(writes, math.MaxInt)
	for _, s := range [...]*sideOps{settles, deletes} {
		s.endDelete()
		request, count = append(request, s.buf...), count+len(s.ops)
		s.recycle()
	}
	return request, count
}

// spellVoid returns the commands that begin the two-second rule, and those that end the leases.
func spellVoid(writes []backend.KeyWrite, keysPerDelete int) (settles, deletes *sideOps) {
	settlingTime := spellDuration(backend.SettlingTime)
	settles, deletes = newSideOps(keysPerDelete), newSideOps(keysPerDelete)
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
	return settles, deletes
}

func (c *Cache) void(ctx context.Context, db int, writes []backend.KeyWrite) (failed []bool, err error) {
	settles, deletes := spellVoid(writes, c.keysPerDelete())
	defer settles.recycle()
	defer deletes.recycle()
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
	deletes := newSideOps(c.keysPerDelete())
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
