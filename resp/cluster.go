package resp

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"levee/backend/cluster"
	"levee/backend/relay"
	"levee/backend/slot"
	"levee/resp/command"
	"levee/resp/wire"
)

const (
	errCrossSlot worded = "CROSSSLOT Keys in request don't hash to the same slot"
	errNoCluster worded = "ERR This instance has cluster support disabled"
)

// A spread is a client's way to the nodes of a cluster. Its batches run on a
// goroutine of their own, which gives each call its reply.
//
// A transaction's node is unknown until its first key, and can change. So
// Levee queues the commands itself, and sends them all at EXEC.
type spread struct {
	// loans are the connections that the client has to itself.
	loans map[*cluster.Node]loan
	// watched is the node on which it has sent WATCH, or nil.
	watched *cluster.Node
	// watchLost is set if the next EXEC must abort, because that connection is gone.
	watchLost bool

	queuing bool
	queue   [][]byte
	// slots has the slot of the watched and queued keys, once there is one.
	slots []int
}

type loan struct {
	group  *relay.Group
	link   *relay.Link
	labels relay.Labels
}

// slotOf returns the slot of a command's keys, and how many it has.
func slotOf(spec *command.Spec, args [][]byte) (s, keys int, same bool) {
	s, same = cluster.NoSlot, true
	if spec.Name == "" {
		return s, 0, true
	}
	for i := range spec.Keys(args) {
		next := slot.Of(args[i])
		s, keys, same = next, keys+1, same && (keys == 0 || next == s)
	}
	return s, keys, same
}

// refusedInCluster returns why a command cannot be offered over a cluster, or nil.
func (s *session) refusedInCluster(b *batch, c *call) error {
	switch spec := c.spec; {
	case b.locked || s.server.Store.Cluster() == nil:
	case spec.Name == "readonly" || spec.Name == "readwrite" || spec.Name == "asking" || command.Is(c.Args[0], "CLUSTER"):
		return errNoCluster
	case spec.Role == command.Tracking || spec.Role == command.Wait || spec.Role == command.Opaque:
		return fmt.Errorf("%s is not available over a Redis Cluster", c.Args[0])
	case c.queued && spec.Name != "" && !spec.HasKeys() && spec.Role != command.Multi && spec.Name != "reset" &&
		(spec.Place != command.Shared || fanOuts(spec.Name) != nil):
		return errNotInMulti
	}
	return nil
}

// staysOnLink reports whether b goes to the client's own connection, as it would
// without a cluster. Such a batch has one call, or is a subscriber's.
func (s *session) staysOnLink(b *batch) bool {
	first := &b.calls[0]
	return b.locked || s.subscribedOnly() || first.spec.Role == command.Subscription ||
		(!first.queued && isAboutConnection(first.spec))
}

func isAboutConnection(spec *command.Spec) bool {
	return spec.Place != command.Shared && !spec.HasKeys() && spec.Role != command.Multi && fanOuts(spec.Name) == nil
}

// sendToCluster starts the batch's goroutine.
func (s *session) sendToCluster(cl *cluster.Cluster, b *batch) {
	ctx, cancel := context.WithCancel(s.server.ctx)
	if s.busy = true; b.calls[0].spec.Blocks {
		s.hangUp, s.grace = cancel, blockingGrace
	}
	s.joinGroup()
	go func() {
		defer func() { s.done <- struct{}{} }()
		defer s.survive()
		defer cancel()
		s.runInCluster(ctx, cl, b)
		s.forgetWritten(b)
		s.finish(nil)
	}()
}

// A plan is the ops for one call, and how their replies make its own.
type plan struct {
	call  *call
	ops   []*cluster.Op
	merge merger
}

func (s *session) runInCluster(ctx context.Context, cl *cluster.Cluster, b *batch) {
	var plans []plan
	run := func() {
		s.runPlans(ctx, cl, b.place != command.Shared || b.size > 2*maxBatch || s.server.paused(), plans)
		plans = nil
	}
	for i := range b.calls {
		switch c := &b.calls[i]; {
		case c.Raw == nil:
		case s.spread.queuing || (command.Multi <= c.spec.Role && c.spec.Role <= command.Unwatch):
			run()
			// What follows a MULTI must not run without it.
			if s.transact(ctx, cl, c); c.err != nil {
				b.calls = b.calls[:i+1]
				return
			}
		default:
			plans = append(plans, s.planFor(ctx, cl, c))
		}
	}
	run()
}

func (s *session) runPlans(ctx context.Context, cl *cluster.Cluster, alone bool, plans []plan) {
	var ops []*cluster.Op
	for _, p := range plans {
		if op := p.ops[0]; op.Replies == nil && op.Err == nil {
			ops = append(ops, p.ops...)
		}
	}
	s.runOps(ctx, cl, alone, ops...)
	for _, p := range plans {
		replies := make([]wire.Frame, len(p.ops))
		var err error
		for i, op := range p.ops {
			if op.Err == nil {
				replies[i] = op.Reply()
			} else if err == nil || errors.Is(op.Err, relay.ErrLost) {
				err = op.Err
			}
		}
		p.call.settle(err, func() wire.Frame { return p.merge(replies) })
	}
}

// settle gives c the result of its ops, unless it has a reply of Levee's.
func (c *call) settle(err error, reply func() wire.Frame) {
	switch c.Raw = nil; {
	case errors.Is(err, cluster.ErrMoved):
		c.reply = errorReply(err)
	case err != nil:
		c.err = err
	case c.reply == nil:
		c.reply = reply()
	}
}

// runOps uses connections that the client has to itself if alone is set.
func (s *session) runOps(ctx context.Context, cl *cluster.Cluster, alone bool, ops ...*cluster.Op) {
	cl.Run(ctx, func(n *cluster.Node) *relay.Link {
		if !alone {
			return n.Pool.Shared(s.login, s.id)
		}
		l, ok := s.spread.loans[n]
		if !ok {
			l.group = n.Pool.Join(s.login)
			l.link, l.labels = l.group.Borrow(s)
			if s.spread.loans == nil {
				s.spread.loans = map[*cluster.Node]loan{}
			}
			s.spread.loans[n] = l
		}
		return l.link
	}, s.login.RESP3, ops)
	if slices.ContainsFunc(ops, func(op *cluster.Op) bool { return op.Err != nil && !errors.Is(op.Err, cluster.ErrMoved) }) && alone {
		if s.spread.watched != nil {
			s.stop()
		}
		s.closeLoans()
	}
}

// returnLoans keeps only the connection that has the client's WATCH.
func (s *session) returnLoans() {
	if s.spread.watched != nil && !s.watching {
		s.closeLoans()
	}
	for n, l := range s.spread.loans {
		if n != s.spread.watched {
			l.group.Return(l.link, l.labels)
			l.group.Leave()
			delete(s.spread.loans, n)
		}
	}
}

func (s *session) closeLoans() {
	for _, l := range s.spread.loans {
		l.link.Own(nil)
		l.link.Close()
		l.group.Leave()
	}
	s.spread.loans, s.spread.watched = nil, nil
}
