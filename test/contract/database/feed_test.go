package database

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"levee/backend"
	"levee/config"
)

// timeout bounds each wait for a server.
const timeout = 30 * time.Second

// A reader reads a stream of the fixture's rule.
type reader struct {
	*fixture
	stream backend.Stream
	close  func()
	// reached is the position of the last event, and resumable the last at which a stream can start.
	reached, resumable backend.Position
}

func (f *fixture) tryFollow(from backend.Position) (*reader, error) {
	stream, err := f.db.Follow(f.Context(), unlimited, []config.Rule{f.rule}, from)
	if err != nil {
		return nil, err
	}
	r := &reader{fixture: f, stream: stream, close: sync.OnceFunc(stream.Close), reached: stream.Start(), resumable: stream.Start()}
	f.Cleanup(r.close)
	return r, nil
}

func (f *fixture) follow(from backend.Position) *reader {
	f.Helper()
	r, err := f.tryFollow(from)
	f.must(err)
	return r
}

func (f *fixture) end() backend.Position {
	f.Helper()
	end, err := f.db.End(f.Context(), unlimited)
	f.must(err)
	return end
}

// catchUp reads up to the present end of the log, as a strong read's barrier does. It describes
// the changes in order: "+1" for an ID that has a new row, "1" for any other, and "unmapped".
// Within one event, they are sorted. If the stream is outdated, it goes on with a new one.
func (r *reader) catchUp() (changes []string) {
	r.Helper()
	for end := r.end(); r.reached.Before(end); {
		event, isOpen := r.next()
		if !isOpen {
			if err := r.stream.Err(); !errors.Is(err, backend.ErrOutdated) {
				r.Fatalf("the stream has ended: %v", err)
			}
			r.close()
			*r = *r.follow(r.resumable)
			continue
		}
		if !event.Reached.SameLog(end) || event.Reached.Before(r.reached) {
			r.Fatalf("an event is at %v, after one at %v", event.Reached.Attrs(), r.reached.Attrs())
		}
		r.reached = event.Reached
		if event.Resumable {
			r.resumable = event.Reached
		}
		for _, change := range event.Changes {
			changes = append(changes, describe(change)...)
		}
	}
	return changes
}

func (r *reader) next() (event backend.Event, isOpen bool) {
	r.Helper()
	select {
	case event, isOpen = <-r.stream.Events():
	case <-time.After(timeout):
		r.Fatalf("the stream is stuck at %v", r.reached.Attrs())
	}
	return event, isOpen
}

func describe(change backend.Change) (described []string) {
	if change.Unmapped != "" {
		described = append(described, "unmapped")
	}
	for _, id := range change.IDs {
		sign := ""
		if slices.ContainsFunc(change.Present, func(present backend.ID) bool { return slices.Equal(present, id) }) {
			sign = "+"
		}
		described = append(described, sign+strings.Join(id, " "))
	}
	slices.Sort(described)
	return slices.Compact(described)
}

func TestFeedIsCompleteForAPlainTable(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		r := f.follow(nil)
		coverage, err := f.db.Coverage(f.Context(), unlimited, f.rule)
		f.must(err)
		for _, c := range []backend.Coverage{coverage, r.stream.Coverage(0)} {
			if c.Err() != nil || !c.HasInserts || c.Watched != coverage.Watched {
				f.Errorf("got %+v", c)
			}
		}
		if unlogged, err := r.stream.Recheck(f.Context(), unlimited); unlogged || err != nil {
			f.Errorf("Recheck gave %v, %v", unlogged, err)
		}
	})
}

func TestFeedReportsChangesFromItsStartInCommitOrder(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		r := f.follow(nil)
		slow := f.Begin()
		slow.Put("item", new("slow"), 9)
		f.put("updated", 2)
		f.put("inserted", 3)
		f.commit(func(tx transaction) { tx.Delete("item", 1) })
		want(f, r.catchUp(), "2", "+3", "1")
		slow.Commit()
		want(f, r.catchUp(), "+9")
	})
}

func TestFeedReportsEveryRowOfATransaction(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		r := f.follow(nil)
		f.beginChanges().Commit()
		want(f, slices.Sorted(slices.Values(r.catchUp())), "+3", "1", "2")
	})
}

func TestFeedLeavesOutWhatChangesNoValue(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		r := f.follow(nil)
		f.beginChanges().Rollback()
		f.commit(func(tx transaction) { tx.Put("other", new("elsewhere"), 1) })
		f.commit(func(tx transaction) { tx.Lock("item", 1) })
		f.commit(func(tx transaction) { tx.Delete("item", 7) })
		f.put("last", 2)
		want(f, r.catchUp(), "2")
	})
}

func TestFeedReportsLeveesOwnWrites(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		r := f.follow(nil)
		f.write(backend.WriteMode{}, upsert(1, "written"))
		want(f, r.catchUp(), "1")
	})
}

func TestTruncateIsAnUnmappedChange(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		r := f.follow(nil)
		f.Truncate()
		f.put("after", 3)
		want(f, r.catchUp(), "unmapped", "+3")
	})
}

func TestEndPassesEachCommit(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		before := f.end()
		f.put("changed", 1)
		after := f.end()
		if !before.SameLog(after) || !before.Before(after) || after.Before(before) || after.Before(after) {
			f.Errorf("the end has gone from %v to %v", before.Attrs(), after.Attrs())
		}
	})
}

// saved returns a position as another instance would read it from Redis.
func (f *fixture) saved(position backend.Position) backend.Position {
	f.Helper()
	text, err := json.Marshal(position)
	f.must(err)
	parsed, err := f.db.ParsePosition(text)
	f.must(err)
	if !parsed.SameLog(position) || parsed.Before(position) || position.Before(parsed) {
		f.Errorf("%s was read as %v", text, parsed.Attrs())
	}
	return parsed
}

func TestStreamResumesAtASavedPositionOrReportsAGap(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		first := f.follow(nil)
		f.put("seen", 1)
		want(f, first.catchUp(), "1")
		f.put("missed", 2)
		second, err := f.tryFollow(f.saved(first.resumable))
		if errors.Is(err, backend.ErrGap) && !f.db.CanRewind() {
			return
		}
		f.must(err)
		f.put("new", 3)
		want(f, second.catchUp(), "2", "+3")
	})
}

func TestPurgedPositionIsAGap(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		old := f.saved(f.end())
		f.put("lost", 1)
		f.PurgeLog()
		if _, err := f.tryFollow(old); !errors.Is(err, backend.ErrGap) {
			f.Errorf("got %v, want ErrGap", err)
		}
		r := f.follow(nil)
		f.put("new", 2)
		want(f, r.catchUp(), "2")
	})
}

func TestCloseEndsAStreamThatNobodyReads(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		r := f.follow(nil)
		for id := range 100 {
			f.put("unread", id)
		}
		r.close()
		for range r.stream.Events() {
		}
	})
}
