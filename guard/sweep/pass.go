package sweep

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"levee/backend"
	"levee/backend/pause"
	"levee/config"
	"levee/guard/budget"
	"levee/guard/compare"
	"levee/guard/tags"
	"levee/guard/worker"
)

const (
	// maxReleases is the most keys released in one round trip.
	maxReleases = 1024
	// maxTries is how often one batch is tried before the sweep starts again.
	maxTries = 10
)

// A pass compares one rule's keys with their rows, and deletes those that are wrong.
type pass struct {
	*worker.Env
	// ticket pays for the statements. If it is nil, each statement waits for a ticket of its own.
	ticket  *budget.Ticket
	format  compare.Format
	parents *tags.Parents

	// spared counts the values that have no row and were left, although they may be cached rows.
	spared     int
	lastSpared string
}

func (s *Sweeper) newPass(ticket *budget.Ticket) *pass {
	return &pass{Env: s.Env, ticket: ticket, format: s.Table.Format(), parents: s.parents}
}

// ask puts a question about some IDs to the database.
func ask[T any](ctx context.Context, p *pass, question func(context.Context, backend.Budget, []backend.ID) (T, error), ids []backend.ID) (T, error) {
	if p.ticket != nil {
		return question(ctx, p.ticket, ids)
	}
	return budget.Ask(ctx, p.Budget, budget.ForSweep, func(ctx context.Context, ticket backend.Budget) (T, error) { return question(ctx, ticket, ids) })
}

// ownKeys picks the keys that can have a row of the rule.
func (p *pass) ownKeys(sorted []string) (own []string) {
	prefix := p.Rule.Key.Prefix()
	first, _ := slices.BinarySearch(sorted, prefix)
	for _, key := range sorted[first:] {
		if !strings.HasPrefix(key, prefix) {
			break
		}
		if p.Table.ID(key) != nil {
			own = append(own, key)
		}
	}
	return own
}

// withRetries repeats a step that fails, so that a brief fault does not undo a long sweep.
func withRetries(ctx context.Context, do func(context.Context) error) error {
	for tries := 1; ; tries++ {
		stepCtx, cancel := context.WithTimeout(ctx, budget.BackgroundTimeout)
		err := do(stepCtx)
		cancel()
		if err == nil || tries == maxTries || !pause.For(ctx, pause.Retry) {
			return err
		}
	}
}

func (p *pass) release(ctx context.Context, keys []string) error {
	if err := p.Cache.Release(ctx, p.Rule.DB, keys); err != nil {
		return err
	}
	p.Deleted(keys)
	return nil
}

// correct deletes the keys that hold a wrong row. It reads values before
// rows, and deletes a key only if it still holds the value that was judged:
//
//	A: reads the key, and finds a row that is gone
//	B: stores its own data there
//	A: deletes the key
func (p *pass) correct(ctx context.Context, keys []string) error {
	values, err := p.Cache.Values(ctx, p.Rule.DB, p.BacklogName(), keys)
	if err != nil || len(values) == 0 {
		return err
	}
	rows, loadedAt, err := p.rowsOf(ctx, values)
	if err == nil {
		err = p.tag(ctx, values, rows, loadedAt)
	}
	if err != nil {
		return err
	}
	var wrongValues, unfamiliarValues []backend.CachedValue
	for i, v := range values {
		switch p.judge(v, rows[i]) {
		case wrong:
			wrongValues = append(wrongValues, v)
		case unfamiliar:
			unfamiliarValues = append(unfamiliarValues, v)
		case permanent:
			p.spare(v, p.format.Opaque() || p.format.Fits(p.Table.ID(v.Key), v.Value))
		}
	}
	own, err := p.ownFills(ctx, unfamiliarValues)
	if err != nil {
		return err
	}
	removed, err := p.Cache.Remove(ctx, p.Rule.DB, p.BacklogName(), append(wrongValues, own...))
	p.Metrics.Invalidations.Add(float64(len(removed)))
	p.Deleted(removed)
	return err
}

// tag lists the keys under their parent rows. A row that a cascade may have overtaken since its load is no longer Cacheable.
func (p *pass) tag(ctx context.Context, values []backend.CachedValue, rows []backend.Row, loadedAt time.Time) error {
	if !p.parents.NeedsTags() {
		return nil
	}
	keys := make([]string, len(values))
	for i, v := range values {
		keys[i] = v.Key
	}
	// A tag forgets its change after RecentTime.
	ctx, cancel := context.WithDeadline(ctx, loadedAt.Add(p.RecentTime()))
	defer cancel()
	overtaken, err := p.parents.List(ctx, keys, rows)
	for _, i := range overtaken {
		rows[i].Cacheable = false
	}
	return err
}

// A verdict is what a sweep makes of one value.
type verdict int

const (
	right verdict = iota
	// wrong is a cached row that cannot be shown to equal the committed row.
	wrong
	// unfamiliar has no row, and does not look like one.
	unfamiliar
	// permanent has no row and no TTL, and may be the application's own whatever it looks like.
	permanent
)

// judge counts a value as wrong while its row is being changed, because the log reports a change
// before it is visible:
//
//	A:     changes every row; the log asks for a sweep
//	sweep: finds that a key holds the last committed row
//	A:     commits
func (p *pass) judge(v backend.CachedValue, row backend.Row) verdict {
	switch {
	case row.Err != nil:
		return wrong
	case row.Found, row.Valueless, compare.IsMarker(p.Rule, v.Value):
		if !row.Cacheable || compare.Differs(p.Rule, v.Value, row) {
			return wrong
		}
		return right
	case v.IsPermanent && p.format.HasTextID && !p.isStrongRow(v):
		return permanent
	case p.format.Fits(p.Table.ID(v.Key), v.Value):
		return wrong
	}
	return unfamiliar
}

// isStrongRow reports whether a value is plainly a row, which a strong rule must not go on serving.
func (p *pass) isStrongRow(v backend.CachedValue) bool {
	isJSON := p.Rule.Type.IsString() && p.Rule.Value.Column == ""
	return p.Rule.Consistency == config.Strong && isJSON && p.format.Fits(p.Table.ID(v.Key), v.Value)
}

// rowsOf returns the row of each value, and when their load began. A row that exists but cannot be loaded has Err set.
func (p *pass) rowsOf(ctx context.Context, values []backend.CachedValue) (rows []backend.Row, loadedAt time.Time, err error) {
	ids := make([]backend.ID, len(values))
	for i, v := range values {
		ids[i] = p.Table.ID(v.Key)
	}
	load := func(ctx context.Context, ticket backend.Budget, ids []backend.ID) ([]backend.Row, error) {
		loadedAt = time.Now()
		return p.Table.Load(ctx, ticket, ids)
	}
	rows, err = ask(ctx, p, load, ids)
	if err != nil {
		rows, err = p.unloadable(ctx, ids, err)
	}
	return rows, loadedAt, err
}

// unloadable is called after a failed load. If the database still says which rows exist, the sweep goes on without their
// values, so that one bad row cannot hold it up. If not, the sweep waits for the database.
func (p *pass) unloadable(ctx context.Context, ids []backend.ID, loadErr error) ([]backend.Row, error) {
	rows := make([]backend.Row, len(ids))
	exists, err := ask(ctx, p, p.Table.Exists, ids)
	if errors.Is(err, backend.ErrStatement) {
		// A table that is gone, or may not be read, has no rows to show.
		return rows, nil
	}
	if err != nil {
		return nil, err
	}
	for i := range rows {
		if exists[i] {
			rows[i].Err = loadErr
		}
	}
	return rows, nil
}

// ownFills returns the values that are on record as Levee's, and counts the rest as spared.
func (p *pass) ownFills(ctx context.Context, values []backend.CachedValue) (own []backend.CachedValue, err error) {
	recorded, err := p.Cache.Recorded(ctx, p.Rule.DB, values)
	for i := range recorded {
		if recorded[i] {
			own = append(own, values[i])
		} else {
			p.spare(values[i], p.format.Opaque())
		}
	}
	return own, err
}

func (p *pass) spare(v backend.CachedValue, mayBeRow bool) {
	if mayBeRow {
		p.spared++
		p.lastSpared = v.Key
	}
}
