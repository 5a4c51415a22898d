package cache

import (
	"cmp"
	"context"
	"embed"
	"slices"
	"strconv"
	"time"

	"levee/backend/redis"
	"levee/config"
	"levee/wire"
)

// keysPerCall bounds the time for which one script keeps Redis busy.
const keysPerCall = 128

//go:embed lua
var lua embed.FS

type scripts struct {
	lease, due, adopt, fill             wire.Script
	listProvisional, takeEnded, retract wire.Script
	invalidate, values, remove          wire.Script
	takeTurn, beat                      wire.Script
	append, pending, take, acknowledge  wire.Script
	leave, flush                        wire.Script
	describe, notifyTracking            wire.Script
}

func newScripts(kind config.Type) scripts {
	join := func(files ...string) wire.Script { return wire.NewScript(lua, files...) }
	typed := func(files ...string) wire.Script { return join(files...).With("KIND", kind.InRedis()) }
	return scripts{
		lease: typed("side_keys", "lease"),
		due:   join("clock", "side_keys", "record", "due"),
		adopt: join("clock", "side_keys", "record", "adopt"),
		fill:  typed("clock", "side_keys", "record", "content", "fill"),

		listProvisional: join("clock", "side_keys", "list_provisional"),
		takeEnded:       join("clock", "side_keys", "take_ended"),
		retract:         join("side_keys", "retract"),

		invalidate: typed("side_keys", "content", "invalidate"),
		values:     typed("content", "values"),
		remove:     typed("content", "remove"),

		takeTurn: join("take_turn"),
		beat:     join("clock", "election", "roster", "lead", "beat"),

		append:      join("clock", "side_keys", "backlog", "roster", "owner", "append"),
		pending:     join("backlog", "pending"),
		take:        join("clock", "election", "backlog", "roster", "owner", "drain", "take"),
		acknowledge: join("clock", "election", "side_keys", "backlog", "roster", "owner", "drain", "acknowledge"),
		leave:       join("clock", "backlog", "roster", "owner", "leave"),
		flush:       join("flush"),

		describe:       join("clock", "side_keys", "record", "describe"),
		notifyTracking: join("notify_tracking"),
	}
}

// run makes one call of a script.
func (c *Cache) run(ctx context.Context, db int, script wire.Script, call redis.Call) (wire.Frame, error) {
	c.redis.Eval(ctx, db, script, &call)
	return call.Reply, call.Err
}

// runEach runs a script over n items in one round trip. Each call starts as common,
// and add appends an item's keys and arguments to it.
//
// There is a reply for each item, which is nil if it may have failed. If Redis is
// sharded, each item is a call of its own, and fails by itself. Otherwise all fail together.
func (c *Cache) runEach(ctx context.Context, db int, script wire.Script, common redis.Call, n int, add func(call *redis.Call, i int)) ([]wire.Frame, error) {
	isSharded, perCall := c.isSharded(), keysPerCall
	if isSharded {
		perCall = 1
	}
	var calls []*redis.Call
	for i := range n {
		if i%perCall == 0 {
			calls = append(calls, &redis.Call{Keys: slices.Clip(common.Keys), Args: slices.Clip(common.Args)})
		}
		call := calls[len(calls)-1]
		add(call, i)
		if rest := min(perCall, n-i) - 1; i%perCall == 0 {
			call.Keys = slices.Grow(call.Keys, rest*(len(call.Keys)-len(common.Keys)))
			call.Args = slices.Grow(call.Args, rest*(len(call.Args)-len(common.Args)))
		}
	}
	c.redis.Eval(ctx, db, script, calls...)

	replies := make([]wire.Frame, n)
	var err error
	for i, call := range calls {
		err = cmp.Or(err, call.Err)
		copy(replies[i*perCall:], call.Reply.Elements())
	}
	if err != nil && !isSharded {
		clear(replies)
	}
	return replies, err
}

func (c *Cache) isSharded() bool { return c.redis.NeedsOneSlot() }

// unlessSharded drops the error of a runEach that may have failed for only some items.
// A node that is unavailable then troubles only the callers who need its keys.
func (c *Cache) unlessSharded(err error) error {
	if c.isSharded() {
		return nil
	}
	return err
}

func withArgs(args ...string) redis.Call { return redis.Call{Args: args} }

func spellDuration(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

func spellBool(yes bool) string {
	if yes {
		return "1"
	}
	return "0"
}

func isInteger(reply wire.Frame) bool { return reply.HasPrefix(":") }

func readBool(reply wire.Frame) bool { return isInteger(reply) && reply.Int() == 1 }

func readDuration(reply wire.Frame) time.Duration {
	return time.Duration(reply.Int()) * time.Millisecond
}

// readString returns a copy of a string, and nil for any other reply.
func readString(reply wire.Frame) []byte {
	if !reply.HasPrefix("$") {
		return nil
	}
	return slices.Clone(reply.Text())
}
