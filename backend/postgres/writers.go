package postgres

import (
	"context"
	"slices"
	"sync"
	"time"

	"levee/backend/pause"
)

// A writer is an open transaction that has written a table, or tried to. It holds a lock on the
// table until its changes are visible. It keeps its name, a virtual transaction ID, when it is prepared.
type writer string

const (
	writeLocksSQL = `SELECT relation, virtualtransaction FROM pg_locks WHERE mode = 'RowExclusiveLock' AND granted
		AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`
	// ownTablesSQL lists the tables and views that this transaction has read so far, also through views and
	// functions. It leaves out their indexes, which VACUUM locks as a writer would.
	ownTablesSQL = `SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND relation >= ` + firstUserOID + `
		AND (SELECT relkind NOT IN ('i', 'I') FROM pg_class WHERE oid = relation)`
)

// writersOf takes the result of writeLocksSQL, and the OIDs of some tables.
func writersOf(locks []record, tables ...string) (writers []writer) {
	for _, lock := range locks {
		if slices.Contains(tables, lock["relation"]) {
			writers = append(writers, writer(lock["virtualtransaction"]))
		}
	}
	return writers
}

// awaitWriters returns those of the writers that outlast its patience.
func awaitWriters(ctx context.Context, s *session, writers []writer, patience time.Duration) (_ []writer, err error) {
	const maxPause = 100 * time.Millisecond
	for began := time.Now(); writers != nil && time.Since(began) < patience; {
		// Each pause is half the wait so far.
		pause.For(ctx, min(time.Since(began)/2, maxPause, patience-time.Since(began)))
		writers, err = stillOpen(ctx, s, writers)
	}
	return writers, err
}

// stillOpen returns none with an error.
func stillOpen(ctx context.Context, s *session, writers []writer) (open []writer, err error) {
	locks, err := s.Records(ctx, writeLocksSQL)
	if err != nil {
		return nil, err
	}
	for _, lock := range locks {
		if w := writer(lock["virtualtransaction"]); slices.Contains(writers, w) {
			open = append(open, w)
		}
	}
	return open, nil
}

// slowWriters are the latest that a load has waited for in vain. No other load waits for them again.
type slowWriters struct {
	mu     sync.Mutex
	latest []writer
}

func (sw *slowWriters) add(writers []writer) {
	const kept = 256
	sw.mu.Lock()
	defer sw.mu.Unlock()
	for _, w := range writers {
		if !slices.Contains(sw.latest, w) {
			sw.latest = append(sw.latest[max(0, len(sw.latest)-kept):], w)
		}
	}
}

func (sw *slowWriters) hasAny(writers []writer) bool {
	sw.mu.Lock()
	defer sw.mu.Unlock()
	return slices.ContainsFunc(writers, func(w writer) bool { return slices.Contains(sw.latest, w) })
}
