package cache

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/tidwall/redcon"

	"levee/backend"
	"levee/backend/redis/relay"
	"levee/backend/redis/route"
	"levee/backend/redis/slot"
	"levee/wire"
)

// noteDelete is sent with its source, so that a void never needs a second try.
var noteDelete = wire.NewScript(lua, "note_delete")

// voidedKinds are the side keys that a void changes, in order. A void makes fills provisional for
// backend.ProvisionalTime, ends the lease, and forgets the last fill. Redis does all that even when it is full.
var voidedKinds = []sideKind{deletedKey, leaseKey, recordKey}

// Void implements backend.Leaser. A void that runs twice costs at most a load, so it
// is sent again if its connection was lost, rather than fail a client's write.
func (c *Cache) Void(ctx context.Context, db int, writes []backend.KeyWrite) error {
	err := c.void(ctx, db, writes, voidedKinds...)
	if relay.IsSilence(err) {
		err = c.void(ctx, db, writes, voidedKinds...)
	}
	if err != nil {
		return fmt.Errorf("void leases: %w", err)
	}
	return nil
}

// Release implements backend.Invalidator.
func (c *Cache) Release(ctx context.Context, db int, keys []string) error {
	writes := make([]backend.KeyWrite, len(keys))
	for i, key := range keys {
		writes[i].Key = key
	}
	if err := c.void(ctx, db, writes, leaseKey); err != nil {
		return fmt.Errorf("end leases: %w", err)
	}
	return nil
}

func (c *Cache) void(ctx context.Context, db int, writes []backend.KeyWrite, kinds ...sideKind) error {
	perCommand := keysPerCall
	if c.isSharded() {
		perCommand = 1 // only a command with one key works while its slot moves
	}
	var ops []*route.Op
	for _, kind := range kinds {
		for some := range slices.Chunk(writes, perCommand) {
			if command, n := kind.appendVoid(nil, some); n > 0 {
				ops = append(ops, &route.Op{Command: command, Slot: slot.Of(some[0].Key)})
			}
		}
	}
	return c.runAll(ctx, db, ops)
}

// AppendVoid appends the commands of a Void on a server that is not sharded, and returns their number.
func AppendVoid(request []byte, writes []backend.KeyWrite) (_ []byte, commands int) {
	for _, kind := range voidedKinds {
		var n int
		request, n = kind.appendVoid(request, writes)
		commands += min(n, 1)
	}
	return request, commands
}

// isVoidedBy reports whether a write's void changes this kind of side key.
func (kind sideKind) isVoidedBy(w backend.KeyWrite) bool {
	switch kind {
	case deletedKey:
		return !w.Stores
	case recordKey:
		// After a write that may do nothing, such as SET NX, the digest tells whether the fill is still there.
		return w.Stores || w.Deletes
	}
	return true
}

// appendVoid appends one command for the n side keys of this kind that the writes change, or nothing if n is 0.
func (kind sideKind) appendVoid(dst []byte, writes []backend.KeyWrite) (_ []byte, n int) {
	size := 0
	for _, w := range writes {
		if kind.isVoidedBy(w) {
			n, size = n+1, size+len(w.Key)
		}
	}
	if n == 0 {
		return dst, 0
	}
	before, after := []string{"DEL"}, []string(nil)
	if kind == deletedKey {
		before, after = []string{"EVAL", noteDelete.Source, strconv.Itoa(n)}, []string{spellDuration(backend.ProvisionalTime)}
	}
	const perKey, perCommand = 40, 256
	dst = redcon.AppendArray(slices.Grow(dst, size+n*perKey+perCommand), len(before)+n+len(after))
	for _, word := range before {
		dst = redcon.AppendBulkString(dst, word)
	}
	for _, w := range writes {
		if kind.isVoidedBy(w) {
			dst = kind.appendBulk(dst, slot.Of(w.Key), w.Key)
		}
	}
	for _, word := range after {
		dst = redcon.AppendBulkString(dst, word)
	}
	return dst, n
}
