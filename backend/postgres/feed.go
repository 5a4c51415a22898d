package postgres

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"levee/backend"
	"levee/backend/postgres/wal"
	"levee/backend/sqlsource"
	"levee/config"
)

// slotLinger is how long a closed stream's slot is kept, so that the next stream can go on from it.
const slotLinger = 3 * time.Second

// A feed is a database's backend.Feed. Each stream has a temporary slot, which ends with its connection.
type feed struct {
	db          *DB
	publication string
	// address is nil if the WAL is read through the pool's address.
	address atomic.Pointer[pgconn.Config]
	// slotPrefix starts the names of this feed's slots.
	slotPrefix string
	// latest is the stream that was opened last, even if that has ended. It is nil before the first.
	latest atomic.Pointer[stream]
	// lastEnd is nil until the end has been asked for.
	lastEnd    atomic.Pointer[flushedEnd]
	visibility visibility
}

func newFeed(db *DB, publication string) *feed {
	return &feed{db: db, publication: publication, slotPrefix: newSlotPrefix(publication)}
}

// setWALAddress takes wal_dsn, which may be empty.
func (f *feed) setWALAddress(url config.Secret) error {
	if url == "" {
		return nil
	}
	address, err := parseURL(url)
	if err == nil {
		f.address.Store(address)
	}
	return err
}

func (f *feed) dropSlot() {
	if s := f.latest.Load(); s != nil {
		s.Close()
		s.slot.drop()
	}
}

// CanRewind implements backend.Feed. Every instance's slot keeps the last few seconds.
func (*feed) CanRewind() bool { return true }

// ParsePosition implements backend.Feed.
func (*feed) ParsePosition(text []byte) (backend.Position, error) { return wal.ParsePosition(text) }

// Coverage implements backend.Feed.
func (f *feed) Coverage(ctx context.Context, budget backend.Budget, rule config.Rule) (backend.Coverage, error) {
	plan, err := f.planWatches(ctx, budget, []config.Rule{rule})
	if err != nil {
		return backend.Coverage{}, err
	}
	return plan.coverage[0], nil
}

// Follow implements backend.Feed.
func (f *feed) Follow(ctx context.Context, budget backend.Budget, rules []config.Rule, from backend.Position) (backend.Stream, error) {
	plan, err := f.planWatches(ctx, budget, rules)
	if err != nil {
		return nil, err
	}
	last := f.latest.Load()
	if from != nil && (!from.SameLog(wal.Position{Server: plan.setup.server}) || last.hasMissedDDL(plan)) {
		return nil, backend.ErrGap
	}
	s := &stream{watchPlan: plan, feed: f, release: sync.OnceFunc(f.db.Reserve())}
	if err := s.open(ctx, budget, from, last); err != nil {
		s.release()
		return nil, err
	}
	if f.latest.Store(s); last != nil && last.isClosed.Load() {
		last.slot.drop()
	}
	return s, nil
}

// A stream is a wal.Stream whose connection counts against the pool's limit.
type stream struct {
	*wal.Stream
	watchPlan
	feed *feed
	slot *slot
	// release gives its connection back to the pool.
	release  func()
	isClosed atomic.Bool
	// isOutdated is set once the stream has noticed that a Coverage no longer holds.
	isOutdated atomic.Bool
	// earlierWriters were still open when the stream began. unsettled has the roots that they had written.
	earlierWriters []writer
	unsettled      map[string]bool
	// stamp is the last under which the tables were found unchanged, or nil.
	stamp atomic.Pointer[string]
}

// open takes a position to start at and the stream before this one. Either may be nil.
func (s *stream) open(ctx context.Context, budget backend.Budget, from backend.Position, last *stream) (err error) {
	f := s.feed
	start, resumes := from.(wal.Position)
	if !resumes {
		last = nil
		if start, err = f.findEnd(ctx, budget, nil); err != nil {
			return err
		}
	}
	if s.slot, err = f.openSlot(ctx, budget, start, resumes); err != nil {
		return err
	}
	start.LSN = max(start.LSN, s.slot.confirmed)
	err = f.db.WithPrimary(ctx, budget, func(session *session) error {
		// Other instances may have taken slots meanwhile.
		if _, err := f.readSetup(ctx, session); err != nil {
			return err
		}
		return s.awaitEarlierWriters(ctx, session, last)
	})
	if err == nil {
		awaitVisible := func(ctx context.Context, xid uint32) error { return f.awaitVisible(ctx, budget, start.Server, xid) }
		s.Stream, err = wal.Open(ctx, s.slot.conn, wal.Options{Slot: s.slot.name, Publication: f.publication, Start: start, Watches: s.watches, AwaitVisible: awaitVisible})
	}
	if err != nil {
		s.slot.drop()
	}
	return err
}

// awaitEarlierWriters makes sure that a change is in the stream, or else visible to the sweep and the scan that follow.
// It might be in neither if it has committed just before the start, or was made before its table was published. If
// a writer takes long, the log is incomplete for its tables' rules until it has ended.
//
// last is nil, or the stream that this one goes on from. It has done so already for the tables that are unchanged.
func (s *stream) awaitEarlierWriters(ctx context.Context, session *session, last *stream) error {
	const patience = 2 * time.Second
	locks, err := session.Records(ctx, writeLocksSQL)
	if err != nil {
		return err
	}
	members := slices.DeleteFunc(slices.Clone(s.members), func(m member) bool {
		return last != nil && last.schema[m.root] == m.digest && !last.unsettled[m.root]
	})
	writers := writersOf(locks, sqlsource.Map(members, func(m member) string { return m.oid })...)
	s.earlierWriters, err = awaitWriters(ctx, session, writers, patience)
	s.unsettled = map[string]bool{}
	for _, m := range members {
		if !slices.ContainsFunc(writersOf(locks, m.oid), func(w writer) bool { return slices.Contains(s.earlierWriters, w) }) {
			continue
		}
		s.unsettled[m.root] = true
		for _, watch := range s.watchesOn(m) {
			s.addMissed(watch.Rule, &backend.FeedError{Reason: "a transaction that wrote " + m.name + " before Levee watched it is still open", Fix: "let that end"})
		}
	}
	return err
}

// hasMissedDDL reports whether a table has changed, and the stream was closed before it could say so. It is false of a nil stream.
func (s *stream) hasMissedDDL(plan watchPlan) bool {
	if s == nil || s.isOutdated.Load() {
		return false
	}
	for name, now := range plan.tablesOf {
		if before, wasWatched := s.tablesOf[name]; wasWatched && before != now {
			return true
		}
	}
	return false
}

func (s *stream) Coverage(rule int) backend.Coverage { return s.coverage[rule] }

// Recheck ends the stream itself, since DDL is not in the log.
func (s *stream) Recheck(ctx context.Context, budget backend.Budget) (unlogged bool, err error) {
	return false, s.feed.db.WithPrimary(ctx, budget, func(session *session) error {
		setup, err := s.feed.readSetup(ctx, session)
		if _, isRefused := errors.AsType[*backend.FeedError](err); isRefused && !errors.Is(err, errNoRoom) || err == nil && setup != s.setup {
			return s.outdate()
		}
		if s.earlierWriters != nil {
			if left, err := stillOpen(ctx, session, s.earlierWriters); err == nil && left == nil {
				return s.outdate()
			}
		}
		for _, rule := range s.unfit {
			if s.fitsAgain(ctx, session, rule) {
				return s.outdate()
			}
		}
		return s.checkTables(ctx, session, slices.Collect(maps.Keys(s.schema)))
	})
}

// checkStamp takes what stampSQL has just given, and checks the tables that are relied on if that is new.
func (s *stream) checkStamp(ctx context.Context, session *session, stamp string) error {
	if known := s.stamp.Load(); known != nil && *known == stamp {
		return nil
	}
	err := s.checkTables(ctx, session, s.reliedOn.roots)
	if err == nil {
		s.stamp.Store(&stamp)
	}
	return err
}

func (s *stream) checkTables(ctx context.Context, session *session, oids []string) error {
	rec, err := session.Record(ctx, "SELECT "+s.feed.digestsSQL(oids)+" AS digests")
	if err == nil && !s.schema.agreesWith(rec["digests"], len(oids)) {
		return s.outdate()
	}
	return err
}

// outdate also has the rules look for their tables again, so that they load from those which the next stream watches.
func (s *stream) outdate() error {
	s.feed.db.RefreshPlans()
	s.isOutdated.Store(true)
	s.End(backend.ErrOutdated)
	return backend.ErrOutdated
}

func (s *stream) Close() {
	s.Stream.Close()
	s.release()
	if !s.isClosed.Swap(true) {
		time.AfterFunc(slotLinger, s.slot.drop)
	}
}
