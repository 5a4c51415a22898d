package cache

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"levee/backend"
	"levee/backend/redis/relay"
	"levee/backend/redis/slot"
)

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

// AppendVoid appends the commands of a Void on a server that is not sharded, and returns their number.
func AppendVoid(request []byte, writes []backend.KeyWrite) (_ []byte, count int) {
	notes, deletes := spellVoid(writes, maxSideKeys)
	for _, s := range [...]*sideOps{notes, deletes} {
		s.endPart()
		request, count = append(request, s.spelt...), count+len(s.ops)
		s.recycle()
	}
	return request, count
}

// spellVoid returns the commands that begin the two-second rule, and those that end the leases.
// Redis runs both even when it is full.
func spellVoid(writes []backend.KeyWrite, maxKeys int) (notes, deletes *sideOps) {
	notes, deletes = newSideOps(appendNoteDelete, maxKeys), newSideOps(appendDelete, maxKeys)
	for i, w := range writes {
		if !w.Stores {
			notes.add(deletedKey, w.Key, i)
		}
		deletes.add(leaseKey, w.Key, i)
		// After a write that may do nothing, such as SET NX, the digest tells whether the fill is still there.
		if w.Stores || w.Deletes {
			deletes.add(recordKey, w.Key, i)
		}
	}
	return notes, deletes
}

// maxSideKeys bounds the time for which one command keeps Redis busy.
const maxSideKeys = 2 * keysPerCall

// sideKeysPerCommand is 1 in a cluster, where only a command with one key works while its slot moves.
func (c *Cache) sideKeysPerCommand() int {
	if c.isSharded() {
		return 1
	}
	return maxSideKeys
}

func (c *Cache) void(ctx context.Context, db int, writes []backend.KeyWrite) (failed []bool, err error) {
	notes, deletes := spellVoid(writes, c.sideKeysPerCommand())
	defer notes.recycle()
	defer deletes.recycle()
	c.redis.Run(ctx, db, slices.Concat(notes.seal(), deletes.seal()))
	for _, ops := range [][]sideOp{notes.ops, deletes.ops} {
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

// Release implements backend.Invalidator.
func (c *Cache) Release(ctx context.Context, db int, keys []string) error {
	deletes := newSideOps(appendDelete, c.sideKeysPerCommand())
	defer deletes.recycle()
	for i, key := range keys {
		deletes.add(leaseKey, key, i)
	}
	c.redis.Run(ctx, db, deletes.seal())
	for _, op := range deletes.ops {
		if op.Err != nil {
			return fmt.Errorf("end leases: %w", op.Err)
		}
	}
	return nil
}
