package contract

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"levee/backend"
)

func (w *world) tags() backend.TagStore { return w.a.Tags(0, "page") }

func (w *world) tag(tag string, keys ...string) (last backend.TagState) {
	for _, key := range keys {
		last = must(w.tags().Add(w.Context(), list(backend.TaggedKey{Tag: tag, Key: key})))[0]
	}
	return last
}

func (w *world) changeTag(tag string, limit int) (entries []backend.TagEntry, isComplete bool) {
	entries, isComplete, err := w.b.Tags(0, "page").NoteChanged(w.Context(), list(tag), long, limit)
	w.ok(err)
	return entries, isComplete
}

func (w *world) orphans(age time.Duration) (all []backend.TagEntry) {
	w.ok(w.tags().ScanOrphans(w.Context(), age, func(orphans []backend.TagEntry) error {
		all = append(all, orphans...)
		return nil
	}))
	return all
}

func keysOfEntries(entries []backend.TagEntry) (keys []string) {
	for _, e := range entries {
		keys = append(keys, e.Key)
	}
	slices.Sort(keys)
	return keys
}

func TestChangeOfATagGivesItsKeysAndIsRemembered(t *testing.T) {
	everywhere(t, func(w *world) {
		w.ok(w.tags().Seal(w.Context()))
		keys := list("a", "a1", "a:\x00\xff{}", "a:1234567890123456")
		want(w, "before any change", w.tag("row\x001", keys...), backend.TagState{})
		w.tag("row\x001", "a")
		w.tag("row", "b")

		entries, isComplete := w.changeTag("row\x001", len(keys))
		wantList(w, "the keys", keysOfEntries(entries), keys...)
		want(w, "complete", isComplete, true)
		_, isComplete = w.changeTag("row\x001", len(keys)-1)
		want(w, "complete beyond the limit", isComplete, false)
		w.wantLeft("the change", w.tag("row\x001", "c").Recent, long)
		want(w, "another tag", w.tag("row", "c"), backend.TagState{})
	})
}

func TestKeyThatIsTaggedAgainSurvivesTheRemovalOfItsOldEntry(t *testing.T) {
	everywhere(t, func(w *world) {
		w.tag("row", "again", "once")
		entries, _ := w.changeTag("row", 10)
		w.tag("row", "again")
		w.ok(w.tags().Remove(w.Context(), entries))
		entries, _ = w.changeTag("row", 10)
		wantList(w, "the keys", keysOfEntries(entries), "again")
	})
}

func TestLostTagsAreIncompleteUntilTheyAreSealed(t *testing.T) {
	everywhere(t, func(w *world) {
		w.ok(w.tags().Seal(w.Context()))
		w.app.Flush()
		w.tag("row", "k")
		_, isComplete := w.changeTag("row", 10)
		want(w, "complete after the loss", isComplete, false)
		w.ok(w.tags().Seal(w.Context()))
		_, isComplete = w.changeTag("row", 10)
		want(w, "complete after the seal", isComplete, true)
	})
}

func TestAdoptionRemembersChangesAndHappensOnce(t *testing.T) {
	everywhere(t, func(w *world) {
		w.ok(w.tags().BeginAdoption(w.Context()))
		want(w, "adopting", must(w.tags().IsAdopting(w.Context())), true)
		entries, isComplete := w.changeTag("row", 10)
		want(w, "complete", isComplete && len(entries) == 0, true)
		want(w, "the changed tag", w.tag("row", "k").ChangedInAdoption, true)
		want(w, "another tag", w.tag("other", "k").ChangedInAdoption, false)

		w.ok(w.tags().EndAdoption(w.Context()))
		w.ok(w.tags().Remove(w.Context(), w.orphans(long)))
		w.ok(w.tags().BeginAdoption(w.Context()))
		want(w, "adopting again", must(w.tags().IsAdopting(w.Context())), false)
		want(w, "the tag afterwards", w.tag("row", "k").ChangedInAdoption, false)
	})
}

func TestOrphansAreOldEntriesWithoutAKey(t *testing.T) {
	everywhere(t, func(w *world) {
		var gone []backend.TaggedKey
		for i := range 2100 {
			gone = append(gone, backend.TaggedKey{Tag: "row", Key: fmt.Sprint("gone", i)})
		}
		must(w.tags().Add(w.Context(), gone))
		w.tag("row", "cached")
		w.app.Set("cached", "v", 0)
		wantList(w, "the young orphans", w.orphans(long))
		orphans := w.orphans(0)
		want(w, "the number of orphans", len(orphans), len(gone))
		w.ok(w.tags().Remove(w.Context(), orphans))
		entries, _ := w.changeTag("row", 10)
		wantList(w, "the keys that are left", keysOfEntries(entries), "cached")
	})
}

func TestKeyThatRedisRefusesToListUnsealsItsTag(t *testing.T) {
	onOneServer(t, func(w *world) {
		w.ok(w.tags().Seal(w.Context()))
		w.changeTag("row", 1)
		allow := w.refuseTags()
		w.wantLeft("the change", w.tag("row", "a").Recent, long)
		allow()
		_, isComplete := w.changeTag("row", 1)
		want(w, "complete", isComplete, false)
	})
}
