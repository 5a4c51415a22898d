package relay

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// A server that has been silent for a third of its timeout is slow.
const slowShare = 3

// Health is what the silence of a server means at the moment. While it is slow, reads
// that have another source stop waiting. While it is down, nothing new is sent to it.
// Neither closes a connection: a server that is only stalled answers them all in the end.
type Health struct {
	ctx     context.Context
	stop    context.CancelFunc
	timeout time.Duration
	// Each is cancelled with ErrUnreachable, and replaced when the server speaks.
	slow, down atomic.Pointer[alarm]
	// silence adds up the ticks since then. Unlike a clock, it stands still
	// while this process does.
	silence atomic.Int64
	// unreachable is set if the last try to connect was refused, or found no route.
	unreachable atomic.Bool
	// lastPingErr is the error with which the server answered the last ping.
	lastPingErr atomic.Pointer[error]
}

type alarm struct {
	context.Context
	ring context.CancelCauseFunc
}

// newHealth returns that of a server that has just spoken.
func newHealth(ctx context.Context, timeout time.Duration) *Health {
	h := &Health{timeout: timeout}
	h.ctx, h.stop = context.WithCancel(ctx)
	h.heard()
	return h
}

// UntilSlow ends when the server is slow.
func (h *Health) UntilSlow() context.Context { return h.slow.Load() }

// UntilDown ends when the server is down.
func (h *Health) UntilDown() context.Context { return h.down.Load() }

// IsSlow reports whether the server is slow, or down.
func (h *Health) IsSlow() bool { return errors.Is(context.Cause(h.UntilSlow()), ErrUnreachable) }

// Answers reports whether the server is neither slow nor out of reach.
func (h *Health) Answers() bool { return !h.unreachable.Load() && !h.IsSlow() }

// IsUnreachable reports whether the server refuses connections, or has no route.
func (h *Health) IsUnreachable() bool { return h.unreachable.Load() }

// PingError returns the error with which the server answered the last ping, such as BUSY or LOADING, or nil.
func (h *Health) PingError() error {
	if err := h.lastPingErr.Load(); err != nil {
		return *err
	}
	return nil
}

// Stop ends every wait on h for good.
func (h *Health) Stop() { h.stop() }

// heard notes that the server has answered.
func (h *Health) heard() {
	h.silence.Store(0)
	h.unreachable.Store(false)
	for _, current := range []*atomic.Pointer[alarm]{&h.slow, &h.down} {
		if a := current.Load(); a == nil || a.Err() != nil {
			ctx, ring := context.WithCancelCause(h.ctx)
			if !current.CompareAndSwap(a, &alarm{ctx, ring}) {
				ring(nil)
			}
		}
	}
}

// A state is how a server stands.
type state int

const (
	answering state = iota
	slow
	down
)

// tick notes that some time has passed. Silence alone makes the server down only if
// its clients cannot wait.
func (h *Health) tick(passed time.Duration, canWait bool) state {
	silence := time.Duration(h.silence.Add(int64(passed))) - passed
	if silence <= h.timeout/slowShare {
		return answering
	}
	h.slow.Load().ring(ErrUnreachable)
	if silence > h.timeout && (h.unreachable.Load() || !canWait) {
		h.down.Load().ring(ErrUnreachable)
	}
	if h.UntilDown().Err() != nil {
		return down
	}
	return slow
}
