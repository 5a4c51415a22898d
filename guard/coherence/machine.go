// Package coherence decides which instance invalidates a rule's keys, up to which position in the
// feed, and whether a sweep is owed. It is a pure state machine, with no I/O, clock, lock or
// goroutine. Packages follow and sweep give it its inputs and carry out its outputs.
//
//	Machine  an instance's view of the record in one Redis database, which all instances share
//	Rule     the sweeps of one rule: requested, under way, finished
//	Lead     the right to invalidate the rules that follow one feed, and their saved position
//
// The invariant: the saved position passes a change only if the change's keys have been deleted,
// or the record has a request for a sweep that was made after the change. One heartbeat carries
// both the position and the requests, so the record cannot get the position alone.
package coherence

import (
	"maps"
	"time"

	"levee/backend"
)

// aliveTime is how long an instance counts as running, and keeps its sweeps, after a heartbeat.
const aliveTime = 3 * time.Second

// A Machine is an instance's view of the record in one Redis database. It runs one Beat at a time. Calls that may touch
// the same Rule must not overlap, whether they go to the Rule itself, a Beat, a Lead or a Watch.
type Machine struct {
	// rules, roster and version are from the last heartbeat that was accepted.
	rules   backend.RuleDigests
	roster  string
	version int
	// recordID is from the last reply, even a refusal.
	recordID string
	// savedProofs has the proofs that the record is known to hold.
	savedProofs map[backend.Proof]bool
}

// New returns a Machine that has not seen the record yet.
func New() *Machine { return &Machine{savedProofs: map[backend.Proof]bool{}} }

// A Member is one of the instance's rules, as it is at the time of a heartbeat.
type Member struct {
	Name, Definition string
	// Rule is nil if the Definition is backend.Off.
	Rule *Rule
	// CanSweep and Servers are as in backend.SweepReport.
	CanSweep bool
	Servers  string
	// HasFeed is set if a feed replays the changes that were made while no instance ran.
	HasFeed bool
	// Proof is nil until the rule has worked.
	Proof *backend.Proof
}

// A Beat is one heartbeat: a Message and its reply, repeated while Redis refuses it. A Beat
// that fails is simply dropped, because nothing counts as recorded until Redis has accepted it.
type Beat struct {
	machine *Machine
	members []Member
	message backend.Heartbeat
	// isNew is set if the record has not yet accepted this set of rules from this instance.
	isNew bool
	// forced has the result of forcedSweeps for the last refusal.
	forced map[string]string
	// sent has each member's part of the last Message.
	sent []sentReport
}

// NewBeat begins a heartbeat. claim may be nil. If it is not, all its rules must be among the members.
func (m *Machine) NewBeat(members []Member, claim *backend.LeadClaim) *Beat {
	rules := backend.RuleDigests{}
	for _, member := range members {
		rules[member.Name] = member.Definition
	}
	b := &Beat{machine: m, members: members, isNew: m.rules == nil || !maps.Equal(rules, m.rules)}
	b.message = backend.Heartbeat{Rules: rules, Alive: aliveTime, Version: m.version, Claim: claim}
	if !b.isNew {
		b.message.Roster = m.roster
	}
	return b
}

// Message returns what to send to Redis. It has no report for a rule with nothing new to say.
func (b *Beat) Message() backend.Heartbeat {
	b.message.Reports, b.sent = nil, make([]sentReport, len(b.members))
	for i, member := range b.members {
		sent := sentReport{SweepReport: backend.SweepReport{Rule: member.Name}}
		if member.Rule != nil {
			sent = member.Rule.report(member)
		}
		reason := b.forced[member.Name]
		if reason != "" {
			sent.Forced, sent.isNews = reason, true
		}
		// A sweep may be forced because Redis has lost the record, and the proof with it.
		if member.Proof != nil && (reason != "" || !b.machine.savedProofs[*member.Proof]) {
			sent.Proof, sent.isNews = *member.Proof, true
		}
		if sent.isNews {
			b.message.Reports = append(b.message.Reports, sent.SweepReport)
		}
		b.sent[i] = sent
	}
	for name, reason := range b.forced {
		if _, isMember := b.message.Rules[name]; !isMember {
			b.message.Reports = append(b.message.Reports, backend.SweepReport{Rule: name, Forced: reason})
		}
	}
	return b.message
}

// OnReply takes the reply to the last Message. If that is a refusal, the caller sends a new Message.
func (b *Beat) OnReply(reply backend.BeatReply) {
	m := b.machine
	// Redis refuses a heartbeat that was meant for a record that it has lost. So the lost requests
	// are made again before a position can be saved in the new record.
	isLost := m.recordID != "" && m.recordID != reply.RecordID
	m.recordID = reply.RecordID
	for i, member := range b.members {
		switch {
		case member.Rule == nil:
		case isLost:
			member.Rule.onRecordLost()
		case reply.Records != nil:
			member.Rule.onRecord(b.sent[i], reply.Records[member.Name])
		}
	}
	if reply.IsRefused {
		b.message.Roster, b.message.Version = reply.Roster, 0
		b.forced = b.forcedSweeps(reply.Sets)
		return
	}
	m.rules, m.roster, m.version = b.message.Rules, reply.Roster, reply.Version
	for _, report := range b.message.Reports {
		m.savedProofs[report.Proof] = true
	}
}
