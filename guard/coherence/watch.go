package coherence

import (
	"time"

	"levee/backend"
)

// A Watch is one rule's state within a Lead: what its stream covers, and which changes are still to be invalidated.
type Watch struct {
	lead *Lead
	rule *Rule
	// id is a digest of the rule together with what its stream watches. It is empty until a stream opens.
	id string
	// gap says why the last stream could not be resumed, until the next one has opened.
	gap string
	// failedAt is where Redis has refused a delete since the last claim, or nil.
	failedAt backend.Position
	// awaited is the position up to which this instance has left changes to the leader. It is nil
	// once the saved position has reached it.
	awaited backend.Position
	// sweepEvery is 0 if the feed shows every change. sweptAt is when it last requested a sweep.
	sweepEvery time.Duration
	sweptAt    time.Time
}

// Watch adds a rule.
func (l *Lead) Watch(rule *Rule) *Watch {
	w := &Watch{lead: l, rule: rule}
	l.watches = append(l.watches, w)
	return w
}

// OnOpen says that a stream has opened at a position. id is a digest of the rule's name and definition
// and the stream's Coverage.Watched. sweepEvery is 0 if the stream shows every change. OnOpen reports
// whether the last stream had another id, in which case no saved position holds for the rule.
func (w *Watch) OnOpen(at backend.Position, id string, sweepEvery time.Duration) (hasChanged bool) {
	hasChanged = w.id != "" && w.id != id
	if hasChanged {
		w.rule.Request(backend.UrgentSweep, "the server or the schema has changed")
	} else if w.gap != "" {
		// The sweep that OnGap requested may have begun before the gap ended.
		w.rule.Request(backend.UrgentSweep, w.gap)
	}
	if w.id != id {
		l := w.lead
		l.digest, l.isLeader, l.saved, l.lastKnown = "", false, "", ""
	}
	if w.id != id || w.gap != "" {
		w.awaited = at
	}
	w.id, w.gap, w.sweepEvery = id, "", sweepEvery
	return hasChanged
}

// OnGap says that the changes since the last stream cannot be had. The next starts at the feed's end.
func (w *Watch) OnGap(reason string) {
	w.gap = reason
	w.rule.Request(backend.UrgentSweep, reason)
}

// OnFailedDelete says that Redis has refused to delete keys that changed up to a position. The
// Lead's other rules go on invalidating until the next claim, which saves no position.
func (w *Watch) OnFailedDelete(at backend.Position) { w.failedAt, w.awaited = at, at }

// ShouldInvalidate reports whether this instance leads, and no delete of the rule's keys has failed since its
// last claim. Every instance deletes a strong rule's keys regardless.
func (w *Watch) ShouldInvalidate() bool { return w.lead.isLeader && w.failedAt == nil }

// IsCaughtUp reports whether this instance's own deletes are all that a strong rule's keys need.
// They are not while earlier changes are left to the leader:
//
//	A: commits while every instance is down
//	B: starts at the feed's end, and has deleted all that it has read
//	C: reads the key through B, before the leader has gone back for A's change
func (w *Watch) IsCaughtUp() bool { return w.id != "" && w.awaited == nil && w.sweepEvery == 0 }

func (w *Watch) awaitsLeader() bool { return w.awaited != nil }

func (w *Watch) onSaved(saved backend.Position) {
	if w.awaitsLeader() && saved.SameLog(w.awaited) && !saved.Before(w.awaited) {
		w.awaited = nil
	}
}

// sweepIfDue bounds the life of a value whose change the feed has missed.
func (w *Watch) sweepIfDue(now time.Time) {
	if w.lead.isLeader && w.sweepEvery > 0 && now.Sub(w.sweptAt) >= w.sweepEvery {
		w.sweptAt = now
		w.rule.Request(backend.BackgroundSweep, "the binlog is incomplete")
	}
}
