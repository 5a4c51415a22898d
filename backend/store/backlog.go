package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"levee/config"
)

const (
	// BacklogPrefix starts the keys of every Backlog.
	BacklogPrefix = config.ReservedPrefix + "behind:"
	// EntryVersion is the format of the entries that this release writes and reads.
	EntryVersion = "1"
	// maxBatchBytes bounds the values that one Take returns.
	maxBatchBytes = 8 << 20
)

// The reasons for which nothing is queued.
var (
	ErrBacklogFull = errors.New("too many writes are waiting for the database, or were rejected by it; see max_backlog")
	ErrNoLetter    = errors.New("no such dead letter")
	// ErrDrainLost means that another instance may have taken the batch.
	ErrDrainLost = errors.New("another instance has taken over the backlog")
)

type backlogScripts struct {
	append, pending, take, acknowledge, flush script
}

func newBacklogScripts() backlogScripts {
	return backlogScripts{
		append:      newScript("backlog", "append"),
		pending:     newScript("backlog", "pending"),
		take:        newScript("state", "backlog", "take"),
		acknowledge: newScript("backlog", "acknowledge"),
		flush:       newScript("flush"),
	}
}

// A Backlog is one rule's writes that wait for the database. Its keys do not expire.
type Backlog struct {
	store *Store
	db    int
	// keys are in the order that backlog.lua names them.
	keys []string
}

// Backlog returns the backlog of a rule.
func (s *Store) Backlog(db int, rule string) *Backlog {
	name := BacklogPrefix + rule
	return &Backlog{store: s, db: db, keys: []string{name, name + ":pending", name + ":dead", name + ":drainer"}}
}

// PendingKey names the hash of the keys that have a pending write.
func (b *Backlog) PendingKey() string { return b.keys[1] }

func (b *Backlog) deadKey() string { return b.keys[2] }

// An Entry is one write, queued or dead.
type Entry struct {
	ID, Version string
	Key, Value  string
	// Reason is why the database rejected it, or empty.
	Reason string
}

func (b *Backlog) run(ctx context.Context, script script, entries []Entry, args ...any) ([]any, error) {
	return b.store.runEach(ctx, b.db, script, args, 1, func(c *call, _ int) {
		c.keys = append(c.keys, b.keys...)
		for _, e := range entries {
			c.keys = append(c.keys, e.Key, sideKey(e.Key))
		}
	})
}

// Append caches the entries' values for ttl and queues them, all or none. If
// letter is not empty, they take the place of that dead letter.
func (b *Backlog) Append(ctx context.Context, limit int, ttl time.Duration, letter string, entries []Entry) error {
	args := []any{limit, ttl.Milliseconds(), letter}
	for _, e := range entries {
		args = append(args, e.Value)
	}
	result, err := b.run(ctx, b.store.scripts.append, entries, args...)
	if err != nil {
		return fmt.Errorf("queue a write: %w", err)
	}
	return []error{nil, ErrBacklogFull, ErrNoLetter}[result[0].(int64)]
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

// A Batch is the start of a Backlog.
type Batch struct {
	// Length and Dead count all the queued and the dead entries. Age is the oldest's.
	Length, Dead int
	Age          time.Duration
	// Entries is empty if another instance is draining.
	Entries []Entry

	token string
	hold  time.Duration
}

// Take claims the drain for hold, and returns up to n entries.
func (b *Backlog) Take(ctx context.Context, n int, hold time.Duration) (Batch, error) {
	number := rand.Text()
	r, err := b.run(ctx, b.store.scripts.take, nil, b.store.instance, number, hold.Milliseconds(), n, maxBatchBytes)
	if err != nil {
		return Batch{}, fmt.Errorf("read the backlog: %w", err)
	}
	batch := Batch{
		Length: int(r[0].(int64)), Age: milliseconds(r[1]), Dead: int(r[2].(int64)),
		token: b.store.instance + number, hold: hold,
	}
	for r = r[3:]; len(r) > 0; r = r[4:] {
		batch.Entries = append(batch.Entries, Entry{ID: r[0].(string), Version: r[1].(string), Key: r[2].(string), Value: r[3].(string)})
	}
	return batch, nil
}

// Keep extends the batch's claim. It fails if that has ever lapsed.
func (b *Backlog) Keep(ctx context.Context, batch Batch) error {
	batch.Entries = nil
	return b.Acknowledge(ctx, batch)
}

// Acknowledge removes the batch's entries. Those with a Reason become dead letters.
func (b *Backlog) Acknowledge(ctx context.Context, batch Batch) error {
	args := []any{batch.token, batch.hold.Milliseconds()}
	for _, e := range batch.Entries {
		args = append(args, e.ID, e.Reason)
	}
	result, err := b.run(ctx, b.store.scripts.acknowledge, batch.Entries, args...)
	if err == nil && result[0] != int64(1) {
		return ErrDrainLost
	}
	return err
}

// Flush runs FLUSHALL or FLUSHDB, with an option or none, for a client of database
// db. If any of the backlogs has writes, it only returns their number.
func (s *Store) Flush(ctx context.Context, db int, command, option string, backlogs []*Backlog) (int, error) {
	result, err := s.runEach(ctx, 0, s.scripts.flush, []any{command, option, db}, 1, func(c *call, _ int) {
		for _, b := range backlogs {
			c.args = append(c.args, b.db, b.keys[0])
		}
	})
	if err != nil {
		return 0, err
	}
	return int(result[0].(int64)), nil
}

// Length returns the number of pending writes.
func (b *Backlog) Length(ctx context.Context) (int, error) {
	n, err := b.store.client(b.db).XLen(ctx, b.keys[0]).Result()
	if err != nil {
		return 0, describe(err)
	}
	return int(n), nil
}

// Dead returns up to n dead letters, from the given ID on, or from the first if
// that is "-".
func (b *Backlog) Dead(ctx context.Context, from string, n int) ([]Entry, error) {
	messages, err := b.store.client(b.db).XRangeN(ctx, b.deadKey(), from, "+", int64(n)).Result()
	if err != nil {
		return nil, describe(err)
	}
	letters := make([]Entry, len(messages))
	for i, m := range messages {
		field := func(name string) string { return fmt.Sprint(m.Values[name]) }
		letters[i] = Entry{ID: m.ID, Version: field("v"), Key: field("key"), Value: field("value"), Reason: field("reason")}
	}
	return letters, nil
}

// Discard deletes a dead letter.
func (b *Backlog) Discard(ctx context.Context, id string) error {
	if err := b.store.client(b.db).XDel(ctx, b.deadKey(), id).Err(); err != nil {
		return describe(err)
	}
	return nil
}

// EvictionPolicy returns Redis's maxmemory-policy.
func (s *Store) EvictionPolicy(ctx context.Context) (string, error) {
	info, err := s.client(0).Info(ctx, "memory").Result()
	if err != nil {
		return "", fmt.Errorf("read the eviction policy: %w", describe(err))
	}
	_, rest, _ := strings.Cut(info, "maxmemory_policy:")
	policy, _, _ := strings.Cut(rest, "\r")
	return policy, nil
}
