package handler

import (
	"slices"

	"levee/guard"
	"levee/resp/access"
	"levee/wire"
	"levee/wire/command"
)

// A writeHandler sees every command that may write, before that command's own
// Handler does. It voids the leases of the guarded keys among those written, before
// the write runs:
//
//	A: misses, takes the lease, reads the old row
//	B: commits the new row; its DEL voids the lease, and then runs
//	A: is refused its fill
type writeHandler struct{ scope }

// Prepare notes the guarded keys that c may change.
func (h *writeHandler) Prepare(c *Call) {
	writes := h.guardedWrites(c.Spec, c.Args)
	if h.guard.HasCollections() {
		if err := h.followWithDelete(c, writes); err != nil {
			c.refuse(err)
			return
		}
	}
	if h.guard.HasClientFills() {
		writes = h.batch.sets.Prepare(c, writes)
	}
	h.voidBefore(c, writes)
}

// Once a command has manyWrites, room is made for all the rest, since append would leave five times as
// much garbage.
const manyWrites = 1024

// guardedWrites returns the guarded keys that a command may change.
func (h *writeHandler) guardedWrites(spec *command.Spec, args [][]byte) (writes []guard.Write) {
	if len(h.guard.Rules()) == 0 {
		return nil
	}
	spec.Changes(args, h.batch.Login.DB, func(change command.WrittenKey) {
		for _, r := range h.guard.Candidates(change.Key) {
			if !h.batch.mayBeIn(r.DB(), change.DB) || !r.Keys.Matches(change.Key) {
				continue
			}
			w := guard.Write{Rule: r, Key: string(change.Key), Stores: change.Stores, Deletes: change.Deletes, Command: spec.Name, Edits: change.Edits}
			w.OnlyRemoves = spec.OnlyRemoves()
			if change.Script {
				w.Script = args[1:]
			}
			if len(writes) == manyWrites {
				writes = slices.Grow(writes, max(0, len(args)-manyWrites))
			}
			writes = append(writes, w)
		}
	})
	return writes
}

// voidBefore arranges for the writes to be voided before c is sent. A write that Redis is going to refuse voids nothing:
// it would let a user cause loads of keys that are not theirs.
func (h *writeHandler) voidBefore(c *Call, writes []guard.Write) {
	switch b := h.batch; {
	case writes == nil:
	case b.NeedsAuth && b.Err == nil:
		c.refuse(errNoAuth)
	case b.Err == nil && h.batch.rights.wouldRefuse(c, writes[0].Rule):
		// If Redis queues it after all, that must be known before EXEC is sent.
		c.unvoided, c.endsBatch = append(c.unvoided, writes...), true
	case c.writes == nil:
		c.writes = writes
	default:
		c.writes = append(c.writes, writes...)
	}
}

// void ends the leases on the keys that the batch writes. If that fails, so do the writes.
func (h *writeHandler) void() {
	b, writes := h.batch, h.allWrites()
	switch {
	case len(writes) == 0:
	case b.voidsInline:
		b.inline.void(writes)
	default:
		err := h.guard.Void(h.health.UntilDown(), writes)
		for i := range b.Calls {
			if c := &b.Calls[i]; err != nil && c.writes != nil {
				c.refuse(err)
			}
		}
	}
}

func (h *writeHandler) allWrites() []guard.Write {
	b := h.batch
	if len(b.Calls) == 1 {
		return b.Calls[0].writes // which may be huge
	}
	for i := range b.Calls {
		b.writes = append(b.writes, b.Calls[i].writes...)
	}
	return b.writes
}

func (h *writeHandler) voidNow(c *Call) error {
	return h.guard.Void(h.health.UntilDown(), h.guardedWrites(c.Spec, c.Args))
}

// forget drops the local copies of what the batch has changed.
func (h *writeHandler) forget() {
	calls, tx := h.batch.Calls, h.batch.Tx
	for i := range calls {
		c := &calls[i]
		if c.Spec.ChangesAnyKey || (c.Spec.Role == command.Exec && tx != nil && tx.writesAnyKey) {
			h.guard.ForgetAll()
		}
		for _, w := range c.writes {
			w.NoteRun()
		}
	}
}

// Finish deals with a write that Redis has taken although it had said that it
// would not, as when the user gains the right in between.
func (h *writeHandler) Finish(c *Call) {
	if c.unvoided == nil || access.IsRefusal(c.Reply) {
		return
	}
	if h.batch.Tx != nil {
		// It is only queued, and EXEC voids it.
		c.writes = append(c.writes, c.unvoided...)
		return
	}
	if err := h.guard.VoidLate(h.health.UntilDown(), c.unvoided); err != nil {
		h.log.Warn("cannot void a write that has run; closing the client", "error", err)
		c.Reply = wire.Frame{}
		h.batch.Conn.Stop()
	}
}
