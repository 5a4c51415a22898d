package follow

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"levee/backend"
	"levee/backend/panics"
	"levee/config"
	"levee/guard/budget"
)

const (
	// leadTime is how long a dead leader keeps the others waiting.
	leadTime = 2 * time.Second
	// maxInvalidations is how many keys wait before they are deleted together.
	maxInvalidations = 1024
	// Beyond so many lookups at once, or their time, a sweep is the quicker way.
	maxLookups, lookupTime = 256, leadTime / 4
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
	log          *slog.Logger

	// shown is what the last stream shows of the rule, or nil. Any goroutine may read it.
	shown atomic.Pointer[backend.Coverage]
	// id is the rule's, together with what that stream watches.
	id    backend.RuleID
	leads bool
	// failedAt is where Redis last refused a delete or a claim, until that is made up for.
	failedAt backend.Position
	// changed has the keys that are still to be deleted, and lookups find more.
	changed  []string
	lookups  []backend.Lookup
	coverage coverage
	// sweptAt is when an incomplete log last had the rule swept.
	sweptAt time.Time
	// saved is the progress that Redis last held, and lastKnown the last of that which
	// was not empty. So a FLUSHALL does not pass for a first start.
	saved, lastKnown string
}

func (l *leader) isStrong() bool { return l.rule.Config.Consistency == config.Strong }

func (l *leader) note(change backend.Change) {
	if change.Suspected && !l.isStrong() {
		l.rule.Sweeper.RequestInBackground(change.Unmapped)
	} else if change.Unmapped != "" {
		l.rule.Sweeper.Request(change.Unmapped)
	}
	if !l.leads && !l.isStrong() {
		return
	}
	for _, id := range change.IDs {
		l.changed = append(l.changed, l.rule.Key(id))
	}
	l.lookups = append(l.lookups, change.Lookups...)
}

func (l *leader) hasWork() bool { return len(l.changed)+len(l.lookups) > 0 }

func (l *leader) isFull() bool {
	return len(l.changed) >= maxInvalidations || len(l.lookups) > maxLookups
}

func (l *leader) isStuck() bool { return l.failedAt != nil }

func (l *leader) hasRepeated(at backend.Position) bool {
	return !at.SameLog(l.failedAt) || !at.Before(l.failedAt)
}

// invalidate deletes the keys that have changed up to at. If that fails, the lead is given
// up, and with it the progress since the last claim.
func (l *leader) invalidate(ctx context.Context, at backend.Position) {
	err := panics.AsError(func() error {
		l.lookUp(ctx)
		return l.deleteChanged(ctx)
	})
	if err != nil {
		l.rule.Report("cannot invalidate changed rows; trying again", err)
		l.leads, l.failedAt = false, at
		l.coverage.lack(at)
	}
}

func (l *leader) lookUp(ctx context.Context) {
	lookups := l.lookups
	l.lookups = nil
	if len(lookups) > maxLookups {
		l.rule.Sweeper.Request("too many rows of a table in also_reads have changed at once")
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTime)
	defer cancel()
	for _, lookup := range lookups {
		err := l.budget.Run(ctx, budget.ForSweep, func(ctx context.Context, ticket *budget.Ticket) error {
			ids, err := lookup(ctx, ticket)
			for _, id := range ids {
				l.changed = append(l.changed, l.rule.Key(id))
			}
			return err
		})
		if err != nil {
			l.rule.Sweeper.Request("cannot find the keys of a row in also_reads: " + err.Error())
			return
		}
	}
}

func (l *leader) deleteChanged(ctx context.Context) error {
	slices.Sort(l.changed)
	keys := slices.Compact(l.changed)
	if len(keys) == 0 {
		return nil
	}
	l.changed = keys[:0]
	ctx, cancel := context.WithTimeout(ctx, leadTime)
	defer cancel()
	if err := l.cache.Invalidate(ctx, l.rule.Config.DB, keys); err != nil {
		return err
	}
	l.rule.Invalidations.Add(float64(len(keys)))
	l.rule.Invalidated(keys)
	return nil
}

// claim takes or keeps the lead, with every change before at dealt with. If it has just taken
// that over, it returns the position from which this instance has to invalidate, and otherwise nil.
func (l *leader) claim(ctx context.Context, at backend.Position) backend.Position {
	mine := l.progress(at)
	leads, saved, err := l.save(ctx, leadTime, mine)
	if err != nil {
		l.rule.Report("cannot follow the binlog into Redis", err)
		l.leads, l.failedAt = false, at
		return nil
	}
	continues := l.leads && saved == mine
	if l.isStuck() && (!leads || (continues && l.hasRepeated(at))) {
		l.failedAt = nil
	}
	l.leads, l.saved = leads, saved
	if saved != "" {
		l.lastKnown = saved
	}
	l.learnFrom(saved)
	if !leads {
		return nil
	}
	l.sweepIfDue()
	if continues {
		return nil
	}
	return l.takeOver(ctx, at)
}

// takeOver returns where the last leader left off. If the log cannot show what has
// changed since, it asks for a sweep.
func (l *leader) takeOver(ctx context.Context, at backend.Position) backend.Position {
	if l.lastKnown == "" {
		l.rule.Sweeper.Request("there is no saved position in the binlog, as at a first start")
		l.lastKnown = l.progress(at)
		return at
	}
	from, err := decodeProgress(l.source, l.lastKnown)
	if err != nil || !from.Position.SameLog(at) {
		from = progress{Position: at, Sweep: true}
	}
	if from.Sweep {
		l.rule.Sweeper.Request("the last leader may have left a sweep undone")
	}
	if at.Before(from.Position) {
		// The log has been reset, unless this stream is behind the last leader's.
		end, err := End(ctx, l.source, l.budget)
		if err != nil || end.Before(from.Position) {
			l.rule.Sweeper.Request(backend.ErrGap.Error())
		}
	}
	return from.Position
}

// resign lets another instance take over at once. at is nil after a gap.
func (l *leader) resign(at backend.Position) {
	l.invalidate(context.Background(), at)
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
	return l.cache.Lead(ctx, l.id, ttl, l.saved, progress)
}
