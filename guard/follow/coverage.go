package follow

import (
	"slices"
	"sync/atomic"
	"time"

	"levee/backend"
	"levee/config"
)

// A rule whose log is incomplete is swept this many times in each TTL, within these bounds.
const (
	sweepsPerTTL                       = 10
	minSweepInterval, maxSweepInterval = time.Second, 5 * time.Minute
)

// coverage says whether this instance's deletes are all that a strong rule's keys need.
// They are not while earlier changes are left to the leader:
//
//	A: commits while every instance is down
//	B: starts at the log's end, and has deleted all that it has read
//	C: reads the key through B, before the leader has gone back for A's change
type coverage struct {
	// holds is for any goroutine to read.
	holds atomic.Bool
	// from is the position that the saved one has to reach.
	from backend.Position
	// deletions is nil unless the rule is strong.
	deletions *deletions
}

// lack says that changes up to at may not have been deleted.
func (c *coverage) lack(at backend.Position) {
	c.holds.Store(false)
	c.deletions.noteGap()
	c.from = at
}

// opened follows the opening of a stream. It reports whether that watches another server, or
// other tables, than the last. No saved position then holds for the rule.
func (v *invalidator) opened(at backend.Position, afterGap bool, shown backend.Coverage) (differs bool) {
	before := v.shown.Swap(&shown)
	differs = before != nil && before.Watched != shown.Watched
	if differs {
		v.rule.Sweeper.Request("the server or the schema has changed")
	}
	if before == nil || differs {
		v.id = config.Digest(v.rule.Config.Name, v.rule.Definition, shown.Watched)
		v.logMissedChanges()
	}
	if before == nil || differs || afterGap {
		v.coverage.lack(at)
	}
	if v.isComplete() {
		v.rule.Complete.Set(1)
	} else {
		v.rule.Complete.Set(0)
	}
	return differs
}

func (v *invalidator) isComplete() bool { return v.shown.Load().MissedChanges == nil }

func (v *invalidator) logMissedChanges() {
	for _, missed := range v.shown.Load().MissedChanges {
		v.log.Warn("the binlog does not show every change to the rule's values", "reason", missed.Reason, "fix", missed.Fix,
			"swept_every", SweepInterval(v.rule.Config))
	}
}

// SweepInterval returns how often a rule is swept while its log is incomplete.
func SweepInterval(rule *config.Rule) time.Duration {
	return min(max(rule.TTL/sweepsPerTTL, minSweepInterval), maxSweepInterval)
}

// sweepIfDue bounds the life of a value whose change the log has missed.
func (v *invalidator) sweepIfDue() {
	if !v.isComplete() && time.Since(v.sweptAt) >= SweepInterval(v.rule.Config) {
		v.sweptAt = time.Now()
		v.rule.Sweeper.RequestInBackground("the binlog is incomplete")
	}
}

func (v *invalidator) awaitsLeader() bool {
	return v.isStrong() && v.isComplete() && !v.coverage.holds.Load()
}

// learnFrom takes the progress that is saved in Redis.
func (v *invalidator) learnFrom(p progress) {
	c := &v.coverage
	if !p.Position.SameLog(c.from) || p.Position.Before(c.from) {
		return
	}
	if slices.Contains(p.Unswept, v.id) {
		// This instance may not have heard of that sweep yet.
		v.rule.Sweeper.Request("the instance that invalidates owes a sweep")
	}
	v.rule.CaughtUp()
	c.holds.Store(true)
}

// IsComplete reports whether a stream has opened, and the last shows every change to a rule's values.
func (f *Follower) IsComplete(rule *config.Rule) bool {
	v := f.byRule[rule]
	return v != nil && v.shown.Load() != nil && v.isComplete()
}

// MissedChanges returns why the last stream may miss changes to a rule's values, or nil.
func (f *Follower) MissedChanges(rule *config.Rule) error {
	v := f.byRule[rule]
	if v == nil || v.shown.Load() == nil {
		return nil
	}
	return v.shown.Load().Err()
}
