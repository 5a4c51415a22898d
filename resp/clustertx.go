package resp

import (
	"context"
	"errors"
	"slices"

	"levee/backend/cluster"
	"levee/resp/command"
	"levee/resp/wire"
)

// transact runs a command that begins or ends a transaction, or is in one.
func (s *session) transact(ctx context.Context, cl *cluster.Cluster, c *call) {
	sp := &s.spread
	say := func(reply string) { c.settle(nil, func() wire.Frame { return wire.Frame(reply) }) }
	op := &cluster.Op{Commands: [][]byte{c.Raw}, Slot: cluster.NoSlot, Node: sp.watched, Wide: true}
	switch role, bare := c.spec.Role, len(c.Args) == 1; {
	case sp.queuing && role == command.Multi && bare:
		say("-ERR MULTI calls can not be nested\r\n")
	case sp.queuing && role == command.Watch:
		say("-ERR WATCH inside MULTI is not allowed\r\n")
	case sp.queuing && (role == command.Exec || (role == command.Discard && bare)):
		s.endTransaction(ctx, cl, c)
	case sp.queuing:
		if err := sp.claimSlot(c); err != nil {
			c.Raw, c.reply = []byte(spoil), errorReply(err)
		}
		sp.queue = append(sp.queue, c.Raw)
		say("+QUEUED\r\n")
	case role == command.Multi:
		// Redis says whether the client may begin one.
		op.Commands, op.Node = append(op.Commands, wire.AppendCommand(nil, "EXEC")), nil
		s.runOps(ctx, cl, false, op)
		c.settle(op.Err, func() wire.Frame { return op.Replies[0] })
		sp.queuing = c.reply.HasPrefix("+OK")
	case role == command.Watch:
		s.watchInCluster(ctx, cl, c, op)
	default:
		s.runOps(ctx, cl, true, op)
		if c.settle(op.Err, op.Reply); role == command.Unwatch && c.reply.HasPrefix("+OK") {
			sp.watched, sp.watchLost, sp.slots = nil, false, nil
		}
	}
}

// claimSlot fails if c's keys are not in the slot of those before it.
func (sp *spread) claimSlot(c *call) error {
	at, keys, same := slotOf(c.spec, c.Args)
	if !same || (keys > 0 && sp.slots != nil && sp.slots[0] != at) {
		return errCrossSlot
	}
	if keys > 0 {
		sp.slots = []int{at}
	}
	return nil
}

func (s *session) watchInCluster(ctx context.Context, cl *cluster.Cluster, c *call, op *cluster.Op) {
	sp := &s.spread
	if err := sp.claimSlot(c); err != nil {
		c.Raw, c.reply = nil, errorReply(err)
		return
	}
	if sp.slots != nil {
		op.Slot = sp.slots[0]
	}
	s.runOps(ctx, cl, true, op)
	if c.settle(op.Err, op.Reply); c.reply.HasPrefix("+OK") {
		sp.watched = op.RanOn
	} else if sp.watched == nil {
		sp.slots = nil
	}
}

func (s *session) endTransaction(ctx context.Context, cl *cluster.Cluster, c *call) {
	sp := &s.spread
	op := &cluster.Op{Commands: [][]byte{wire.AppendCommand(nil, "MULTI")}, Slot: cluster.NoSlot, Node: sp.watched, Wide: true}
	if c.spec.Role == command.Exec && c.reply == nil {
		op.Commands = append(op.Commands, sp.queue...)
	}
	if op.Commands = append(op.Commands, c.Raw); sp.slots != nil {
		op.Slot = sp.slots[0]
	}
	lost := sp.watchLost && c.spec.Role == command.Exec
	if !lost {
		s.runOps(ctx, cl, true, op)
	} else {
		s.closeLoans()
	}
	if lost || (errors.Is(op.Err, cluster.ErrMoved) && sp.watched != nil) {
		// A watch can follow neither its keys nor a new login, so the client must start over.
		op.Err, op.Replies = nil, []wire.Frame{wire.Frame("*-1\r\n")}
		if s.login.RESP3 {
			op.Replies[0] = wire.Frame("_\r\n")
		}
	}
	c.settle(op.Err, func() wire.Frame {
		// Levee answered QUEUED to each command, so it has the real reason to give.
		if i := slices.IndexFunc(op.Replies, wire.Frame.IsError); op.Reply().HasPrefix("-EXECABORT") && i < len(op.Replies)-1 &&
			string(op.Commands[i]) != spoil {
			return errorReply(worded("EXECABORT Transaction discarded because of: " + string(op.Replies[i].Text())))
		}
		return op.Reply()
	})
	if c.spec.Role == command.Discard && c.reply.IsError() {
		// The connection is still within MULTI.
		s.closeLoans()
		s.stop()
	}
	sp.queuing, sp.queue, sp.slots, sp.watched, sp.watchLost = false, nil, nil, nil, false
}
