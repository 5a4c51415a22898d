package coherence

import (
	"cmp"

	"levee/backend"
)

const reasonOff = "the rule has been off"

// firstStartTime is how long after a rule's first start a missing position, or a rule that was off, forces no sweep.
const firstStartTime = 3 * aliveTime

// A Rule tracks the sweeps of one rule. Any instance may request a sweep, and the record numbers
// the requests and assigns the sweep to one instance. A sweep satisfies only the requests that
// were in the record when it began:
//
//	sweep: finds that a key is right
//	A:     changes every row, which requests a sweep
//	sweep: ends, and must not satisfy that request
//
// The zero value trusts no key until it has seen the record.
type Rule struct {
	// KeepsFirstValues is set if a sweep deletes every value, so that the rule's first start must cause none.
	KeepsFirstValues bool

	// requested counts this instance's requests, and recorded those that Redis has acknowledged.
	requested, recorded requestCounts
	// forced says why the rule's past is unknown, until Redis has acknowledged that.
	forced      string
	lastServers string

	record    backend.SweepRecord
	hasRecord bool
	// isReady is set once this instance has read the record while it was able to sweep the rule.
	isReady bool
	// runningSweep is the number of the last request that the sweep under way will satisfy. When the
	// sweep ends, that moves to unreportedSweep, until Redis has acknowledged it. 0 means none.
	runningSweep, unreportedSweep int

	output Output
}

type requestCounts struct{ urgent, background int }

// Output is what the driver has to do for a Rule.
type Output struct {
	// IsTrusted is set if keys may be read without first being compared with their rows.
	IsTrusted bool
	// IsOwed is set while an urgent request has yet to be satisfied.
	IsOwed bool
	// Reverify means that the keys that have been compared so far must be compared again.
	Reverify bool
	// Adopt means that the rule keeps values which an instance without the rule has stored, so they have no tags.
	Adopt bool
	// Reason says why a sweep has been requested, or is empty.
	Reason string
	// Sweep asks for a call to BeginSweep, and Beat for a heartbeat now.
	Sweep, Beat bool
}

// TakeOutput returns the Output that has accumulated since the last call.
func (r *Rule) TakeOutput() Output {
	output := r.output
	r.output = Output{}
	output.IsOwed = r.owed() == backend.UrgentSweep
	output.IsTrusted = r.isReady && !output.IsOwed
	return output
}

// Request requests a sweep. After an urgent request, no key is trusted until that sweep has ended.
func (r *Rule) Request(urgency backend.Urgency, reason string) {
	r.output.Reason = cmp.Or(r.output.Reason, reason)
	switch urgency {
	case backend.UrgentSweep:
		r.requested.urgent++
		r.output.Reverify, r.output.Beat = true, true
	case backend.BackgroundSweep:
		r.output.Beat = r.output.Beat || r.requested.background == r.recorded.background
		r.requested.background++
	}
}

// NoteWasOff says that this instance has relayed writes without the rule. That forces a sweep,
// unless the rule is new to the record.
func (r *Rule) NoteWasOff() { r.forced = reasonOff }

// noteNoPosition leaves it to the record to say whether this is a first start, if that matters.
func (r *Rule) noteNoPosition() {
	const reason = "there is no saved position in the binlog, as at a first start"
	if r.KeepsFirstValues {
		r.forced, r.output.Beat = reason, true
	} else {
		r.Request(backend.UrgentSweep, reason)
	}
}

// NeedsHandOver reports whether a Rule that replaces this one has to request a sweep: an urgent
// sweep is owed, or a request is not yet in the record.
func (r *Rule) NeedsHandOver() bool {
	return r.owed() == backend.UrgentSweep || r.unrecorded() != backend.NoSweep || (r.KeepsFirstValues && r.forced != "")
}

// unrecorded returns the highest urgency among the requests that Redis has not acknowledged.
func (r *Rule) unrecorded() backend.Urgency {
	switch {
	case r.recorded.urgent < r.requested.urgent:
		return backend.UrgentSweep
	case r.recorded.background < r.requested.background:
		return backend.BackgroundSweep
	}
	return backend.NoSweep
}

// owed returns the highest urgency among the requests that no sweep has satisfied, recorded or not.
func (r *Rule) owed() backend.Urgency { return max(r.unrecorded(), r.record.Owed()) }

// BeginSweep reports whether this instance is to sweep now.
func (r *Rule) BeginSweep() bool {
	r.runningSweep = r.record.Requested
	return r.record.IsAssigned && r.unreportedSweep < r.runningSweep
}

// FinishSweep says that the sweep has compared every key. A sweep that fails needs no call.
func (r *Rule) FinishSweep() {
	r.unreportedSweep = r.runningSweep
	r.output.Beat = true
}

// A sentReport is a rule's part of a heartbeat.
type sentReport struct {
	backend.SweepReport
	// isNews is set if the report has to be sent. Otherwise the heartbeat leaves it out.
	isNews bool
	// requested counts the requests that the report stands for.
	requested requestCounts
}

func (r *Rule) report(m Member) sentReport {
	report := backend.SweepReport{
		Rule: m.Name, Request: r.unrecorded(), Servers: m.Servers, LastServers: r.lastServers,
		CanSweep: m.CanSweep, Swept: r.unreportedSweep, Forced: r.forced,
	}
	if r.KeepsFirstValues {
		report.Grace = firstStartTime
	}
	hasNewServers := m.Servers != "" && m.Servers != r.lastServers
	// Each report renews this instance's hold on a sweep, or takes over one that has lapsed.
	offersSweep := m.CanSweep && (!r.isReady || r.record.Owed() != backend.NoSweep)
	isNews := !r.hasRecord || report.Request != backend.NoSweep || r.forced != "" || hasNewServers || offersSweep
	return sentReport{report, isNews, r.requested}
}

// onRecord takes the record as it is after Redis has accepted a report.
func (r *Rule) onRecord(sent sentReport, record backend.SweepRecord) {
	if record.Requested < r.record.Requested {
		r.onRecordLost() // Redis has gone back to an older copy
	}
	// An urgent request that is new to this instance may be about a key that it has compared already.
	knownUrgent := r.record.Urgent
	if sent.Request == backend.UrgentSweep && record.Requested == r.record.Requested+1 {
		knownUrgent = record.Requested
	}
	if record.Forced != "" || (record.Urgent != knownUrgent && record.Owed() == backend.UrgentSweep) {
		r.output.Reverify, r.output.Reason = true, cmp.Or(r.output.Reason, record.Forced)
	}
	if r.unreportedSweep == sent.Swept {
		r.unreportedSweep = 0
	}
	if sent.Forced != "" {
		r.forced = ""
	}
	r.output.Adopt = r.output.Adopt || (sent.Forced == backend.RolledOut && record.Forced == "")
	r.recorded, r.lastServers = sent.requested, cmp.Or(sent.Servers, r.lastServers)
	r.record, r.hasRecord, r.isReady = record, true, r.isReady || sent.CanSweep
	r.output.Sweep = r.output.Sweep || record.IsAssigned
	if sent.CanSweep && !sent.isNews && record.Owed() != backend.NoSweep {
		r.output.Beat = true // the sweep may have no instance yet
	}
}

// onRecordLost repeats the requests that were owed. It also forgets this instance's sweep, because
// a new record gives the same numbers to other requests:
//
//	A:     sweeps for request 1, and cannot report that
//	Redis: loses the record
//	B:     reads a change that needs a sweep, which is request 1 again
//	A:     reports that it has swept for request 1
func (r *Rule) onRecordLost() {
	r.Request(r.record.Owed(), "")
	r.record, r.hasRecord = backend.SweepRecord{}, false
	r.runningSweep, r.unreportedSweep = 0, 0
}
