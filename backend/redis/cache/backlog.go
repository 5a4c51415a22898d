package cache

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"time"

	"levee/backend"
	"levee/backend/redis/relay"
	"levee/config"
)

const (
	// maxBatchBytes bounds the values that one Take returns.
	maxBatchBytes = 8 << 20
)

type backlogScripts struct {
	append, pending, take, acknowledge, flush script
}

func newBacklogScripts() backlogScripts {
	return backlogScripts{
		append:      newScript("state", "backlog", "append"),
		pending:     newScript("backlog", "pending"),
		take:        newScript("state", "backlog", "take"),
		acknowledge: newScript("state", "backlog", "acknowledge"),
		flush:       newScript("flush"),
	}
}

// maxAppends bounds the appends to one Backlog that an instance has under way.
const maxAppends = 4

// A Backlog is one rule's writes that wait for the database. No key that it needs
// has an expiry, so a volatile eviction policy leaves them alone.
type Backlog struct {
	store *Cache
	db    int
	// keys are in the order that backlog.lua names them.
	keys    []string
	writers writers
}

// Backlog returns the backlog of a rule.
func (s *Cache) Backlog(db int, rule string) backend.Backlog {
	name := config.BacklogPrefix + rule
	return &Backlog{
		store: s, db: db, writers: newWriters(maxAppends),
		keys: []string{name, name + ":pending", name + ":dead", name + ":state", name + ":drainer"},
	}
}

// pendingKey names the hash of a rule's keys that have a pending write, or is empty if rule is.
func pendingKey(rule string) string {
	if rule == "" {
		return ""
	}
	return config.BacklogPrefix + rule + ":pending"
}

func (b *Backlog) deadKey() string { return b.keys[2] }

func (b *Backlog) run(ctx context.Context, script script, entries []backend.Entry, args ...any) ([]any, error) {
	return b.store.runEach(ctx, b.db, script, args, 1, func(c *call, _ int) {
		c.keys = append(c.keys, b.keys...)
		for _, e := range entries {
			c.keys = append(c.keys, e.Key, sideKey(e.Key))
		}
	})
}

// appendPeers adds what each_peer in backlog.lua takes.
func (b *Backlog) appendPeers(args []any, peers []backend.BacklogID) []any {
	args = append(args, b.db)
	for _, peer := range peers {
		args = append(args, peer.DB, config.BacklogPrefix+peer.Rule, config.BacklogPrefix+peer.Rule+":state")
	}
	return args
}

// Append caches the entries' values and queues them, all or none.
func (b *Backlog) Append(ctx context.Context, options backend.AppendOptions, entries []backend.Entry) error {
	return b.append(ctx, options, entries, "", "")
}

// Retry queues a dead letter in its place, unless a write of its key is waiting.
func (b *Backlog) Retry(ctx context.Context, options backend.AppendOptions, letter backend.Entry) error {
	return b.append(ctx, options, []backend.Entry{letter}, letter.ID, letter.Origin.String())
}

func (b *Backlog) append(ctx context.Context, options backend.AppendOptions, entries []backend.Entry, letterID, letterOrigin string) error {
	w, err := b.writers.take(ctx)
	if err != nil {
		return fmt.Errorf("queue a write: %w", relay.ErrUnreachable)
	}
	defer b.writers.put(w)
	args := []any{options.Limit, options.TTL.Milliseconds(), letterID, letterOrigin}
	for _, e := range entries {
		args = append(args, e.Value, w.next().String())
	}
	result, err := b.run(ctx, b.store.scripts.append, entries, b.appendPeers(args, options.Peers)...)
	if err != nil {
		return fmt.Errorf("queue a write: %w", err)
	}
	return []error{nil, backend.ErrBacklogFull, backend.ErrNoLetter, backend.ErrSuperseded}[result[0].(int64)]
}

// Pending returns the value of each key's last pending write, or nil.
func (b *Backlog) Pending(ctx context.Context, keys []string) ([][]byte, error) {
	results, err := b.store.runEach(ctx, b.db, b.store.scripts.pending, nil, len(keys), func(c *call, i int) {
		c.keys, c.args = b.keys, append(c.args, keys[i])
	})
	if err != nil {
		return nil, fmt.Errorf("look for pending writes: %w", err)
	}
	values := make([][]byte, len(results))
	for i, result := range results {
		if text, ok := result.(string); ok {
			values[i] = []byte(text)
		}
	}
	return values, nil
}

// Take claims the drain for hold, and returns up to n entries. It works when Redis is full.
func (b *Backlog) Take(ctx context.Context, n int, hold time.Duration, peers []backend.BacklogID) (backend.Batch, error) {
	number := rand.Text()
	args := []any{b.store.instance, number, hold.Milliseconds(), n, maxBatchBytes}
	r, err := b.run(ctx, b.store.scripts.take, nil, b.appendPeers(args, peers)...)
	if err != nil {
		return backend.Batch{}, fmt.Errorf("read the backlog: %w", err)
	}
	batch := backend.Batch{
		Length: int(r[0].(int64)), Age: milliseconds(r[1]), Dead: int(r[2].(int64)),
		Claim: backend.DrainClaim{Token: b.store.instance + number, Hold: hold},
	}
	for _, raw := range r[3].([]any) {
		batch.Entries = append(batch.Entries, readEntry(splitEntry(raw)))
	}
	for _, raw := range r[4].([]any) {
		head := raw.([]any)
		id := head[0].(string)
		batch.Heads = append(batch.Heads, backend.Head{ID: id, Order: readOrder(id, head[1].(string)), Waits: head[2] == int64(1)})
	}
	for _, raw := range r[5].([]any) {
		batch.Untracked = append(batch.Untracked, readLetter(splitEntry(raw)))
	}
	return batch, nil
}

// Keep extends a claim. It fails if that has ever lapsed.
func (b *Backlog) Keep(ctx context.Context, claim backend.DrainClaim) error {
	return b.acknowledge(ctx, claim, nil, "", "")
}

// Acknowledge removes the batch's first entries, one for each of reasons. Those
// whose reason is not empty become dead letters. The next entry is left to wait.
func (b *Backlog) Acknowledge(ctx context.Context, batch backend.Batch, reasons []string) error {
	settled, waitingID := slices.Clone(batch.Entries[:len(reasons)]), ""
	for i, reason := range reasons {
		settled[i].Reason = reason
	}
	if len(settled) < len(batch.Entries) {
		waitingID = batch.Entries[len(settled)].ID
	}
	return b.acknowledge(ctx, batch.Claim, settled, waitingID, "")
}

// MarkTracked notes that the database knows of the batch's Untracked letters.
func (b *Backlog) MarkTracked(ctx context.Context, batch backend.Batch) error {
	return b.acknowledge(ctx, batch.Claim, nil, "", batch.Untracked[len(batch.Untracked)-1].ID)
}

func (b *Backlog) acknowledge(ctx context.Context, claim backend.DrainClaim, settled []backend.Entry, waitingID, trackedID string) error {
	args := []any{claim.Token, claim.Hold.Milliseconds(), waitingID, trackedID}
	for _, e := range settled {
		args = append(args, e.ID, e.Reason, e.Origin.String())
	}
	result, err := b.run(ctx, b.store.scripts.acknowledge, settled, args...)
	if err == nil && result[0] != int64(1) {
		return backend.ErrDrainLost
	}
	return err
}

// Flush runs FLUSHALL or FLUSHDB, with an option or none, for a client of database
// db. If any of the backlogs has writes, it only returns their number.
func (s *Cache) Flush(ctx context.Context, db int, command, option string, backlogs []backend.BacklogID) (int, error) {
	result, err := s.runEach(ctx, 0, s.scripts.flush, []any{command, option, db}, 1, func(c *call, _ int) {
		for _, b := range backlogs {
			c.args = append(c.args, b.DB, config.BacklogPrefix+b.Rule)
		}
	})
	if err != nil {
		return 0, err
	}
	return int(result[0].(int64)), nil
}

// Length returns the number of pending writes.
func (b *Backlog) Length(ctx context.Context) (int, error) {
	n, err := b.store.redis.Ask(ctx, b.db, "XLEN", b.keys[0])
	return n.Int(), err
}

// Dead returns up to n dead letters, from the given ID on, or from the first if
// that is "-".
func (b *Backlog) Dead(ctx context.Context, from string, n int) ([]backend.Entry, error) {
	messages, err := b.store.redis.Ask(ctx, b.db, "XRANGE", b.deadKey(), from, "+", "COUNT", strconv.Itoa(n))
	var letters []backend.Entry
	for _, message := range messages.All() {
		letters = append(letters, readLetter(splitEntry(decode(message))))
	}
	return letters, err
}

// Discard deletes a dead letter.
func (b *Backlog) Discard(ctx context.Context, id string) error {
	_, err := b.store.redis.Ask(ctx, b.db, "XDEL", b.deadKey(), id)
	return err
}
