package fake

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	"levee/backend"
)

const (
	// A Write begins, locks its rows, changes them and commits.
	writeStatements = 4
	// An Apply also locks, reads and writes its record.
	settleStatements = writeStatements + 3
)

var (
	_ backend.Writer      = (*tableSource)(nil)
	_ backend.QueueWriter = (*tableSource)(nil)
)

func (s *tableSource) Check(u backend.Upsert) error {
	_, err := s.decode(u)
	return err
}

// decode takes a value out of its envelope.
func (s *tableSource) decode(u backend.Upsert) (string, error) {
	if u.ID == nil {
		return "", &backend.ValueError{Problem: "no row can have this key"}
	}
	value := string(u.Value)
	if name := s.rule.Value.Envelope.Data; name != "" {
		var envelope map[string]json.RawMessage
		if err := json.Unmarshal(u.Value, &envelope); err != nil || envelope[name] == nil {
			return "", &backend.ValueError{Problem: "the value has no member " + name}
		}
		value = string(envelope[name])
	}
	if check := s.table.schema.Check; check != nil {
		return value, asValueError(check(u.ID, value))
	}
	return value, nil
}

func asValueError(err error) error {
	if err == nil {
		return nil
	}
	return &backend.ValueError{Problem: err.Error()}
}

// upsert changes a row, or returns why the value is rejected.
func (s *tableSource) upsert(ctx context.Context, tx *Tx, u backend.Upsert) (cause, err error) {
	value, cause := s.decode(u)
	if constraint := s.table.schema.Constraint; cause == nil && constraint != nil {
		cause = constraint(u.ID, value)
	}
	if cause != nil {
		return cause, nil
	}
	return nil, tx.change(ctx, s.table, tableRow{id: u.ID, value: []byte(value)}, false)
}

// commit runs alongside in the step that makes the changes visible.
func (s *tableSource) commit(ctx context.Context, tx *Tx, beforeCommit func() error, alongside func()) error {
	if err := beforeCommit(); err != nil {
		return err
	}
	return s.db.run(ctx, "Commit", func() error {
		s.db.locked(func() {
			alongside()
			tx.commit()
		})
		return nil
	})
}

func (s *tableSource) Write(ctx context.Context, budget backend.Budget, upserts []backend.Upsert, mode backend.WriteMode, beforeCommit func() error) ([]error, error) {
	checkCount("Write", len(upserts), backend.MaxWrite)
	rejected := make([]error, len(upserts))
	err := s.db.call(ctx, budget, "Write", writeStatements, func() error {
		tx := s.db.Begin()
		tx.noWait = !mode.Waits
		defer tx.Rollback()
		for i, u := range upserts {
			cause, err := s.upsert(ctx, tx, u)
			rejected[i] = asValueError(cause)
			if err != nil || (mode.Whole && cause != nil) {
				return err
			}
		}
		if len(tx.changes) == 0 {
			return nil
		}
		return s.commit(ctx, tx, beforeCommit, func() {})
	})
	if err != nil {
		return nil, err
	}
	return rejected, nil
}

// A writeLedger is the record of one rule's settled writes. The database's mutex guards it.
type writeLedger struct {
	// locks has no rows. Its IDs are the writers whose records are locked.
	locks *Table
	// settled has each writer's last number, and reasons why writes were rejected.
	settled map[string]uint64
	reasons map[backend.Origin]string
	// lastWrites has the last write of each key that has had a letter.
	lastWrites map[string]backend.Origin
}

func (l *writeLedger) clone() *writeLedger {
	return &writeLedger{l.locks, maps.Clone(l.settled), maps.Clone(l.reasons), maps.Clone(l.lastWrites)}
}

func (l *writeLedger) isLast(letter backend.DeadLetter) bool {
	last, found := l.lastWrites[letter.Key]
	return last == letter.Origin || (!found && !letter.Tracked())
}

func (l *writeLedger) isSuperseded(w backend.QueuedWrite) bool {
	return w.RetryOf != backend.Origin{} && !l.isLast(backend.DeadLetter{Key: w.Key, Origin: w.RetryOf})
}

func (l *writeLedger) isSettled(w backend.QueuedWrite) bool {
	return w.Origin.Number <= l.settled[w.Origin.Writer]
}

func (l *writeLedger) note(w backend.QueuedWrite, reason string) {
	if l.isSettled(w) {
		return
	}
	if _, hasLetter := l.lastWrites[w.Key]; (hasLetter || reason != "") && !l.isSuperseded(w) {
		l.lastWrites[w.Key] = w.Origin
	}
	l.settled[w.Origin.Writer] = w.Origin.Number
	if reason != "" {
		l.reasons[w.Origin] = reason
	}
}

// DropLedgers drops the record of settled writes, so that each rule needs Prepare again.
func (db *Database) DropLedgers() { db.locked(func() { clear(db.ledgers) }) }

func (s *tableSource) Prepare(ctx context.Context, budget backend.Budget) error {
	return s.db.query(ctx, budget, "Prepare", 1, func() {
		if s.db.ledgers[s.rule.Name] == nil {
			locks := &Table{db: s.db, schema: Schema{Keys: []backend.KeyColumn{TextKey("writer")}}, uncommitted: map[string]*uncommittedRow{}}
			s.db.ledgers[s.rule.Name] = &writeLedger{locks, map[string]uint64{}, map[backend.Origin]string{}, map[string]backend.Origin{}}
		}
	})
}

// withLedger is Database.call for work that needs the rule's record.
func (s *tableSource) withLedger(ctx context.Context, budget backend.Budget, method string, n int, work func(*writeLedger) error) error {
	return s.db.call(ctx, budget, method, n, func() error {
		var ledger *writeLedger
		s.db.locked(func() { ledger = s.db.ledgers[s.rule.Name] })
		if ledger == nil {
			return fmt.Errorf("%w: the record of settled writes has not been prepared", backend.ErrStatement)
		}
		return work(ledger)
	})
}

func (s *tableSource) Apply(ctx context.Context, budget backend.Budget, writes []backend.QueuedWrite, mustWait backend.MustWait, beforeCommit func() error) ([]string, error) {
	checkCount("Apply", len(writes), backend.MaxWrite)
	var reasons []string
	err := s.withLedger(ctx, budget, "Apply", settleStatements, func(ledger *writeLedger) (err error) {
		tx := s.db.Begin()
		tx.noWait = len(writes) > 1
		defer tx.Rollback()
		for _, w := range writes {
			if _, err := tx.lock(ctx, ledger.locks, backend.ID{w.Origin.Writer}); err != nil {
				return err
			}
		}
		var draft *writeLedger
		s.db.locked(func() { draft = ledger.clone() })
		reasons, err = s.settle(ctx, tx, draft, writes, mustWait)
		if err != nil {
			return err
		}
		return s.commit(ctx, tx, beforeCommit, func() {
			for i, reason := range reasons {
				ledger.note(writes[i], reason)
			}
		})
	})
	if err != nil {
		return nil, err
	}
	return reasons, nil
}

// settle applies the writes that are new, up to the first that has to wait.
func (s *tableSource) settle(ctx context.Context, tx *Tx, draft *writeLedger, writes []backend.QueuedWrite, mustWait backend.MustWait) (reasons []string, err error) {
	for i, w := range writes {
		var reason string
		switch {
		case draft.isSettled(w):
			reason = draft.reasons[w.Origin]
		case draft.isSuperseded(w):
			reason = "a later write of the key has superseded this one"
		default:
			cause, err := s.upsert(ctx, tx, w.Upsert)
			if err != nil {
				return nil, err
			}
			if missing, ok := errors.AsType[ForeignKeyError](cause); ok && mustWait(i, missing.Tables) {
				return reasons, nil
			}
			if cause != nil {
				reason = cause.Error()
			}
		}
		draft.note(w, reason)
		reasons = append(reasons, reason)
	}
	return reasons, nil
}

func (s *tableSource) Track(ctx context.Context, budget backend.Budget, letters []backend.DeadLetter) error {
	return s.withLedger(ctx, budget, "Track", 1, func(ledger *writeLedger) error {
		s.db.locked(func() {
			for _, letter := range letters {
				if ledger.lastWrites[letter.Key].Number == 0 {
					ledger.lastWrites[letter.Key] = letter.Origin
				}
			}
		})
		return nil
	})
}

func (s *tableSource) Retryable(ctx context.Context, budget backend.Budget, letters []backend.DeadLetter) ([]bool, error) {
	retryable := make([]bool, len(letters))
	err := s.withLedger(ctx, budget, "Retryable", 1, func(ledger *writeLedger) error {
		s.db.locked(func() {
			for i, letter := range letters {
				retryable[i] = ledger.isLast(letter)
			}
		})
		return nil
	})
	if err != nil {
		return nil, err
	}
	return retryable, nil
}
