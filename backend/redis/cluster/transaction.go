package cluster

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"levee/backend/redis/route"
	"levee/wire"
	"levee/wire/command"
)

// A transaction is a client's WATCH and MULTI. Its node is unknown until its first key, and can change. So
// unless the whole transaction comes in one request, Levee queues the commands itself, and sends them all
// at EXEC.
type transaction struct {
	// watched is the node on which the client has sent WATCH, or nil.
	watched *Node
	// watchLost is set if the next EXEC must abort, because that connection is gone.
	watchLost bool

	queuing bool
	queue   [][]byte
	// slot is that of the watched and queued keys, if hasSlot is set.
	slot    int
	hasSlot bool
}

// claimSlot fails if c's keys are not in the slot of those before it.
func (tx *transaction) claimSlot(c *route.Command) bool {
	at, keys, same := slotOf(c)
	if !same || (keys > 0 && tx.hasSlot && tx.slot != at) {
		return false
	}
	if keys > 0 {
		tx.slot, tx.hasSlot = at, true
	}
	return true
}

// op returns an Op that runs where the transaction does.
func (tx *transaction) op(commands ...[]byte) *Op {
	op := &Op{Commands: commands, Slot: route.NoSlot, Node: tx.watched, MultiKey: true}
	if tx.hasSlot {
		op.Slot = tx.slot
	}
	return op
}

func setReply(c *route.Command, reply string) {
	setResult(c, nil, func() wire.Frame { return wire.Frame(reply) })
}

// wholeTransaction returns the length and the slot of the MULTI ... EXEC at the start of commands, if it
// can be sent as one Op. Otherwise n is 0, and transact takes the commands one by one. A login's first
// transaction always goes that way, to learn whether Redis allows it MULTI: after a refused MULTI the
// commands would run singly, and a redirect could then make one run twice.
func (r *clientRoute) wholeTransaction(commands []*route.Command) (n, slot int) {
	if commands[0].Spec.Role != command.Multi || !r.mayBeginTransaction || r.tx.queuing || r.tx.hasSlot || r.tx.watchLost {
		return 0, 0
	}
	var tx transaction
	for i, c := range commands {
		switch {
		case c.Raw == nil || c.Reply != nil || (c.Spec.ControlsTransaction() && len(c.Args) > 1):
			return 0, 0
		case c.Spec.Role == command.Exec && tx.hasSlot:
			return i + 1, tx.slot
		case (i > 0 && c.Spec.ControlsTransaction()) || !c.Spec.IsKnown() || !tx.claimSlot(c):
			return 0, 0
		}
	}
	return 0, 0
}

func planTransaction(commands []*route.Command, slot int) plan {
	op := &Op{Slot: slot, MultiKey: true}
	for _, c := range commands {
		op.Commands = append(op.Commands, c.Raw)
	}
	return plan{ops: []*Op{op}, transaction: commands}
}

// transact runs a command that begins or ends a transaction, or is in one.
func (r *clientRoute) transact(ctx context.Context, c *route.Command) {
	role, bare := c.Spec.Role, len(c.Args) == 1
	switch queuing := r.tx.queuing; {
	case queuing && role == command.Multi && bare:
		setReply(c, "-ERR MULTI calls can not be nested\r\n")
	case queuing && role == command.Watch:
		setReply(c, "-ERR WATCH inside MULTI is not allowed\r\n")
	case queuing && (role == command.Exec || (role == command.Discard && bare)):
		r.end(ctx, c)
	case queuing:
		r.enqueue(c)
	case role == command.Multi:
		r.begin(ctx, c)
	case role == command.Watch:
		r.watch(ctx, c)
	default:
		op := &Op{Commands: [][]byte{c.Raw}, Slot: route.NoSlot, Node: r.tx.watched, MultiKey: true}
		r.runOps(ctx, true, op)
		setResult(c, op.Err, op.Reply)
		if role == command.Unwatch && c.Reply.HasPrefix("+OK") {
			r.tx = transaction{}
		}
	}
}

// begin asks Redis whether the client may begin a transaction.
func (r *clientRoute) begin(ctx context.Context, c *route.Command) {
	op := &Op{Commands: [][]byte{c.Raw, wire.AppendCommand(nil, "EXEC")}, Slot: route.NoSlot, MultiKey: true}
	r.runOps(ctx, false, op)
	setResult(c, op.Err, func() wire.Frame { return op.Replies[0] })
	r.tx.queuing = c.Reply.HasPrefix("+OK")
	r.mayBeginTransaction = r.tx.queuing
}

func (r *clientRoute) enqueue(c *route.Command) {
	if !r.tx.claimSlot(c) {
		c.Raw, c.Reply = []byte(route.AbortCommand), errCrossSlot.Reply()
	}
	r.tx.queue = append(r.tx.queue, bytes.Clone(c.Raw))
	setReply(c, "+QUEUED\r\n")
}

func (r *clientRoute) watch(ctx context.Context, c *route.Command) {
	if !r.tx.claimSlot(c) {
		c.Raw, c.Reply = nil, errCrossSlot.Reply()
		return
	}
	op := r.tx.op(c.Raw)
	r.runOps(ctx, true, op)
	setResult(c, op.Err, op.Reply)
	if c.Reply.HasPrefix("+OK") {
		r.tx.watched = op.RanOn
		r.borrow(op.RanOn).Own(r.Owner)
	} else if r.tx.watched == nil {
		r.tx.hasSlot = false
	}
}

// end sends the transaction at EXEC. At DISCARD it sends only MULTI and DISCARD.
func (r *clientRoute) end(ctx context.Context, c *route.Command) {
	isExec := c.Spec.Role == command.Exec
	op := r.tx.op(wire.AppendCommand(nil, "MULTI"))
	if isExec && c.Reply == nil {
		op.Commands = append(op.Commands, r.tx.queue...)
	}
	op.Commands = append(op.Commands, c.Raw)

	lost := r.tx.watchLost && isExec
	if lost {
		r.closeBorrowed()
	} else {
		r.runOps(ctx, true, op)
	}
	if lost || (errors.Is(op.Err, ErrMoved) && r.tx.watched != nil) {
		// A watch can follow neither its keys nor a new login, so the client must start over.
		op.Err, op.Replies = nil, []wire.Frame{wire.NullArray(r.Login().RESP3)}
	}
	setResult(c, op.Err, func() wire.Frame { return execReply(op) })
	if !isExec && c.Reply.IsError() {
		// The connection is still within MULTI.
		r.closeBorrowed()
		r.Owner.Lost()
	}
	r.tx = transaction{}
}

// execReply gives the real reason for an abort, since Levee has answered QUEUED
// to every command.
func execReply(op *Op) wire.Frame {
	i := slices.IndexFunc(op.Replies, wire.Frame.IsError)
	if op.Reply().HasPrefix("-EXECABORT") && i < len(op.Replies)-1 && string(op.Commands[i]) != route.AbortCommand {
		return wire.Aborted(string(op.Replies[i].Text())).Reply()
	}
	return op.Reply()
}
