package local

import (
	"testing"
	"time"

	"levee/backend"
)

// A slowCache leaves each fetch for the test to end.
type slowCache struct {
	backend.Cache
	fetches []uint64
}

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
	for now, number := range []int64{1, 2, 3, 4, 5, 6, 7, 8, 1, 9} {
		e.grant(Reader{Revocations: number}, millis(now))
	}
	for number := int64(1); number <= 9; number++ {
		if g, _ := e.grantOf(&Reader{Revocations: number}); (g != nil) != (number != 2) {
			t.Errorf("reader %d has a grant: %t", number, g != nil)
		}
	}
}
