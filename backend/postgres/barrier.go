package postgres

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pglogrepl"

	"levee/backend"
	"levee/backend/postgres/wal"
)

// End implements backend.Feed. It fails with backend.ErrOutdated after DDL on a table that
// a strong rule or an index relies on, until a new stream has opened.
func (f *feed) End(ctx context.Context, budget backend.Budget) (backend.Position, error) {
	s := f.latest.Load()
	if s != nil && s.isClosed.Load() && !s.isOutdated.Load() {
		s = nil
	}
	end, err := f.findEnd(ctx, budget, s)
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

// A flushedEnd follows all the commits in a snapshot, and is on disk.
type flushedEnd struct {
	wal.Position
	snapshot string
}

// findEnd returns a position that follows every visible commit, and sees to it that streams get there. The place up to which
// the WAL is flushed would not do, because an asynchronous commit is visible before that. It also checks the schema of s, unless that is nil.
func (f *feed) findEnd(ctx context.Context, budget backend.Budget, s *stream) (end wal.Position, err error) {
	last, stamp := cmp.Or(f.lastEnd.Load(), &flushedEnd{}), "''"
	if s != nil && s.reliedOn.roots != nil {
		stamp = s.reliedOn.stampSQL()
	}
	err = f.db.WithPrimary(ctx, budget, func(session *session) error {
		rec, err := f.visibility.ask(func() (record, error) {
			return session.RecordIfWritable(ctx, endSQL(session.Identity.Version, last, stamp))
		})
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
		f.lastEnd.Store(&flushedEnd{end, rec["snapshot"]})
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
