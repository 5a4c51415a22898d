package follow

import (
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
}

// lack says that changes up to at may not have been deleted.
func (c *coverage) lack(at backend.Position) {
	c.holds.Store(false)
	c.from = at
}

// opened follows the opening of a stream. It reports whether that watches another server, or
// other tables, than the last. The rule then has another lead, and no saved position holds.
func (l *leader) opened(at backend.Position, afterGap bool, shown backend.Coverage) (differs bool) {
	before := l.shown.Swap(&shown)
	differs = before != nil && before.Watched != shown.Watched
	if differs {
		l.rule.Sweeper.Request("the server or the schema has changed")
	}
	if before == nil || differs {
		l.id = l.rule.ID
		l.id.Definition = config.Digest(l.id.Definition, shown.Watched)
		l.leads, l.saved, l.lastKnown = false, "", ""
		l.logMissedChanges()
	}
	if before == nil || differs || afterGap {
		l.coverage.lack(at)
	}
	if l.isComplete() {
		l.rule.Complete.Set(1)
	} else {
		l.rule.Complete.Set(0)
	}
	return differs
}

func (l *leader) isComplete() bool { return l.shown.Load().MissedChanges == nil }

func (l *leader) logMissedChanges() {
	for _, missed := range l.shown.Load().MissedChanges {
		l.log.Warn("the binlog does not show every change to the rule's values", "reason", missed.Reason, "fix", missed.Fix,
			"swept_every", SweepInterval(l.rule.Config))
	}
}

// SweepInterval returns how often a rule is swept while its log is incomplete.
func SweepInterval(rule *config.Rule) time.Duration {
	return min(max(rule.TTL/sweepsPerTTL, minSweepInterval), maxSweepInterval)
}

// sweepIfDue bounds the life of a value whose change the log has missed.
func (l *leader) sweepIfDue() {
	if !l.isComplete() && time.Since(l.sweptAt) >= SweepInterval(l.rule.Config) {
		l.sweptAt = time.Now()
		l.rule.Sweeper.RequestInBackground("the binlog is incomplete")
	}
}

// learnFrom takes the progress that is saved in Redis.
func (l *leader) learnFrom(saved string) {
	c := &l.coverage
	if !l.isStrong() || c.holds.Load() || !l.isComplete() {
		return
	}
	p, err := decodeProgress(l.source, saved)
	if err != nil || !p.Position.SameLog(c.from) || p.Position.Before(c.from) {
		return
	}
	if p.Sweep {
		// This instance may not have heard of that sweep yet.
		l.rule.Sweeper.Request("the instance that invalidates owes a sweep")
	}
	l.rule.CaughtUp()
	c.holds.Store(true)
}

// Covers reports whether the changes that a Barrier has passed are out of a strong rule's
// keys, apart from those that its Sweeper doubts.
func (f *Follower) Covers(rule *config.Rule) bool {
	l := f.byRule[rule]
	return l != nil && l.coverage.holds.Load()
}

// MissedChanges returns why the last stream may miss changes to a rule's values, or nil.
func (f *Follower) MissedChanges(rule *config.Rule) error {
	l := f.byRule[rule]
	if l == nil || l.shown.Load() == nil {
		return nil
	}
	return l.shown.Load().Err()
}
