package cluster

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"levee/backend/redis/relay"
	"levee/backend/redis/route"
	"levee/wire"
)

const (
	// maxRedirects bounds the attempts at one Op. The later ones pause first,
	// which gives a slot about five seconds to finish moving.
	maxRedirects, quickRedirects = 500, 3
	redirectPause                = 10 * time.Millisecond
)

// ErrMoved means that an Op did not run, because its slot is on the move.
var ErrMoved = errors.New("the keys are moving between Redis nodes; try again")

// An Op is a command, or a transaction, for one slot.
type Op struct {
	Commands [][]byte
	Slot     int
	// Node, if set, is where the Op must run.
	Node *Node
	// MultiKey is set if the Op has several keys, of which only some may have moved.
	MultiKey bool
	// Probe is set for a script, which can return a fake redirect after it has run. Probe is a harmless
	// command on the same keys, so it is redirected too if the redirect is real.
	Probe []byte
	// WaitLimit says how long the Op is worth waiting for a silent node. NoRetry is set
	// if it is not worth waiting for a slot that is moving.
	WaitLimit WaitLimit
	NoRetry   bool
	// MayTakeLong is set if Redis may answer others meanwhile, as when the command blocks.
	MayTakeLong bool

	// Replies has one for each command, unless Err is set.
	Replies []wire.Frame
	Err     error
	// RanOn is the node that gave the replies, or failed to.
	RanOn *Node

	redirects int
	asked     *Node // where an ASK points
}

// WaitLimit is how long an Op waits for a silent node. No Op is sent to a node that is down.
type WaitLimit int

// The kinds of WaitLimit, from the longest.
const (
	UntilLost WaitLimit = iota
	UntilDown
	UntilSlow
)

// Reply returns the reply to the last command.
func (op *Op) Reply() wire.Frame { return op.Replies[len(op.Replies)-1] }

func (op *Op) isDone() bool { return op.Replies != nil || op.Err != nil }

// Run sends Levee's own commands, on shared connections.
func (c *Cluster) Run(ctx context.Context, login relay.Login, ops []*route.Op) {
	routed, waitLimit := make([]*Op, len(ops)), UntilDown
	if _, hasDeadline := ctx.Deadline(); hasDeadline {
		waitLimit = UntilSlow
	}
	for i, op := range ops {
		routed[i] = &Op{Commands: [][]byte{op.Command}, Slot: op.Slot, WaitLimit: waitLimit, NoRetry: op.NoRetry}
	}
	c.runOps(ctx, func(n *Node) *relay.Link { return n.Pool.Shared(login, 0) }, login.RESP3, routed, func() {})
	for i, op := range ops {
		op.Err = routed[i].Err
		if op.Err == nil {
			op.Reply = routed[i].Reply()
		}
	}
}

// runOps carries out the ops, each on the Link that via gives for its node. It calls onQueued
// whenever all that are left are on their Links.
//
// The ops on a slot are pipelined only while they are sure to be run or
// redirected alike. Once one is MultiKey or has been redirected, the next waits for
// it, or it could overtake:
//
//	MSET {a}1 x {a}2 x   TRYAGAIN, because {a}2 has moved
//	SET {a}1 y           OK
func (c *Cluster) runOps(ctx context.Context, via func(*Node) *relay.Link, resp3 bool, ops []*Op, onQueued func()) {
	for len(ops) > 0 {
		var batches []*nodeBatch
		held, pause, isAnyHeld := map[int]bool{}, false, false
		for _, op := range ops {
			if held[op.Slot] {
				isAnyHeld = true
				continue
			}
			held[op.Slot], pause = op.MultiKey || op.redirects > 0, pause || op.redirects > quickRedirects
			node := c.nodeFor(op)
			i := slices.IndexFunc(batches, func(t *nodeBatch) bool { return t.node == node })
			if i < 0 {
				i, batches = len(batches), append(batches, &nodeBatch{node: node, waitLimit: UntilSlow, done: make(chan error, 1)})
			}
			batches[i].add(op)
		}
		if pause {
			time.Sleep(redirectPause)
		}
		for _, t := range batches {
			t.send(ctx, via, resp3)
		}
		if !isAnyHeld {
			onQueued()
		}
		for _, t := range batches {
			c.collect(ctx, t)
		}
		ops = slices.DeleteFunc(slices.Clone(ops), (*Op).isDone)
		failFollowers(batches, ops)
	}
}

// failFollowers keeps ops from running after an earlier one of their slot has failed.
func failFollowers(batches []*nodeBatch, waiting []*Op) {
	failed := map[int]bool{}
	for _, t := range batches {
		for _, op := range t.ops {
			failed[op.Slot] = failed[op.Slot] || errors.Is(op.Err, relay.ErrLost)
		}
	}
	for _, op := range waiting {
		if failed[op.Slot] {
			op.Err = relay.ErrUnreachable
		}
	}
}

func (c *Cluster) nodeFor(op *Op) *Node {
	switch {
	case op.Node != nil:
		return op.Node
	case op.asked != nil:
		return op.asked
	}
	return c.Owner(op.Slot)
}

// A nodeBatch is the ops that go to one node together.
type nodeBatch struct {
	node      *Node
	ops       []*Op
	waitLimit WaitLimit
	exchange  relay.Exchange
	givenUp   <-chan struct{}
	done      chan error
}

func (t *nodeBatch) add(op *Op) {
	if op.Err != nil {
		return
	}
	if op.asked != nil {
		t.exchange.Add(wire.AppendCommand(nil, "ASKING"))
	}
	for _, command := range op.Commands {
		t.exchange.Add(command)
	}
	t.ops, t.waitLimit = append(t.ops, op), min(t.waitLimit, op.WaitLimit)
	t.exchange.MayTakeLong = t.exchange.MayTakeLong || op.MayTakeLong
}

func (t *nodeBatch) send(ctx context.Context, via func(*Node) *relay.Link, resp3 bool) {
	health := t.node.Pool.Health().UntilDown()
	if t.waitLimit == UntilSlow {
		health = t.node.Pool.Health().UntilSlow()
	}
	if len(t.ops) == 0 || health.Err() != nil || ctx.Err() != nil {
		t.done <- relay.ErrUnreachable
		return
	}
	if t.waitLimit != UntilLost {
		t.givenUp = health.Done()
	}
	t.exchange.RESP3, t.exchange.Done = resp3, func(err error) { t.done <- err }
	via(t.node).Send(&t.exchange)
}

func (c *Cluster) collect(ctx context.Context, t *nodeBatch) {
	err := relay.ErrLost
	select {
	case err = <-t.done:
	case <-t.givenUp:
	case <-ctx.Done():
	}
	next := 0
	for _, op := range t.ops {
		op.Err, op.RanOn = err, t.node
		if err != nil {
			continue
		}
		if op.asked != nil {
			next++
		}
		op.asked = nil
		replies := make([]wire.Frame, len(op.Commands))
		for i := range replies {
			replies[i] = t.exchange.Reply(next + i)
		}
		next += len(replies)
		switch i := slices.IndexFunc(replies, isRedirect); {
		case i < 0 || c.isFakeRedirect(ctx, op, t.node):
			op.Replies = replies
		case !c.follow(op, t.node, replies[i]):
			op.Err = ErrMoved
		}
	}
}

func (c *Cluster) isFakeRedirect(ctx context.Context, op *Op, n *Node) bool {
	if op.Probe == nil {
		return op.Slot == route.NoSlot
	}
	commands := [][]byte{op.Probe}
	if op.redirects > 0 && n != c.Owner(op.Slot) {
		commands = [][]byte{wire.AppendCommand(nil, "ASKING"), op.Probe}
	}
	replies, err := n.Pool.Shared(relay.Login{Credentials: c.Own()}, 0).DoAll(ctx, commands...)
	return err != nil || !isRedirect(replies[len(replies)-1])
}

// isRedirect reports whether a reply says that its command belongs elsewhere.
func isRedirect(reply wire.Frame) bool {
	return reply.IsError() && (reply.HasPrefix("-MOVED ") || reply.HasPrefix("-ASK ") ||
		reply.HasPrefix("-TRYAGAIN Multiple keys request during rehashing"))
}

// follow learns from a redirect, and reports whether op is to be tried again.
func (c *Cluster) follow(op *Op, from *Node, redirect wire.Frame) bool {
	if words := strings.Fields(string(redirect.Text())); words[0] != "TRYAGAIN" {
		if len(words) != 3 || words[1] != strconv.Itoa(op.Slot) || !strings.Contains(words[2], ":") {
			return false
		}
		colon := strings.LastIndexByte(words[2], ':')
		target := c.member(from, words[2][:colon], words[2][colon+1:])
		c.outdated.Store(true)
		if words[0] == "ASK" {
			op.asked = target
		} else if target != nil {
			if slices.Contains(c.replicas(), target) {
				c.OnFailover()
			}
			c.owners[op.Slot].Store(target)
		}
	}
	op.redirects++
	return op.Node == nil && op.redirects < maxRedirects && (!op.NoRetry || op.redirects <= quickRedirects)
}

// member returns the node that a redirect names, or nil if the cluster has none
// such. A script could otherwise send Levee, with its password, to any address.
func (c *Cluster) member(from *Node, host, port string) *Node {
	if host == "" {
		host, _, _ = net.SplitHostPort(from.addr)
	}
	addr := net.JoinHostPort(host, port)
	c.mu.Lock()
	n := c.nodes[addr]
	c.mu.Unlock()
	if n != nil {
		return n
	}
	// A new node that is taking its first slot is not in CLUSTER SLOTS yet.
	ctx, cancel := context.WithTimeout(c.ctx, refreshTimeout)
	defer cancel()
	shards, _ := c.shards(ctx, from)
	for _, shard := range shards {
		for _, n := range shard.Field("nodes").All() {
			if isAt(n, host, port) {
				return c.node(addr)
			}
		}
	}
	return nil
}
