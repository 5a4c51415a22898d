package follow

import (
	"context"
	"slices"
	"time"

	"levee/backend"
	"levee/guard/coherence"
	"levee/guard/sweep"
)

// A lead drives the coherence.Lead of a Follower's rules in one Redis database. Its claims
// travel in that database's heartbeats. It belongs to the Follower's goroutine.
type lead struct {
	*coherence.Lead
	opts      *Options
	heartbeat *sweep.Heartbeat
	rules     []*invalidator
}

func (f *Follower) leadOf(heartbeat *sweep.Heartbeat) *lead {
	if i := slices.IndexFunc(f.leads, func(l *lead) bool { return l.heartbeat == heartbeat }); i >= 0 {
		return f.leads[i]
	}
	l := &lead{Lead: coherence.NewLead(f.opts.Database.Label(), f.opts.Source), opts: &f.opts, heartbeat: heartbeat}
	f.leads = append(f.leads, l)
	return l
}

// claimLeads takes or keeps each lead. If the stream has to go back, it moves the cursor and returns errRewind.
func (f *Follower) claimLeads() (err error) {
	f.flush(f.ctx)
	at, rewinds := f.cursor, make([]backend.Position, len(f.leads))
	inParallel(f.leads, func(i int, l *lead) { rewinds[i] = l.claim(f.ctx, at) })
	for _, to := range rewinds {
		if to != nil && !f.cursor.Resume.Before(to) {
			f.cursor, err = coherence.Cursor{Resume: to}, errRewind
		}
	}
	if slices.ContainsFunc(f.leads, (*lead).IsStuck) {
		f.stuckSince.CompareAndSwap(0, time.Now().UnixNano())
	} else {
		f.stuckSince.Store(0)
	}
	return err
}

func (l *lead) claim(ctx context.Context, at coherence.Cursor) (rewindTo backend.Position) {
	for _, v := range l.rules {
		v.requestSafetySweep(time.Now())
	}
	claim := l.Claim(at.Resume)
	record, err := l.send(ctx, claim)
	if err != nil {
		l.rules[0].Report("cannot follow the binlog into Redis", err)
		l.OnFailure(at.Resume)
		return nil
	}
	reply := coherence.Reply{Claim: claim, LeadRecord: record, Now: time.Now()}
	if l.NeedsEnd(at, reply) {
		reply.End, _ = ask(ctx, l.opts.Budget, l.opts.Source.End) // without it, the rules are swept
	}
	l.heartbeat.Update(func() { rewindTo = l.OnReply(at, reply) })
	for _, v := range l.rules {
		v.publishCaughtUp()
	}
	return rewindTo
}

func (l *lead) wouldWait() bool { return l.heartbeat.IsSending() }

func (l *lead) resign(at backend.Position) {
	for _, v := range l.rules {
		v.requestSafetySweep(time.Now().Add(safetySweepDelay))
	}
	if claim := l.Resign(at); claim != nil {
		_, _ = l.send(context.Background(), claim) // if that fails, the lead expires
	}
}

func (l *lead) send(ctx context.Context, claim *backend.LeadClaim) (backend.LeadRecord, error) {
	return l.heartbeat.Beat(ctx, min(l.opts.callTimeout(), coherence.LeadTime/2), claim)
}

// wasFollowed reports whether the application may rely on the log, because an instance has
// followed it before. That is assumed if Redis does not say.
func (f *Follower) wasFollowed() bool {
	ctx, cancel := context.WithTimeout(f.ctx, f.opts.callTimeout())
	defer cancel()
	return slices.ContainsFunc(f.leads, func(l *lead) bool {
		was, err := l.rules[0].Cache.WasFollowed(ctx, l.rules[0].Rule.DB, f.opts.Database.Label())
		return was || err != nil
	})
}
