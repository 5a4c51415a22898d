package cluster

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/tidwall/redcon"

	"levee/backend/redis/route"
	"levee/backend/redis/slot"
	"levee/wire"
)

// A SCAN cursor is a node's own, times maxNodes, plus that node's number.
const maxNodes = 1024

// A plan is the ops that carry out one command, and how to merge their replies into the command's reply.
type plan struct {
	command *route.Command
	ops     []*Op
	merge   merger
	// transaction is set in the place of command and merge if the plan's only op is a whole transaction.
	transaction []*route.Command
}

// A merger makes one reply out of those of a command's parts.
type merger func([]wire.Frame) wire.Frame

// slotOf returns the slot of a command's keys, and how many it has.
func slotOf(c *route.Command) (at, keys int, same bool) {
	at, same = route.NoSlot, true
	if !c.Spec.IsKnown() {
		return at, 0, true
	}
	for i := range c.Spec.Keys(c.Args) {
		next := slot.Of(c.Args[i])
		at, keys, same = next, keys+1, same && (keys == 0 || next == at)
	}
	return at, keys, same
}

// planFor says which nodes run c.
func (r *clientRoute) planFor(ctx context.Context, c *route.Command, canServeOffline bool) plan {
	at, keys, same := slotOf(c)
	p := plan{command: c, merge: first}
	add := func(op Op, command []byte) {
		op.Commands, op.MayTakeLong = [][]byte{command}, c.Spec.MayTakeLong()
		if canServeOffline && c.Spec.Read != nil {
			op.WaitLimit = UntilSlow
		}
		p.ops = append(p.ops, &op)
	}
	switch name := c.Spec.Name; {
	case name == "scan" && len(c.Args) > 1:
		return r.cluster.planScan(c)
	case fanOuts(name) != nil:
		nodes := r.cluster.primaries()
		if reachesReplicas(name) {
			nodes = slices.Concat(nodes, r.cluster.replicas())
		}
		for _, n := range nodes {
			add(Op{Slot: route.NoSlot, Node: n}, c.Raw)
		}
		p.merge = fanOuts(name)
	case !same && splits(name) != nil && (name != "mset" || len(c.Args)%2 == 1):
		if c.Spec.Writes {
			// Redis checks rights before slots, and would refuse the command whole.
			whole := &Op{Commands: [][]byte{c.Raw}, Slot: route.NoSlot}
			r.runOps(ctx, len(c.Raw) > route.MaxBatch, whole)
			if whole.Err != nil || !whole.Reply().HasPrefix("-CROSSSLOT") {
				p.ops = []*Op{whole}
				return p
			}
		}
		step := (len(c.Args) - 1) / keys
		for part := range slices.Chunk(c.Args[1:], step) {
			add(Op{Slot: slot.Of(part[0])}, wire.AppendCommand(nil, append(c.Args[:1:1], part...)...))
		}
		p.merge = splits(name)
	default:
		// If the keys are in several slots, Redis says CROSSSLOT.
		add(Op{Slot: at, MultiKey: keys > 1, Probe: probeFor(c, keys)}, c.Raw)
	}
	return p
}

func probeFor(c *route.Command, keys int) []byte {
	if keys == 0 || !c.Spec.Global {
		return nil
	}
	probe := [][]byte{[]byte("EXISTS")}
	for i := range c.Spec.Keys(c.Args) {
		probe = append(probe, c.Args[i])
	}
	return wire.AppendCommand(nil, probe...)
}

// splits returns the merger of a command that can be sent a key at a time.
func splits(name string) merger {
	switch name {
	case "mget":
		return unlessFailed(concatenate)
	case "mset":
		return unlessFailed(first)
	case "del", "unlink", "exists", "touch":
		return unlessFailed(sum)
	}
	return nil
}

// fanOuts returns the merger of a command that goes to every primary.
func fanOuts(name string) merger {
	switch name {
	case "keys", "pubsub|shardchannels":
		return unlessFailed(concatenate)
	case "dbsize":
		return unlessFailed(sum)
	case "randomkey":
		return unlessFailed(anyKey)
	case "script|exists":
		return unlessFailed(allHave)
	case "script|kill", "function|kill":
		return anySuccess
	case "scan", "flushall", "flushdb", "function|load", "function|delete", "function|flush", "function|restore":
		return unlessFailed(first)
	}
	if reachesReplicas(name) {
		return unlessFailed(first)
	}
	return nil
}

// reachesReplicas reports whether a command changes what is not replicated.
func reachesReplicas(name string) bool {
	return slices.Contains([]string{
		"script|load", "script|flush", "config|set", "config|resetstat", "config|rewrite", "acl|setuser", "acl|deluser", "acl|load", "acl|save",
	}, name)
}

func (c *Cluster) planScan(scan *route.Command) plan {
	nodes := c.primaries()
	cursor, err := strconv.ParseUint(string(scan.Args[1]), 10, 64)
	number := min(int(cursor%maxNodes), len(nodes)-1)
	args := slices.Clone(scan.Args)
	if err == nil {
		args[1] = strconv.AppendUint(nil, cursor/maxNodes, 10)
	}
	op := &Op{Commands: [][]byte{wire.AppendCommand(nil, args...)}, Slot: route.NoSlot, Node: nodes[number]}
	return plan{command: scan, ops: []*Op{op}, merge: unlessFailed(func(replies []wire.Frame) wire.Frame {
		page := replies[0].Elements()
		next, _ := strconv.ParseUint(string(page[0].Text()), 10, 64)
		if next == 0 {
			number = (number + 1) % len(nodes)
		}
		page[0] = redcon.AppendBulkString(nil, strconv.FormatUint(next*maxNodes+uint64(number), 10))
		return replies[0].WithElements(page)
	})}
}

func unlessFailed(merge merger) merger {
	return func(replies []wire.Frame) wire.Frame {
		if i := slices.IndexFunc(replies, wire.Frame.IsError); i >= 0 {
			return replies[i]
		}
		return merge(replies)
	}
}

func first(replies []wire.Frame) wire.Frame { return replies[0] }

func anySuccess(replies []wire.Frame) wire.Frame {
	return replies[max(0, slices.IndexFunc(replies, func(r wire.Frame) bool { return !r.IsError() }))]
}

func anyKey(replies []wire.Frame) wire.Frame {
	if keys := slices.DeleteFunc(slices.Clone(replies), wire.Frame.IsNull); len(keys) > 0 {
		return keys[rand.IntN(len(keys))]
	}
	return replies[0]
}

func sum(replies []wire.Frame) wire.Frame {
	total := 0
	for _, reply := range replies {
		total += reply.Int()
	}
	return redcon.AppendInt(nil, int64(total))
}

func concatenate(replies []wire.Frame) wire.Frame {
	var all []wire.Frame
	for _, reply := range replies {
		all = append(all, reply.Elements()...)
	}
	return wire.Frame(redcon.AppendArray(nil, len(all))).WithElements(all)
}

func allHave(replies []wire.Frame) wire.Frame {
	has := replies[0].Elements()
	for _, reply := range replies {
		for i, element := range reply.All() {
			if element.Int() == 0 {
				has[i] = element
			}
		}
	}
	return replies[0].WithElements(has)
}
