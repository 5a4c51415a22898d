package cache

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/tidwall/redcon"

	"levee/backend"
	"levee/backend/redis"
	"levee/backend/redis/relay"
	"levee/backend/redis/route"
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
	settles, deletes := c.newSideOps(len(writes)), c.newSideOps(len(writes))
	for i, w := range writes {
		if !w.Stores {
			settles.set(i, settlingKey, w.Key, settlingTime)
		}
		deletes.delete(i, leaseKey, w.Key)
		// After a write that may do nothing, such as SET NX, the digest tells.
		if w.Stores || w.Deletes {
			deletes.delete(i, recordKey, w.Key)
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
	deletes := c.newSideOps(len(keys))
	for i, key := range keys {
		deletes.delete(i, leaseKey, key)
	}
	c.redis.Run(ctx, db, deletes.seal())
	for _, op := range deletes.ops {
		if op.Err != nil {
			return fmt.Errorf("end leases: %w", op.Err)
		}
	}
	return nil
}

// A sideOp is a command for the side keys of some items, which are numbered.
type sideOp struct {
	route.Op
	first, last int
}

// sideOps gathers commands in one buffer.
type sideOps struct {
	ops []sideOp
	buf []byte
	// keysPerDelete is 1 in a cluster, where only a command with one key works while its slot moves.
	keysPerDelete int
	// The next DEL has so many keys, which are spelt in deleted.
	next    sideOp
	keys    int
	deleted []byte
}

func (c *Cache) newSideOps(items int) *sideOps {
	const usualSize = 96
	s := &sideOps{keysPerDelete: 2 * keysPerCall, buf: make([]byte, 0, items*usualSize)}
	if c.isSharded() {
		s.keysPerDelete = 1
	}
	return s
}

// set makes an empty side key, which lasts for ms.
func (s *sideOps) set(item int, kind sideKind, key, ms string) {
	start, keySlot := len(s.buf), slot.Of(key)
	s.buf = kind.appendBulk(append(s.buf, "*5\r\n$3\r\nSET\r\n"...), keySlot, key)
	s.buf = redcon.AppendBulkString(append(s.buf, "$0\r\n\r\n$2\r\nPX\r\n"...), ms)
	s.ops = append(s.ops, sideOp{route.Op{Command: s.buf[start:], Slot: keySlot}, item, item})
}

func (s *sideOps) delete(item int, kind sideKind, key string) {
	if s.keys == 0 {
		s.next = sideOp{Op: route.Op{Slot: slot.Of(key)}, first: item}
	}
	s.next.last, s.keys, s.deleted = item, s.keys+1, kind.appendBulk(s.deleted, slot.Of(key), key)
	if s.keys == s.keysPerDelete {
		s.endDelete()
	}
}

func (s *sideOps) endDelete() {
	start := len(s.buf)
	s.buf = append(redcon.AppendBulkString(redcon.AppendArray(s.buf, 1+s.keys), "DEL"), s.deleted...)
	s.next.Command = s.buf[start:]
	s.ops, s.keys, s.deleted = append(s.ops, s.next), 0, s.deleted[:0]
}

// seal returns the commands. No more can be added.
func (s *sideOps) seal() []*route.Op {
	if s.keys > 0 {
		s.endDelete()
	}
	ops := make([]*route.Op, len(s.ops))
	for i := range s.ops {
		ops[i] = &s.ops[i].Op
	}
	return ops
}
