// Package cluster routes raw commands to the nodes of a Redis Cluster. It sends
// a command again only after a redirect, which says that it did not run, and it
// keeps the order of the commands on a slot.
package cluster

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"levee/backend/redis/relay"
	"levee/backend/redis/route"
	"levee/backend/redis/slot"
	"levee/wire"
)

const (
	// pingInterval is the time between looks at each node.
	pingInterval = 100 * time.Millisecond
	// The map of slots is read this often, and at each look while it is in doubt.
	refreshInterval = time.Second
	refreshTimeout  = 500 * time.Millisecond
)

// Options say how to reach a cluster.
type Options struct {
	// Seed is the address of any node.
	Seed string
	Dial func(ctx context.Context, addr string) (net.Conn, error)
	Own  relay.Credentials
	// Timeout is how long a node may be silent before it counts as down.
	Timeout time.Duration
	// OnFailover is called when a primary has been replaced.
	OnFailover func()
}

// A Cluster is the nodes, and which of them has each slot.
type Cluster struct {
	Options
	ctx     context.Context
	stop    context.CancelFunc
	watcher sync.WaitGroup

	owners  [slot.Count]atomic.Pointer[Node]
	members atomic.Pointer[members]
	// moves counts the changes to owners, and outdated asks for them to be read.
	moves    atomic.Int64
	outdated atomic.Bool

	mu    sync.Mutex // guards nodes
	nodes map[string]*Node
}

// members are the nodes that have slots, in the order of their first, and their replicas.
type members struct {
	primaries, replicas []*Node
}

// A Node is one server.
type Node struct {
	Pool   *relay.Pool
	addr   string
	health *relay.Health
	// pinging is set while a PING is unanswered, and failing if the last one failed.
	pinging, failing atomic.Bool
}

// Open reads the map of slots, and keeps it up until Close.
func Open(ctx context.Context, options Options) (*Cluster, error) {
	c := &Cluster{Options: options, nodes: map[string]*Node{}}
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.members.Store(&members{})
	if err := c.refreshFrom(ctx, c.node(c.Seed)); err != nil {
		c.Close()
		return nil, err
	}
	c.watcher.Go(c.watch)
	return c, nil
}

// Close drops every connection for good.
func (c *Cluster) Close() {
	c.stop()
	c.watcher.Wait()
	for _, pool := range c.Pools() {
		pool.Close()
	}
}

// Pools returns the Pool of every node that is known.
func (c *Cluster) Pools() []*relay.Pool {
	c.mu.Lock()
	defer c.mu.Unlock()
	var pools []*relay.Pool
	for _, n := range c.nodes {
		pools = append(pools, n.Pool)
	}
	return pools
}

// Primaries returns the Pool of every node that has slots.
func (c *Cluster) Primaries() (pools []*relay.Pool) {
	for _, n := range c.primaries() {
		pools = append(pools, n.Pool)
	}
	return pools
}

// PoolOf returns the Pool of a slot's Owner.
func (c *Cluster) PoolOf(slot int) *relay.Pool { return c.Owner(slot).Pool }

// IsSharded reports that it is.
func (*Cluster) IsSharded() bool { return true }

// primaries returns the nodes that have slots. The caller must not change the slice.
func (c *Cluster) primaries() []*Node { return c.members.Load().primaries }

// replicas returns the other nodes that work.
func (c *Cluster) replicas() []*Node { return c.members.Load().replicas }

// Moves changes whenever a slot has.
func (c *Cluster) Moves() int64 { return c.moves.Load() }

// Home returns the node for commands that have no key. All instances choose the
// same one, so that PUBLISH counts every subscriber.
func (c *Cluster) Home() *Node {
	primaries := c.primaries()
	return primaries[max(0, slices.IndexFunc(primaries, (*Node).works))]
}

// Owner returns the node that has a slot, or Home for route.NoSlot.
func (c *Cluster) Owner(s int) *Node {
	if s != route.NoSlot {
		if n := c.owners[s].Load(); n != nil {
			return n
		}
	}
	return c.Home()
}

func (n *Node) works() bool { return !n.failing.Load() && n.health.UntilSlow().Err() == nil }

func (c *Cluster) node(addr string) *Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.nodes[addr] == nil {
		dial := func(ctx context.Context) (net.Conn, error) { return c.Dial(ctx, addr) }
		c.nodes[addr] = &Node{Pool: relay.NewPool(dial, c.Own), addr: addr, health: relay.NewHealth(c.ctx, c.Timeout)}
	}
	return c.nodes[addr]
}

// named returns the node that another has named. An empty host is that other's.
func (c *Cluster) named(by *Node, host, port string) *Node {
	if host == "" || host == "?" {
		host, _, _ = net.SplitHostPort(by.addr)
	}
	return c.node(net.JoinHostPort(host, port))
}

func (c *Cluster) watch() {
	ticker := time.NewTicker(pingInterval)
	defer ticker.Stop()
	var refreshing atomic.Bool
	for refreshed := time.Now(); ; {
		select {
		case <-ticker.C:
		case <-c.ctx.Done():
			return
		}
		for _, n := range slices.Concat(c.primaries(), c.replicas()) {
			c.ping(n)
		}
		due := c.outdated.Load() || time.Since(refreshed) > refreshInterval ||
			slices.ContainsFunc(c.primaries(), func(n *Node) bool { return !n.works() })
		if due && !refreshing.Swap(true) {
			refreshed = time.Now()
			c.watcher.Go(func() {
				defer refreshing.Store(false)
				c.refresh()
			})
		}
	}
}

func (c *Cluster) ping(n *Node) {
	if _, wentDown := n.health.Tick(pingInterval); wentDown {
		n.Pool.Drop()
	}
	if n.pinging.Swap(true) {
		return
	}
	x := &relay.Exchange{Request: wire.AppendCommand(nil, "PING"), Count: 1, Done: func(err error) {
		n.failing.Store(err != nil)
		if err == nil || errors.Is(err, relay.ErrRefused) {
			n.health.Heard()
		}
		n.pinging.Store(false)
	}}
	n.Pool.Shared(relay.Login{Credentials: c.Own}, 0).Send(x)
}

// refresh asks the nodes that work, and then the seed, whose name may lead
// somewhere new.
func (c *Cluster) refresh() {
	c.outdated.Store(false)
	candidates := slices.DeleteFunc(slices.Concat(c.primaries(), c.replicas()), func(n *Node) bool { return !n.works() })
	for _, n := range append(candidates, c.node(c.Seed)) {
		ctx, cancel := context.WithTimeout(c.ctx, refreshTimeout)
		err := c.refreshFrom(ctx, n)
		cancel()
		if err == nil {
			return
		}
	}
}

func (c *Cluster) refreshFrom(ctx context.Context, n *Node) error {
	replies, err := n.Pool.Shared(relay.Login{Credentials: c.Own}, 0).DoAll(ctx, wire.AppendCommand(nil, "CLUSTER", "SLOTS"))
	if err != nil {
		return err
	}
	ranges := replies[0].Elements()
	if len(ranges) == 0 {
		return errors.New("CLUSTER SLOTS lists no slots: " + string(replies[0].Text()))
	}
	slices.SortFunc(ranges, func(a, b wire.Frame) int { return a.Elements()[0].Int() - b.Elements()[0].Int() })
	var now members
	for _, r := range ranges {
		fields := r.Elements()
		for i, server := range fields[2:] {
			address := server.Elements()
			member, list := c.named(n, string(address[0].Text()), string(address[1].Text())), &now.replicas
			if i == 0 {
				list = &now.primaries
				for s := fields[0].Int(); s <= fields[1].Int(); s++ {
					c.assign(s, member)
				}
			}
			if !slices.Contains(*list, member) {
				*list = append(*list, member)
			}
		}
	}
	for _, old := range c.members.Swap(&now).primaries {
		// One that has only given its slots away still answers with redirects.
		if !slices.Contains(now.primaries, old) {
			c.OnFailover()
			if !old.works() {
				old.Pool.Drop()
			}
		}
	}
	return nil
}

func (c *Cluster) assign(s int, n *Node) {
	if c.owners[s].Load() != n {
		c.owners[s].Store(n)
		c.moves.Add(1)
	}
}
