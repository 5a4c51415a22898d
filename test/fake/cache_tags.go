package fake

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"time"

	"levee/backend"
)

// A tagState is one rule's tags. It has one part, where Redis has many.
type tagState struct {
	isSealed, isAdopting bool
	entries              map[backend.TaggedKey]tagEntry
	// recent has, by tag, when its last change stops being recent.
	recent     map[string]millis
	tombstones map[string]bool
}

type tagEntry struct {
	id    string
	added millis
}

func (s *tagState) clone() *tagState {
	return &tagState{s.isSealed, s.isAdopting, maps.Clone(s.entries), maps.Clone(s.recent), maps.Clone(s.tombstones)}
}

// A tagStore's calls are named Tags.METHOD.
type tagStore struct {
	cache *Cache
	db    int
	name  string
}

// Tags implements backend.Cache.
func (c *Cache) Tags(db int, name string) backend.TagStore { return tagStore{c, db, name} }

func (t tagStore) do(ctx context.Context, method string, effect func(*keyspace, *tagState)) error {
	return t.cache.do(ctx, "Tags."+method, t.db, func(k *keyspace) {
		if k.tags[t.name] == nil {
			k.tags[t.name] = &tagState{entries: map[backend.TaggedKey]tagEntry{}, recent: map[string]millis{}, tombstones: map[string]bool{}}
		}
		effect(k, k.tags[t.name])
	})
}

func (t tagStore) Add(ctx context.Context, keys []backend.TaggedKey) (states []backend.TagState, err error) {
	err = t.do(ctx, "Add", func(k *keyspace, s *tagState) {
		for _, key := range keys {
			if t.cache.refusesTags.Load() {
				s.isSealed = false
			} else {
				s.entries[key] = tagEntry{rand.Text(), k.now}
			}
			states = append(states, backend.TagState{Recent: k.left(s.recent[key.Tag]), ChangedInAdoption: s.tombstones[key.Tag]})
		}
	})
	if err != nil {
		return nil, err
	}
	return states, nil
}

func (t tagStore) NoteChanged(ctx context.Context, tags []string, recent time.Duration, limit int) (entries []backend.TagEntry, isComplete bool, err error) {
	err = t.do(ctx, "NoteChanged", func(k *keyspace, s *tagState) {
		for _, tag := range tags {
			s.recent[tag] = max(s.recent[tag], k.now+toMillis(recent))
			s.tombstones[tag] = s.tombstones[tag] || s.isAdopting
		}
		for key, entry := range s.entries {
			if slices.Contains(tags, key.Tag) {
				entries = append(entries, backend.TagEntry{Key: key.Key, ID: entry.id})
			}
		}
		isComplete = s.isSealed && len(entries) <= limit
	})
	if err != nil {
		return nil, false, err
	}
	return entries[:min(len(entries), limit)], isComplete, nil
}

func (t tagStore) Remove(ctx context.Context, entries []backend.TagEntry) error {
	return t.do(ctx, "Remove", func(_ *keyspace, s *tagState) {
		ids := map[string]bool{}
		for _, entry := range entries {
			ids[entry.ID] = true
		}
		maps.DeleteFunc(s.entries, func(_ backend.TaggedKey, entry tagEntry) bool { return ids[entry.id] })
		maps.DeleteFunc(s.tombstones, func(tag string, _ bool) bool { return ids[tag] })
	})
}

func (t tagStore) Seal(ctx context.Context) error {
	return t.do(ctx, "Seal", func(_ *keyspace, s *tagState) { s.isSealed = true })
}

func (t tagStore) BeginAdoption(ctx context.Context) error {
	return t.do(ctx, "BeginAdoption", func(_ *keyspace, s *tagState) { s.isSealed, s.isAdopting = true, s.isAdopting || !s.isSealed })
}

func (t tagStore) ResumeAdoption(ctx context.Context) error {
	return t.do(ctx, "ResumeAdoption", func(_ *keyspace, s *tagState) { s.isAdopting = true })
}

func (t tagStore) IsAdopting(ctx context.Context) (isAdopting bool, err error) {
	err = t.do(ctx, "IsAdopting", func(_ *keyspace, s *tagState) { isAdopting = s.isAdopting })
	return isAdopting, err
}

func (t tagStore) EndAdoption(ctx context.Context) error {
	return t.do(ctx, "EndAdoption", func(_ *keyspace, s *tagState) { s.isAdopting = false })
}

func (t tagStore) ScanOrphans(ctx context.Context, age time.Duration, visit func([]backend.TagEntry) error) error {
	var orphans []backend.TagEntry
	err := t.do(ctx, "ScanOrphans", func(k *keyspace, s *tagState) {
		for key, entry := range s.entries {
			if entry.added <= k.now-toMillis(age) && !k.exists(key.Key) {
				orphans = append(orphans, backend.TagEntry{Key: key.Key, ID: entry.id})
			}
		}
		for tag, isSet := range s.tombstones {
			if isSet {
				orphans = append(orphans, backend.TagEntry{ID: tag})
			}
		}
	})
	if err != nil {
		return err
	}
	return visit(orphans)
}

// RefuseTags has Redis refuse this instance's user the commands of sorted sets, until allow is called.
func (c *Cache) RefuseTags() (allow func()) {
	var mends []func()
	c.refusesTags.Store(true)
	for _, method := range []string{"NoteChanged", "Remove", "Seal", "BeginAdoption", "ResumeAdoption", "IsAdopting", "EndAdoption", "ScanOrphans"} {
		mends = append(mends, c.Fail("Tags."+method, backend.Refusal("NOPERM")))
	}
	return func() {
		c.refusesTags.Store(false)
		for _, mend := range mends {
			mend()
		}
	}
}

// EvictTags loses every rule's tags.
func (c StoreClient) EvictTags() { c.store.with(c.db, func(k *keyspace) { clear(k.tags) }) }

// CountTagged returns the number of entries in all rules' tags.
func (c StoreClient) CountTagged() (n int) {
	c.store.with(c.db, func(k *keyspace) {
		for _, s := range k.tags {
			n += len(s.entries)
		}
	})
	return n
}
