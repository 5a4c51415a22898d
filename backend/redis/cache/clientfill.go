package cache

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"levee/backend"
	"levee/backend/redis"
	"levee/backend/redis/route"
	"levee/backend/redis/slot"
	"levee/config"
	"levee/wire"
)

// missScript joins the files of a script that reads a key's misses.
func missScript(files ...string) wire.Script {
	return wire.NewScript(lua, append([]string{"clock", "side_keys", "misses"}, files...)...).With("MEMORY", spellDuration(config.MissMemory))
}

// setAndReview goes with its source, because it takes the place of a client's command, which is never sent twice.
var setAndReview = missScript("client_sets", "set_and_review")

// TrackMisses implements backend.MissTracker.
func (c *Cache) TrackMisses(ctx context.Context, db int, opts backend.MissOptions, misses []backend.ClientMiss) ([]backend.MissResult, error) {
	common := withArgs(spellDuration(opts.Wait), spellDuration(opts.Ahead))
	replies, err := c.runEach(ctx, db, "track misses", c.scripts.trackMisses, common, len(misses), func(call *redis.Call, i int) {
		m := &misses[i]
		call.Keys = append(call.Keys, m.Key, leaseKey.of(m.Key), missesKey.of(m.Key), deletedKey.of(m.Key))
		call.Args = append(call.Args, string(m.Mode), m.Connection, spellDuration(m.Recent))
	})
	results := make([]backend.MissResult, len(replies))
	for i, reply := range replies {
		results[i] = backend.MissResult{Value: readString(reply), MustWait: readBool(reply)}
	}
	return results, err
}

// CountMisses implements backend.MissTracker.
func (c *Cache) CountMisses(ctx context.Context, db int, key string) (unanswered, overtaken int, err error) {
	reply, err := c.run(ctx, db, "count misses", c.scripts.countMisses, redis.Call{Keys: []string{leaseKey.of(key), missesKey.of(key), deletedKey.of(key)}})
	if err != nil {
		return 0, 0, err
	}
	counts := reply.Elements()
	return counts[0].Int(), counts[1].Int(), nil
}

// ScreenSets implements backend.MissTracker.
func (c *Cache) ScreenSets(ctx context.Context, db int, sets []backend.ClientSet) ([]backend.SetResult, error) {
	return c.judgeSets(ctx, db, "screen a client's values", c.scripts.screenSets, sets)
}

// NeedScreening implements backend.MissTracker.
func (c *Cache) NeedScreening(ctx context.Context, db int, sets []backend.ClientSet) ([]bool, error) {
	replies, err := c.runOnSets(ctx, db, "screen a client's values", c.scripts.needScreening, sets)
	needs := make([]bool, len(replies))
	for i, reply := range replies {
		needs[i] = readBool(reply)
	}
	return needs, err
}

// ReviewSets implements backend.MissTracker.
func (c *Cache) ReviewSets(ctx context.Context, db int, sets []backend.ClientSet) ([]backend.SetResult, error) {
	return c.judgeSets(ctx, db, "review a client's values", c.scripts.reviewSets, sets)
}

func (c *Cache) judgeSets(ctx context.Context, db int, what string, script wire.Script, sets []backend.ClientSet) ([]backend.SetResult, error) {
	replies, err := c.runOnSets(ctx, db, what, script, sets)
	return readSetResults(replies), err
}

func (c *Cache) runOnSets(ctx context.Context, db int, what string, script wire.Script, sets []backend.ClientSet) ([]wire.Frame, error) {
	return c.runEach(ctx, db, what, script, withArgs("0"), len(sets), func(call *redis.Call, i int) { addSet(call, &sets[i]) })
}

// addSet adds a SET to a call whose first argument is their number.
func addSet(call *redis.Call, set *backend.ClientSet) {
	const keysPerSet = 5
	key := set.Key
	call.Keys = append(call.Keys, key, leaseKey.of(key), missesKey.of(key), deletedKey.of(key), provisionalKey.of(key))
	call.Args = append(call.Args, set.Digest, set.Connection, string(set.Condition), spellBool(set.MustBeSent),
		strconv.FormatFloat(set.Jitter, 'f', -1, 32), spellDuration(set.Recent))
	call.Args[0] = strconv.Itoa(len(call.Keys) / keysPerSet)
}

func readSetResults(replies []wire.Frame) []backend.SetResult {
	const stored, dropped = 0, -1 // as in client_sets.lua
	results := make([]backend.SetResult, len(replies))
	for i, reply := range replies {
		switch n := reply.Int(); {
		case !isInteger(reply):
		case n == stored:
			results[i].Outcome = backend.SetStored
		case n == dropped:
			results[i].Outcome = backend.SetDropped
		case n > 0:
			results[i] = backend.SetResult{Outcome: backend.SetProvisional, Left: readDuration(reply)}
		}
	}
	return results
}

// ReviewedCommand returns a script call that runs a client's command and reviews its SETs, as one atomic
// step. keys has all the command's keys. It needs the rights of Levee's user, and a server that is not sharded.
func ReviewedCommand(args, keys [][]byte, sets []backend.ClientSet) []byte {
	call := withArgs("0")
	for i := range sets {
		addSet(&call, &sets[i])
	}
	for _, key := range keys {
		call.Keys = append(call.Keys, string(key))
	}
	for _, arg := range args {
		call.Args = append(call.Args, string(arg))
	}
	return wire.AppendJoined(nil, []string{"EVAL", setAndReview.Source, strconv.Itoa(len(call.Keys))}, call.Keys, call.Args)
}

// ReadReviewed takes the reply to a ReviewedCommand, unless that is an error. It returns the command's own reply.
func ReadReviewed(reply wire.Frame) (own wire.Frame, results []backend.SetResult) {
	parts := reply.Elements()
	return parts[0], readSetResults(parts[1:])
}

// TTLs implements backend.MissTracker.
func (c *Cache) TTLs(ctx context.Context, db int, keys []string) ([]time.Duration, error) {
	ops := make([]*route.Op, len(keys))
	for i, key := range keys {
		ops[i] = &route.Op{Command: wire.AppendCommand(nil, "PTTL", key), Slot: slot.Of(key)}
	}
	if err := c.runOps(ctx, db, ops...); err != nil {
		return nil, fmt.Errorf("read TTLs: %w", err)
	}
	ttls := make([]time.Duration, len(keys))
	for i, op := range ops {
		ttls[i] = readDuration(op.Reply)
	}
	return ttls, nil
}
