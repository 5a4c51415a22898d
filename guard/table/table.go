// Package table is a rule's way to its rows. It says which keys can have a row, and
// reads rows within the database's timeout and behind a circuit breaker. No text
// from a key reaches the database before it has passed the rule's ID checks.
package table

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"levee/backend"
	"levee/config"
	"levee/guard/budget"
	"levee/guard/compare"
)

// BindTimeout bounds one attempt to read a rule's schema.
const BindTimeout = 5 * time.Second

// Options say whose Table it is.
type Options struct {
	Rule     *config.Rule
	Database backend.Database
	Budget   *budget.Account
	// Timeout is how long after its call a load, or a look for IDs, may start a statement.
	Timeout     time.Duration
	BreakerOpen prometheus.Gauge
	Log         *slog.Logger
}

// A Table is the rows of one rule. It exists before the database has answered, but
// until Bind has succeeded only the methods about keys and about being bound may be called.
type Table struct {
	opts  Options
	bound atomic.Pointer[binding]
	// keys is nil until the columns are known, be it from an earlier run.
	keys atomic.Pointer[[]backend.KeyColumn]
	size sizeEstimate
	// refusal is nil unless the database has refused the rule, and accepted no load since.
	refusal   atomic.Pointer[refusal]
	refreshes *rate.Limiter
}

type binding struct {
	source  backend.Source
	shape   backend.Shape
	breaker breaker
}

// New returns a Table that is not bound yet.
func New(opts Options) *Table { return &Table{opts: opts, refreshes: rate.NewLimiter(1, 1)} }

// Bind reads the schema. If accept then fails, the Table stays unbound.
func (t *Table) Bind(ctx context.Context, accept func(context.Context, backend.Budget, backend.Source) error) error {
	ctx, cancel := context.WithTimeout(ctx, BindTimeout)
	defer cancel()
	err := t.opts.Budget.Run(ctx, budget.ForSchema, func(ctx context.Context, ticket *budget.Ticket) error {
		source, err := t.opts.Database.Bind(ctx, ticket, *t.opts.Rule)
		if err != nil {
			return err
		}
		if err := accept(ctx, ticket, source); err != nil {
			return err
		}
		t.keys.Store(new(source.Shape().Keys))
		t.bound.Store(&binding{source: source, shape: source.Shape(), breaker: newBreaker(t.opts.BreakerOpen, t.opts.Log)})
		return nil
	})
	t.noteVerdict(nil, err)
	return err
}

// IsBound reports whether the database has described the table. That is never undone.
func (t *Table) IsBound() bool { return t.bound.Load() != nil }

// Format describes the rule's values, by the columns that it has now.
func (t *Table) Format() compare.Format {
	rule, b := t.opts.Rule, t.bound.Load()
	return compare.Format{Type: rule.Type, Value: rule.Value, Many: rule.Many, Fields: b.source.Fields(),
		HasTextID: HasTextID(b.shape), AnyText: OpenPlaceholder(rule, b.shape) != ""}
}

// RefreshFields has Format show any new column, if the database answers in time.
func (t *Table) RefreshFields(ctx context.Context) {
	checker, isChecker := t.bound.Load().source.(backend.Checker)
	if !isChecker || !t.refreshes.Allow() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, t.opts.Timeout)
	defer cancel()
	_ = t.opts.Budget.Run(ctx, budget.ForSchema, func(ctx context.Context, ticket *budget.Ticket) error { return checker.Refresh(ctx, ticket) })
}

// Load is backend.Source.Load.
func (t *Table) Load(ctx context.Context, ticket backend.Budget, ids []backend.ID) ([]backend.Row, error) {
	return t.load(ctx, ids, func(ctx context.Context, source backend.Source) ([]backend.Row, error) {
		return source.Load(ctx, ticket, ids)
	})
}

// LoadUnlessBulky fails with backend.ErrBulky if the values are far larger than they lately
// were, or if one of several queries is slow or fails. Shape and Portion then allow for that.
func (t *Table) LoadUnlessBulky(ctx context.Context, ticket backend.Budget, ids []backend.ID) ([]backend.Row, error) {
	merges := t.bound.Load().shape.MergesQueries
	if len(ids) == 1 || (len(ids) <= fewValues && !merges) {
		return t.Load(ctx, ticket, ids)
	}
	rows, err := t.load(ctx, ids, func(ctx context.Context, source backend.Source) ([]backend.Row, error) {
		return source.LoadUpTo(ctx, ticket, ids, bulkyBytes)
	})
	if errors.Is(err, backend.ErrBulky) {
		t.size.cautiousUntil.Store(time.Now().Add(cautiousTime).UnixNano())
	}
	return rows, err
}

func (t *Table) load(ctx context.Context, ids []backend.ID, read func(context.Context, backend.Source) ([]backend.Row, error)) ([]backend.Row, error) {
	ctx, cancel := context.WithTimeout(ctx, t.opts.Timeout)
	defer cancel()
	b := t.bound.Load()
	rows, err := throughBreaker(b.breaker, func() ([]backend.Row, error) { return read(ctx, b.source) })
	t.size.note(rows)
	if len(ids) > 0 {
		t.noteVerdict(ids[0], err)
	}
	return rows, err
}

// Exists is backend.Source.Exists.
func (t *Table) Exists(ctx context.Context, ticket backend.Budget, ids []backend.ID) ([]bool, error) {
	ctx, cancel := context.WithTimeout(ctx, t.opts.Timeout)
	defer cancel()
	b := t.bound.Load()
	return throughBreaker(b.breaker, func() ([]bool, error) { return b.source.Exists(ctx, ticket, ids) })
}

// Range is backend.Source.Range.
func (t *Table) Range(ctx context.Context, ticket backend.Budget) (backend.Range, error) {
	b := t.bound.Load()
	return throughBreaker(b.breaker, func() (backend.Range, error) { return b.source.Range(ctx, ticket) })
}

// LoadInBackground reads rows that are neither served nor cached. The timeout runs
// from the moment that the budget admits it.
func (t *Table) LoadInBackground(ctx context.Context, p budget.Purpose, ids []backend.ID) (rows []backend.Row, err error) {
	err = t.opts.Budget.Run(ctx, p, func(ctx context.Context, ticket *budget.Ticket) error {
		rows, err = t.Load(ctx, ticket, ids)
		return err
	})
	return rows, err
}

// Inspect is LoadInBackground for an audit or a person, neither of which waits long:
// the timeout includes the wait for the budget.
func (t *Table) Inspect(ctx context.Context, ids []backend.ID) ([]backend.Row, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, t.opts.Timeout)
	defer cancel()
	return t.LoadInBackground(ctx, budget.ForAudit, ids)
}

// Estimate is backend.Source.Estimate.
func (t *Table) Estimate(ctx context.Context, ticket backend.Budget) (int, error) {
	return t.bound.Load().source.Estimate(ctx, ticket)
}

// WarmKeys returns up to limit of the keys that the rule's warm query selects.
func (t *Table) WarmKeys(ctx context.Context, limit int) (keys []string, err error) {
	visit := t.byKey(func(key []byte) { keys = append(keys, string(key)) })
	err = t.opts.Budget.Run(ctx, budget.ForWarm, func(ctx context.Context, ticket *budget.Ticket) error {
		return t.bound.Load().source.Listed(ctx, ticket, limit, visit)
	})
	return keys, err
}

// byKey turns a visitor of keys into one of IDs.
func (t *Table) byKey(visit func(key []byte)) func(parts [][]byte) {
	var key []byte
	return func(parts [][]byte) {
		key = t.opts.Rule.Key.AppendKey(key[:0], parts)
		visit(key)
	}
}

// Statement is backend.Source.Statement.
func (t *Table) Statement(id backend.ID) string { return t.bound.Load().source.Statement(id) }

// Writer is for a rule that writes to its table.
func (t *Table) Writer() backend.Writer { return t.bound.Load().source.(backend.Writer) }

// QueueWriter is for a rule that writes behind.
func (t *Table) QueueWriter() backend.QueueWriter { return t.bound.Load().source.(backend.QueueWriter) }
