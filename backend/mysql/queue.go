package mysql

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"levee/backend"
)

var _ backend.QueueWriter = (*source)(nil)

// errSuperseded rejects the retry of a letter.
var errSuperseded = &backend.ValueError{Problem: "a later write of the key has superseded this one"}

func (src *source) Prepare(ctx context.Context, budget backend.Budget) error {
	return src.db.withSession(ctx, budget, func(s *session) error {
		p := src.plan.Load()
		if err := p.createProgress(ctx, s); err != nil {
			return err
		}
		referrers, err := p.table.readReferrers(ctx, s)
		if err != nil {
			return err
		}
		src.referrers.Store(&referrers)
		return p.progress().prune(ctx, s)
	})
}

func (src *source) Settle(ctx context.Context, budget backend.Budget, writes []backend.QueuedWrite, mustWait backend.MustWait, beforeCommit func() error) (reasons []string, err error) {
	upserts := make([]backend.Upsert, len(writes))
	for i, w := range writes {
		upserts[i] = w.Upsert
	}
	order := &order{mustWait: mustWait}
	if referrers := src.referrers.Load(); referrers != nil {
		order.referrers = *referrers
	}
	err = src.withPlan(ctx, budget, "write to", func(s *session, p *plan) error {
		p, changes, misfits := src.decodeAll(ctx, s, p, upserts)
		return transact(ctx, s, p, func(tx *transaction) (err error) {
			tx.rejected, tx.order = slices.Clone(misfits), order
			reasons, err = tx.settle(ctx, writes, changes)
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

// settle applies the writes that are new, and records them. Without the record:
//
//	Redis:  saves a snapshot while SET k old waits
//	Levee:  applies that, and then SET k new
//	Redis:  restarts from the snapshot
//	Levee:  applies SET k old again
func (tx *transaction) settle(ctx context.Context, writes []backend.QueuedWrite, changes []change) ([]string, error) {
	l, err := tx.openLedger(ctx, writes)
	if err != nil {
		return nil, err
	}
	superseded := l.superseded(writes)
	changes = slices.DeleteFunc(slices.Clone(changes), func(c change) bool {
		return l.isSettled(writes[c.position].Origin) || superseded[c.position]
	})
	if len(changes) > 0 {
		err = tx.isolate(ctx, changes)
	}
	if wait, ok := errors.AsType[waitError](err); ok {
		writes = writes[:wait.position]
	} else if err != nil {
		return nil, err
	}

	reasons := make([]string, len(writes))
	for i, w := range writes {
		switch {
		case l.isSettled(w.Origin):
			reasons[i] = l.found[rejectedRecord(w.Origin)]
			continue
		case superseded[i]:
			reasons[i] = errSuperseded.Error()
		case tx.rejected[i] != nil:
			reasons[i] = tx.rejected[i].Error()
		}
		l.note(w, reasons[i], !superseded[i])
	}
	return reasons, tx.progress().put(ctx, tx.session, l.changed, replaceRecord)
}

// openLedger locks the writers' records, so that whoever else has any of these
// writes waits, and then finds them settled.
func (tx *transaction) openLedger(ctx context.Context, writes []backend.QueuedWrite) (*ledger, error) {
	writers := map[string]string{}
	var names []string
	for _, w := range writes {
		writers[writerRecord(w.Origin)] = "0"
		names = append(names, writerRecord(w.Origin), tx.keyRecord(w.Key))
	}
	if err := tx.progress().put(ctx, tx.session, writers, keepRecord); err != nil {
		return nil, err
	}
	tx.applied = true // undoing a rejected write must keep those locks
	found, err := tx.progress().get(ctx, tx.session, names)
	if err != nil {
		return nil, err
	}
	l := &ledger{keyRecord: tx.keyRecord, found: found, changed: map[string]string{}}

	names = nil
	for _, w := range writes {
		if l.isSettled(w.Origin) {
			names = append(names, rejectedRecord(w.Origin))
		}
	}
	rejections, err := tx.progress().get(ctx, tx.session, names)
	for name, reason := range rejections {
		l.found[name] = reason
	}
	return l, err
}

// A ledger is the part of the progress table that one transaction needs.
type ledger struct {
	keyRecord func(key string) string
	// found has the records as they were, and changed those to be written.
	found, changed map[string]string
}

func (l *ledger) isSettled(o backend.Origin) bool {
	return o.Number <= number(l.found[writerRecord(o)])
}

func number(record string) uint64 {
	n, _ := strconv.ParseUint(record, 10, 64) // 0 if there is no record
	return n
}

// superseded marks the retries whose letter is no longer its key's last write.
func (l *ledger) superseded(writes []backend.QueuedWrite) []bool {
	marks, written := make([]bool, len(writes)), map[string]bool{}
	for i, w := range writes {
		if l.isSettled(w.Origin) {
			continue
		}
		if w.Retries != (backend.Origin{}) {
			letter := backend.Letter{Key: w.Key, Origin: w.Retries}
			marks[i] = written[w.Key] || !isLast(letter, l.found[l.keyRecord(w.Key)])
		}
		written[w.Key] = written[w.Key] || !marks[i]
	}
	return marks
}

// isLast reports whether a key's record shows no write after letter. Nothing is
// settled while a letter waits to be tracked, so such a letter needs no record.
func isLast(letter backend.Letter, keyRecord string) bool {
	return keyRecord == letter.Origin.String() || keyRecord == "" && !letter.Tracked()
}

// note records that w is settled, and rejected if there is a reason. If isLatest
// is set, it supersedes the letters of its key.
func (l *ledger) note(w backend.QueuedWrite, reason string, isLatest bool) {
	writer := writerRecord(w.Origin)
	l.changed[writer] = strconv.FormatUint(max(w.Origin.Number, number(l.changed[writer])), 10)
	if reason != "" {
		l.changed[rejectedRecord(w.Origin)] = reason
	}
	key := l.keyRecord(w.Key)
	if hasLetter := reason != "" || l.found[key] != "" || l.changed[key] != ""; hasLetter && isLatest {
		l.changed[key] = w.Origin.String()
	}
}

func (src *source) Track(ctx context.Context, budget backend.Budget, letters []backend.Letter) error {
	return src.withPlan(ctx, budget, "track the dead letters of", func(s *session, p *plan) error {
		records := map[string]string{}
		for _, letter := range letters {
			records[p.keyRecord(letter.Key)] = letter.Origin.String()
		}
		return p.progress().put(ctx, s, records, replaceUntracked)
	})
}

func (src *source) Retryable(ctx context.Context, budget backend.Budget, letters []backend.Letter) ([]bool, error) {
	retryable := make([]bool, len(letters))
	err := src.withPlan(ctx, budget, "look for later writes to", func(s *session, p *plan) error {
		names := make([]string, len(letters))
		for i, letter := range letters {
			names[i] = p.keyRecord(letter.Key)
		}
		records, err := p.progress().get(ctx, s, names)
		for i, letter := range letters {
			retryable[i] = isLast(letter, records[names[i]])
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return retryable, nil
}
