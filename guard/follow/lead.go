package follow

import (
	"context"
	"slices"
	"time"

	"levee/backend"
	"levee/config"
)

// leadTime is how long a dead leader keeps the others waiting.
const leadTime = 2 * time.Second

// A lead is the right to invalidate the keys of a Follower's rules in one Redis database. It
// belongs to the Follower's goroutine.
//
// The saved position never passes a change that is not dealt with, so whoever takes
// over starts there, though its own stream is further on:
//
//	A: leads, dies
//	B: reads a change, and leaves it to A
//	B: takes over at its own position, and the old row stays
type lead struct {
	opts  *Options
	id    backend.LeadID
	rules []*invalidator

	isMine bool
	// failedAt is where Redis last refused a delete or a claim, until that is made up for.
	failedAt backend.Position
	// saved is the progress that Redis last held, and lastKnown the last of that which
	// was not empty. So a FLUSHALL does not pass for a first start.
	saved, lastKnown string
}

func (l *lead) isStuck() bool { return l.failedAt != nil }

func (l *lead) hasRepeated(at backend.Position) bool {
	return !at.SameLog(l.failedAt) || !at.Before(l.failedAt)
}

// identify follows the opening of a stream. Instances share a lead only if all their rules watch the same.
func (l *lead) identify() {
	var ids []string
	for _, v := range l.rules {
		ids = append(ids, v.id)
	}
	slices.Sort(ids)
	if digest := config.Digest(ids...); digest != l.id.Rules {
		l.id.Rules, l.isMine, l.saved, l.lastKnown = digest, false, "", ""
	}
}

// noteFailures gives up the progress since the last claim if any rule's deletes have failed.
func (l *lead) noteFailures() {
	for _, v := range l.rules {
		if v.failedAt != nil {
			l.isMine, l.failedAt, v.failedAt = false, v.failedAt, nil
		}
	}
}

// claim takes or keeps the lead, with every change before at dealt with. If it has just taken
// that over, it returns the position from which this instance has to invalidate, and otherwise nil.
func (l *lead) claim(ctx context.Context, at backend.Position) backend.Position {
	l.noteFailures()
	mine := l.progress(at)
	record, err := l.save(ctx, leadTime, mine)
	if err != nil {
		l.rules[0].rule.Report("cannot follow the binlog into Redis", err)
		l.isMine, l.failedAt = false, at
		return nil
	}
	continues := l.isMine && record.Saved == mine
	if l.isStuck() && (!record.Leads || (continues && l.hasRepeated(at))) {
		l.failedAt = nil
	}
	l.isMine, l.saved = record.Leads, record.Saved
	if record.Saved != "" {
		l.lastKnown = record.Saved
	}
	l.shareProgress()
	if !l.isMine {
		return nil
	}
	for _, v := range l.rules {
		v.sweepIfDue()
	}
	if continues {
		return nil
	}
	return l.takeOver(ctx, at, record.Others)
}

// shareProgress tells the strong rules that wait for the leader how far that has come.
func (l *lead) shareProgress() {
	if !slices.ContainsFunc(l.rules, (*invalidator).awaitsLeader) {
		return
	}
	p, err := decodeProgress(l.opts.Source, l.saved)
	for _, v := range l.rules {
		if err == nil && v.awaitsLeader() {
			v.learnFrom(p)
		}
	}
}

// takeOver returns where the last leaders left off. Without progress of its own, each rule goes on
// from that of any other lead which has had it. If the log cannot show what has changed since, the
// rule is swept.
func (l *lead) takeOver(ctx context.Context, at backend.Position, others []string) backend.Position {
	if l.lastKnown != "" {
		others = []string{l.lastKnown}
	}
	known := l.usable(ctx, at, others)
	var from backend.Position
	for _, v := range l.rules {
		i := slices.IndexFunc(known, func(p progress) bool { return slices.Contains(p.Rules, v.id) })
		if i < 0 {
			v.rule.Sweeper.Request("there is no saved position in the binlog, as at a first start")
			continue
		}
		if slices.Contains(known[i].Unswept, v.id) {
			v.rule.Sweeper.Request("the last leader may have left a sweep undone")
		}
		if from == nil || known[i].Position.Before(from) {
			from = known[i].Position
		}
	}
	if from == nil {
		from = at
	}
	if l.lastKnown == "" {
		l.lastKnown = l.progress(from)
	}
	return from
}

// usable returns the saved progress from which the log goes on, the latest first.
func (l *lead) usable(ctx context.Context, at backend.Position, saved []string) (all []progress) {
	for _, text := range saved {
		p, err := decodeProgress(l.opts.Source, text)
		if err != nil || !p.Position.SameLog(at) {
			continue
		}
		if at.Before(p.Position) {
			// The log has been reset, unless this stream is behind the last leader's.
			if end, err := End(ctx, l.opts.Source, l.opts.Budget); err != nil || end.Before(p.Position) {
				continue
			}
		}
		place := slices.IndexFunc(all, func(other progress) bool { return other.Position.Before(p.Position) })
		if place < 0 {
			place = len(all)
		}
		all = slices.Insert(all, place, p)
	}
	return all
}

// resign lets another instance take over at once. at is nil after a gap.
func (l *lead) resign(at backend.Position) {
	l.noteFailures()
	l.isMine = l.isMine && at != nil
	if l.id.Rules != "" {
		// Save even without the lead: Redis may have granted a claim whose reply has not come.
		_, _ = l.save(context.Background(), 0, l.progress(at))
	}
}

// progress returns what to save, which is nothing without the lead.
func (l *lead) progress(at backend.Position) string {
	if !l.isMine {
		return ""
	}
	p := progress{Position: at}
	for _, v := range l.rules {
		p.Rules = append(p.Rules, v.id)
		if v.rule.Sweeper.IsOwed() {
			p.Unswept = append(p.Unswept, v.id)
		}
	}
	return p.encode()
}

func (l *lead) save(ctx context.Context, ttl time.Duration, progress string) (backend.LeadRecord, error) {
	ctx, cancel := context.WithTimeout(ctx, min(l.opts.CacheTimeout, leadTime/2))
	defer cancel()
	return l.opts.Elector.Lead(ctx, l.id, ttl, l.saved, progress)
}
