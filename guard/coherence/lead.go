package coherence

import (
	"encoding/json"
	"slices"
	"time"

	"levee/backend"
	"levee/config"
)

// LeadTime is how long a claim lasts, and so how long a dead leader keeps the others waiting.
const LeadTime = 2 * time.Second

// A Feed is the part of a backend.Feed that does no I/O.
type Feed interface {
	CanRewind() bool
	ParsePosition(text []byte) (backend.Position, error)
}

// A Cursor is how far a stream has been read.
type Cursor struct {
	// Resume is the last position at which a stream can start. It is nil after a gap.
	Resume backend.Position
	// IsPastResume is set if changes have been read since, as within a transaction.
	IsPastResume bool
}

// hasPassed reports whether any change after a position has been read.
func (c Cursor) hasPassed(at backend.Position) bool {
	return at.Before(c.Resume) || (c.IsPastResume && !c.Resume.Before(at))
}

// A Lead is the right to invalidate the keys of the rules that follow one feed. Instances share
// a Lead only if its Watches have the same IDs. The leader saves its position with each claim, and
// a new leader goes back to that position, although its own stream is further on:
//
//	A: leads, and dies
//	B: reads a change, and leaves it to A
//	B: takes over at its own position, and the old row stays
//
// If the feed cannot go back, the new leader requests a sweep instead.
type Lead struct {
	name    string
	feed    Feed
	watches []*Watch
	// digest covers name and the watches' IDs. It is empty until the first claim with those IDs.
	digest string

	isLeader bool
	// failedAt is the position at which Redis last refused a delete or a claim. It is nil once those changes
	// have been read again or left to another leader.
	failedAt backend.Position
	// saved is the checkpoint that the record last held. lastKnown is the last that was not empty,
	// so that a FLUSHALL does not pass for a first start.
	saved, lastKnown string
}

// NewLead returns a Lead without rules. name identifies the feed in the record.
func NewLead(name string, feed Feed) *Lead { return &Lead{name: name, feed: feed} }

// IsStuck reports whether Redis has refused a delete or a claim that is not yet made up for.
func (l *Lead) IsStuck() bool { return l.failedAt != nil }

// Claim returns the claim that takes or keeps the lead. The caller must have tried every delete up
// to at, and passes the outcome to OnReply or OnFailure before it reads on.
func (l *Lead) Claim(at backend.Position) *backend.LeadClaim {
	for _, w := range l.watches {
		if w.failedAt != nil {
			l.OnFailure(w.failedAt)
			w.failedAt = nil
		}
	}
	if l.digest == "" {
		l.digest = config.Digest(append(l.watchIDs(), l.name)...)
	}
	claim := &backend.LeadClaim{Feed: l.name, Rules: l.digest, TTL: LeadTime, Known: l.saved}
	if l.isLeader && at != nil {
		claim.Checkpoint = l.encodeCheckpoint(at)
	}
	return claim
}

// Resign returns a last claim, which lets another instance take over at once, or nil if no stream
// has opened. It is needed even without the lead: Redis may have granted a claim whose reply was lost.
func (l *Lead) Resign(at backend.Position) *backend.LeadClaim {
	if l.watches[0].id == "" {
		return nil
	}
	claim := l.Claim(at)
	claim.TTL = 0
	return claim
}

// OnFailure says that a claim has had no reply. The instance gives up the lead, so that it goes back
// to the saved position if it gets the lead again.
func (l *Lead) OnFailure(at backend.Position) { l.isLeader, l.failedAt = false, at }

// A Reply is the outcome of a claim that Redis has answered.
type Reply struct {
	backend.LeadRecord
	Claim *backend.LeadClaim
	// End is the end of the feed, if NeedsEnd has asked for it and it could be had.
	End backend.Position
	Now time.Time
}

// isTakeover reports whether this instance has just become the leader. It is also true of a leader whose checkpoint
// Redis has lost.
func (r Reply) isTakeover() bool {
	return r.Leads && (r.Claim.Checkpoint == "" || r.Saved != r.Claim.Checkpoint)
}

// NeedsEnd reports whether a new leader has found a saved position that is ahead of its stream. Only
// the end of the feed can tell whether the stream is behind, or the feed has been reset.
func (l *Lead) NeedsEnd(at Cursor, reply Reply) bool {
	isAhead := func(c checkpoint) bool { return at.Resume.Before(c.Position) }
	return reply.isTakeover() && slices.ContainsFunc(l.inherited(at, reply), isAhead)
}

// OnReply returns the position to which the stream has to rewind, or nil.
func (l *Lead) OnReply(at Cursor, reply Reply) (rewindTo backend.Position) {
	if l.IsStuck() {
		hasRepeated := !at.Resume.SameLog(l.failedAt) || !at.Resume.Before(l.failedAt)
		if !reply.Leads || (!reply.isTakeover() && hasRepeated) {
			l.failedAt = nil
		}
	}
	l.isLeader, l.saved = reply.Leads, reply.Saved
	if reply.Saved != "" {
		l.lastKnown = reply.Saved
	}
	if reply.isTakeover() {
		rewindTo = l.takeOver(at, reply)
	}
	if slices.ContainsFunc(l.watches, (*Watch).awaitsLeader) {
		for _, saved := range l.decodeCheckpoints(at, l.saved) {
			for _, w := range l.watches {
				w.onSaved(saved.Position)
			}
		}
	}
	for _, w := range l.watches {
		w.sweepIfDue(reply.Now)
	}
	return rewindTo
}

// takeOver finds where the earlier leaders left off. It requests a sweep of each rule for which
// the feed cannot show what has changed since.
func (l *Lead) takeOver(at Cursor, reply Reply) (rewindTo backend.Position) {
	usable := slices.DeleteFunc(l.inherited(at, reply), func(c checkpoint) bool {
		return at.Resume.Before(c.Position) && (reply.End == nil || reply.End.Before(c.Position))
	})
	from := at.Resume
	for _, w := range l.watches {
		saved := latestPosition(usable, w.id)
		switch {
		case saved == nil:
			w.rule.noteNoPosition()
		case !at.hasPassed(saved):
		case !l.feed.CanRewind():
			w.rule.Request(backend.UrgentSweep, "the log cannot go back to where the last leader left off")
		case !from.Before(saved):
			from, rewindTo = saved, saved
		}
	}
	if l.lastKnown == "" {
		l.lastKnown = l.encodeCheckpoint(from)
	}
	return rewindTo
}

// inherited returns the checkpoints that a new leader may go on from. A Lead that has never had
// one of its own takes those of the feed's other Leads, which may have had some of its rules.
func (l *Lead) inherited(at Cursor, reply Reply) []checkpoint {
	switch {
	case reply.Saved != "":
		return l.decodeCheckpoints(at, reply.Saved)
	case l.lastKnown != "":
		return l.decodeCheckpoints(at, l.lastKnown)
	}
	return l.decodeCheckpoints(at, reply.Others...)
}

// A checkpoint says up to which position some rules' keys have been invalidated. It is saved as JSON.
type checkpoint struct {
	Position backend.Position `json:"position"`
	// Rules has the IDs of the rules' watches.
	Rules []string `json:"rules"`
}

// latestPosition returns nil if no checkpoint has the watch.
func latestPosition(checkpoints []checkpoint, watchID string) (latest backend.Position) {
	for _, c := range checkpoints {
		if slices.Contains(c.Rules, watchID) && (latest == nil || latest.Before(c.Position)) {
			latest = c.Position
		}
	}
	return latest
}

func (l *Lead) watchIDs() (ids []string) {
	for _, w := range l.watches {
		ids = append(ids, w.id)
	}
	slices.Sort(ids)
	return ids
}

func (l *Lead) encodeCheckpoint(at backend.Position) string {
	text, _ := json.Marshal(checkpoint{at, l.watchIDs()})
	return string(text)
}

// decodeCheckpoints leaves out those that cannot be read, or are of another log than the stream.
func (l *Lead) decodeCheckpoints(at Cursor, texts ...string) (all []checkpoint) {
	for _, text := range texts {
		var saved struct {
			Position json.RawMessage
			Rules    []string
		}
		if json.Unmarshal([]byte(text), &saved) != nil {
			continue
		}
		position, err := l.feed.ParsePosition(saved.Position)
		if err == nil && position.SameLog(at.Resume) {
			all = append(all, checkpoint{position, saved.Rules})
		}
	}
	return all
}
