package cache

import (
	"cmp"
	"context"
	"embed"
	"fmt"
	"slices"
	"strconv"
	"time"

	"levee/backend"
	"levee/backend/redis"
	"levee/backend/redis/route"
	"levee/wire"
)

// keysPerCall bounds the time for which one script keeps Redis busy.
const keysPerCall = 128

//go:embed lua
var lua embed.FS

type scripts struct {
	lease, due, adopt, fill               wire.Script
	listProvisional, takeEnded, retract   wire.Script
	invalidate, values, remove            wire.Script
	takeTurn, beat                        wire.Script
	append, pending, take, acknowledge    wire.Script
	leave, flush                          wire.Script
	describe, notifyTracking, scratch     wire.Script
	trackMisses, countMisses              wire.Script
	needScreening, screenSets, reviewSets wire.Script
	tagAdd, tagChange, tagFlags           wire.Script
}

// newScripts takes the type of the values, as Redis names it.
func newScripts(kind string) scripts {
	join := func(files ...string) wire.Script { return wire.NewScript(lua, files...) }
	typed := func(files ...string) wire.Script { return join(files...).With("KIND", kind) }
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
		beat:     join("clock", "election", "roster", "lead", "beat").With("ROLLED_OUT", backend.RolledOut),

		append:      join("clock", "side_keys", "backlog", "roster", "owner", "append"),
		pending:     join("backlog", "pending"),
		take:        join("clock", "election", "backlog", "roster", "owner", "drain", "take"),
		acknowledge: join("clock", "election", "side_keys", "backlog", "roster", "owner", "drain", "acknowledge"),
		leave:       join("clock", "backlog", "roster", "owner", "leave"),
		flush:       join("flush"),

		describe:       typed("clock", "side_keys", "record", "content", "describe"),
		notifyTracking: join("notify_tracking"),
		scratch:        typed("content", "scratch"),

		trackMisses:   missScript("track_misses"),
		countMisses:   missScript("count_misses"),
		needScreening: missScript("client_sets", "need_screening"),
		screenSets:    missScript("client_sets", "screen_sets"),
		reviewSets:    missScript("client_sets", "review_sets"),

		tagAdd:    join("clock", "tags", "tag_add"),
		tagChange: join("tags", "tag_change"),
		tagFlags:  join("tags", "tag_flags"),
	}
}

// runOps runs plain commands in one round trip, and returns the first error.
func (c *Cache) runOps(ctx context.Context, db int, ops ...*route.Op) (err error) {
	c.redis.Run(ctx, db, ops)
	for _, op := range ops {
		err = cmp.Or(err, op.Err)
	}
	return err
}

// run makes one call of a script. what names the operation in an error.
func (c *Cache) run(ctx context.Context, db int, what string, script wire.Script, call redis.Call) (wire.Frame, error) {
	c.redis.Eval(ctx, db, script, &call)
	if call.Err != nil {
		return nil, fmt.Errorf("%s: %w", what, call.Err)
	}
	return call.Reply, nil
}

// runEach runs a script over n items in one round trip. Each call starts as common,
// and add appends an item's keys and arguments to it.
//
// There is a reply for each item, which is nil if it may have failed. If Redis is
// sharded, each item is a call of its own, and fails by itself. Otherwise all fail together.
func (c *Cache) runEach(ctx context.Context, db int, what string, script wire.Script, common redis.Call, n int, add func(call *redis.Call, i int)) ([]wire.Frame, error) {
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
		if err == nil && call.Err != nil {
			err = fmt.Errorf("%s: %w", what, call.Err)
		}
		copy(replies[i*perCall:], call.Reply.Elements())
	}
	if err != nil && !isSharded {
		clear(replies)
	}
	return replies, err
}

func (c *Cache) isSharded() bool { return c.redis.NeedsOneSlot() }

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

// keysWhereTrue returns the keys of the values whose replies are 1.
func keysWhereTrue(values []backend.CachedValue, replies []wire.Frame) (keys []string) {
	for i, reply := range replies {
		if readBool(reply) {
			keys = append(keys, values[i].Key)
		}
	}
	return keys
}
