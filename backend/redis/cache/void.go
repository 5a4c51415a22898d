package cache

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"time"

	"github.com/tidwall/redcon"

	"levee/backend"
	"levee/backend/redis/relay"
	"levee/backend/redis/route"
	"levee/backend/redis/slot"
	"levee/wire"
)

// maxSideKeys bounds the time for which one command keeps Redis busy.
const maxSideKeys = 2 * keysPerCall

// noteDelete goes with its source, so that a void never needs a second try.
var noteDelete = wire.NewScript(lua, "note_delete")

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
	v := void{deletes: make([]sideKey, 0, 2*len(writes))}.add(writes)
	failed, err = c.runVoid(ctx, db, v, len(writes))
	if relay.IsSilence(err) {
		failed, err = c.runVoid(ctx, db, v, len(writes))
	}
	if err != nil {
		return failed, fmt.Errorf("void leases: %w", err)
	}
	return nil, nil
}

// AppendVoid appends the commands of a Void on a server that is not sharded, and returns their number.
func AppendVoid(request []byte, writes []backend.KeyWrite) (_ []byte, count int) {
	for some := range slices.Chunk(writes, maxSideKeys/2) {
		// The side keys of a usual pipeline fit on the stack.
		v := void{notes: make([]sideKey, 0, 16), deletes: make([]sideKey, 0, 32)}.add(some)
		for notes := range commandsOf(v.notes, maxSideKeys) {
			request, count = appendNote(request, notes), count+1
		}
		request, count = appendDelete(request, v.deletes), count+1
	}
	return request, count
}

// Release implements backend.Invalidator.
func (c *Cache) Release(ctx context.Context, db int, keys []string) error {
	var v void
	for i, key := range keys {
		v.deletes = append(v.deletes, sideKey{kind: leaseKey, key: key, slot: slot.Of(key), place: i})
	}
	if _, err := c.runVoid(ctx, db, v, len(keys)); err != nil {
		return fmt.Errorf("end leases: %w", err)
	}
	return nil
}

// A void has the side keys to set, which makes fills provisional for a while, and those to delete, which ends the leases.
// Redis does both even when it is full.
type void struct{ notes, deletes []sideKey }

// A sideKey belongs to the guarded key at a place in the caller's list.
type sideKey struct {
	kind        sideKind
	key         string
	slot, place int
	// life is set for a note.
	life time.Duration
}

// commandsOf splits side keys into runs of up to size that have the same life.
func commandsOf(keys []sideKey, size int) iter.Seq[[]sideKey] {
	return func(yield func([]sideKey) bool) {
		for len(keys) > 0 {
			n := 1
			for n < min(size, len(keys)) && keys[n].life == keys[0].life {
				n++
			}
			if !yield(keys[:n]) {
				return
			}
			keys = keys[n:]
		}
	}
}

func (v void) add(writes []backend.KeyWrite) void {
	for i, w := range writes {
		in := slot.Of(w.Key)
		if !w.Stores {
			v.notes = append(v.notes, sideKey{deletedKey, w.Key, in, i, cmp.Or(w.Recent, backend.ProvisionalTime)})
		}
		v.deletes = append(v.deletes, sideKey{leaseKey, w.Key, in, i, 0})
		// After a write that may do nothing, such as SET NX, the digest tells whether the fill is still there.
		if w.Stores || w.Deletes {
			v.deletes = append(v.deletes, sideKey{recordKey, w.Key, in, i, 0})
		}
	}
	return v
}

// runVoid reports for which of the n guarded keys it may have failed.
func (c *Cache) runVoid(ctx context.Context, db int, v void, n int) (failed []bool, err error) {
	perCommand := maxSideKeys
	if c.isSharded() {
		perCommand = 1 // only a command with one key works while its slot moves
	}
	var ops []*route.Op
	var keysOfOps [][]sideKey
	addOps := func(all []sideKey, spell func([]byte, []sideKey) []byte) {
		for keys := range commandsOf(all, perCommand) {
			ops = append(ops, &route.Op{Command: spell(make([]byte, 0, 64*len(keys)), keys), Slot: keys[0].slot})
			keysOfOps = append(keysOfOps, keys)
		}
	}
	addOps(v.notes, appendNote)
	addOps(v.deletes, appendDelete)
	if err = c.runOps(ctx, db, ops...); err == nil {
		return nil, nil
	}
	failed = make([]bool, n)
	for i, keys := range keysOfOps {
		for _, k := range keys {
			failed[k.place] = failed[k.place] || ops[i].Err != nil
		}
	}
	return failed, err
}

func appendDelete(dst []byte, keys []sideKey) []byte {
	dst = redcon.AppendBulkString(redcon.AppendArray(dst, 1+len(keys)), "DEL")
	return appendSideKeys(dst, keys)
}

func appendNote(dst []byte, keys []sideKey) []byte {
	dst = redcon.AppendBulkString(redcon.AppendArray(dst, 4+len(keys)), "EVAL")
	dst = redcon.AppendBulkString(dst, noteDelete.Source)
	dst = redcon.AppendBulkString(dst, strconv.Itoa(len(keys)))
	return redcon.AppendBulkString(appendSideKeys(dst, keys), spellDuration(keys[0].life))
}

// appendSideKeys appends their names as arguments of a command, without making strings.
func appendSideKeys(dst []byte, keys []sideKey) []byte {
	for _, k := range keys {
		tag := slot.Tag(k.slot)
		dst = strconv.AppendInt(append(dst, '$'), int64(len(k.kind)+len(tag)+len("}")+len(k.key)), 10)
		dst = append(append(append(dst, "\r\n"...), k.kind...), tag...)
		dst = append(append(append(dst, '}'), k.key...), "\r\n"...)
	}
	return dst
}
