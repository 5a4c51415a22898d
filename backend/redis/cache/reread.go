package cache

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"time"

	"levee/backend"
	"levee/backend/redis"
	"levee/backend/redis/relay"
	"levee/backend/redis/route"
	"levee/backend/redis/slot"
	"levee/config"
	"levee/wire"
)

// scratchTime is the TTL of a scratch copy, in case the instance dies before it deletes the copy.
const scratchTime = 10 * time.Second

// Reread implements backend.Rereader.
func (c *Cache) Reread(ctx context.Context, reads []*backend.CollectionReread) {
	for len(reads) > 0 {
		login, n := c.redis.Login(reads[0].DB), 0
		login.RESP3 = reads[0].RESP3
		for n < len(reads) && reads[n].DB == login.DB && reads[n].RESP3 == login.RESP3 {
			n++
		}
		c.rereadAs(ctx, login, reads[:n])
		reads = reads[n:]
	}
}

func (c *Cache) rereadAs(ctx context.Context, login relay.Login, reads []*backend.CollectionReread) {
	copies, checked := map[*byte]*scratchCopy{}, make([]*checkedRead, len(reads))
	for i, read := range reads {
		checked[i] = c.newCheckedRead(read, copies)
	}
	var ops []*route.Op
	for _, b := range checked {
		ops = b.appendOps(ops)
	}
	c.redis.Upstream().Run(ctx, login, ops)
	for _, b := range checked {
		b.finish()
	}
}

// A scratchCopy is a temporary key that holds a loaded value, so that Redis can run reads on it. It is built before the
// first read that needs it, and deleted after the last.
type scratchCopy struct {
	name        string
	build       *route.Op
	first, last *checkedRead
}

// A checkedRead is a command with a check of each key's expiry before and after it. A key existed throughout if both
// checks show the same expiry, which each fill chooses anew. One check would not do:
//
//	A: reads the missing key, and gets an empty reply
//	B: fills it
//	A: finds that it exists, and takes that reply for a hit
//
// Neither MULTI nor a script is used: a full Redis refuses the first, and the second would
// change the reply.
type checkedRead struct {
	read    *backend.CollectionReread
	command *route.Op
	// These have an Op for each key.
	before, after []*route.Op
	copies        []*scratchCopy
}

// newCheckedRead adds the scratch copies that the read needs to copies. That map is keyed by the address of each value's
// first byte, so reads that shared a load share a copy.
func (c *Cache) newCheckedRead(read *backend.CollectionReread, copies map[*byte]*scratchCopy) *checkedRead {
	b, args := &checkedRead{read: read}, slices.Clone(read.Args)
	for _, k := range read.Keys {
		name, where := k.Name, slot.Of(k.Name)
		if k.IsGiven {
			name = config.ReservedPrefix + "scratch:{" + slot.Tag(where) + "}" + rand.Text()
		}
		if k.Value != nil {
			scratch := copies[&k.Value[0]]
			if scratch == nil {
				source := c.byType[k.Type.InRedis()].scripts.scratch.Source
				build := wire.AppendCommand(nil, []byte("EVAL"), []byte(source), []byte("1"), []byte(name), k.Value, []byte(spellDuration(scratchTime)))
				scratch = &scratchCopy{name: name, build: &route.Op{Command: build, Slot: where}, first: b}
				copies[&k.Value[0]] = scratch
			}
			if scratch.last != b {
				scratch.last, b.copies = b, append(b.copies, scratch)
			}
			name = scratch.name
		}
		look := wire.AppendCommand(nil, "PEXPIRETIME", name)
		args[k.Place] = []byte(name)
		b.before, b.after = append(b.before, &route.Op{Command: look, Slot: where}), append(b.after, &route.Op{Command: look, Slot: where})
	}
	b.command = &route.Op{Command: wire.AppendCommand(nil, args...), Slot: b.before[0].Slot}
	return b
}

func (b *checkedRead) appendOps(ops []*route.Op) []*route.Op {
	for _, scratch := range b.copies {
		if scratch.first == b {
			ops = append(ops, scratch.build)
		}
	}
	ops = append(append(append(ops, b.before...), b.command), b.after...)
	for _, scratch := range b.copies {
		if scratch.last == b {
			ops = append(ops, &route.Op{Command: wire.AppendCommand(nil, "DEL", scratch.name), Slot: scratch.build.Slot})
		}
	}
	return ops
}

func (b *checkedRead) finish() {
	read, own := b.read, slices.Concat(b.before, b.after)
	for _, scratch := range b.copies {
		own = append(own, scratch.build)
	}
	for _, op := range own {
		read.Err = cmp.Or(read.Err, op.Err, redis.ReplyError(op.Reply))
	}
	read.Err = cmp.Or(read.Err, b.command.Err)
	// Any other error from the command is the client's answer.
	if b.command.Reply.HasPrefix("-NOPERM") {
		read.Err = redis.ReplyError(b.command.Reply)
	}
	if read.Err != nil {
		return
	}
	read.Reply = b.command.Reply
	for i := range read.Keys {
		k, after := &read.Keys[i], b.after[i].Reply.Int()
		k.Expires = b.before[i].Reply.Int()
		k.Missing = k.Expires != after || (k.Expires == backend.NoKey && (!k.IsGiven || k.Value != nil))
		if k.Expires != after {
			k.Expires = 0
		}
	}
}
