package postgres

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"

	"levee/backend"
	"levee/backend/pause"
	"levee/backend/postgres/wal"
)

// End implements backend.Feed. It fails with backend.ErrOutdated after DDL on a table that
// a strong rule or an index relies on, until a new stream has opened.
func (f *feed) End(ctx context.Context, budget backend.Budget) (backend.Position, error) {
	s := f.latest.Load()
	if s != nil && s.isClosed.Load() && !s.isOutdated.Load() {
		s = nil
	}
	end, err := f.barrier.end(ctx, f.db, budget, s)
	if err != nil {
		return nil, err
	}
	// A stream also passes records that are no commits.
	if s != nil && end.SameLog(s.Start()) {
		end.LSN = max(end.LSN, s.Reached().LSN)
		s.Hurry(end.LSN)
	}
	return end, nil
}

// A barrier finds the LSN that follows every visible commit, and sees to it that streams get there.
type barrier struct{ last atomic.Pointer[flushedEnd] }

// A flushedEnd follows all the commits in a snapshot, and is on disk.
type flushedEnd struct {
	wal.Position
	snapshot string
}

// end also checks the schema of s, unless that is nil. The place up to which the WAL is flushed would not do,
// because an asynchronous commit is visible before it gets there.
func (b *barrier) end(ctx context.Context, db *DB, budget backend.Budget, s *stream) (end wal.Position, err error) {
	last, stamp := cmp.Or(b.last.Load(), &flushedEnd{}), "''"
	if s != nil && s.reliedOn.roots != nil {
		stamp = s.reliedOn.stampSQL()
	}
	err = db.WithPrimary(ctx, budget, func(session *session) error {
		rec, err := session.RecordIfWritable(ctx, endSQL(session.Identity.Version, last, stamp))
		if err == nil && rec["stamp"] != "" {
			err = s.checkStamp(ctx, session, rec["stamp"])
		}
		if err != nil {
			return err
		}
		if last.Server == rec["server"] && last.snapshot == rec["snapshot"] {
			end = last.Position
			return nil
		}
		next, err := pglogrepl.ParseLSN(rec["next"])
		if err != nil {
			return backend.ErrReadOnly
		}
		end = wal.Position{Server: rec["server"], LSN: wal.EndOfRecords(next)}
		b.last.Store(&flushedEnd{end, rec["snapshot"]})
		return nil
	})
	return end, err
}

// endSQL selects where the next record will go. If there has been a commit since last, it has the WAL flushed up to
// there, since streams get nothing else. For that it writes an empty message, and waits for no standby.
func endSQL(version string, last *flushedEnd, stamp string) string {
	flush := "pg_logical_emit_message(false, 'levee', '', true)"
	if strings.HasPrefix(version, "15.") || strings.HasPrefix(version, "16.") {
		flush = "pg_logical_emit_message(true, 'levee', '')"
	}
	return fmt.Sprintf(`SET LOCAL synchronous_commit = local; SELECT server, snapshot, next, %s AS stamp,
		CASE WHEN next IS NULL OR (server, snapshot) = (%s, %s) THEN NULL WHEN pg_current_wal_flush_lsn() < next THEN %s END
		FROM (SELECT %s AS server, pg_current_snapshot()::text AS snapshot, CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_insert_lsn() END AS next OFFSET 0) now`,
		stamp, literal(last.Server), literal(last.snapshot), flush, serverNameSQL)
}

// visibility tells one stream when readers see a transaction. One snapshot answers for all that have ended before it.
type visibility struct {
	db     *DB
	budget backend.Budget
	// The snapshot sees the transactions before next, but for the open ones. The log has 32 bits of their IDs.
	next    uint32
	open    []uint32
	takenAt time.Time
}

func (v *visibility) sees(xid uint32) bool {
	// IDs wrap around, so an old snapshot cannot tell which are before its own.
	return time.Since(v.takenAt) < time.Minute && int32(xid-v.next) < 0 && !slices.Contains(v.open, xid)
}

func (v *visibility) await(ctx context.Context, xid uint32) error {
	const maxPause = 100 * time.Millisecond
	for began := time.Now(); !v.sees(xid); {
		pause.For(ctx, min(time.Since(began)/2, maxPause))
		if err := v.takeSnapshot(ctx); err != nil {
			return fmt.Errorf("ask whether a commit is visible: %w", err)
		}
	}
	return nil
}

func (v *visibility) takeSnapshot(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, wal.StallTime)
	defer cancel()
	return v.db.WithPrimary(ctx, v.budget, func(s *session) error {
		rec, err := s.Record(ctx, "SELECT pg_current_snapshot() AS snapshot")
		if err != nil {
			return err
		}
		// A snapshot is spelt oldest:next:open,open.
		var ids []uint32
		for text := range strings.FieldsFuncSeq(rec["snapshot"], func(r rune) bool { return r == ':' || r == ',' }) {
			id, _ := strconv.ParseUint(text, 10, 64)
			ids = append(ids, uint32(id))
		}
		v.next, v.open, v.takenAt = ids[1], ids[2:], time.Now()
		return nil
	})
}
