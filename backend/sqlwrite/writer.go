// Package sqlwrite turns the values that clients write into rows of any SQL database. It checks
// each value against its columns, applies batches in transactions, and records the progress of
// queued writes so that none is applied twice. A kind of database supplies a Dialect.
package sqlwrite

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"

	"levee/backend"
	"levee/backend/sqlsource"
	"levee/backend/value"
)

// A Dialect is all that differs between kinds of database in writing rows. The
// sqlsource.Dialect of each plan has to implement it.
type Dialect interface {
	// Domain returns the values that a column can hold.
	Domain(t value.Type, c sqlsource.Column) Domain
	// Cell returns the SQL for one value.
	Cell(cell *value.Cell) sqlsource.Statement
	// EndCase ends a CASE whose results are Cells for the quoted column.
	EndCase(column string) string
	// MaxStatementBytes is the longest statement that the server takes, and the setting that says so.
	MaxStatementBytes() (limit int, setting string)
	// Transaction returns the statements of a transaction that has so many seconds. Unless waits
	// is set, it should not wait for locks.
	Transaction(seconds int, waits bool) TransactionSQL
	// Rejection returns a *backend.ValueError if a row's contents caused the server's error, and otherwise nil.
	Rejection(err error) error
	// CheckWritable adds the dialect's own checks of a rule. It may run emptyWrite, which matches no row.
	CheckWritable(ctx context.Context, s *sqlsource.Session, p *sqlsource.Plan, emptyWrite string) error
	// BeforeWrite and AfterWrite run around the statements that change rows, which are locked by then.
	BeforeWrite(ctx context.Context, tx *Tx, rows []*MergedRow) error
	AfterWrite(ctx context.Context, tx *Tx, rows []*MergedRow) error
}

// A Domain is the set of values that a column can hold.
type Domain interface {
	value.Domain
	// IsLossless reports whether storing what a value shows always gives the same value.
	IsLossless() bool
	// Alters reports whether the column would pad or trim text that fits it.
	Alters(text string) bool
}

// A Writer writes the rows behind one rule. It implements backend.Writer and backend.QueueWriter.
type Writer struct {
	src *sqlsource.Source
	// form belongs to the plan that was last used.
	form atomic.Pointer[valueSchema]
	// referrers is empty until Prepare has read them.
	referrers atomic.Pointer[Referrers]
}

// NewWriter writes the table that src reads.
func NewWriter(src *sqlsource.Source) *Writer {
	w := &Writer{src: src}
	w.referrers.Store(&Referrers{})
	return w
}

func (w *Writer) formOf(p *sqlsource.Plan) *valueSchema {
	f := w.form.Load()
	if f == nil || f.Plan != p {
		f = newForm(p)
		w.form.Store(f)
	}
	return f
}

// CheckWritable prepares the kinds of statement that Write sends, which is when
// the server checks grants.
func (w *Writer) CheckWritable(ctx context.Context, s *sqlsource.Session) error {
	f := w.formOf(w.src.Plan())
	if f.Table.IsView {
		return sqlsource.RuleError(f.Rule, "write", "%s is a view; name its base table, or set write: aside", f.Table.Name)
	}
	if !f.IsUnique {
		return sqlsource.RuleError(f.Rule, "write", "no unique index lies within (%s), so a key may name several rows; add one, or set write: aside", f.Keys.Columns())
	}
	var inserted, assigned []string
	for _, field := range f.fields {
		if field.settable() {
			inserted, assigned = append(inserted, f.Quote(field.Name)), append(assigned, f.Quote(field.Name)+" = NULL")
		}
	}
	for _, field := range f.keyFields {
		if !field.Generated {
			inserted = append(inserted, f.Quote(field.Name))
		}
	}
	statements := []string{f.SelectWhere(sqlsource.SQL("FALSE")).SQL + " FOR UPDATE"}
	if len(inserted) > 0 {
		statements = append(statements, fmt.Sprintf("INSERT INTO %s (%s) SELECT NULL%s FROM (SELECT 1) one WHERE FALSE",
			f.TableSQL(), strings.Join(inserted, ", "), strings.Repeat(", NULL", len(inserted)-1)))
	}
	if len(assigned) > 0 {
		statements = append(statements, "UPDATE "+f.TableSQL()+" SET "+strings.Join(assigned, ", ")+" WHERE FALSE")
	}
	for _, statement := range statements {
		err := s.Validate(ctx, statement)
		switch failure := s.Classify(err); {
		case failure.Denied:
			return sqlsource.RuleError(f.Rule, "write", "the user in %s needs GRANT INSERT, UPDATE ON %s: %v", s.Options().DSNSetting(), f.TableSQL(), err)
		case err != nil && !failure.ReadOnly: // on a read-only server reads still work, and a failover may follow
			return err
		}
	}
	return f.dialect.CheckWritable(ctx, s, f.Plan, statements[len(statements)-1])
}

func (w *Writer) Check(u backend.Upsert) error {
	_, err := w.formOf(w.src.Plan()).decode(u)
	if err != nil {
		w.src.RefreshSoon()
	}
	return err
}

func (w *Writer) Write(ctx context.Context, budget backend.Budget, upserts []backend.Upsert, mode backend.WriteMode, beforeCommit func() error) (rejected []error, err error) {
	return w.write(ctx, budget, upserts, mode, func(tx *Tx) error {
		if len(tx.changes) == 0 || mode.Whole && len(tx.changes) < len(upserts) {
			return nil
		}
		return tx.commit(ctx, func() error { return tx.applyOrBisect(ctx, tx.changes) }, beforeCommit)
	})
}

// write hands work the decoded upserts. It reads the schema again if one of them does not fit.
func (w *Writer) write(ctx context.Context, budget backend.Budget, upserts []backend.Upsert, mode backend.WriteMode, work func(*Tx) error) (rejected []error, err error) {
	var tx *Tx
	err = w.src.WithPlan(ctx, budget, "write to", func(s *sqlsource.Session, p *sqlsource.Plan) error {
		tx = w.formOf(p).newTx(s, upserts, mode)
		if len(tx.changes) < len(upserts) && w.src.RefreshPlan(ctx, s) != p {
			tx = w.formOf(w.src.Plan()).newTx(s, upserts, mode)
		}
		return work(tx)
	})
	if err != nil {
		return nil, err
	}
	return tx.rejected, nil
}
