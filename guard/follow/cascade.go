package follow

import (
	"context"
	"slices"
	"time"

	"levee/backend"
	"levee/guard/coherence"
)

// safetySweepDelay is the time from a cascade to a background sweep. That finds the values which no instance has
// tagged, such as those written straight to Redis.
const safetySweepDelay = 5 * time.Minute

// addParents counts each parent row as one key of the burst.
func (v *invalidator) addParents(tags []string) {
	v.burstKeys += len(tags)
	if len(tags) > 0 && v.burstKeys > maxBurst {
		v.hasSkipped = true
		return
	}
	v.parents = append(v.parents, tags...)
}

// deleteChildren deletes the keys that the changed parent rows may have cascaded to. If Redis refuses that,
// it requests a sweep, which needs no tags.
func (v *invalidator) deleteChildren(ctx context.Context) {
	slices.Sort(v.parents)
	tags := slices.Compact(v.parents)
	if len(tags) == 0 {
		return
	}
	v.parents = nil
	ctx, cancel := context.WithTimeout(ctx, coherence.LeadTime/2)
	defer cancel()
	isComplete, err := v.Parents.Invalidate(ctx, tags, func(keys []string) error { return v.deleteKeys(ctx, keys) })
	if err == nil && isComplete && v.isStrong() {
		err = v.Sweeper.ReverifyIfOwed(ctx)
	}
	switch {
	case err != nil:
		v.Sweeper.Request("a foreign key may have cascaded, and Redis has not given its tags: " + err.Error())
	case !isComplete:
		v.Sweeper.Request("a foreign key may have cascaded to too many keys, or Redis has lost their tags")
	}
	// Another instance may have deleted the keys first, and taken them off their tags.
	if v.isStrong() {
		v.Local.InvalidateAll()
		v.deletions.noteAny()
	}
}

// planSafetySweep is called on every instance, since any may be the leader when the sweep is due. Under fill: client
// it would delete every value, so there is none.
func (v *invalidator) planSafetySweep(change backend.Change) {
	if change.Tags != nil && !v.Rule.FilledByClient() && v.safetySweepAt.IsZero() {
		v.safetySweepAt = time.Now().Add(safetySweepDelay)
	}
}

// requestSafetySweep requests the planned sweep, if it is due by the given time.
func (v *invalidator) requestSafetySweep(by time.Time) {
	if v.safetySweepAt.IsZero() || v.safetySweepAt.After(by) {
		return
	}
	v.safetySweepAt = time.Time{}
	if v.watch.ShouldInvalidate() {
		v.Sweeper.Update(func(r *coherence.Rule) {
			r.Request(backend.BackgroundSweep, "a foreign key may have cascaded to values that were stored past Levee")
		})
	}
}
