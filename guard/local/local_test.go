package local

import (
	"hash/maphash"
	"slices"
	"testing"
	"time"

	"levee/backend"
)

// A slowCache leaves each fetch for the test to end.
type slowCache struct{ fetches []uint64 }

func (c *slowCache) Track(int, backend.Mirror) backend.Tracker { return c }
func (c *slowCache) Fetch(_ string, number uint64)             { c.fetches = append(c.fetches, number) }
func (c *slowCache) Close()                                    {}

func TestFetchThatAWriteHasOvertakenLeavesNoCopy(t *testing.T) {
	key, old, reader := []byte("shop:1"), []byte("old"), Reader{User: "default"}
	writes := map[string]func(*Copies){
		"nothing":       func(*Copies) {},
		"Invalidate":    func(c *Copies) { c.Invalidate(string(key)) },
		"InvalidateAll": (*Copies).InvalidateAll,
	}
	for name, write := range writes {
		cache := &slowCache{}
		copies := New(cache, 0, 1<<20)
		copies.NoteHit(key, old, reader, time.Now())
		copies.NoteHit(key, old, reader, time.Now())
		write(copies)
		copies.Fetched(string(key), cache.fetches[0], old, time.Now().Add(time.Hour))
		// This is the reply to a read that Redis ran before the write.
		copies.NoteHit(key, old, reader, time.Now())
		value, _ := copies.Get(key, &reader, time.Now())
		if served := value != nil; served != (name == "nothing") {
			t.Errorf("after %s, the old value is served: %t", name, served)
		}
	}
}

func TestOneReaderTooManyTakesThePlaceOfTheOneSeenLeastLately(t *testing.T) {
	e := newEntry("shop:1", nil, 0)
	for now, number := range []uint64{1, 2, 3, 4, 5, 6, 7, 8, 1, 9} {
		e.grant(number, millis(now))
	}
	for number := uint64(1); number <= 9; number++ {
		if _, until := e.grantOf(number); (until > 0) != (number != 2) {
			t.Errorf("reader %d is allowed until %d", number, until)
		}
	}
}

func TestReaderWhoIsForgottenLeavesNoGrantToAnother(t *testing.T) {
	var rs readers
	first := rs.add(Reader{User: "first"})
	for n := range int64(maxReaders) {
		if rs.add(Reader{Revocations: n}) == first {
			t.Fatalf("reader %d has the number of the first", n)
		}
	}
	if number := rs.find(&Reader{User: "first"}); number != 0 {
		t.Errorf("the oldest reader still has the number %d", number)
	}
}

// keep gives the key a copy that reader may have.
func keep(copies *Copies, cache *slowCache, key, value string, reader Reader) {
	for range 2 {
		copies.NoteHit([]byte(key), []byte(value), reader, time.Now())
	}
	copies.Fetched(key, cache.fetches[len(cache.fetches)-1], []byte(value), time.Now().Add(time.Hour))
	copies.NoteHit([]byte(key), []byte(value), reader, time.Now())
}

func TestNoShortcutLeadsToACopyThatIsGone(t *testing.T) {
	const key, maxBytes = "shop:1", 64 << 10
	reader := Reader{User: "default"}
	ends := map[string]func(*Copies){
		"Invalidate":    func(c *Copies) { c.Invalidate(key) },
		"InvalidateAll": (*Copies).InvalidateAll,
		"a replacement": func(c *Copies) {
			number, _ := c.beginFetch(key, fetch{})
			c.Fetched(key, number, []byte("new"), time.Now().Add(time.Hour))
		},
		"eviction": func(c *Copies) {
			c.entries.SetMaximum(1)
			c.entries.CleanUp()
		},
	}
	for name, end := range ends {
		cache := &slowCache{}
		copies := New(cache, 0, maxBytes)
		keep(copies, cache, key, "old", reader)
		found, hash := copies.find([]byte(key)), maphash.String(copies.seed, key)
		if found == nil || copies.shortcuts.follow(hash) != found {
			t.Fatal("the copy has no shortcut")
		}
		end(copies)
		if copies.shortcuts.slot(hash).Load() != nil {
			t.Errorf("after %s, the shortcut stands", name)
		}
		// This is a read that had found the copy before.
		copies.shortcuts.add(hash, found)
		if copies.shortcuts.slot(hash).Load() != nil {
			t.Errorf("after %s, a slow read puts the shortcut back", name)
		}
	}
}

func TestKeysThatShareAShortcutKeepTheirValues(t *testing.T) {
	cache, reader := &slowCache{}, Reader{User: "default"}
	copies := New(cache, 0, 1<<20)
	copies.shortcuts = newShortcuts(0)
	keys := []string{"shop:1", "shop:2"}
	for _, key := range keys {
		keep(copies, cache, key, "of "+key, reader)
	}
	for _, key := range slices.Repeat(keys, countEvery) {
		if value, _ := copies.Get([]byte(key), &reader, time.Now()); string(value) != "of "+key {
			t.Fatalf("%s has the value %q", key, value)
		}
	}
}
