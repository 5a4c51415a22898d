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

	"levee/backend/panics"
	"levee/backend/pause"
	"levee/backend/redis/relay"
	"levee/backend/redis/route"
	"levee/backend/redis/slot"
	"levee/wire"
)

const (
	// watchInterval is the time between checks of the nodes' health.
	watchInterval = 100 * time.Millisecond
	// The map of slots is read this often, and at each check after a redirect or while a primary is
	// silent.
	refreshInterval = time.Second
	refreshTimeout  = 500 * time.Millisecond
)

// Options say how to reach a cluster.
type Options struct {
	// Seed is the address of any node.
	Seed string
	Dial func(ctx context.Context, addr string) (net.Conn, error)
	// Own returns Levee's own credentials.
	Own func() relay.Credentials
	// Timeout is redis.timeout.
	Timeout time.Duration
	Watch   relay.WatchOptions
	// OnFailover is called when a primary has been replaced.
	OnFailover func()
}

// A Cluster is the nodes, and which of them has each slot.
type Cluster struct {
	Options
	ctx     context.Context
	stop    context.CancelFunc
	watcher panics.Group

	owners  [slot.Count]atomic.Pointer[Node]
	members atomic.Pointer[members]
	// outdated is a signal to read the map of slots again.
	outdated atomic.Bool

	mu    sync.Mutex // guards nodes
	nodes map[string]*Node
}

// members are the nodes that have slots, ordered by their first slot, and their replicas.
type members struct {
	primaries, replicas []*Node
}

// A Node is one server.
type Node struct {
	Pool   *relay.Pool
	addr   string
	number int
}

// Open reads the map of slots, and keeps it up to date until Close.
func Open(ctx context.Context, options Options) (*Cluster, error) {
	c := &Cluster{Options: options, nodes: map[string]*Node{}}
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.members.Store(&members{})
	if err := c.refreshFromSeed(ctx); err != nil {
		c.Close()
		return nil, err
	}
	c.watcher.Keep(c.ctx, c.watchMembers)
	c.watcher.Keep(c.ctx, c.keepFresh)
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

// ShardOf returns the number of a slot's Owner.
func (c *Cluster) ShardOf(slot int) int { return c.Owner(slot).number }

// IsSharded is always true of a cluster.
func (*Cluster) IsSharded() bool { return true }

// primaries returns the nodes that have slots. The caller must not change the slice.
func (c *Cluster) primaries() []*Node { return c.members.Load().primaries }

// replicas returns the other nodes that work.
func (c *Cluster) replicas() []*Node { return c.members.Load().replicas }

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

func (n *Node) works() bool { return n.Pool.Health().Answers() }

func (c *Cluster) node(addr string) *Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.nodes[addr] == nil {
		dial := func(ctx context.Context) (net.Conn, error) { return c.Dial(ctx, addr) }
		c.nodes[addr] = &Node{Pool: relay.NewPool(dial, c.Own, c.Timeout), addr: addr, number: len(c.nodes)}
	}
	return c.nodes[addr]
}

// named returns the node at an address that another node, by, has reported. An empty host means that node's host.
func (c *Cluster) named(by *Node, host, port string) *Node {
	if host == "" || host == "?" {
		host, _, _ = net.SplitHostPort(by.addr)
	}
	return c.node(net.JoinHostPort(host, port))
}

// keepFresh reads the map of slots whenever that is due.
func (c *Cluster) keepFresh(ctx context.Context) {
	isSilent := func(n *Node) bool { return !n.works() }
	for refreshed := time.Now(); pause.For(ctx, watchInterval); {
		if c.outdated.Swap(false) || time.Since(refreshed) > refreshInterval || slices.ContainsFunc(c.primaries(), isSilent) {
			refreshed = time.Now()
			c.refresh()
		}
	}
}

// watchMembers gives each member a watchdog, and stops those of the nodes that have left.
func (c *Cluster) watchMembers(ctx context.Context) {
	ctx, stopAll := context.WithCancel(ctx)
	defer stopAll()
	watched := map[*Node]context.CancelFunc{}
	for pause.For(ctx, watchInterval) {
		members := slices.Concat(c.primaries(), c.replicas())
		for n, stop := range watched {
			if !slices.Contains(members, n) {
				stop()
				delete(watched, n)
			}
		}
		for _, n := range members {
			if watched[n] != nil {
				continue
			}
			ctx, stop := context.WithCancel(ctx)
			watched[n] = stop
			options := c.Watch
			options.Log = options.Log.With("node", n.addr)
			c.watcher.Go(func() { n.Pool.Watch(ctx, options) })
		}
	}
}

// refresh reads the map of slots from the nodes that work, or else from the seed.
func (c *Cluster) refresh() {
	for _, n := range slices.Concat(c.primaries(), c.replicas()) {
		if !n.works() {
			continue
		}
		ctx, cancel := context.WithTimeout(c.ctx, refreshTimeout)
		err := c.refreshFrom(ctx, n, n.Pool.Shared(relay.Login{Credentials: c.Own()}, 0))
		cancel()
		if err == nil {
			return
		}
	}
	ctx, cancel := context.WithTimeout(c.ctx, c.Timeout)
	defer cancel()
	_ = c.refreshFromSeed(ctx) // the next check tries again
}

// refreshFromSeed connects anew, since the seed's name may lead somewhere new.
func (c *Cluster) refreshFromSeed(ctx context.Context) error {
	seed := c.node(c.Seed)
	link := seed.Pool.Open(relay.Login{Credentials: c.Own()})
	defer link.Close()
	return c.refreshFrom(ctx, seed, link)
}

func (c *Cluster) refreshFrom(ctx context.Context, n *Node, link *relay.Link) error {
	replies, err := link.DoAll(ctx, wire.AppendCommand(nil, "CLUSTER", "SLOTS"))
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
					c.owners[s].Store(member)
				}
			}
			if !slices.Contains(*list, member) {
				*list = append(*list, member)
			}
		}
	}
	for _, old := range c.members.Swap(&now).primaries {
		// A primary that has only given its slots away still answers with redirects, so it keeps its
		// connections.
		if !slices.Contains(now.primaries, old) {
			c.OnFailover()
			if !old.works() {
				old.Pool.Drop()
			}
		}
	}
	return nil
}
