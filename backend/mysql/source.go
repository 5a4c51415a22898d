package mysql

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"levee/backend"
	"levee/config"
)

// replanPause keeps a rule that no longer fits its table from spending the
// budget on reading the schema.
const replanPause = time.Second

// hurriesPerTimeout sets how long one slow ID may hold up those that share its statement.
const hurriesPerTimeout = 5

// A source is the rows behind one rule.
type source struct {
	db    *DB
	shape backend.Shape
	plan  atomic.Pointer[plan]
	// replanFailed is nil until a new plan could not be made.
	replanFailed atomic.Pointer[failedPlan]
	// doubted is set when a value did not fit, perhaps because the plan is old.
	doubted atomic.Bool
	// refreshed is when refresh last read the schema, or nil.
	refreshed atomic.Pointer[time.Time]
	// foundProgress is set if the progress table existed when the rule was bound.
	foundProgress bool
	// referrers is nil until Prepare has read them.
	referrers atomic.Pointer[referrers]
	offMapLog rate.Sometimes
	// turn keeps the rule to one connection while the pool cannot grow, which leaves the others theirs.
	turn chan struct{}
}

type failedPlan struct {
	at  time.Time
	err error
}

// Bind checks rule against the schema. It changes nothing in the database.
func (db *DB) Bind(ctx context.Context, budget backend.Budget, rule config.Rule) (backend.Source, error) {
	src := &source{db: db, turn: make(chan struct{}, 1), offMapLog: rate.Sometimes{Interval: time.Minute}}
	err := db.withSession(ctx, budget, func(s *session) error {
		p, err := db.newPlan(ctx, s, &rule)
		if err == nil && rule.Write.ReachesTable() {
			err = p.checkWritable(ctx, s)
		}
		if err == nil && rule.Write == config.WriteBehind {
			src.foundProgress, err = p.checkProgress(ctx, s)
		}
		if err == nil {
			src.plan.Store(p)
			src.shape = p.shape()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return src, nil
}

func (src *source) Shape() backend.Shape { return src.shape }

// withPlan runs work, and once more with a new plan if ALTER TABLE has broken the old.
func (src *source) withPlan(ctx context.Context, budget backend.Budget, operation string, work func(*session, *plan) error) error {
	if open, noRoom := src.db.pool.state(); open > 0 && noRoom != nil {
		select {
		case src.turn <- struct{}{}:
			defer func() { <-src.turn }()
		case <-ctx.Done():
			return fmt.Errorf("wait for a MySQL connection: %w", ctx.Err())
		}
	}
	err := src.db.withPrimary(ctx, budget, func(s *session) error {
		s.serverLimit = src.db.timeout
		if src.plan.Load().rule.Consistency == config.Strong {
			if err := src.db.address.voucher.check(ctx, s); err != nil {
				return err
			}
		}
		if src.doubted.Load() || src.plan.Load().moves != src.db.address.moves.Load() {
			src.refresh(ctx, s)
		}
		old := src.plan.Load()
		err := work(s, old)
		if n := errorNumber(err); n != erUnknownColumn && n != erUnknownIndex && n != erUnknownTable && !errors.Is(err, errSchemaChanged) {
			return err
		}
		if !s.ready {
			return err
		}
		if failed := src.replanFailed.Load(); failed != nil && time.Since(failed.at) < replanPause {
			return failed.err
		}
		if src.plan.Load() == old {
			if err := src.replan(ctx, s, old); err != nil {
				src.replanFailed.Store(&failedPlan{time.Now(), err})
				return err
			}
		}
		return work(s, src.plan.Load())
	})
	switch {
	case isRefusal(err), isRuleError(err):
		err = fmt.Errorf("%w: %w", backend.ErrStatement, err)
	case isTimeout(err):
		err = fmt.Errorf("%w: %w", backend.ErrSlow, err)
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", operation, src.plan.Load().rule.Table, err)
	}
	return nil
}

// refresh returns the plan, made anew unless that was tried just now. No
// statement fails when a column is added or widened, so only this notices.
func (src *source) refresh(ctx context.Context, s *session) *plan {
	last := src.refreshed.Load()
	if (last == nil || time.Since(*last) >= replanPause) && src.refreshed.CompareAndSwap(last, new(time.Now())) {
		src.doubted.Store(false)
		_ = src.replan(ctx, s, src.plan.Load()) // the old plan serves until one of its statements fails
	}
	return src.plan.Load()
}

func (src *source) replan(ctx context.Context, s *session, old *plan) error {
	p, err := src.db.newPlan(ctx, s, old.rule)
	if err != nil {
		return err
	}
	if !slices.EqualFunc(p.keys, old.keys, func(a, b key) bool { return a.Kind == b.Kind }) {
		return ruleError(old.rule, "key", "a column has changed its type; restart Levee")
	}
	p.scanOrder = old.scanOrder // a scan in progress must not change direction
	src.plan.Store(p)
	return nil
}

func (src *source) Load(ctx context.Context, budget backend.Budget, ids []backend.ID) ([]backend.Row, error) {
	return src.LoadUpTo(ctx, budget, ids, 0)
}

func (src *source) LoadUpTo(ctx context.Context, budget backend.Budget, ids []backend.ID, maxBytes int) ([]backend.Row, error) {
	rows := make([]backend.Row, len(ids))
	err := src.withPlan(ctx, budget, "load from", func(s *session, p *plan) error {
		b := p.newBatch(s, ids)
		if maxBytes > 0 {
			b.maxBytes, b.hurry = maxBytes, src.db.timeout/hurriesPerTimeout
		}
		err := b.load(ctx, p.admitted(b.ids))
		for i, d := range b.results {
			rows[i] = d.Row
			rows[i].Cacheable = !b.uncacheable[i]
			if d.OffMap != nil {
				src.offMapLog.Do(func() {
					src.db.log.Warn("a row is left out, because its longitude is beyond 180 or its latitude beyond 85.05, where Redis has no places",
						"rule", p.rule.Name, "id", strings.Join(ids[i], " "), "member", fmt.Sprintf("%.200s", d.OffMap))
				})
			}
		}
		return err
	})
	if isAboutValues(err) {
		return nil, fmt.Errorf("%w: %w", backend.ErrRow, err)
	}
	if err != nil {
		return nil, err
	}
	return rows, nil
}

func (src *source) Exists(ctx context.Context, budget backend.Budget, ids []backend.ID) (found []bool, err error) {
	err = src.withPlan(ctx, budget, "look up IDs in", func(s *session, p *plan) error {
		columns, _ := p.splitPages(ids)
		findings, err := p.find(ctx, s, columns, p.admitted(columns), s.readOnce)
		found = make([]bool, len(ids))
		for i, finding := range findings {
			found[i] = finding.isFound
		}
		return err
	})
	return found, err
}

func (src *source) Range(ctx context.Context, budget backend.Budget) (span backend.Range, err error) {
	err = src.withPlan(ctx, budget, "read the range of", func(s *session, p *plan) error {
		rec, err := s.record(ctx, fmt.Sprintf("SELECT MIN(%[1]s) AS low, MAX(%[1]s) AS high FROM %[2]s", quote(p.keys[0].Name), p.table.sql()))
		span = backend.Range{Min: rec["low"], Max: rec["high"]}
		return err
	})
	return span, err
}

func (src *source) Estimate(ctx context.Context, budget backend.Budget) (n int, err error) {
	isKeyless := len(src.plan.Load().keys) == 0
	err = src.withPlan(ctx, budget, "estimate the size of", func(s *session, p *plan) error {
		rec, err := s.record(ctx, "SELECT TABLE_ROWS AS n FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?", p.table.schema, p.table.name)
		n, _ = strconv.Atoi(rec["n"]) // a view has no statistics
		return err
	})
	if isKeyless {
		n = 1
	}
	return n, err
}

func (src *source) Scan(ctx context.Context, budget backend.Budget, after backend.ID) (backend.Page, error) {
	if len(src.plan.Load().keys) == 0 {
		var only backend.ID
		if src.plan.Load().rule.Page != "" {
			only = backend.ID{"1"}
		}
		return backend.PageOf([]backend.ID{only}, nil), nil
	}
	var read *page
	err := src.withPlan(ctx, budget, "scan", func(s *session, p *plan) (err error) {
		read, err = p.readPage(ctx, s, after)
		return err
	})
	if err != nil {
		return backend.Page{}, err
	}
	return backend.Page{Next: read.last, Visit: func(ctx context.Context, budget backend.Budget, visit func(parts [][]byte)) error {
		return src.visit(ctx, budget, read, visit)
	}}, nil
}

func (src *source) visit(ctx context.Context, budget backend.Budget, p *page, visit func(parts [][]byte)) error {
	if p.rule.Page != "" {
		visitPage, place, first := visit, p.rule.PagePlace(), []byte("1")
		visit = func(parts [][]byte) { visitPage(slices.Insert(slices.Clip(parts), place, first)) }
	}
	sum := p.visitKept(visit)
	if p.isGapless() {
		return nil
	}
	return src.withPlan(ctx, budget, "scan", func(s *session, latest *plan) error {
		p.from = latest.from
		return p.visitCommitted(ctx, s, sum, visit)
	})
}
