package follow

import (
	"context"
	"time"

	"levee/backend"
	"levee/guard/budget"
)

const (
	// leadTime is how long a dead leader keeps the others waiting.
	leadTime = 2 * time.Second
	// maxInvalidations is how many keys wait before they are deleted together.
	maxInvalidations = 1024
)

// A leader invalidates one rule's keys, while this instance has the lead. It belongs
// to the Follower's goroutine.
//
// The saved position never passes a change that is not dealt with, so whoever takes
// over starts there, though its own stream is further on:
//
//	A: leads, dies
//	B: reads a change, and leaves it to A
//	B: takes over at its own position, and the old row stays
type leader struct {
	rule         Rule
	cache        Cache
	cacheTimeout time.Duration
	source       backend.Log
	budget       *budget.Account

	leads bool
	// changed has the keys that are still to be deleted.
	changed []string
	// missedLog is set if the server has run without a log since the last claim.
	missedLog bool
	// saved is the progress that Redis last held, and lastKnown the last of that which
	// was not empty. So a FLUSHALL does not pass for a first start.
	saved, lastKnown string
}

func (l *leader) note(change backend.Change) {
	if !l.leads {
		return
	}
	if change.Unmapped != "" {
		l.requestSweep(change.Unmapped)
	}
	for _, id := range change.IDs {
		l.changed = append(l.changed, l.rule.Key(id))
	}
}

func (l *leader) requestSweep(reason string) {
	if l.leads {
		l.rule.Sweeper.Request(reason)
	}
}

// invalidate deletes the changed keys. If that fails, the lead is given up, and with
// it the progress since the last claim.
func (l *leader) invalidate(ctx context.Context) {
	keys := l.changed
	if len(keys) == 0 {
		return
	}
	l.changed = keys[:0]
	ctx, cancel := context.WithTimeout(ctx, leadTime)
	defer cancel()
	if err := l.cache.Invalidate(ctx, l.rule.Config.DB, keys); err != nil {
		l.rule.Report("cannot invalidate changed rows; trying again", err)
		l.leads = false
		return
	}
	l.rule.Invalidations.Add(float64(len(keys)))
	l.rule.Invalidated(keys)
}

// claim takes or keeps the lead, with every change before at noted. It returns the
// position from which this instance has to invalidate.
func (l *leader) claim(ctx context.Context, at backend.Position) backend.Position {
	l.invalidate(ctx)
	mine := l.progress(at)
	leads, saved, err := l.save(ctx, leadTime, mine)
	if err != nil {
		l.rule.Report("cannot follow the binlog into Redis", err)
		l.leads = false
		return at
	}
	continues := l.leads && saved == mine
	l.leads, l.saved = leads, saved
	if saved != "" {
		l.lastKnown = saved
	}
	if !leads {
		return at
	}
	if l.missedLog && l.lastKnown != "" {
		l.requestSweep("the server has run without a binlog")
	}
	l.missedLog = false
	if continues {
		return at
	}
	return l.takeOver(ctx, at)
}

// takeOver returns where the last leader left off. If the log cannot show what has
// changed since, it asks for a sweep.
func (l *leader) takeOver(ctx context.Context, at backend.Position) backend.Position {
	if l.lastKnown == "" {
		// This is the first start, and nothing is behind.
		l.lastKnown = l.progress(at)
		return at
	}
	from, err := decodeProgress(l.source, l.lastKnown)
	if err != nil || !from.Position.SameLog(at) {
		from = progress{Position: at, Sweep: true}
	}
	if from.Sweep {
		l.requestSweep("the saved position is of another server, or a sweep was cut short")
	}
	if at.Before(from.Position) {
		// The log has been reset, unless this stream is behind the last leader's.
		end, err := End(ctx, l.source, l.budget)
		if err != nil || end.Before(from.Position) {
			l.requestSweep(backend.ErrGap.Error())
		}
	}
	return from.Position
}

// resign lets another instance take over at once. at is nil after a gap.
func (l *leader) resign(at backend.Position) {
	l.invalidate(context.Background())
	if l.leads && at != nil {
		_, _, _ = l.save(context.Background(), 0, l.progress(at))
	}
}

// progress returns what to save, which is nothing without the lead.
func (l *leader) progress(at backend.Position) string {
	if !l.leads {
		return ""
	}
	return progress{Position: at, Sweep: l.rule.Sweeper.IsOwed()}.encode()
}

func (l *leader) save(ctx context.Context, ttl time.Duration, progress string) (leads bool, saved string, err error) {
	ctx, cancel := context.WithTimeout(ctx, min(l.cacheTimeout, leadTime/2))
	defer cancel()
	return l.cache.Lead(ctx, l.rule.Config.DB, l.rule.Config.Name, ttl, l.saved, progress)
}
