package sweep

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"levee/backend"
	"levee/guard/queue"
)

const (
	// beatInterval is the time between two looks at the record in Redis, and aliveTime
	// how long a dead instance keeps its sweeps.
	beatInterval, aliveTime = 500 * time.Millisecond, 3 * time.Second
	// bareInterval is how often an instance without rules looks whether others have any.
	bareInterval = 5 * time.Second
	// maxRefusals bounds the tries of one beat while instances keep coming and going.
	maxRefusals = 3
)

// A Recorder keeps the count of requests that all instances share, and picks who sweeps.
type Recorder interface {
	Beat(ctx context.Context, db int, beat backend.Heartbeat) (backend.BeatReply, error)
	HasRules(ctx context.Context, db int) (bool, error)
}

// A Member is one of the rules that a Heartbeat speaks for.
type Member struct {
	Rule, Definition string
	// Sweeper is nil for a rule that is off.
	Sweeper *Sweeper
	// Proof returns nil until the rule has worked. It is nil for a rule in bypass.
	Proof func() *backend.Proof
}

// A Heartbeat keeps the Sweepers of one Redis database in step with the record there. While
// nothing happens, its cost does not grow with the number of rules.
//
// An instance without rules takes part as soon as another has some, since it relays writes of their keys.
type Heartbeat struct {
	db       int
	recorder Recorder
	timeout  time.Duration
	members  atomic.Pointer[[]Member]
	// hasNews has the next beat sent now.
	hasNews queue.Signal

	// The rest belongs to Run. rules, roster and version are those of the last accepted beat,
	// and told has the proofs that the record is known to have.
	rules   backend.RuleSet
	roster  string
	version int
	told    map[backend.Proof]bool
}

// NewHeartbeat returns one without members. timeout bounds a beat.
func NewHeartbeat(db int, recorder Recorder, timeout time.Duration) *Heartbeat {
	h := &Heartbeat{db: db, recorder: recorder, timeout: timeout, hasNews: queue.NewSignal(), told: map[backend.Proof]bool{}}
	h.members.Store(new([]Member))
	return h
}

// SetMembers replaces the rules.
func (h *Heartbeat) SetMembers(members []Member) {
	h.members.Store(&members)
	h.hasNews.Send()
}

// Run returns once ctx has ended.
func (h *Heartbeat) Run(ctx context.Context) {
	for ctx.Err() == nil {
		members, interval := *h.members.Load(), beatInterval
		if len(members) > 0 || h.rules != nil || h.othersHaveRules(ctx) {
			h.beat(ctx, members)
		} else {
			interval = bareInterval
		}
		select {
		case <-h.hasNews:
		case <-time.After(interval):
		case <-ctx.Done():
		}
	}
}

func (h *Heartbeat) othersHaveRules(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, h.timeout)
	defer cancel()
	has, _ := h.recorder.HasRules(ctx, h.db)
	return has
}

// beat has only the rules that serve report a failure, since the others ask nothing of Redis.
func (h *Heartbeat) beat(ctx context.Context, members []Member) {
	limited, cancel := context.WithTimeout(ctx, h.timeout)
	defer cancel()
	rules, pending := backend.RuleSet{}, map[string]*pendingReport{}
	for _, m := range members {
		rules[m.Rule] = m.Definition
		if m.Sweeper != nil && m.Sweeper.isRunning.Load() {
			pending[m.Rule] = m.Sweeper.nextReport(limited)
		}
	}
	records, err := h.exchange(limited, members, rules, pending)
	for rule, p := range pending {
		switch {
		case ctx.Err() != nil:
		case err != nil:
			p.fail(err)
		case records != nil:
			p.succeed(records[rule])
		}
	}
}

// exchange sends the beat, and again with what each refusal has shown.
func (h *Heartbeat) exchange(ctx context.Context, members []Member, rules backend.RuleSet, pending map[string]*pendingReport) (map[string]backend.SweepRecord, error) {
	beat := backend.Heartbeat{Rules: rules, Alive: aliveTime, Roster: h.roster, Version: h.version}
	isNew := h.rules == nil || !maps.Equal(rules, h.rules)
	if isNew {
		beat.Roster = ""
	}
	var breaks map[string]string
	for range maxRefusals {
		beat.Reports = h.reports(members, pending, breaks)
		reply, err := h.recorder.Beat(ctx, h.db, beat)
		if err != nil {
			return nil, err
		}
		if !reply.IsRefused {
			h.rules, h.roster, h.version = rules, reply.Roster, reply.Version
			for _, report := range beat.Reports {
				h.told[report.Proof] = true
			}
			return reply.Records, nil
		}
		beat.Roster, beat.Version = reply.Roster, 0
		breaks = findBreaks(reply.Sets, rules, isNew, func(rule string) bool {
			return members[slices.IndexFunc(members, func(m Member) bool { return m.Rule == rule })].Sweeper.opts.CatchesUp()
		})
	}
	return nil, errors.New("instances keep coming and going")
}

// reports returns those with anything new. A break may mean that Redis has lost the record.
func (h *Heartbeat) reports(members []Member, pending map[string]*pendingReport, breaks map[string]string) (all []backend.SweepReport) {
	others := maps.Clone(breaks)
	for _, m := range members {
		report, isNews := backend.SweepReport{Rule: m.Rule}, false
		if p := pending[m.Rule]; p != nil {
			report, isNews = p.report, p.isNews
		}
		if found := breaks[m.Rule]; found != "" {
			report.Break, isNews = found, true
		}
		if m.Proof != nil {
			if proof := m.Proof(); proof != nil && (!h.told[*proof] || breaks[m.Rule] != "") {
				report.Proof, isNews = *proof, true
			}
		}
		if isNews {
			all = append(all, report)
		}
		delete(others, m.Rule)
	}
	for rule, found := range others {
		all = append(all, backend.SweepReport{Rule: rule, Break: found})
	}
	return all
}
