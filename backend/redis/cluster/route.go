package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"levee/backend/redis/relay"
	"levee/backend/redis/route"
	"levee/backend/redis/slot"
	"levee/wire"
	"levee/wire/command"
)

const (
	errCrossSlot wire.Error = "CROSSSLOT Keys in request don't hash to the same slot"
	errNoCluster wire.Error = "ERR This instance has cluster support disabled"
)

// A clientRoute makes the cluster look like one server to a client. A command that concerns only the
// client's connection, such as a subscription, goes to one node as it would without a cluster. Any other
// request runs on a goroutine that gives each command its reply.
type clientRoute struct {
	*route.Single
	cluster  *Cluster
	underWay slotClaims
	// usesBorrowed is set if the requests under way use borrowed connections. lastQueued is closed once
	// the latest request has all its commands on their Links. The next request waits for that, which keeps
	// the order.
	usesBorrowed bool
	lastQueued   chan struct{}
	// tx changes only in a request that no other overlaps.
	tx transaction
	// mayBeginTransaction is set once Redis has accepted this login's MULTI. Only then may a transaction go as one Op.
	mayBeginTransaction bool

	mu sync.Mutex // guards borrowed while requests overlap
	// borrowed are the connections that the client has to itself.
	borrowed map[*Node]borrowedConn
}

type borrowedConn struct {
	group *relay.Group
	link  *relay.Link
}

// Route returns a client's way to the nodes.
func (c *Cluster) Route(options route.Options) route.Route {
	home := route.NewSingle(options, func() *relay.Pool { return c.Home().Pool })
	return &clientRoute{Single: home, cluster: c, borrowed: map[*Node]borrowedConn{}}
}

func (*clientRoute) Refusal(c *route.Command) error {
	switch spec := c.Spec; {
	case spec.Name == "readonly" || spec.Name == "readwrite" || spec.Name == "asking" || command.Is(c.Args[0], "CLUSTER"):
		return errNoCluster
	case spec.Role == command.Tracking || spec.Role == command.Wait || spec.Role == command.Opaque:
		return fmt.Errorf("%s is not available over a Redis Cluster", c.Args[0])
	case c.Queued && spec.IsKnown() && spec.Name != "reset" && (isAboutConnection(spec) || fanOuts(spec.Name) != nil):
		return wire.ErrNotInMulti
	}
	return nil
}

func (*clientRoute) StandsAlone(spec *command.Spec) bool {
	return isAboutConnection(spec) || fanOuts(spec.Name) != nil
}

func isAboutConnection(spec *command.Spec) bool {
	return spec.Place != command.Shared && !spec.HasKeys() && spec.Role != command.Multi && fanOuts(spec.Name) == nil
}

func (r *clientRoute) CanSend(request *route.Request) bool {
	switch {
	case r.underWay.isEmpty():
		return true
	case r.underWay.isExclusive || !r.mayOverlap(request) || !r.underWay.admit(request):
		return false
	case r.usesBorrowed:
		return r.borrowedAreUsable()
	}
	return r.Sharing.AllowsMore(request)
}

func (r *clientRoute) borrowedAreUsable() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, conn := range r.borrowed {
		if !conn.link.IsUsable() {
			return false
		}
	}
	return true
}

// mayOverlap reports whether a request may be under way together with others. It may not if it uses the
// state of the client's connection.
func (r *clientRoute) mayOverlap(request *route.Request) bool {
	if r.staysOnOneNode(request) || r.tx.queuing || r.tx.watched != nil {
		return false
	}
	for rest := request.Commands; len(rest) > 0; {
		n, _ := r.wholeTransaction(rest)
		if spec := rest[0].Spec; n == 0 && (spec.ControlsTransaction() || !spec.IsKnown() || (!spec.HasKeys() && spec.Name != "ping")) {
			return false
		}
		rest = rest[max(1, n):]
	}
	return true
}

func (r *clientRoute) Answered(request *route.Request) {
	r.underWay.remove(request)
	r.Single.Answered(request)
}

func (r *clientRoute) Send(request *route.Request) (hangUp func()) {
	if r.underWay.isEmpty() {
		r.usesBorrowed, r.lastQueued = !r.Sharing.Allows(request), nil
		r.underWay.begin(request, r.mayOverlap(request))
	}
	r.underWay.add(request)
	first := request.Commands[0]
	if first.Spec.Name == "ssubscribe" && len(first.Args) > 1 && !r.HasOwnConn() && !request.NeedsAuth {
		r.Open(r.cluster.Owner(slot.Of(first.Args[1])).Pool, r.Login())
	}
	if r.staysOnOneNode(request) {
		return r.Single.Send(request)
	}
	r.Join()
	ctx, cancel := context.WithCancel(r.cluster.ctx)
	r.Sharing.NoteSent(request)
	borrowed, earlier, queued := r.usesBorrowed, r.lastQueued, make(chan struct{})
	r.lastQueued = queued
	r.Owner.Go(func() {
		err := relay.ErrLost // unless run returns
		defer func() { request.Exchange.Done(err) }()
		defer cancel()
		onQueued := sync.OnceFunc(func() { close(queued) })
		defer onQueued()
		if earlier != nil {
			<-earlier
		}
		r.run(ctx, request, borrowed, onQueued)
		err = nil
	})
	if first.Spec.Blocks {
		return cancel
	}
	return nil
}

// staysOnOneNode reports whether a request is for the client's own connection. It
// then has one command, or is a subscriber's.
func (r *clientRoute) staysOnOneNode(request *route.Request) bool {
	first := request.Commands[0]
	return request.NeedsAuth || (r.Listening() && !r.Login().RESP3) || first.Spec.Role == command.Subscription ||
		(!first.Queued && isAboutConnection(first.Spec))
}

func (r *clientRoute) run(ctx context.Context, request *route.Request, borrowed bool, onQueued func()) {
	var plans []plan
	for i := 0; i < len(request.Commands); i++ {
		c := request.Commands[i]
		switch n, at := r.wholeTransaction(request.Commands[i:]); {
		case c.Raw == nil:
		case n > 0:
			plans = append(plans, planTransaction(request.Commands[i:i+n], at))
			i += n - 1
		case r.tx.queuing || c.Spec.ControlsTransaction():
			r.runOps(ctx, borrowed, pendingOps(plans)...)
			setResults(plans)
			plans = nil
			r.transact(ctx, c)
			if c.Err != nil {
				// What follows a MULTI must not run without it.
				for _, later := range request.Commands[i+1:] {
					later.Raw, later.Err = nil, c.Err
				}
				return
			}
		default:
			plans = append(plans, r.planFor(ctx, c, request.CanServeOffline(i)))
		}
	}
	r.runInOrder(ctx, borrowed, pendingOps(plans), onQueued)
	setResults(plans)
}

func pendingOps(plans []plan) (ops []*Op) {
	for _, p := range plans {
		if !p.ops[0].isDone() {
			ops = append(ops, p.ops...)
		}
	}
	return ops
}

// setResults gives each command its reply, once the plans have run.
func setResults(plans []plan) {
	for _, p := range plans {
		if p.transaction != nil {
			for i, c := range p.transaction {
				setResult(c, p.ops[0].Err, func() wire.Frame { return p.ops[0].Replies[i] })
			}
			continue
		}
		replies := make([]wire.Frame, len(p.ops))
		var err error
		for i, op := range p.ops {
			if op.Err == nil {
				replies[i] = op.Reply()
			} else if err == nil || errors.Is(op.Err, relay.ErrLost) {
				err = op.Err
			}
		}
		setResult(p.command, err, func() wire.Frame { return p.merge(replies) })
	}
}

// setResult gives c the result of its ops, unless Levee has answered it already.
func setResult(c *route.Command, err error, reply func() wire.Frame) {
	c.Raw = nil
	switch {
	case errors.Is(err, ErrMoved):
		c.Reply = wire.Error("ERR levee: " + err.Error()).Reply()
	case err != nil:
		c.Err = err
	case c.Reply == nil:
		c.Reply = reply()
	}
}

// runOps uses connections that the client has to itself if borrowed is set, and otherwise shared ones.
func (r *clientRoute) runOps(ctx context.Context, borrowed bool, ops ...*Op) {
	r.runInOrder(ctx, borrowed, ops, func() {})
}

// runInOrder is runOps that calls onQueued once no later op can overtake these, unless they are redirected.
func (r *clientRoute) runInOrder(ctx context.Context, borrowed bool, ops []*Op, onQueued func()) {
	via := func(n *Node) *relay.Link { return n.Pool.Shared(r.Login(), r.Number) }
	if borrowed {
		via = r.borrow
	}
	r.cluster.runOps(ctx, via, r.Login().RESP3, ops, onQueued)
	for _, op := range ops {
		switch {
		case !borrowed || op.Err == nil || errors.Is(op.Err, ErrMoved):
		case r.tx.watched != nil:
			r.Owner.Lost()
			r.closeBorrowed()
		default:
			r.closeBorrowedOf(op.RanOn)
		}
	}
}

// A statelessOwner owns a connection that has no state, so the client is not told when it is lost while
// idle.
type statelessOwner struct{ route.Owner }

func (statelessOwner) Lost() {}

func (r *clientRoute) borrow(n *Node) *relay.Link {
	r.mu.Lock()
	defer r.mu.Unlock()
	conn, ok := r.borrowed[n]
	if !ok {
		conn.group = n.Pool.Join(r.Login())
		conn.link = conn.group.Borrow(statelessOwner{r.Owner})
		r.borrowed[n] = conn
	}
	return conn.link
}

func (r *clientRoute) Ran(c *route.Command) {
	if c.Spec.Role == command.Subscription && isRedirect(c.Reply) {
		c.Reply = errCrossSlot.Reply()
	}
	r.Single.Ran(c)
}

// Release keeps only the connection that has the client's WATCH.
func (r *clientRoute) Release(inTransaction bool) {
	r.Single.Release(inTransaction)
	if r.tx.watched != nil && !inTransaction {
		r.closeBorrowed()
	}
	for n, conn := range r.borrowed {
		if n != r.tx.watched {
			conn.group.Return(conn.link)
			conn.group.Leave()
			delete(r.borrowed, n)
		}
	}
}

// closeBorrowed closes the client's own connections. No other request may be under way.
func (r *clientRoute) closeBorrowed() {
	for n := range r.borrowed {
		r.closeBorrowedOf(n)
	}
	r.tx.watched = nil
}

func (r *clientRoute) closeBorrowedOf(n *Node) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if conn, has := r.borrowed[n]; has {
		conn.link.Own(nil)
		conn.link.Close()
		conn.group.Leave()
		delete(r.borrowed, n)
	}
}

// SetLogin gives up the borrowed connections if they have another login.
func (r *clientRoute) SetLogin(login relay.Login, labels relay.Labels) {
	if login != r.Login() {
		r.mayBeginTransaction = false
		r.tx.watchLost = r.tx.watchLost || r.tx.watched != nil
		r.closeBorrowed()
	}
	r.Single.SetLogin(login, labels)
}

func (r *clientRoute) Reset() {
	r.closeBorrowed()
	r.tx = transaction{}
}

func (r *clientRoute) Close() {
	r.closeBorrowed()
	r.Single.Close()
}
