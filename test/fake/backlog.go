package fake

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"levee/backend"
	"levee/config"
)

// maxBatchBytes bounds the values that one Take returns.
const maxBatchBytes = 8 << 20

// A cacheBacklog is one instance's access to a backlogState.
type cacheBacklog struct {
	cache    *Cache
	id       backend.BacklogID
	identity config.Identity
	// lastOrigin is the instance's own, so no snapshot takes it back. The store's mutex guards it.
	lastOrigin backend.Origin
}

// Backlog implements backend.Cache.
func (c *Cache) Backlog(id backend.BacklogID, identity config.Identity) backend.Backlog {
	return &cacheBacklog{cache: c, id: id, identity: identity, lastOrigin: backend.Origin{Writer: rand.Text()}}
}

// use is as in owner.lua. It is false if the backlog is another target's.
func (b *cacheBacklog) use(k *keyspace, s *backlogState) bool {
	if s.target != "" && s.target != b.identity.Target {
		if len(s.entries) > 0 || s.usedUntil > k.now {
			return false
		}
		for _, m := range s.definitions {
			if m.age(k.now) <= toMillis(backend.BacklogKeptTime) {
				return false
			}
		}
	}
	s.usedUntil = k.now + toMillis(backend.BacklogKeptTime)
	s.target, s.definitions = b.identity.Target, s.definitions.checkIn(b.identity.Definition, k.now, backend.BacklogKeptTime)
	return true
}

// own returns the entries before the first of another definition that is in use.
func (b *cacheBacklog) own(s *backlogState) entryStream {
	for i, e := range s.entries {
		definition := s.queuedBy[e.ID]
		if _, isRunning := s.definitions[definition]; isRunning && definition != b.identity.Definition {
			return s.entries[:i]
		}
	}
	return s.entries
}

func withBacklog[T any](ctx context.Context, b *cacheBacklog, method string, effect func(*keyspace, *backlogState) (T, error)) (T, error) {
	return atomically(ctx, b.cache, method, b.id.DB, func(k *keyspace) (T, error) { return effect(k, k.store.backlog(b.id)) })
}

func (b *cacheBacklog) do(ctx context.Context, method string, effect func(*keyspace, *backlogState) error) error {
	_, err := withBacklog(ctx, b, method, func(k *keyspace, s *backlogState) (struct{}, error) { return struct{}{}, effect(k, s) })
	return err
}

func (b *cacheBacklog) Leave(ctx context.Context) error {
	return b.do(ctx, "Leave", func(_ *keyspace, s *backlogState) error {
		if len(s.entries) == 0 {
			delete(s.definitions, b.identity.Definition)
		}
		if len(s.entries) == 0 && s.target == b.identity.Target {
			s.usedUntil = 0
		}
		return nil
	})
}

func (b *cacheBacklog) Append(ctx context.Context, options backend.AppendOptions, entries []backend.BacklogEntry) error {
	return b.do(ctx, "Append", func(k *keyspace, s *backlogState) error {
		if !b.use(k, s) {
			return backend.ErrOtherTarget
		}
		if len(s.entries)+len(entries) > options.Limit || len(s.dead) >= options.Limit {
			return backend.ErrBacklogFull
		}
		b.queue(k, s, options, entries, backend.Origin{})
		return nil
	})
}

func (b *cacheBacklog) Retry(ctx context.Context, options backend.AppendOptions, letter backend.BacklogEntry) error {
	return b.do(ctx, "Retry", func(k *keyspace, s *backlogState) error {
		switch {
		case !b.use(k, s):
			return backend.ErrOtherTarget
		case len(s.entries) >= options.Limit:
			return backend.ErrBacklogFull
		case s.dead.index(letter.ID) < 0:
			return backend.ErrNoLetter
		case s.pending[letter.Key] != "":
			return backend.ErrSuperseded
		}
		b.queue(k, s, options, []backend.BacklogEntry{letter}, letter.Origin)
		s.dead.remove(letter.ID)
		return nil
	})
}

func (b *cacheBacklog) queue(k *keyspace, s *backlogState, options backend.AppendOptions, entries []backend.BacklogEntry, retries backend.Origin) {
	s.order = max(s.order, int64(k.now)*1000)
	for _, peer := range options.Peers {
		s.order = max(s.order, k.store.backlog(peer).order)
	}
	s.order++
	for _, e := range entries {
		b.lastOrigin.Number++
		s.lastEntry = s.lastEntry.next(k.now)
		s.entries = append(s.entries, backend.BacklogEntry{
			ID: s.lastEntry.String(), Version: backend.EntryVersion, Key: e.Key, Value: e.Value,
			Origin: b.lastOrigin, Order: backend.WriteOrder{Earliest: s.order, Latest: s.order}, RetryOf: retries,
		})
		s.pending[e.Key], s.queuedBy[s.lastEntry.String()] = s.lastEntry.String(), b.identity.Definition
		delete(k.sides, e.Key)
		k.set(e.Key, storedValue{text: e.Value, expires: k.expiry(options.TTL)})
	}
}

func (b *cacheBacklog) Pending(ctx context.Context, keys []string) ([][]byte, error) {
	return perItem(ctx, b.cache, "Pending", b.id.DB, keys, func(k *keyspace, key string) []byte {
		s := k.store.backlog(b.id)
		if i := s.entries.index(s.pending[key]); i >= 0 {
			return []byte(s.entries[i].Value)
		}
		return nil
	})
}

func (b *cacheBacklog) Poll(ctx context.Context) (backend.BacklogState, error) {
	return withBacklog(ctx, b, "Poll", func(k *keyspace, s *backlogState) (backend.BacklogState, error) {
		isOwn := s.target == b.identity.Target && s.usedUntil > k.now
		if isOwn {
			s.usedUntil = k.now + toMillis(backend.BacklogKeptTime)
		}
		return backend.BacklogState{Length: len(s.entries), Dead: len(s.dead), IsOwn: isOwn}, nil
	})
}

func (b *cacheBacklog) Take(ctx context.Context, n int, hold time.Duration, peers []backend.BacklogID) (backend.BacklogBatch, error) {
	return withBacklog(ctx, b, "Take", func(k *keyspace, s *backlogState) (backend.BacklogBatch, error) {
		batch := backend.BacklogBatch{Length: len(s.entries), Dead: len(s.dead), Claim: backend.DrainClaim{Token: b.cache.name + rand.Text(), Hold: hold}}
		if len(s.entries) > 0 {
			batch.Age = max(k.now-parseEntryID(s.entries[0].ID).time, 0).duration()
		}
		if !b.use(k, s) {
			batch.OtherTarget = true
			return batch, nil
		}
		batch.Shared = len(s.definitions) > 1
		if holder := s.holder(k.now, hold); len(s.entries) == 0 || (holder != "" && !strings.HasPrefix(holder, b.cache.name)) {
			return batch, nil
		}
		if len(b.own(s)) == 0 {
			s.drainer = jobClaim{}
			return batch, nil
		}
		s.drainer = jobClaim{batch.Claim.Token, k.now + toMillis(hold), toMillis(hold)}
		batch.Entries = b.own(s).first(n, maxBatchBytes)
		for _, peer := range peers {
			batch.Heads = append(batch.Heads, k.store.backlog(peer).head())
		}
		return batch, nil
	})
}

func (b *cacheBacklog) Keep(ctx context.Context, claim backend.DrainClaim) error {
	return b.asDrainer(ctx, "Keep", claim, func(*keyspace, *backlogState) {})
}

func (b *cacheBacklog) Acknowledge(ctx context.Context, batch backend.BacklogBatch, reasons []string) error {
	return b.asDrainer(ctx, "Acknowledge", batch.Claim, func(k *keyspace, s *backlogState) {
		for i, reason := range reasons {
			e := batch.Entries[i]
			if reason != "" && s.entries.index(e.ID) >= 0 {
				s.addLetter(k.now, backend.BacklogEntry{Key: e.Key, Value: e.Value, Origin: e.Origin, Reason: reason})
			}
			s.entries.remove(e.ID)
			if s.pending[e.Key] == e.ID {
				delete(s.pending, e.Key)
				delete(k.sides, e.Key)
				k.deleteString(e.Key)
			}
		}
		if len(reasons) < len(batch.Entries) {
			s.waiting = batch.Entries[len(reasons)].ID
		}
	})
}

// asDrainer extends a claim and has an effect, unless the claim has lapsed.
func (b *cacheBacklog) asDrainer(ctx context.Context, method string, claim backend.DrainClaim, effect func(*keyspace, *backlogState)) error {
	return b.do(ctx, method, func(k *keyspace, s *backlogState) error {
		if s.holder(k.now, claim.Hold) != claim.Token {
			return backend.ErrDrainLost
		}
		s.drainer.until = k.now + toMillis(claim.Hold)
		b.use(k, s)
		effect(k, s)
		return nil
	})
}

func (b *cacheBacklog) Dead(ctx context.Context, from string, n int) ([]backend.BacklogEntry, error) {
	return withBacklog(ctx, b, "Dead", func(_ *keyspace, s *backlogState) ([]backend.BacklogEntry, error) {
		letters := s.dead.from(from)
		return slices.Clone(letters[:min(n, len(letters))]), nil
	})
}

func (b *cacheBacklog) Discard(ctx context.Context, id string) error {
	return b.do(ctx, "Discard", func(_ *keyspace, s *backlogState) error {
		s.dead.remove(id)
		return nil
	})
}

// AddUntrackedLetter adds a dead letter as a release did that kept no record in the database.
func (c StoreClient) AddUntrackedLetter(rule, key, value, reason string) {
	c.store.with(c.db, func(k *keyspace) {
		letter := backend.BacklogEntry{Key: key, Value: value, Reason: reason, Origin: backend.Origin{Writer: rand.Text()}}
		c.store.backlog(backend.BacklogID{DB: c.db, Rule: rule}).addLetter(k.now, letter)
	})
}

// A backlogState is what a Store holds of one backlog. docs/storage.md describes it.
type backlogState struct {
	entries, dead         entryStream
	lastEntry, lastLetter entryID
	// pending has the ID of each key's last entry, and queuedBy the definition of each entry.
	pending, queuedBy map[string]string
	target            string
	usedUntil         millis
	definitions       roster[struct{}]
	drainer           jobClaim
	order             int64
	waiting           string
}

func (s *Store) backlog(id backend.BacklogID) *backlogState {
	backlogs := s.keyspace(id.DB).backlogs
	if backlogs[id.Rule] == nil {
		backlogs[id.Rule] = &backlogState{pending: map[string]string{}, queuedBy: map[string]string{}}
	}
	return backlogs[id.Rule]
}

func (k *keyspace) isPending(rule, key string) bool {
	return k.backlogs[rule] != nil && k.backlogs[rule].pending[key] != ""
}

func (s *backlogState) clone() *backlogState {
	clone := *s
	clone.entries, clone.dead, clone.pending = slices.Clone(s.entries), slices.Clone(s.dead), maps.Clone(s.pending)
	clone.queuedBy = maps.Clone(s.queuedBy)
	return &clone
}

// holder ignores a claim that lasts longer than hold: the clock has gone back.
func (s *backlogState) holder(now millis, hold time.Duration) string {
	if left := s.drainer.until - now; left <= 0 || left > toMillis(hold) {
		return ""
	}
	return s.drainer.holder
}

func (s *backlogState) head() backend.BacklogHead {
	if len(s.entries) == 0 {
		return backend.BacklogHead{}
	}
	first := s.entries[0]
	return backend.BacklogHead{ID: first.ID, Order: first.Order, Waits: s.waiting == first.ID}
}

func (s *backlogState) addLetter(now millis, letter backend.BacklogEntry) {
	s.lastLetter = s.lastLetter.next(now)
	letter.ID, letter.Version = s.lastLetter.String(), backend.EntryVersion
	letter.Order = backend.WriteOrder{Earliest: int64(s.lastLetter.time) * 1000, Latest: int64(s.lastLetter.time)*1000 + 999}
	s.dead = append(s.dead, letter)
}

// An entryStream is in the order of its IDs.
type entryStream []backend.BacklogEntry

func (s entryStream) index(id string) int {
	return slices.IndexFunc(s, func(e backend.BacklogEntry) bool { return e.ID == id })
}

func (s *entryStream) remove(id string) {
	if i := s.index(id); i >= 0 {
		*s = slices.Delete(*s, i, i+1)
	}
}

// from takes a start as XRANGE does.
func (s entryStream) from(start string) entryStream {
	text, isExclusive := strings.CutPrefix(start, "(")
	i, found := slices.BinarySearchFunc(s, parseEntryID(text), func(e backend.BacklogEntry, id entryID) int {
		own := parseEntryID(e.ID)
		return cmp.Or(cmp.Compare(own.time, id.time), cmp.Compare(own.number, id.number))
	})
	if found && isExclusive {
		i++
	}
	return s[i:]
}

// first returns up to n entries, and stops after the one that reaches maxBytes.
func (s entryStream) first(n, maxBytes int) (entries []backend.BacklogEntry) {
	for _, e := range s {
		if len(entries) == n || maxBytes <= 0 {
			break
		}
		entries = append(entries, e)
		maxBytes -= len(e.Key) + len(e.Value)
	}
	return entries
}

type entryID struct {
	time   millis
	number int
}

// parseEntryID returns zero, which is before every ID, for anything else.
func parseEntryID(text string) (id entryID) {
	_, _ = fmt.Sscanf(text, "%d-%d", &id.time, &id.number)
	return id
}

func (id entryID) String() string { return fmt.Sprintf("%d-%d", id.time, id.number) }

func (id entryID) next(now millis) entryID {
	if now > id.time {
		return entryID{time: now}
	}
	return entryID{id.time, id.number + 1}
}
