package fake

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"

	"levee/backend"
)

// A rulesRecord is as in beat.lua.
type rulesRecord struct {
	id      string
	sets    roster[backend.RuleDigests]
	version int
	// requests goes by rule, and sweeps by rule and definition.
	requests map[string]sweepRequests
	sweeps   map[[2]string]sweeps
	proofs   map[string]string
	// leads goes by feed.
	leads map[string]roster[lead]
}

type sweepRequests struct {
	requested, urgent int
	servers           string
	// grace is when the Grace ends, if hasServed.
	hasServed, isRollingOut bool
	grace                   millis
}

type sweeps struct {
	swept   int
	sweeper jobClaim
}

func newRulesRecord() rulesRecord {
	return rulesRecord{version: 1, requests: map[string]sweepRequests{}, sweeps: map[[2]string]sweeps{}, proofs: map[string]string{}, leads: map[string]roster[lead]{}}
}

func (r rulesRecord) clone() rulesRecord {
	r.requests, r.sweeps, r.proofs = maps.Clone(r.requests), maps.Clone(r.sweeps), maps.Clone(r.proofs)
	r.leads = maps.Clone(r.leads)
	return r
}

func (r *rulesRecord) states(now, alive millis) (roster string, sets []backend.RuleSetState) {
	for _, name := range slices.Sorted(maps.Keys(r.sets)) {
		sets = append(sets, backend.RuleSetState{Rules: r.sets[name].state, HasStopped: r.sets[name].age(now) > alive})
	}
	return fmt.Sprint(r.id, sets), sets
}

// Beat implements backend.Elector.
func (c *Cache) Beat(ctx context.Context, db int, beat backend.Heartbeat) (backend.BeatReply, error) {
	return atomically(ctx, c, "Beat", db, func(k *keyspace) (reply backend.BeatReply, _ error) {
		r, before, alive := &k.rules, k.rules.clone(), toMillis(beat.Alive)
		if roster, sets := r.states(k.now, alive); roster != beat.Roster {
			return backend.BeatReply{RecordID: r.id, Roster: roster, IsRefused: true, Sets: sets}, nil
		}
		r.id = cmp.Or(r.id, rand.Text())
		r.checkIn(beat, k.now)
		if beat.Claim != nil {
			reply.Lead = r.claimLead(c.name, *beat.Claim, k.now)
		}
		reasons := map[string]string{}
		for _, report := range beat.Reports {
			reasons[report.Rule] = r.note(report, [2]string{report.Rule, beat.Rules[report.Rule]}, jobClaim{c.name, k.now + alive, alive}, k.now)
		}
		if !maps.Equal(r.requests, before.requests) || !maps.Equal(r.sweeps, before.sweeps) {
			r.version++
		}
		reply.Roster, _ = r.states(k.now, alive)
		reply.RecordID, reply.Version = r.id, r.version
		if r.version == beat.Version && beat.Reports == nil {
			return reply, nil
		}
		reply.Records = map[string]backend.SweepRecord{}
		for rule, definition := range beat.Rules {
			requests, s := r.requests[rule], r.sweeps[[2]string{rule, definition}]
			reply.Records[rule] = backend.SweepRecord{Requested: requests.requested, Urgent: requests.urgent, Swept: s.swept, IsAssigned: s.sweeper.heldBy(k.now) == c.name, Forced: reasons[rule]}
		}
		return reply, nil
	})
}

func (r *rulesRecord) checkIn(beat backend.Heartbeat, now millis) {
	name := fmt.Sprint(beat.Rules)
	r.sets = r.sets.checkIn(name, now, beat.Alive)
	r.sets[name] = member[backend.RuleDigests]{now, beat.Rules}
	maps.DeleteFunc(r.sweeps, func(id [2]string, _ sweeps) bool {
		return !slices.ContainsFunc(slices.Collect(maps.Values(r.sets)), func(set member[backend.RuleDigests]) bool { return set.state[id[0]] == id[1] })
	})
}

// note returns why the report forces a sweep, if it does. claim is what its instance would make.
func (r *rulesRecord) note(report backend.SweepReport, id [2]string, claim jobClaim, now millis) (forced string) {
	requests, isKnown := r.requests[report.Rule]
	s := r.sweeps[id]
	holder := s.sweeper.heldBy(now)
	if report.CanSweep && s.sweeper.holder == claim.holder && report.Swept <= requests.requested {
		s.swept = max(s.swept, report.Swept)
	}
	switch definition := id[1]; {
	case definition == backend.Off:
		requests.grace = 0
	case definition != "" && !requests.hasServed && report.Grace > 0:
		requests.grace, requests.isRollingOut = now+toMillis(report.Grace), true
	}
	requests.hasServed = requests.hasServed || (id[1] != "" && id[1] != backend.Off)
	if isKnown && now >= requests.grace && (!requests.isRollingOut || report.Forced != backend.RolledOut) {
		forced = report.Forced
	}
	requests.isRollingOut = requests.isRollingOut && slices.ContainsFunc(slices.Collect(maps.Values(r.sets)), func(set member[backend.RuleDigests]) bool {
		return set.state[report.Rule] == "" || set.state[report.Rule] == backend.Off
	})
	if before := cmp.Or(report.LastServers, requests.servers); report.Servers != "" && before != "" && before != report.Servers {
		forced = "Redis or the database has restarted, or is another"
	}
	if report.Request != backend.NoSweep || forced != "" {
		requests.requested++
	}
	if report.Request == backend.UrgentSweep || forced != "" {
		requests.urgent = requests.requested
	}
	requests.servers = cmp.Or(report.Servers, requests.servers)
	r.requests[report.Rule] = requests

	if s.swept == requests.requested {
		s.sweeper = jobClaim{}
	} else if holder == "" || holder == claim.holder {
		s.sweeper = claim
	}
	if report.CanSweep {
		r.sweeps[id] = s
	}
	if report.Proof.Settings != "" {
		r.proofs[report.Proof.Settings], r.proofs[report.Proof.Login] = report.Proof.Facts, "1"
	}
	return forced
}

// HasRules implements backend.Elector.
func (c *Cache) HasRules(ctx context.Context, db int) (bool, error) {
	return atomically(ctx, c, "HasRules", db, func(k *keyspace) (bool, error) { return k.rules.sets != nil, nil })
}

// Proof implements backend.Elector.
func (c *Cache) Proof(ctx context.Context, db int, settings string) (string, error) {
	return atomically(ctx, c, "Proof", db, func(k *keyspace) (string, error) { return k.rules.proofs[settings], nil })
}
