package sqlwrite

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"levee/backend"
	"levee/backend/sqlsource"
)

// A QueueDialect is what a Dialect has to add for rules that write behind.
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

// A Queue is a Writer that also applies queued writes. It implements backend.QueueWriter.
type Queue struct {
	*Writer
	// referrers is empty until Prepare has read them.
	referrers atomic.Pointer[Referrers]
}

// NewQueue writes the table that src reads.
func NewQueue(src *sqlsource.Source) *Queue {
	q := &Queue{Writer: NewWriter(src)}
	q.referrers.Store(&Referrers{})
	return q
}

// errSuperseded rejects the retry of a letter.
var errSuperseded = &backend.ValueError{Problem: "a later write of the key has superseded this one"}

func (q *Queue) Prepare(ctx context.Context, budget backend.Budget) error {
	return q.src.DB().WithSession(ctx, budget, func(s *sqlsource.Session) error {
		p := q.src.Plan()
		if err := queueDialect(p).PrepareProgress(ctx, s, p); err != nil {
			return err
		}
		referrers, err := queueDialect(p).Referrers(ctx, s, p.Table.TableName)
		if err == nil {
			q.referrers.Store(&referrers)
		}
		return err
	})
}

func (q *Queue) Apply(ctx context.Context, budget backend.Budget, writes []backend.QueuedWrite, mustWait backend.MustWait, beforeCommit func() error) (reasons []string, err error) {
	upserts := sqlsource.Map(writes, func(w backend.QueuedWrite) backend.Upsert { return w.Upsert })
	err = q.src.WithPlan(ctx, budget, "write to", func(s *sqlsource.Session, p *sqlsource.Plan) error {
		f, changes, invalid := q.decodeAll(ctx, s, p, upserts)
		return f.transact(ctx, s, backend.WriteMode{Waits: len(writes) == 1}, func(tx *Tx) (err error) {
			tx.rejected, tx.order = slices.Clone(invalid), &queueOrder{queueDialect(p), mustWait, *q.referrers.Load()}
			reasons, err = tx.applyQueued(ctx, writes, changes)
			if err != nil {
				return err
			}
			return beforeCommit()
		})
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
func (tx *Tx) applyQueued(ctx context.Context, writes []backend.QueuedWrite, changes []change) ([]string, error) {
	records, err := tx.lockProgress(ctx, writes)
	if err != nil {
		return nil, err
	}
	superseded, err := records.superseded(ctx, writes, tx.lockClause())
	if err != nil {
		return nil, err
	}
	changes = slices.DeleteFunc(slices.Clone(changes), func(c change) bool {
		return records.isProcessed(writes[c.position].Origin) || superseded[c.position]
	})
	if len(changes) > 0 {
		err = tx.applyOrBisect(ctx, changes)
	}
	if wait, ok := errors.AsType[waitError](err); ok {
		writes = writes[:wait.position]
	} else if err != nil {
		return nil, err
	}

	reasons, rejected := make([]string, len(writes)), map[string]backend.ID{}
	for i, w := range writes {
		switch {
		case records.isProcessed(w.Origin):
			reasons[i] = records.found[rejectedRecord(w.Origin)]
			continue
		case superseded[i]:
			reasons[i] = errSuperseded.Error()
		case tx.rejected[i] != nil:
			reasons[i] = tx.rejected[i].Error()
			if w.ID != nil {
				rejected[w.Key] = w.ID
			}
		}
		records.note(w, reasons[i], !superseded[i])
	}
	if err := records.addRowStates(ctx, rejected, records.changed); err != nil {
		return nil, err
	}
	return reasons, records.put(ctx, records.changed, ReplaceRecord)
}

// lockProgress locks the writers' records. Any other drainer that has some of the same
// writes then waits, and finds them processed.
func (tx *Tx) lockProgress(ctx context.Context, writes []backend.QueuedWrite) (_ *progressRecords, err error) {
	records := &progressRecords{progressTable: progressTable{tx.Plan, tx.Session}, changed: map[string]string{}}
	writers := map[string]string{}
	var names []string
	for _, w := range writes {
		writers[writerRecord(w.Origin)] = "0"
		names = append(names, writerRecord(w.Origin), records.keyRecord(w.Key))
	}
	if err := records.put(ctx, writers, KeepRecord); err != nil {
		return nil, err
	}
	tx.applied = true // undoing a rejected write must keep those locks
	records.found, err = records.get(ctx, names)
	if err != nil {
		return nil, err
	}

	names = nil
	for _, w := range writes {
		if records.isProcessed(w.Origin) {
			names = append(names, rejectedRecord(w.Origin))
		}
	}
	rejections, err := records.get(ctx, names)
	maps.Copy(records.found, rejections)
	return records, err
}

// progressRecords is the part of the progress table that one transaction needs.
type progressRecords struct {
	progressTable
	// found has the records as they were, and changed those to be written.
	found, changed map[string]string
}

func (records *progressRecords) isProcessed(o backend.Origin) bool {
	return o.Number <= number(records.found[writerRecord(o)])
}

func number(record string) uint64 {
	n, _ := strconv.ParseUint(record, 10, 64) // 0 if there is no record
	return n
}

// superseded marks the retries whose letter is no longer its row's last write. It locks their rows.
func (records *progressRecords) superseded(ctx context.Context, writes []backend.QueuedWrite, lock string) ([]bool, error) {
	var retried []string
	for _, w := range writes {
		if w.Retries != (backend.Origin{}) && !records.isProcessed(w.Origin) {
			retried = append(retried, w.Key)
		}
	}
	changed, err := records.changedRows(ctx, retried, lock)
	if err != nil {
		return nil, err
	}
	marks := make([]bool, len(writes))
	for i, w := range writes {
		if records.isProcessed(w.Origin) {
			continue
		}
		if w.Retries != (backend.Origin{}) {
			marks[i] = changed[w.Key] || !isLast(backend.Letter{Key: w.Key, Origin: w.Retries}, records.found[records.keyRecord(w.Key)])
		}
		changed[w.Key] = changed[w.Key] || !marks[i]
	}
	return marks, nil
}

// note records that w is processed, and rejected if there is a reason. If isLatest
// is set, w supersedes the letters of its key.
func (records *progressRecords) note(w backend.QueuedWrite, reason string, isLatest bool) {
	writer := writerRecord(w.Origin)
	records.changed[writer] = strconv.FormatUint(max(w.Origin.Number, number(records.changed[writer])), 10)
	if reason != "" {
		records.changed[rejectedRecord(w.Origin)] = reason
	}
	key := records.keyRecord(w.Key)
	if hasLetter := reason != "" || records.found[key] != "" || records.changed[key] != ""; hasLetter && isLatest {
		records.changed[key] = w.Origin.String()
	}
}

// A queueOrder delays a queued write that a foreign key ties to an earlier write in another
// rule's queue. A nil queueOrder delays none.
type queueOrder struct {
	dialect   QueueDialect
	mustWait  backend.MustWait
	referrers Referrers
}

// A waitError says that the write at a position has to wait, with all that follow.
type waitError struct{ position int }

func (waitError) Error() string { return "the write has to wait for another rule's" }

// errTooEarly means that some changes cannot be applied together, because one has to wait.
var errTooEarly = errors.New("a column that foreign keys refer to would change too early")

// delaysRejected reports whether a write that failed for cause has to wait, instead of being rejected.
func (o *queueOrder) delaysRejected(position int, cause error) bool {
	if o == nil {
		return false
	}
	if tables, is := o.dialect.ForeignKeyViolation(cause); is {
		return o.mustWait(position, tables)
	}
	return errors.Is(cause, errTooEarly)
}

// delaysChange reports whether a write that changes a column has to wait. The server
// would accept it, and then refuse an earlier write that refers to the old value.
func (o *queueOrder) delaysChange(position int, column string) bool {
	if o == nil {
		return false
	}
	tables := o.referrers[strings.ToLower(column)]
	return tables != nil && o.mustWait(position, tables)
}
