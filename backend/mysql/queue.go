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

func (src *source) Apply(ctx context.Context, budget backend.Budget, writes []backend.QueuedWrite, mustWait backend.MustWait, beforeCommit func() error) (reasons []string, err error) {
	upserts := make([]backend.Upsert, len(writes))
	for i, w := range writes {
		upserts[i] = w.Upsert
	}
	order := &order{mustWait: mustWait}
	if referrers := src.referrers.Load(); referrers != nil {
		order.referrers = *referrers
	}
	err = src.withPlan(ctx, budget, "write to", func(s *session, p *plan) error {
		p, changes, invalid := src.decodeAll(ctx, s, p, upserts)
		return transact(ctx, s, p, len(writes) == 1, func(tx *transaction) (err error) {
			tx.rejected, tx.order = slices.Clone(invalid), order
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
	records, err := tx.lockProgress(ctx, writes)
	if err != nil {
		return nil, err
	}
	changedRows, err := tx.changedRows(ctx, tx.session, records.retriedKeys(writes), tx.writeLock())
	if err != nil {
		return nil, err
	}
	superseded := records.superseded(writes, changedRows)
	changes = slices.DeleteFunc(slices.Clone(changes), func(c change) bool {
		return records.isSettled(writes[c.position].Origin) || superseded[c.position]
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
		case records.isSettled(w.Origin):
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
	if err := tx.markRows(ctx, rejected, records.changed); err != nil {
		return nil, err
	}
	return reasons, tx.progress().put(ctx, tx.session, records.changed, replaceRecord)
}

// lockProgress locks the writers' records, so that whoever else has any of these
// writes waits, and then finds them settled.
func (tx *transaction) lockProgress(ctx context.Context, writes []backend.QueuedWrite) (*progressRecords, error) {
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
	records := &progressRecords{keyRecord: tx.keyRecord, found: found, changed: map[string]string{}}

	names = nil
	for _, w := range writes {
		if records.isSettled(w.Origin) {
			names = append(names, rejectedRecord(w.Origin))
		}
	}
	rejections, err := tx.progress().get(ctx, tx.session, names)
	for name, reason := range rejections {
		records.found[name] = reason
	}
	return records, err
}

// progressRecords is the part of the progress table that one transaction needs.
type progressRecords struct {
	keyRecord func(key string) string
	// found has the records as they were, and changed those to be written.
	found, changed map[string]string
}

func (records *progressRecords) isSettled(o backend.Origin) bool {
	return o.Number <= number(records.found[writerRecord(o)])
}

func number(record string) uint64 {
	n, _ := strconv.ParseUint(record, 10, 64) // 0 if there is no record
	return n
}

func (records *progressRecords) retriedKeys(writes []backend.QueuedWrite) (keys []string) {
	for _, w := range writes {
		if w.Retries != (backend.Origin{}) && !records.isSettled(w.Origin) {
			keys = append(keys, w.Key)
		}
	}
	return keys
}

// superseded marks the retries whose letter is no longer its row's last write.
func (records *progressRecords) superseded(writes []backend.QueuedWrite, changedRows map[string]bool) []bool {
	marks, written := make([]bool, len(writes)), map[string]bool{}
	for i, w := range writes {
		if records.isSettled(w.Origin) {
			continue
		}
		if w.Retries != (backend.Origin{}) {
			letter := backend.Letter{Key: w.Key, Origin: w.Retries}
			marks[i] = written[w.Key] || changedRows[w.Key] || !isLast(letter, records.found[records.keyRecord(w.Key)])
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
		keys, names := make([]string, len(letters)), make([]string, len(letters))
		for i, letter := range letters {
			keys[i], names[i] = letter.Key, p.keyRecord(letter.Key)
		}
		records, err := p.progress().get(ctx, s, names)
		if err != nil {
			return err
		}
		changedRows, err := p.changedRows(ctx, s, keys, "")
		for i, letter := range letters {
			retryable[i] = isLast(letter, records[names[i]]) && !changedRows[letter.Key]
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return retryable, nil
}
