package guard

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"levee/backend"
	"levee/guard/compare"
)

const (
	// A sweep looks at this many keys a second, and rests for this many times as
	// long as each step of its scan took.
	sweepRate, sweepRest = 10_000, 3
	// maxSweepTries is how often one batch is tried before the sweep starts again.
	maxSweepTries = 10
)

// A sweepCache is what a sweep needs of Redis.
type sweepCache interface {
	ScanSideKeys(ctx context.Context, db int, prefix string, visit backend.VisitKeys) error
	ScanKeys(ctx context.Context, db int, prefix string, visit backend.VisitKeys) error
	Release(ctx context.Context, db int, keys []string) error
	Strings(ctx context.Context, db int, pending string, keys []string) ([]backend.CachedValue, error)
	Recorded(ctx context.Context, db int, values []backend.CachedValue) ([]bool, error)
	Remove(ctx context.Context, db int, pending string, values []backend.CachedValue) (removed []string, err error)
}

// A sweepTable is what a sweep needs of the database.
type sweepTable interface {
	load(ctx context.Context, ids []backend.ID) ([]backend.Row, error)
	exists(ctx context.Context, ids []backend.ID) ([]bool, error)
}

// A sweep is one pass over a rule's keys, after any of its rows may have changed.
// It deletes the cached rows that are wrong. Right values stay, and so does the
// application's own data under keys that happen to match.
type sweep struct {
	cache           sweepCache
	table           sweepTable
	db              int
	prefix, pending string
	maxLoad         int
	format          compare.Format
	// marker is the rule's absent.reply.
	marker *string
	// parse returns nil for a key that no row can have.
	parse   func(key string) backend.ID
	differs func(cached []byte, row backend.Row) bool
	// emptied is told of keys that have lost their value, lease or cached absence.
	emptied func(keys []string)
	pace    *rate.Limiter

	// removed counts the deleted values. spared counts the strings that have no row
	// and are not known to be one, and example is the key of the last.
	removed, spared int
	example         string
}

func newSweep(r *Rule, b *binding) *sweep {
	return &sweep{
		cache: r.guard.store, table: backgroundTable{r, b, forSweep},
		db: r.DB(), prefix: r.config.Key.Prefix(), pending: r.freshness().Backlog,
		maxLoad: b.Shape.MaxLoad, format: r.format(b), marker: r.config.Absent.Reply,
		parse:   func(key string) backend.ID { return r.parse(b, key) },
		differs: func(cached []byte, row backend.Row) bool { return r.differences(cached, row) != nil },
		emptied: r.rewarm,
		pace:    rate.NewLimiter(sweepRate, sweepRate),
	}
}

// run visits side keys before values. So a load that was under way at the start
// loses its lease, or else has its fill compared.
func (s *sweep) run(ctx context.Context) error {
	if err := s.cache.ScanSideKeys(ctx, s.db, s.prefix, s.inBatches(ctx, maxClaims, s.release)); err != nil {
		return err
	}
	return s.cache.ScanKeys(ctx, s.db, s.prefix, s.inBatches(ctx, s.maxLoad, s.correct))
}

// inBatches passes the rule's keys among those of a scan to step, at the sweep's pace.
func (s *sweep) inBatches(ctx context.Context, size int, step func(context.Context, []string) error) backend.VisitKeys {
	return func(keys []string, took time.Duration) error {
		sleep(ctx, min(sweepRest*took, retryDelay))
		keys = slices.DeleteFunc(keys, func(key string) bool { return s.parse(key) == nil })
		slices.Sort(keys) // a scan may repeat a key, and a load takes each once
		for batch := range slices.Chunk(slices.Compact(keys), size) {
			if err := s.pace.WaitN(ctx, len(batch)); err != nil {
				return err
			}
			if err := persist(ctx, func(ctx context.Context) error { return step(ctx, batch) }); err != nil {
				return err
			}
		}
		return ctx.Err()
	}
}

// persist repeats a step that fails, so that a brief fault does not undo a long sweep.
func persist(ctx context.Context, step func(context.Context) error) error {
	for tries := 1; ; tries++ {
		stepCtx, cancel := context.WithTimeout(ctx, backgroundTimeout)
		err := step(stepCtx)
		cancel()
		if err == nil || tries == maxSweepTries || !sleep(ctx, retryDelay) {
			return err
		}
	}
}

func (s *sweep) release(ctx context.Context, keys []string) error {
	if err := s.cache.Release(ctx, s.db, keys); err != nil {
		return err
	}
	s.emptied(keys)
	return nil
}

// correct deletes those of the keys that hold a wrong row. It reads values before
// rows, and deletes a key only if it still holds the value that was judged:
//
//	A: reads the key, and finds a row that is gone
//	B: stores its own data there
//	A: deletes the key
func (s *sweep) correct(ctx context.Context, keys []string) error {
	values, err := s.cache.Strings(ctx, s.db, s.pending, keys)
	if err != nil || len(values) == 0 {
		return err
	}
	rows, err := s.rowsOf(ctx, values)
	if err != nil {
		return err
	}
	var wrong, unfamiliar []backend.CachedValue
	for i, v := range values {
		switch row := rows[i]; {
		case row.Err != nil, row.Valueless && s.differs(v.Value, row):
			wrong = append(wrong, v)
		case row.Found:
			// The log reports a change while its row is still locked, so the last
			// committed row vouches for nothing.
			if row.Locked || s.differs(v.Value, row) {
				wrong = append(wrong, v)
			}
		case s.isMarker(v):
			if row.Locked {
				wrong = append(wrong, v)
			}
		case s.format.Fits(s.parse(v.Key), v.Value):
			wrong = append(wrong, v)
		default:
			unfamiliar = append(unfamiliar, v)
		}
	}
	own, err := s.ownFills(ctx, unfamiliar)
	if err != nil {
		return err
	}
	removed, err := s.cache.Remove(ctx, s.db, s.pending, append(wrong, own...))
	s.removed += len(removed)
	s.emptied(removed)
	return err
}

func (s *sweep) isMarker(v backend.CachedValue) bool {
	return s.marker != nil && *s.marker == string(v.Value)
}

// rowsOf returns the row of each value. One that the table has, but that cannot be
// loaded, has Err set.
func (s *sweep) rowsOf(ctx context.Context, values []backend.CachedValue) ([]backend.Row, error) {
	ids := make([]backend.ID, len(values))
	for i, v := range values {
		ids[i] = s.parse(v.Key)
	}
	rows, err := s.table.load(ctx, ids)
	if err != nil {
		return s.unloadable(ctx, ids, err)
	}
	// Beside a locked row, every absent one seems locked. Alone, it is so only if an
	// insert is under way.
	for i, row := range rows {
		if len(rows) > 1 && row.Locked && !row.Found && s.isMarker(values[i]) {
			alone, err := s.rowsOf(ctx, values[i:i+1])
			if err != nil {
				return nil, err
			}
			rows[i] = alone[0]
		}
	}
	return rows, nil
}

// unloadable tells a load that fails, which must not hold up the sweep for good,
// from a database that is away, for which the sweep waits.
func (s *sweep) unloadable(ctx context.Context, ids []backend.ID, failure error) ([]backend.Row, error) {
	// A table that is gone, or may not be read, has no rows to show.
	exists, err := s.table.exists(ctx, ids)
	if err != nil && !errors.Is(err, backend.ErrStatement) {
		return nil, err
	}
	rows := make([]backend.Row, len(ids))
	for i := range rows {
		if err == nil && exists[i] {
			rows[i].Err = failure
		}
	}
	return rows, nil
}

// ownFills returns the values that are on record as Levee's, and counts the rest as spared.
func (s *sweep) ownFills(ctx context.Context, values []backend.CachedValue) (own []backend.CachedValue, err error) {
	recorded, err := s.cache.Recorded(ctx, s.db, values)
	for i := range recorded {
		if recorded[i] {
			own = append(own, values[i])
		} else {
			s.spared, s.example = s.spared+1, values[i].Key
		}
	}
	return own, err
}
