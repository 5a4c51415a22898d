package sweep

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"levee/backend"
	"levee/guard/coherence"
	"levee/guard/queue"
)

const (
	// beatInterval is the longest time between two heartbeats.
	beatInterval = 500 * time.Millisecond
	// noRulesInterval is how often an instance without rules looks whether others have any.
	noRulesInterval = 5 * time.Second
	// maxRefusals bounds the tries of one heartbeat while instances keep coming and going.
	maxRefusals = 3
)

// A Member is one of the rules that a Heartbeat reports on.
type Member struct {
	// Sweeper is nil for a rule that is off.
	Sweeper *Sweeper
	// State describes the rule as it is now. The Heartbeat adds what the Sweeper knows.
	State func(context.Context) coherence.Member
}

// A Heartbeat drives the coherence.Machine of one Redis database: it sends the machine's messages to
// Redis, and has the Sweepers carry out its outputs. While nothing happens, the number of commands
// does not grow with the number of rules.
type Heartbeat struct {
	db       int
	recorder backend.Elector
	timeout  time.Duration
	// members is nil until SetMembers, and no heartbeat is sent before that.
	members atomic.Pointer[[]Member]
	// Run sends a heartbeat when hasNews is signalled, or when quiet expires because no claim has succeeded for a while.
	hasNews queue.Signal
	quiet   *time.Timer
	// sending holds a token while a heartbeat is under way, so that replies arrive in order.
	sending chan struct{}

	mu      sync.Mutex // guards machine and the Sweepers' states, and is never held during I/O
	machine *coherence.Machine
}

// NewHeartbeat returns a Heartbeat without members. timeout bounds Run's calls to Redis.
func NewHeartbeat(db int, recorder backend.Elector, timeout time.Duration) *Heartbeat {
	return &Heartbeat{
		db: db, recorder: recorder, timeout: timeout, machine: coherence.New(),
		hasNews: queue.NewSignal(), quiet: time.NewTimer(beatInterval), sending: make(chan struct{}, 1),
	}
}

// SetMembers replaces the rules.
func (h *Heartbeat) SetMembers(members []Member) {
	h.members.Store(&members)
	h.hasNews.Send()
}

// Run returns once ctx has ended. An instance without rules begins to send heartbeats as soon as
// another has rules, since it relays writes of their keys.
func (h *Heartbeat) Run(ctx context.Context) {
	takesPart := false
	for {
		select {
		case <-h.hasNews:
		case <-h.quiet.C:
		case <-ctx.Done():
			return
		}
		h.quiet.Reset(beatInterval)
		members := h.members.Load()
		if members == nil {
			continue
		}
		takesPart = takesPart || len(*members) > 0 || h.othersHaveRules(ctx)
		if takesPart {
			h.beatAndReport(ctx)
		} else {
			h.quiet.Reset(noRulesInterval)
		}
	}
}

func (h *Heartbeat) othersHaveRules(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, h.timeout)
	defer cancel()
	has, _ := h.recorder.HasRules(ctx, h.db)
	return has
}

// beatAndReport reports a failure only for the rules that serve, since the others ask nothing of Redis.
func (h *Heartbeat) beatAndReport(ctx context.Context) {
	var serving []*Sweeper
	for _, m := range *h.members.Load() {
		if m.Sweeper != nil && m.Sweeper.isRunning.Load() {
			serving = append(serving, m.Sweeper)
		}
	}
	_, err := h.Beat(ctx, h.timeout, nil)
	for _, s := range serving {
		if err != nil && ctx.Err() == nil {
			s.Report("cannot tell whether the rule's cached values need a sweep", err)
		}
		s.markTried()
	}
}

// IsSending reports whether a heartbeat is under way, which Beat would wait for.
func (h *Heartbeat) IsSending() bool { return len(h.sending) > 0 }

// Beat sends a heartbeat now. It carries claim, unless that is nil, and returns the claim's result.
//
// Each round trip has a timeout of its own. Under one for all, a distant Redis could fail every
// heartbeat, and so leave the feed without a leader.
func (h *Heartbeat) Beat(ctx context.Context, timeout time.Duration, claim *backend.LeadClaim) (backend.LeadRecord, error) {
	select {
	case h.sending <- struct{}{}:
		defer func() { <-h.sending }()
	case <-time.After(2 * timeout):
		return backend.LeadRecord{}, errors.New("the last heartbeat is still waiting for Redis")
	case <-ctx.Done():
		return backend.LeadRecord{}, ctx.Err()
	}
	beat := h.machine.NewBeat(h.states(ctx, timeout), claim)
	for range maxRefusals {
		reply, err := h.exchange(ctx, timeout, beat)
		if err != nil {
			return backend.LeadRecord{}, err
		}
		if !reply.IsRefused {
			h.quiet.Reset(beatInterval)
			return reply.Lead, nil
		}
	}
	return backend.LeadRecord{}, errors.New("instances keep coming and going")
}

func (h *Heartbeat) states(ctx context.Context, timeout time.Duration) (states []coherence.Member) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for _, m := range *h.members.Load() {
		state := m.State(ctx)
		if s := m.Sweeper; s != nil {
			state.Rule, state.CanSweep = &s.state, s.isRunning.Load()
		}
		states = append(states, state)
	}
	return states
}

func (h *Heartbeat) exchange(ctx context.Context, timeout time.Duration, beat *coherence.Beat) (backend.BeatReply, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var message backend.Heartbeat
	h.Update(func() { message = beat.Message() })
	reply, err := h.recorder.Beat(ctx, h.db, message)
	if err == nil {
		h.Update(func() { beat.OnReply(reply) })
	}
	return reply, err
}

// Update gives the machine an input that may concern any member, and carries out the outputs.
func (h *Heartbeat) Update(input func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	input()
	for _, m := range *h.members.Load() {
		if m.Sweeper != nil {
			m.Sweeper.carryOut()
		}
	}
}
