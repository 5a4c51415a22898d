package cache

import (
	"cmp"
	"context"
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
	writers  writers
}

// Backlog implements backend.Cache.
func (c *Cache) Backlog(id backend.BacklogID, identity config.Identity) backend.Backlog {
	return &backlog{cache: c, db: id.DB, keys: backlogKeysOf(id.Rule), identity: identity, writers: newWriters(maxAppends)}
}

// run calls a script on the backlog's keys and the entries' keys. It appends the arguments of owner.lua.
func (b *backlog) run(ctx context.Context, script wire.Script, entries []backend.BacklogEntry, args []string) (wire.Frame, error) {
	keys := b.keys.list()
	for _, e := range entries {
		keys = appendAllKeys(keys, e.Key)
	}
	return b.cache.run(ctx, b.db, script, redis.Call{Keys: keys, Args: append(args, b.identity.Definition, b.identity.Target)})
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
	w, err := b.writers.take(ctx)
	if err != nil {
		return fmt.Errorf("queue a write: %w", relay.ErrUnreachable)
	}
	defer b.writers.put(w)
	args := []string{strconv.Itoa(options.Limit), spellDuration(options.TTL), letterID, letterOrigin}
	for _, e := range entries {
		args = append(args, e.Value, w.next().String())
	}
	reply, err := b.run(ctx, b.cache.scripts.append, entries, b.appendPeers(args, options.Peers))
	if err != nil {
		return fmt.Errorf("queue a write: %w", err)
	}
	return appendError(reply)
}

// appendError reads the reply of append.lua.
func appendError(reply wire.Frame) error {
	switch string(reply.Text()) {
	case "0":
		return nil
	case "1":
		return backend.ErrBacklogFull
	case "2":
		return backend.ErrNoLetter
	case "3":
		return backend.ErrSuperseded
	case "4":
		return backend.ErrOtherTarget
	}
	return fmt.Errorf("queue a write: unexpected reply %q", reply)
}

func (b *backlog) Pending(ctx context.Context, keys []string) ([][]byte, error) {
	replies, err := b.cache.runEach(ctx, b.db, b.cache.scripts.pending, redis.Call{Keys: b.keys.list()}, len(keys), func(call *redis.Call, i int) {
		call.Args = append(call.Args, keys[i])
	})
	if err != nil {
		return nil, fmt.Errorf("look for pending writes: %w", err)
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
	b.cache.redis.Run(ctx, b.db, ops)
	state := backend.BacklogState{Length: ops[0].Reply.Int(), Dead: ops[1].Reply.Int(), IsOwn: readBool(ops[2].Reply)}
	return state, cmp.Or(ops[0].Err, ops[1].Err, ops[2].Err)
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
	reply, err := c.run(ctx, 0, c.scripts.flush, call)
	if err != nil {
		return 0, err
	}
	return reply.Int(), nil
}
