package follow

import (
	"time"

	"levee/backend"
	"levee/config"
	"levee/guard/coherence"
)

// SweepInterval returns how often a rule is swept while its log is incomplete.
func SweepInterval(rule *config.Rule) time.Duration {
	const sweepsPerTTL, shortest, longest = 10, time.Second, 5 * time.Minute
	return min(max(rule.TTL/sweepsPerTTL, shortest), longest)
}

// opened tells the rule and its index that a stream has opened.
func (v *invalidator) opened(at backend.Position, afterGap bool, coverage backend.Coverage) {
	var sweepEvery time.Duration
	if coverage.MissedChanges != nil {
		sweepEvery = SweepInterval(v.Rule)
	}
	// This comes first, so that the sweep of a first start seals the tags.
	if v.Parents.SetScheme(coverage.TagScheme) {
		v.Sweeper.Request("values were stored before Levee knew which foreign keys cascade to them")
	}
	var hasChanged bool
	id := config.Digest(v.Rule.Name, v.Identity.Definition, coverage.Watched)
	v.Sweeper.Update(func(*coherence.Rule) { hasChanged = v.watch.OnOpen(at, id, sweepEvery) })
	v.publishCaughtUp()

	if before := v.coverage.Swap(&coverage); before == nil || hasChanged {
		for _, missed := range coverage.MissedChanges {
			v.log.Warn("the binlog does not show every change to the rule's values", "reason", missed.Reason, "fix", missed.Fix, "swept_every", sweepEvery)
		}
	}
	if index := v.Index; index != nil {
		if afterGap || hasChanged {
			index.MarkIncomplete()
		}
		index.SetInsertsLogged(coverage.HasInserts)
	}
}

// IsComplete reports whether a stream has opened, and the last stream shows every change to a rule's values.
func (f *Follower) IsComplete(rule *config.Rule) bool {
	v := f.byRule[rule]
	return v != nil && v.coverage.Load() != nil && v.coverage.Load().MissedChanges == nil
}

// MissedChanges returns why the last stream may miss changes to a rule's values, or nil.
func (f *Follower) MissedChanges(rule *config.Rule) error {
	v := f.byRule[rule]
	if v == nil || v.coverage.Load() == nil {
		return nil
	}
	return v.coverage.Load().Err()
}
