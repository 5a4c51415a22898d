package resp

import (
	"context"
	"sync/atomic"
	"time"

	"levee/backend/relay"
)

// A Redis that has been silent for a third of redis.timeout is slow, and guarded
// reads go to the database. After all of it Redis is down, and other commands
// fail too. The gap lets a long command or a fork pass unnoticed by writers.
const slowShare = 3

// health is what the silence of Redis means at the moment.
type health struct {
	// Each is cancelled with relay.ErrUnreachable, and replaced when Redis speaks.
	slow, down atomic.Pointer[alarm]
	// silence counts the looks since then. Unlike a clock, it stands still
	// while this process does.
	silence atomic.Int64
}

type alarm struct {
	context.Context
	ring context.CancelCauseFunc
}

// untilSlow ends when Redis is slow, and untilDown when it is down.
func (s *Server) untilSlow() context.Context { return s.health.slow.Load() }
func (s *Server) untilDown() context.Context { return s.health.down.Load() }

// heard notes that Redis has answered.
func (s *Server) heard() {
	s.health.silence.Store(0)
	for _, current := range []*atomic.Pointer[alarm]{&s.health.slow, &s.health.down} {
		if a := current.Load(); a == nil || a.Err() != nil {
			ctx, ring := context.WithCancelCause(s.ctx)
			current.Store(&alarm{ctx, ring})
		}
	}
}

// watchSilence gives up on a Redis that hangs. A plain proxy has nothing better
// to offer, so it waits as long as its clients would.
func (s *Server) watchSilence() {
	for s.rest() {
		if s.paused() || len(s.Guard.Rules()) == 0 {
			continue
		}
		silence := time.Duration(s.health.silence.Add(1)-1) * pingInterval
		if silence > s.Timeout/slowShare {
			s.health.slow.Load().ring(relay.ErrUnreachable)
			s.pool.Abandon()
		}
		if down := s.health.down.Load(); silence > s.Timeout && down.Err() == nil {
			s.Log.Warn("Redis is down; guarded reads go to the database, and other commands fail", "silence", silence)
			down.ring(relay.ErrUnreachable)
			s.Store.Drop()
		}
	}
}
