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
	// maxInvalidations is how many keys wait before they are deleted together.
	maxInvalidations = 1024
	// maxBurst is the most keys of one rule that are deleted before the stream is calm again. Beyond
	// that the rule is swept, so that the other rules' changes do not wait.
	maxBurst = 60_000
	// Beyond so many lookups at once, or their time, a sweep is the quicker way.
	maxLookups, lookupTime = 256, leadTime / 4
)

// An invalidator deletes one rule's changed keys, while this instance has the lead. It belongs
// to the Follower's goroutine.
type invalidator struct {
	rule   Rule
	lead   *lead
	budget *budget.Account
	log    *slog.Logger

	// shown is what the last stream shows of the rule, or nil. Any goroutine may read it.
	shown atomic.Pointer[backend.Coverage]
	// id is a digest of the rule, together with what that stream watches.
	id string
	// failedAt is where Redis has refused a delete, until the lead has heard of that.
	failedAt backend.Position
	// changed has the keys that are still to be deleted, and lookups find more.
	changed []string
	lookups []backend.Lookup
	// burst counts the keys that have changed since the Follower's calm of that number. hasSkipped is
	// set if some of them are left to a sweep that has yet to be asked for.
	burst, calm int
	hasSkipped  bool
	coverage    coverage
	// sweptAt is when an incomplete log last had the rule swept.
	sweptAt time.Time
}

func (v *invalidator) isStrong() bool { return v.rule.Config.Consistency == config.Strong }

func (v *invalidator) note(change backend.Change, calm int) {
	if change.Suspected && !v.isStrong() {
		v.rule.Sweeper.RequestInBackground(change.Unmapped)
	} else if change.Unmapped != "" {
		v.rule.Sweeper.Request(change.Unmapped)
	}
	if !v.isStrong() && (!v.lead.isMine || v.failedAt != nil) {
		return
	}
	if calm != v.calm {
		v.burst, v.calm = 0, calm
	}
	v.add(change.IDs)
	v.lookups = append(v.lookups, change.Lookups...)
}

func (v *invalidator) add(ids []backend.ID) {
	rule := v.rule.Config
	for _, id := range ids {
		v.burst += max(1, rule.Pages())
		if v.burst > maxBurst {
			v.hasSkipped = true
			return
		}
		for _, paged := range id.OnPages(rule.PagePlace(), rule.Pages()) {
			v.changed = append(v.changed, v.rule.Key(paged))
		}
	}
}

func (v *invalidator) hasWork() bool { return len(v.changed)+len(v.lookups) > 0 || v.hasSkipped }

func (v *invalidator) isFull() bool {
	return len(v.changed) >= maxInvalidations || len(v.lookups) > maxLookups
}

// invalidate deletes the keys that have changed up to at. If that fails, the lead
// gives up its progress since the last claim.
func (v *invalidator) invalidate(ctx context.Context, at backend.Position) {
	err := panics.AsError(func() error {
		v.lookUp(ctx)
		if v.hasSkipped {
			v.hasSkipped = false
			v.rule.Sweeper.Request("too many of its keys have changed at once")
		}
		return v.deleteChanged(ctx)
	})
	if err != nil {
		v.rule.Report("cannot invalidate changed rows; trying again", err)
		v.failedAt = at
		v.coverage.lack(at)
	}
}

func (v *invalidator) lookUp(ctx context.Context) {
	lookups := v.lookups
	v.lookups = nil
	if len(lookups) > maxLookups {
		v.rule.Sweeper.Request("too many rows of a table in also_reads have changed at once")
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTime)
	defer cancel()
	for _, lookup := range lookups {
		err := v.budget.Run(ctx, budget.ForSweep, func(ctx context.Context, ticket *budget.Ticket) error {
			ids, err := lookup(ctx, ticket)
			v.add(ids)
			return err
		})
		if err != nil {
			v.rule.Sweeper.Request("cannot find the keys of a row in also_reads: " + err.Error())
			return
		}
	}
}

func (v *invalidator) deleteChanged(ctx context.Context) error {
	slices.Sort(v.changed)
	keys := slices.Compact(v.changed)
	if len(keys) == 0 {
		return nil
	}
	v.changed = keys[:0]
	ctx, cancel := context.WithTimeout(ctx, leadTime)
	defer cancel()
	if err := v.rule.Cache.Invalidate(ctx, v.rule.Config.DB, keys); err != nil {
		return err
	}
	v.rule.Invalidations.Add(float64(len(keys)))
	v.rule.Invalidated(keys)
	v.coverage.deletions.note(keys)
	return nil
}
