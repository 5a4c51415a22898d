package sqlwrite

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"levee/backend"
	"levee/backend/sqlsource"
)

// A QueueDialect is what a Dialect has to add for rules that write behind. Without it, Bind must refuse those.
type QueueDialect interface {
	// PrepareProgress creates the progress table unless it exists, and deletes records older than ProgressDays.
	PrepareProgress(ctx context.Context, s *sqlsource.Session, p *sqlsource.Plan) error
	// PutProgress inserts records into the progress table. Each of pairs is a name and a value.
	PutProgress(table string, pairs []sqlsource.Statement, onConflict OnConflict) sqlsource.Statement
	// Referrers reads the foreign keys that refer to a table.
	Referrers(ctx context.Context, s *sqlsource.Session, table sqlsource.TableName) (Referrers, error)
	// ForeignKeyViolation reports whether err is one. tables has the child and the parent, or is nil if they are unknown.
	ForeignKeyViolation(err error) (tables []string, is bool)
}

func queueDialect(p *sqlsource.Plan) QueueDialect { return p.Dialect.(QueueDialect) }

// Referrers has, for each column's name in lower case, the tables whose foreign keys refer to it.
type Referrers map[string][]string

// errSuperseded rejects the retry of a letter.
var errSuperseded = &backend.ValueError{Problem: "a later write of the key has superseded this one"}

func (w *Writer) Prepare(ctx context.Context, budget backend.Budget) error {
	return w.src.DB().WithSession(ctx, budget, func(s *sqlsource.Session) error {
		p := w.src.Plan()
		if err := queueDialect(p).PrepareProgress(ctx, s, p); err != nil {
			return err
		}
		referrers, err := queueDialect(p).Referrers(ctx, s, p.Table.TableName)
		if err == nil {
			w.referrers.Store(&referrers)
		}
		return err
	})
}

func (w *Writer) Apply(ctx context.Context, budget backend.Budget, writes []backend.QueuedWrite, mustWait backend.MustWait, beforeCommit func() error) (reasons []string, err error) {
	upserts := sqlsource.Map(writes, func(queued backend.QueuedWrite) backend.Upsert { return queued.Upsert })
	_, err = w.write(ctx, budget, upserts, backend.WriteMode{Waits: len(writes) == 1}, func(tx *Tx) error {
		tx.mustWait, tx.referrers = mustWait, *w.referrers.Load()
		return tx.commit(ctx, func() (err error) {
			reasons, err = tx.applyQueued(ctx, writes)
			return err
		}, beforeCommit)
	})
	if err != nil {
		return nil, err
	}
	return reasons, nil
}

// applyQueued applies the writes that are new, and records them. Without the record:
//
//	Redis:  saves a snapshot while SET k old waits
//	Levee:  applies that, and then SET k new
//	Redis:  restarts from the snapshot
//	Levee:  applies SET k old again
func (tx *Tx) applyQueued(ctx context.Context, writes []backend.QueuedWrite) ([]string, error) {
	pr := newProgress(tx.Session, tx.Plan)
	if err := pr.lockWriters(ctx, writes); err != nil {
		return nil, err
	}
	tx.applied = true // undoing a rejected write must keep those locks
	superseded, err := pr.superseded(ctx, writes, tx.lockClause())
	if err != nil {
		return nil, err
	}
	err = tx.applyOrBisect(ctx, slices.DeleteFunc(slices.Clone(tx.changes), func(c change) bool {
		return pr.isProcessed(writes[c.position].Origin) || superseded[c.position]
	}))
	if wait, ok := errors.AsType[waitError](err); ok {
		writes = writes[:wait.position]
	} else if err != nil {
		return nil, err
	}

	reasons, rejected := make([]string, len(writes)), map[string]backend.ID{}
	for i, w := range writes {
		switch {
		case pr.isProcessed(w.Origin):
			reasons[i] = pr.found[rejectedRecord(w.Origin)]
			continue
		case superseded[i]:
			reasons[i] = errSuperseded.Error()
		case tx.rejected[i] != nil:
			reasons[i] = tx.rejected[i].Error()
			if w.ID != nil {
				rejected[w.Key] = w.ID
			}
		}
		pr.note(w, reasons[i], !superseded[i])
	}
	if err := pr.noteRowStates(ctx, rejected); err != nil {
		return nil, err
	}
	return reasons, pr.write(ctx, ReplaceRecord)
}

// lockWriters locks the writers' records, and reads those of the writes. Any other drainer that has
// some of the same writes then waits, and finds them processed.
func (pr *progress) lockWriters(ctx context.Context, writes []backend.QueuedWrite) error {
	var names, rejections []string
	for _, w := range writes {
		pr.changed[writerRecord(w.Origin)] = "0"
		names = append(names, writerRecord(w.Origin), pr.keyRecord(w.Key))
	}
	if err := pr.write(ctx, KeepRecord); err != nil {
		return err
	}
	if err := pr.read(ctx, names); err != nil {
		return err
	}
	for _, w := range writes {
		if pr.isProcessed(w.Origin) {
			rejections = append(rejections, rejectedRecord(w.Origin))
		}
	}
	return pr.read(ctx, rejections)
}

// superseded marks the retries whose letter is no longer its row's last write. It locks their rows.
func (pr *progress) superseded(ctx context.Context, writes []backend.QueuedWrite, lock string) ([]bool, error) {
	var retried []string
	for _, w := range writes {
		if w.RetryOf != (backend.Origin{}) && !pr.isProcessed(w.Origin) {
			retried = append(retried, w.Key)
		}
	}
	changed, err := pr.changedRows(ctx, retried, lock)
	if err != nil {
		return nil, err
	}
	marks := make([]bool, len(writes))
	for i, w := range writes {
		if pr.isProcessed(w.Origin) {
			continue
		}
		if w.RetryOf != (backend.Origin{}) {
			marks[i] = changed[w.Key] || !pr.isLast(backend.DeadLetter{Key: w.Key, Origin: w.RetryOf})
		}
		changed[w.Key] = changed[w.Key] || !marks[i]
	}
	return marks, nil
}

// note records that w is processed, and rejected if there is a reason. If isLatest
// is set, w supersedes the letters of its key.
func (pr *progress) note(w backend.QueuedWrite, reason string, isLatest bool) {
	writer := writerRecord(w.Origin)
	pr.changed[writer] = strconv.FormatUint(max(w.Origin.Number, number(pr.changed[writer])), 10)
	if reason != "" {
		pr.changed[rejectedRecord(w.Origin)] = reason
	}
	key := pr.keyRecord(w.Key)
	if hasLetter := reason != "" || pr.found[key] != "" || pr.changed[key] != ""; hasLetter && isLatest {
		pr.changed[key] = w.Origin.String()
	}
}

// A waitError says that a foreign key ties the write at a position to an earlier write in another
// rule's queue. It has to wait, with all that follow.
type waitError struct{ position int }

func (waitError) Error() string { return "the write has to wait for another rule's" }

// delaysRejected reports whether a write that failed for cause has to wait, instead of being rejected.
func (tx *Tx) delaysRejected(position int, cause error) bool {
	if tx.mustWait == nil {
		return false
	}
	tables, isViolation := queueDialect(tx.Plan).ForeignKeyViolation(cause)
	return (isViolation && tx.mustWait(position, tables)) || errors.Is(cause, waitError{position})
}

// delaysChange reports whether a write that changes a column has to wait. The server
// would accept it, and then refuse an earlier write that refers to the old value.
func (tx *Tx) delaysChange(position int, column string) bool {
	tables := tx.referrers[strings.ToLower(column)]
	return tables != nil && tx.mustWait(position, tables)
}
