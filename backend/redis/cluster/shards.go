package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"levee/backend/redis/relay"
	"levee/wire"
)

var errNoShards = errors.New("CLUSTER SHARDS is refused")

// slotlessTimeout bounds the wait for a primary that has no slots.
const slotlessTimeout = time.Second

// shards returns a node's reply to CLUSTER SHARDS. Unlike CLUSTER SLOTS, that command lists a new node
// that is still importing its first slot.
func (c *Cluster) shards(ctx context.Context, from *Node) ([]wire.Frame, error) {
	replies, err := from.Pool.Shared(relay.Login{Credentials: c.Own()}, 0).DoAll(ctx, wire.AppendCommand(nil, "CLUSTER", "SHARDS"))
	if err != nil {
		return nil, err
	}
	if replies[0].IsError() {
		return nil, fmt.Errorf("%w: %s", errNoShards, replies[0].Text())
	}
	return replies[0].Elements(), nil
}

func textOf(node wire.Frame, field string) string { return string(node.Field(field).Text()) }

// isAt reports whether a node in the reply to CLUSTER SHARDS has the address.
func isAt(node wire.Frame, host, port string) bool {
	return (textOf(node, "endpoint") == host || textOf(node, "ip") == host) && (textOf(node, "port") == port || textOf(node, "tls-port") == port)
}

// Holders returns the Pool of every primary that has slots, or is up and may be importing its first.
func (c *Cluster) Holders(ctx context.Context) (pools []*relay.Pool, layout string, err error) {
	home := c.Home()
	shards, err := c.shards(ctx, home)
	if errors.Is(err, errNoShards) {
		return c.Primaries(), c.knownLayout(), nil
	}
	if err != nil {
		return nil, "", fmt.Errorf("list the cluster's nodes: %w", err)
	}
	var owners []string
	portField := portFieldOf(home, shards)
	for _, shard := range shards {
		slots, nodes := shard.Field("slots"), shard.Field("nodes").Elements()
		primaries := slices.DeleteFunc(nodes, func(n wire.Frame) bool { return textOf(n, "role") != "master" })
		// After a failover, a shard still lists its former primary.
		at := slices.IndexFunc(primaries, func(n wire.Frame) bool { return textOf(n, "health") == "online" })
		hasSlots := len(slots.Elements()) > 0
		if at < 0 && hasSlots {
			return nil, "", relay.ErrUnreachable
		}
		if at < 0 {
			continue
		}
		if node := c.named(home, textOf(primaries[at], "endpoint"), textOf(primaries[at], portField)); hasSlots || c.answers(ctx, node) {
			pools, owners = append(pools, node.Pool), append(owners, textOf(primaries[at], "id")+string(slots))
		}
	}
	slices.Sort(owners)
	return pools, fmt.Sprint(owners), nil
}

// answers pings a primary without slots. CLUSTER SHARDS lists such a node as online even when it is long
// gone.
func (c *Cluster) answers(ctx context.Context, node *Node) bool {
	ctx, cancel := context.WithTimeout(ctx, slotlessTimeout)
	defer cancel()
	replies, err := node.Pool.Shared(relay.Login{Credentials: c.Own()}, 0).DoAll(ctx, wire.AppendCommand(nil, "PING"))
	return err == nil && !replies[0].IsError()
}

// knownLayout returns a value that changes whenever Levee learns that a slot has a new owner.
func (c *Cluster) knownLayout() string {
	owners := make([]int, len(c.owners))
	for slot := range owners {
		owners[slot] = c.ShardOf(slot)
	}
	return fmt.Sprint(owners)
}

// portFieldOf returns the kind of port on which Levee reaches a node, and so all the others.
func portFieldOf(known *Node, shards []wire.Frame) string {
	_, port, _ := net.SplitHostPort(known.addr)
	for _, shard := range shards {
		for _, n := range shard.Field("nodes").All() {
			if textOf(n, "tls-port") == port {
				return "tls-port"
			}
		}
	}
	return "port"
}
