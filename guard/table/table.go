// Package table is a rule's way to its rows. It says which keys can have a row, and
// reads rows within the database's timeout and behind a circuit breaker. No text
// from a key reaches the database before it has passed the rule's ID checks.
package table

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"levee/backend"
	"levee/config"
	"levee/guard/budget"
	"levee/guard/compare"
	"levee/guard/split"
)

// BindTimeout bounds one attempt to read a rule's schema.
const BindTimeout = 5 * time.Second

// Options configure a Table.
type Options struct {
	Rule     *config.Rule
	Database backend.Database
	Budget   *budget.Account
	// Timeout is how long after its call a load, or a look for IDs, may start a statement.
	Timeout time.Duration
	Log     *slog.Logger
}

// A Table is the rows of one rule. It exists before the database has answered, but
// until Bind has succeeded only the methods about keys and about being bound may be called.
type Table struct {
	opts  Options
	bound atomic.Pointer[binding]
	// keys is nil until the key columns are known, from the database or from an earlier run.
	keys atomic.Pointer[[]backend.KeyColumn]
	// refusal is nil unless the database has refused the rule, and accepted no load since.
	refusal   atomic.Pointer[refusal]
	refreshes *rate.Limiter
}

// A binding is the result of Bind: the rule's loader and what follows from it.
type binding struct {
	loader backend.Loader
	// scanner is nil unless the loader is a backend.IDScanner.
	scanner backend.IDScanner
	shape   backend.Shape
	policy  *split.Policy
	breaker breaker
}

// New returns a Table that is not bound yet.
func New(opts Options) *Table { return &Table{opts: opts, refreshes: rate.NewLimiter(1, 1)} }

// Bind reads the schema. If accept then fails, the Table stays unbound.
func (t *Table) Bind(ctx context.Context, accept func(context.Context, backend.Budget, backend.Loader) error) error {
	ctx, cancel := context.WithTimeout(ctx, BindTimeout)
	defer cancel()
	err := t.opts.Budget.Run(ctx, budget.ForSchema, func(ctx context.Context, ticket *budget.Ticket) error {
		loader, err := t.opts.Database.Bind(ctx, ticket, *t.opts.Rule)
		if err == nil {
			err = cmp.Or(checkAbilities(t.opts.Rule, loader), accept(ctx, ticket, loader))
		}
		if err != nil {
			return err
		}
		shape := loader.Shape()
		b := &binding{loader: loader, shape: shape, policy: split.NewPolicy(shape), breaker: newBreaker(t.opts.Log)}
		b.scanner, _ = loader.(backend.IDScanner)
		t.keys.Store(&shape.Keys)
		t.bound.Store(b)
		return nil
	})
	t.noteRefusal(nil, err)
	return err
}

// checkAbilities fails if a rule's settings ask for something that its loader cannot do.
func checkAbilities(rule *config.Rule, loader backend.Loader) error {
	_, scans := loader.(backend.IDScanner)
	_, lists := loader.(backend.WarmLister)
	_, writes := loader.(backend.Writer)
	_, queues := loader.(backend.QueueWriter)
	var setting string
	switch {
	case rule.Index.Enabled && !scans:
		setting = "index"
	case rule.Warm != "" && !lists:
		setting = "warm"
	case (rule.Write.ReachesTable() && !writes) || (rule.Write == config.WriteBehind && !queues):
		setting = "write"
	default:
		return nil
	}
	return &backend.RuleError{Rule: rule.Name, Setting: setting, Problem: "this kind of database does not support that; turn it off"}
}

// IsBound reports whether the database has described the table. That is never undone.
func (t *Table) IsBound() bool { return t.bound.Load() != nil }

// Shape describes the IDs. Its MaxLoad follows the size of the rows.
func (t *Table) Shape() backend.Shape {
	b := t.bound.Load()
	shape := b.shape
	shape.MaxLoad = b.policy.KeysPerStatement()
	return shape
}

// Policy returns the policy by which the rule's misses are split.
func (t *Table) Policy() *split.Policy { return t.bound.Load().policy }

// Format describes the rule's values, by the columns that it has now.
func (t *Table) Format() compare.Format {
	rule, b := t.opts.Rule, t.bound.Load()
	return compare.Format{Type: rule.Type, Value: rule.Value, Many: rule.Many, Fields: b.loader.Fields(),
		HasTextID: HasTextID(b.shape), AnyText: OpenPlaceholder(rule, b.shape) != ""}
}

// RefreshFields reads the schema again, so that Format shows any new column, if the database answers in time.
func (t *Table) RefreshFields(ctx context.Context) {
	checker, isChecker := t.bound.Load().loader.(backend.SchemaChecker)
	if !isChecker || !t.refreshes.Allow() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, t.opts.Timeout)
	defer cancel()
	_ = t.opts.Budget.Run(ctx, budget.ForSchema, func(ctx context.Context, ticket *budget.Ticket) error { return checker.Refresh(ctx, ticket) })
}

// Load is backend.Loader.Load.
func (t *Table) Load(ctx context.Context, ticket backend.Budget, ids []backend.ID) ([]backend.Row, error) {
	return t.LoadUpTo(ctx, ticket, ids, 0)
}

// LoadUpTo is backend.BoundedLoader.LoadUpTo. It is a plain Load if maxBytes is 0, or the loader cannot give up.
func (t *Table) LoadUpTo(ctx context.Context, ticket backend.Budget, ids []backend.ID, maxBytes int) ([]backend.Row, error) {
	ctx, cancel := context.WithTimeout(ctx, t.opts.Timeout)
	defer cancel()
	b := t.bound.Load()
	rows, err := throughBreaker(b.breaker, func() ([]backend.Row, error) {
		if bounded, ok := b.loader.(backend.BoundedLoader); ok && maxBytes > 0 {
			return bounded.LoadUpTo(ctx, ticket, ids, maxBytes)
		}
		return b.loader.Load(ctx, ticket, ids)
	})
	b.policy.NoteRows(rows)
	if len(ids) > 0 {
		t.noteRefusal(ids[0], err)
	}
	return rows, err
}

// Exists is backend.IDScanner.Exists. Without a scanner it fails with backend.ErrStatement.
func (t *Table) Exists(ctx context.Context, ticket backend.Budget, ids []backend.ID) ([]bool, error) {
	ctx, cancel := context.WithTimeout(ctx, t.opts.Timeout)
	defer cancel()
	b := t.bound.Load()
	if b.scanner == nil {
		return nil, backend.ErrStatement
	}
	return throughBreaker(b.breaker, func() ([]bool, error) { return b.scanner.Exists(ctx, ticket, ids) })
}

// Range is backend.IDScanner.Range.
func (t *Table) Range(ctx context.Context, ticket backend.Budget) (backend.Range, error) {
	b := t.bound.Load()
	return throughBreaker(b.breaker, func() (backend.Range, error) { return b.scanner.Range(ctx, ticket) })
}

// LoadInBackground reads rows that are neither served nor cached. The timeout runs
// from the moment that the budget admits it.
func (t *Table) LoadInBackground(ctx context.Context, p budget.Purpose, ids []backend.ID) ([]backend.Row, error) {
	return budget.Ask(ctx, t.opts.Budget, p, func(ctx context.Context, ticket backend.Budget) ([]backend.Row, error) {
		return t.Load(ctx, ticket, ids)
	})
}

// Inspect is LoadInBackground for an audit or a person, neither of which waits long:
// the timeout includes the wait for the budget. Where the application fills the rule, it only finds out which rows exist.
func (t *Table) Inspect(ctx context.Context, ids []backend.ID) ([]backend.Row, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, t.opts.Timeout)
	defer cancel()
	if !t.opts.Rule.FilledByClient() {
		return t.LoadInBackground(ctx, budget.ForAudit, ids)
	}
	exists, err := budget.Ask(ctx, t.opts.Budget, budget.ForAudit, func(ctx context.Context, ticket backend.Budget) ([]bool, error) {
		return t.Exists(ctx, ticket, ids)
	})
	rows := make([]backend.Row, len(exists))
	for i := range rows {
		rows[i].Found = exists[i]
	}
	return rows, err
}

// Estimate is backend.IDScanner.Estimate.
func (t *Table) Estimate(ctx context.Context, ticket backend.Budget) (int, error) {
	return t.bound.Load().scanner.Estimate(ctx, ticket)
}

// WarmKeys returns up to limit of the keys that the rule's warm query selects.
func (t *Table) WarmKeys(ctx context.Context, limit int) (keys []string, err error) {
	visit := t.byKey(func(key []byte) { keys = append(keys, string(key)) })
	err = t.opts.Budget.Run(ctx, budget.ForWarm, func(ctx context.Context, ticket *budget.Ticket) error {
		return t.bound.Load().loader.(backend.WarmLister).Listed(ctx, ticket, limit, visit)
	})
	return keys, err
}

// byKey turns a visitor of keys into one of IDs.
func (t *Table) byKey(visit func(key []byte)) func(parts [][]byte) {
	var key []byte
	return func(parts [][]byte) {
		key = t.opts.Rule.AppendKey(key[:0], parts)
		visit(key)
	}
}

// Statement is backend.Explainer.Statement, or empty if the loader is no Explainer.
func (t *Table) Statement(id backend.ID) string {
	if explainer, ok := t.bound.Load().loader.(backend.Explainer); ok {
		return explainer.Statement(id)
	}
	return ""
}

// Writer is for a rule that writes to its table.
func (t *Table) Writer() backend.Writer { return t.bound.Load().loader.(backend.Writer) }

// QueueWriter is for a rule that writes behind.
func (t *Table) QueueWriter() backend.QueueWriter { return t.bound.Load().loader.(backend.QueueWriter) }
