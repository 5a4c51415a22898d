package cache

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"

	"levee/backend"
	"levee/backend/redis"
	"levee/backend/redis/relay"
	"levee/backend/redis/route"
	"levee/config"
	"levee/wire"
)

// maxAppends bounds the appends to one backlog that an instance has under way.
const maxAppends = 4

// A backlog is a backend.Backlog. No key that it needs has an expiry, so a volatile
// eviction policy leaves them alone.
type backlog struct {
	cache    *Cache
	db       int
	keys     backlogKeys
	identity config.Identity
	// writers has the last origin of each writer that is not in use. A writer counts in this process's memory, so
	// no restart of Redis, and no change of its clock, makes it use a number twice.
	//
	// One caller has it at a time, so its acknowledged writes are queued in the order
	// of their numbers. A call that got no answer may still be run after a later one.
	// The database may then skip its writes, but no client was told OK.
	writers chan backend.Origin
}

// Backlog implements backend.Cache.
func (c *Cache) Backlog(id backend.BacklogID, identity config.Identity) backend.Backlog {
	writers := make(chan backend.Origin, maxAppends)
	for range maxAppends {
		writers <- backend.Origin{Writer: rand.Text()}
	}
	return &backlog{cache: c, db: id.DB, keys: backlogKeysOf(id.Rule), identity: identity, writers: writers}
}

// run calls a script on the backlog's keys and the entries' keys. It appends the arguments of owner.lua.
func (b *backlog) run(ctx context.Context, what string, script wire.Script, entries []backend.BacklogEntry, args []string) (wire.Frame, error) {
	keys := b.keys.list()
	for _, e := range entries {
		keys = appendAllKeys(keys, e.Key)
	}
	return b.cache.run(ctx, b.db, what, script, redis.Call{Keys: keys, Args: append(args, b.identity.Definition, b.identity.Target)})
}

// appendPeers appends the arguments of each_peer in backlog.lua.
func (b *backlog) appendPeers(args []string, peers []backend.BacklogID) []string {
	args = append(args, strconv.Itoa(b.db))
	for _, peer := range peers {
		keys := backlogKeysOf(peer.Rule)
		args = append(args, strconv.Itoa(peer.DB), keys.stream, keys.state)
	}
	return args
}

func (b *backlog) Append(ctx context.Context, options backend.AppendOptions, entries []backend.BacklogEntry) error {
	return b.queue(ctx, options, entries, "", "")
}

func (b *backlog) Retry(ctx context.Context, options backend.AppendOptions, letter backend.BacklogEntry) error {
	return b.queue(ctx, options, []backend.BacklogEntry{letter}, letter.ID, letter.Origin.String())
}

func (b *backlog) queue(ctx context.Context, options backend.AppendOptions, entries []backend.BacklogEntry, letterID, letterOrigin string) error {
	var origin backend.Origin
	select {
	case origin = <-b.writers:
		defer func() { b.writers <- origin }()
	case <-ctx.Done():
		return fmt.Errorf("queue a write: %w", relay.ErrUnreachable)
	}
	args := []string{strconv.Itoa(options.Limit), spellDuration(options.TTL), letterID, letterOrigin}
	for _, e := range entries {
		origin.Number++
		args = append(args, e.Value, origin.String())
	}
	reply, err := b.run(ctx, "queue a write", b.cache.scripts.append, entries, b.appendPeers(args, options.Peers))
	if err != nil {
		return err
	}
	result, isKnown := appendResults[string(reply.Text())]
	if !isKnown {
		return fmt.Errorf("queue a write: unexpected reply %q", reply)
	}
	return result
}

// appendResults has the meaning of each reply of append.lua.
var appendResults = map[string]error{"0": nil, "1": backend.ErrBacklogFull, "2": backend.ErrNoLetter, "3": backend.ErrSuperseded, "4": backend.ErrOtherTarget}

func (b *backlog) Pending(ctx context.Context, keys []string) ([][]byte, error) {
	replies, err := b.cache.runEach(ctx, b.db, "look for pending writes", b.cache.scripts.pending, redis.Call{Keys: b.keys.list()}, len(keys), func(call *redis.Call, i int) {
		call.Args = append(call.Args, keys[i])
	})
	if err != nil {
		return nil, err
	}
	values := make([][]byte, len(replies))
	for i, reply := range replies {
		values[i] = readString(reply)
	}
	return values, nil
}

func (b *backlog) Poll(ctx context.Context) (backend.BacklogState, error) {
	ops := []*route.Op{
		{Command: wire.AppendCommand(nil, "XLEN", b.keys.stream)},
		{Command: wire.AppendCommand(nil, "XLEN", b.keys.dead)},
		{Command: wire.AppendCommand(nil, "PEXPIRE", b.keys.inUse(b.identity.Target), spellDuration(backend.BacklogKeptTime))},
	}
	err := b.cache.runOps(ctx, b.db, ops...)
	return backend.BacklogState{Length: ops[0].Reply.Int(), Dead: ops[1].Reply.Int(), IsOwn: readBool(ops[2].Reply)}, err
}

func (b *backlog) Dead(ctx context.Context, from string, n int) ([]backend.BacklogEntry, error) {
	reply, err := b.cache.redis.Ask(ctx, b.db, "XRANGE", b.keys.dead, from, "+", "COUNT", strconv.Itoa(n))
	return readLetters(reply), err
}

func (b *backlog) Discard(ctx context.Context, id string) error {
	_, err := b.cache.redis.Ask(ctx, b.db, "XDEL", b.keys.dead, id)
	return err
}

// Flush implements backend.Cache. It looks and flushes in one script, so that no
// write is acknowledged in between.
func (c *Cache) Flush(ctx context.Context, db int, command, option string, backlogs []backend.BacklogID) (pending int, err error) {
	call := withArgs(command, option, strconv.Itoa(db))
	for _, id := range backlogs {
		call.Args = append(call.Args, strconv.Itoa(id.DB), backlogKeysOf(id.Rule).stream)
	}
	c.redis.Eval(ctx, 0, c.scripts.flush, &call)
	return call.Reply.Int(), call.Err
}
