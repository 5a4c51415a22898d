package cache

import (
	"context"
	"crypto/sha1"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"levee/backend"
	"levee/backend/redis"
	"levee/backend/redis/route"
	"levee/backend/redis/slot"
	"levee/config"
	"levee/wire"
)

const (
	// A rule's tags are spread over tagParts sorted sets. A set for each tag would be seldom used, and so the
	// first thing that Redis evicts, and nothing could tell an evicted set from one that never had a key.
	tagParts = 64
	// These are as in tags.lua.
	sealedFlag, adoptingFlag = "!sealed", "!adopting"
	digestSize, stampSize    = 16, 16
)

// A tagStore implements backend.TagStore. Its keys are the parts, and a marker for each tag that has just changed.
type tagStore struct {
	*Cache
	db   int
	name string
}

// Tags implements backend.Cache.
func (c *Cache) Tags(db int, name string) backend.TagStore { return tagStore{c, db, name} }

func (s tagStore) part(n int) string {
	return config.ReservedPrefix + "tags:{" + strconv.Itoa(n) + "}" + s.name
}

func (s tagStore) partOf(digest string) string {
	n, _ := strconv.ParseUint(digest[:2], 16, 8)
	return s.part(int(n) % tagParts)
}

// addTag appends a tag's part and marker to a call's keys, and its digest to the arguments.
func (s tagStore) addTag(call *redis.Call, tag string) {
	sum := sha1.Sum([]byte(tag))
	digest := hex.EncodeToString(sum[:digestSize/2])
	part := s.partOf(digest)
	call.Keys, call.Args = append(call.Keys, part, part+":"+digest), append(call.Args, digest)
}

// parseEntry returns an entry without a key for a tombstone.
func parseEntry(member string) (entry backend.TagEntry, added time.Time) {
	entry.ID = member
	_, rest, isEntry := strings.Cut(member[digestSize:], ":")
	if !isEntry {
		return entry, added
	}
	entry.Key = rest[:len(rest)-stampSize]
	stamp, _ := strconv.ParseInt(rest[len(entry.Key):], 10, 64)
	return entry, time.UnixMicro(stamp)
}

func (s tagStore) Add(ctx context.Context, keys []backend.TaggedKey) ([]backend.TagState, error) {
	replies, err := s.runEach(ctx, s.db, "tag keys", s.scripts.tagAdd, redis.Call{}, len(keys), func(call *redis.Call, i int) {
		s.addTag(call, keys[i].Tag)
		call.Args = append(call.Args, keys[i].Key)
	})
	if err != nil {
		return nil, err
	}
	states := make([]backend.TagState, len(keys))
	for i, reply := range replies {
		parts := reply.Elements()
		states[i] = backend.TagState{Recent: readDuration(parts[0]), ChangedInAdoption: readBool(parts[1])}
	}
	return states, nil
}

func (s tagStore) NoteChanged(ctx context.Context, tags []string, recent time.Duration, limit int) (entries []backend.TagEntry, isComplete bool, err error) {
	common := withArgs(spellDuration(recent), strconv.Itoa(limit+1))
	replies, err := s.runEach(ctx, s.db, "find tagged keys", s.scripts.tagChange, common, len(tags), func(call *redis.Call, i int) { s.addTag(call, tags[i]) })
	if err != nil {
		return nil, false, err
	}
	isComplete = true
	for _, reply := range replies {
		parts := reply.Elements()
		isComplete = isComplete && readBool(parts[0])
		for _, member := range parts[1].All() {
			entry, _ := parseEntry(string(member.Text()))
			entries = append(entries, entry)
		}
	}
	return entries[:min(len(entries), limit)], isComplete && len(entries) <= limit, nil
}

func (s tagStore) Remove(ctx context.Context, entries []backend.TagEntry) error {
	byPart := map[string][]string{}
	for _, e := range entries {
		part := s.partOf(e.ID)
		byPart[part] = append(byPart[part], e.ID)
	}
	return s.removeMembers(ctx, byPart)
}

func (s tagStore) removeMembers(ctx context.Context, byPart map[string][]string) error {
	var ops []*route.Op
	for part, members := range byPart {
		for some := range slices.Chunk(members, backend.TagsPerPage) {
			ops = append(ops, &route.Op{Command: wire.AppendJoined(nil, []string{"ZREM", part}, some), Slot: slot.Of(part)})
		}
	}
	if err := s.runOps(ctx, s.db, ops...); err != nil {
		return fmt.Errorf("remove tags: %w", err)
	}
	return nil
}

// addFlags adds flags to every part, and reports whether any part had each flag before.
func (s tagStore) addFlags(ctx context.Context, flags ...string) (wasSealed, wasAdopting bool, err error) {
	replies, err := s.runEach(ctx, s.db, "seal the tags", s.scripts.tagFlags, withArgs(flags...), tagParts, func(call *redis.Call, n int) {
		call.Keys = append(call.Keys, s.part(n))
	})
	for _, reply := range replies {
		wasSealed, wasAdopting = wasSealed || reply.Int()&1 != 0, wasAdopting || reply.Int()&2 != 0
	}
	return wasSealed, wasAdopting, err
}

func (s tagStore) Seal(ctx context.Context) error {
	_, _, err := s.addFlags(ctx, sealedFlag)
	return err
}

func (s tagStore) BeginAdoption(ctx context.Context) error {
	wasSealed, _, err := s.addFlags(ctx)
	if err == nil && !wasSealed {
		_, _, err = s.addFlags(ctx, sealedFlag, adoptingFlag)
	}
	return err
}

func (s tagStore) ResumeAdoption(ctx context.Context) error {
	_, _, err := s.addFlags(ctx, adoptingFlag)
	return err
}

func (s tagStore) IsAdopting(ctx context.Context) (bool, error) {
	_, isAdopting, err := s.addFlags(ctx)
	return isAdopting, err
}

func (s tagStore) EndAdoption(ctx context.Context) error {
	byPart := map[string][]string{}
	for n := range tagParts {
		byPart[s.part(n)] = []string{adoptingFlag}
	}
	return s.removeMembers(ctx, byPart)
}

func (s tagStore) ScanOrphans(ctx context.Context, age time.Duration, visit func([]backend.TagEntry) error) error {
	clock := &route.Op{Command: wire.AppendCommand(nil, "TIME"), Slot: slot.Of(s.part(0))}
	if err := s.runOps(ctx, s.db, clock); err != nil {
		return fmt.Errorf("read Redis's clock: %w", err)
	}
	seconds, _ := strconv.ParseInt(string(clock.Reply.Elements()[0].Text()), 10, 64)
	before := time.Unix(seconds+1, 0).Add(-age)
	for n := range tagParts {
		for after := "[0"; after != ""; {
			orphans, next, err := s.orphansAfter(ctx, s.part(n), after, before)
			if err != nil {
				return fmt.Errorf("scan the tags: %w", err)
			}
			if err := visit(orphans); err != nil {
				return err
			}
			after = next
		}
	}
	return nil
}

// orphansAfter looks at one page of a part. next is the bound for the next page, or empty after the last.
func (s tagStore) orphansAfter(ctx context.Context, part, after string, before time.Time) (orphans []backend.TagEntry, next string, err error) {
	page := &route.Op{Command: wire.AppendCommand(nil, "ZRANGE", part, after, "+", "BYLEX", "LIMIT", "0", strconv.Itoa(backend.TagsPerPage)), Slot: slot.Of(part)}
	if err := s.runOps(ctx, s.db, page); err != nil {
		return nil, "", err
	}
	var old []backend.TagEntry
	var checks []*route.Op
	for i, member := range page.Reply.All() {
		entry, added := parseEntry(string(member.Text()))
		switch {
		case entry.Key == "":
			orphans = append(orphans, entry)
		case added.Before(before):
			old, checks = append(old, entry), append(checks, &route.Op{Command: wire.AppendCommand(nil, "EXISTS", entry.Key), Slot: slot.Of(entry.Key)})
		}
		if i == backend.TagsPerPage-1 {
			next = "(" + entry.ID
		}
	}
	if err := s.runOps(ctx, s.db, checks...); err != nil {
		return nil, "", err
	}
	for i, check := range checks {
		if check.Reply.Int() == 0 {
			orphans = append(orphans, old[i])
		}
	}
	return orphans, next, nil
}
