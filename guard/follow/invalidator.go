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
	"levee/guard/coherence"
)

const (
	// maxInvalidations is how many keys wait before they are deleted together.
	maxInvalidations = 1024
	// maxBurst is the most keys of one rule that are deleted in a burst, which lasts until the stream
	// is idle between two transactions. Beyond it the rule is swept, so that other rules do not wait.
	maxBurst = 60_000
	// If there are more lookups at once, or they take longer, a sweep is quicker.
	maxLookups, lookupTime = 256, coherence.LeadTime / 4
)

// An invalidator deletes one rule's changed keys, while this instance has the lead. It belongs
// to the Follower's goroutine.
type invalidator struct {
	Member
	watch *coherence.Watch
	// logBudget pays for the lookups.
	logBudget *budget.Account
	log       *slog.Logger
	// deletions is nil unless the rule is strong.
	deletions *deletions
	// coverage is the last stream's, or nil. Any goroutine may read it.
	coverage atomic.Pointer[backend.Coverage]

	// changed has the keys that are still to be deleted, and lookups find more.
	changed []string
	lookups []backend.Lookup
	// parents has the tags of the parent rows whose children are still to be deleted.
	parents []string
	// safetySweepAt is zero unless a cascade has been read since the last such sweep.
	safetySweepAt time.Time
	// burstKeys counts the keys that have changed in the burst with the number burst. hasSkipped is
	// set if some of them are left to a sweep that has yet to be requested.
	burst, burstKeys int
	hasSkipped       bool
}

func (v *invalidator) isStrong() bool { return v.Rule.Consistency == config.Strong }

func (v *invalidator) note(change backend.Change, burst int) {
	if change.Suspected && !v.isStrong() {
		v.Sweeper.Update(func(r *coherence.Rule) { r.Request(backend.BackgroundSweep, change.Unmapped) })
	} else if change.Unmapped != "" {
		v.Sweeper.Request(change.Unmapped)
	}
	v.planSafetySweep(change)
	if !v.isStrong() && !v.watch.ShouldInvalidate() {
		return
	}
	if burst != v.burst {
		v.burst, v.burstKeys = burst, 0
	}
	v.add(change.IDs)
	v.addParents(change.Tags)
	v.lookups = append(v.lookups, change.Lookups...)
}

func (v *invalidator) add(ids []backend.ID) {
	rule := v.Rule
	for _, id := range ids {
		v.burstKeys += max(1, rule.Pages())
		if v.burstKeys > maxBurst {
			v.hasSkipped = true
			return
		}
		for _, paged := range id.OnPages(rule.PagePlace(), rule.Pages()) {
			v.changed = append(v.changed, v.Table.Key(paged))
		}
	}
}

func (v *invalidator) hasWork() bool {
	return len(v.changed)+len(v.parents)+len(v.lookups) > 0 || v.hasSkipped
}

func (v *invalidator) isFull() bool {
	return len(v.changed)+len(v.parents) >= maxInvalidations || len(v.lookups) > maxLookups
}

// invalidate deletes the keys that have changed up to at.
func (v *invalidator) invalidate(ctx context.Context, at backend.Position) {
	err := panics.AsError(func() error {
		v.lookUp(ctx)
		if v.hasSkipped {
			v.hasSkipped = false
			v.Sweeper.Request("too many of its keys have changed at once")
		}
		v.deleteChildren(ctx)
		return v.deleteChanged(ctx)
	})
	if err != nil {
		v.Report("cannot invalidate changed rows; trying again", err)
		v.watch.OnFailedDelete(at)
		v.publishCaughtUp()
	}
}

func (v *invalidator) lookUp(ctx context.Context) {
	lookups := v.lookups
	v.lookups = nil
	if len(lookups) > maxLookups {
		v.Sweeper.Request("too many rows of a table in also_reads have changed at once")
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTime)
	defer cancel()
	for _, lookup := range lookups {
		ids, err := budget.Ask(ctx, v.logBudget, budget.ForSweep, lookup)
		v.add(ids)
		if err != nil {
			v.Sweeper.Request("cannot find the keys of a row in also_reads: " + err.Error())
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
	ctx, cancel := context.WithTimeout(ctx, coherence.LeadTime)
	defer cancel()
	if v.Rule.HasUnknownKeys() {
		return v.deleteTagged(ctx, keys)
	}
	return v.deleteKeys(ctx, keys)
}

func (v *invalidator) deleteTagged(ctx context.Context, tags []string) error {
	isComplete, err := v.Tags.Invalidate(ctx, tags, v.RecentTime(), func(keys []string) error { return v.deleteKeys(ctx, keys) })
	if err == nil && !isComplete {
		v.Sweeper.Request("a changed row has too many keys, or Redis has lost their tags")
	}
	return err
}

func (v *invalidator) deleteKeys(ctx context.Context, keys []string) error {
	if err := v.InvalidateKeys(ctx, keys); err != nil {
		return err
	}
	if v.isStrong() {
		v.deletions.note(keys)
	}
	return nil
}
