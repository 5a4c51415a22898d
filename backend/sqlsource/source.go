package sqlsource

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"levee/backend"
	"levee/config"
)

const (
	// replanPause keeps a rule that no longer fits its table from spending the budget on reading the schema.
	replanPause = time.Second
	// A statement that several IDs' queries share gets the timeout divided by unionTimeDivisor.
	// That is how long one slow ID can hold up the others.
	unionTimeDivisor = 5
)

// A Source reads the rows behind one rule. It implements backend.Source and backend.SchemaChecker.
type Source struct {
	db    *DB
	shape backend.Shape
	plan  atomic.Pointer[Plan]
	// replanFailed is nil until a new plan could not be made.
	replanFailed atomic.Pointer[failedPlan]
	// mayBeOutdated is set when a written value did not fit, perhaps because the plan is old.
	mayBeOutdated atomic.Bool
	refreshes     *rate.Limiter
	offMapLog     rate.Sometimes
	// turn keeps the rule to one connection while the pool cannot grow, so that other rules get some too.
	turn chan struct{}
}

type failedPlan struct {
	at  time.Time
	err error
}

// NewSource checks rule against the schema. It changes nothing in the database.
func NewSource(ctx context.Context, s *Session, rule config.Rule) (*Source, error) {
	p, err := newPlan(ctx, s, &rule)
	if err != nil {
		return nil, err
	}
	src := &Source{
		db: s.db, shape: p.shape(), turn: make(chan struct{}, 1),
		refreshes: rate.NewLimiter(rate.Every(replanPause), 1), offMapLog: rate.Sometimes{Interval: time.Minute},
	}
	src.plan.Store(p)
	return src, nil
}

// DB returns the pool that the source uses.
func (src *Source) DB() *DB { return src.db }

// Plan returns the latest plan.
func (src *Source) Plan() *Plan { return src.plan.Load() }

func (src *Source) Shape() backend.Shape { return src.shape }

func (src *Source) Fields() []backend.Field { return src.Plan().jsonFields }

func (src *Source) Statement(id backend.ID) string { return src.Plan().LoadOf(id).SQL }

// WithPlan runs work on the primary, and once more with a new plan if ALTER TABLE has broken the
// old one. operation comes before the table's name in an error.
func (src *Source) WithPlan(ctx context.Context, budget backend.Budget, operation string, work func(*Session, *Plan) error) error {
	db := src.db
	if open, noRoom := db.pool.state(); open > 0 && noRoom != nil {
		select {
		case src.turn <- struct{}{}:
			defer func() { <-src.turn }()
		case <-ctx.Done():
			return fmt.Errorf("wait for a %s connection: %w", db.opts.Product, ctx.Err())
		}
	}
	err := db.WithPrimary(ctx, budget, func(s *Session) error { return src.runWithPlan(ctx, s, work) })
	if err == nil {
		return nil
	}
	if db.classify(err).TimedOut {
		err = fmt.Errorf("%w: %w", backend.ErrSlow, err)
	}
	return fmt.Errorf("%s %s: %w", operation, src.Plan().Rule.Table, db.markStatementError(err))
}

func (src *Source) runWithPlan(ctx context.Context, s *Session, work func(*Session, *Plan) error) error {
	s.ServerLimit = src.db.opts.Timeout
	if src.Plan().Rule.Consistency == config.Strong && !s.wasWritableWithin(writableTTL) {
		if err := s.checkWritable(ctx, nil); err != nil {
			return err
		}
	}
	if src.mayBeOutdated.Load() || src.Plan().moves != src.db.address.moves.Load() {
		src.RefreshPlan(ctx, s)
	}
	old := src.Plan()
	err := work(s, old)
	if isOutdated := s.Classify(err).UnknownName || errors.Is(err, ErrSchemaChanged); !isOutdated || !s.Reusable {
		return err
	}
	if failed := src.replanFailed.Load(); failed != nil && time.Since(failed.at) < replanPause {
		return failed.err
	}
	if src.Plan() == old {
		if err := src.replan(ctx, s); err != nil {
			src.replanFailed.Store(&failedPlan{time.Now(), err})
			return err
		}
	}
	return work(s, src.Plan())
}

// RefreshSoon makes the next call of WithPlan read the schema again.
func (src *Source) RefreshSoon() { src.mayBeOutdated.Store(true) }

// RefreshPlan makes a new plan, unless that was tried within replanPause. No statement fails
// when a column is added or widened, so only this notices such a change. It returns the latest plan.
func (src *Source) RefreshPlan(ctx context.Context, s *Session) *Plan {
	if src.refreshes.Allow() {
		src.mayBeOutdated.Store(false)
		_ = src.replan(ctx, s) // the old plan serves until one of its statements fails
	}
	return src.Plan()
}

func (src *Source) replan(ctx context.Context, s *Session) error {
	old := src.Plan()
	p, err := newPlan(ctx, s, old.Rule)
	if err != nil {
		return err
	}
	if !slices.EqualFunc(p.Keys, old.Keys, func(a, b Key) bool { return a.Kind == b.Kind }) {
		return RuleError(old.Rule, "key", "a column has changed its type; restart Levee")
	}
	p.scanOrder = old.scanOrder // a scan in progress must not change direction
	src.plan.Store(p)
	return nil
}

// CheckSchema only validates the rule's statement.
func (src *Source) CheckSchema(ctx context.Context, budget backend.Budget) error {
	return src.db.markStatementError(src.db.WithSession(ctx, budget, func(s *Session) error {
		err := s.Validate(ctx, src.Plan().emptyLoad().SQL)
		if s.Classify(err).Refused {
			return src.replan(ctx, s)
		}
		return err
	}))
}

func (src *Source) Refresh(ctx context.Context, budget backend.Budget) error {
	return src.db.WithSession(ctx, budget, func(s *Session) error {
		src.RefreshPlan(ctx, s)
		return nil
	})
}

func (src *Source) Load(ctx context.Context, budget backend.Budget, ids []backend.ID) ([]backend.Row, error) {
	return src.LoadUpTo(ctx, budget, ids, 0)
}

func (src *Source) LoadUpTo(ctx context.Context, budget backend.Budget, ids []backend.ID, maxBytes int) ([]backend.Row, error) {
	var b *batch
	err := src.WithPlan(ctx, budget, "load from", func(s *Session, p *Plan) error {
		b = p.newBatch(s, ids)
		if maxBytes > 0 && len(ids) > 1 {
			s.maxBytes, b.unionLimit = maxBytes, p.opts.Timeout/unionTimeDivisor
			defer func() { s.maxBytes = 0 }()
		}
		return b.load(ctx)
	})
	if src.db.classify(err).BadValue {
		return nil, fmt.Errorf("%w: %w", backend.ErrRow, err)
	}
	if err != nil {
		return nil, err
	}
	rows := make([]backend.Row, len(ids))
	for i, result := range b.results {
		rows[i] = result.Row
		rows[i].Cacheable = !b.uncacheable[i]
		rows[i].Tags, rows[i].TagScheme = b.parents[i], b.tagScheme
		if result.OffMap != nil {
			src.offMapLog.Do(func() {
				b.opts.Log.Warn("a row is left out, because its longitude is beyond 180 or its latitude beyond 85.05, where Redis has no places",
					"rule", b.Rule.Name, "id", strings.Join(ids[i], " "), "member", fmt.Sprintf("%.200s", result.OffMap))
			})
		}
	}
	return rows, nil
}

func (src *Source) Exists(ctx context.Context, budget backend.Budget, ids []backend.ID) (exists []bool, err error) {
	err = src.WithPlan(ctx, budget, "look up IDs in", func(s *Session, p *Plan) error {
		b := p.newBatch(s, ids)
		found, err := b.find(ctx, p.Keys.admitted(b.ids))
		exists = Map(found, func(stored backend.ID) bool { return stored != nil })
		return err
	})
	return exists, err
}

func (src *Source) Range(ctx context.Context, budget backend.Budget) (span backend.Range, err error) {
	err = src.WithPlan(ctx, budget, "read the range of", func(s *Session, p *Plan) error {
		rec, err := s.Record(ctx, fmt.Sprintf("SELECT MIN(%[1]s) AS low, MAX(%[1]s) AS high FROM %[2]s", p.Keys[0].Quoted, p.TableSQL()))
		span = backend.Range{Min: rec["low"], Max: rec["high"]}
		return err
	})
	return span, err
}

func (src *Source) Estimate(ctx context.Context, budget backend.Budget) (n int, err error) {
	if len(src.Plan().Keys) == 0 {
		return 1, nil
	}
	err = src.WithPlan(ctx, budget, "estimate the size of", func(s *Session, p *Plan) error {
		n, err = p.EstimateRows(ctx, s, p.Table.TableName)
		return err
	})
	return n, err
}
