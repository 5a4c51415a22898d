package postgres

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"levee/backend"
	"levee/backend/pause"
	"levee/backend/postgres/wal"
)

// A snapshot sees the transactions before next, but for the open ones. It has 32 bits of their IDs, as the log does.
type snapshot struct {
	server  string
	next    uint32
	open    []uint32
	takenAt time.Time
}

// parseSnapshot reads oldest:next:open,open.
func parseSnapshot(server, text string) snapshot {
	var ids []uint32
	for number := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ':' || r == ',' }) {
		id, _ := strconv.ParseUint(number, 10, 64)
		ids = append(ids, uint32(id))
	}
	return snapshot{server, ids[1], ids[2:], time.Now()}
}

func (s snapshot) sees(server string, xid uint32) bool {
	// IDs wrap around, so an old snapshot cannot tell which are before its own.
	return s.server == server && time.Since(s.takenAt) < time.Minute && int32(xid-s.next) < 0 && !slices.Contains(s.open, xid)
}

// visibility tells when readers see a transaction. Every barrier takes a snapshot, so while those keep
// coming, a stream need not wait for a round trip of its own.
type visibility struct {
	mu     sync.Mutex // guards the rest
	latest snapshot
	// asking counts the statements under way, and answered is closed when the next one ends.
	asking   int
	answered chan struct{}
}

// ask runs a statement whose record has a server and a snapshot.
func (v *visibility) ask(statement func() (record, error)) (rec record, err error) {
	v.mu.Lock()
	v.asking++
	v.mu.Unlock()
	defer func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		if v.asking--; err == nil && rec != nil {
			v.latest = parseSnapshot(rec["server"], rec["snapshot"])
		}
		if v.answered != nil {
			close(v.answered)
			v.answered = nil
		}
	}()
	return statement()
}

// look returns the latest snapshot, and a channel unless no other is on its way.
func (v *visibility) look() (latest snapshot, answered <-chan struct{}) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.asking > 0 && v.answered == nil {
		v.answered = make(chan struct{})
	}
	return v.latest, v.answered
}

// awaitVisible is wal.Options.AwaitVisible, for a stream of the named server.
func (f *feed) awaitVisible(ctx context.Context, budget backend.Budget, server string, xid uint32) error {
	const maxPause = 100 * time.Millisecond
	for began := time.Now(); ctx.Err() == nil; {
		switch latest, answered := f.visibility.look(); {
		case latest.sees(server, xid):
			return nil
		case answered != nil && time.Since(began) < maxPause:
			select {
			case <-answered:
			case <-time.After(maxPause):
			}
		default:
			pause.For(ctx, min(time.Since(began)/2, maxPause))
			if err := f.takeSnapshot(ctx, budget, server); err != nil {
				return fmt.Errorf("ask whether a commit is visible: %w", err)
			}
		}
	}
	return ctx.Err()
}

func (f *feed) takeSnapshot(ctx context.Context, budget backend.Budget, server string) error {
	ctx, cancel := context.WithTimeout(ctx, wal.StallTime)
	defer cancel()
	return f.db.WithPrimary(ctx, budget, func(s *session) error {
		rec, err := f.visibility.ask(func() (record, error) {
			return s.Record(ctx, "SELECT "+serverNameSQL+" AS server, pg_current_snapshot() AS snapshot")
		})
		if err == nil && rec["server"] != server {
			return backend.ErrGap
		}
		return err
	})
}
