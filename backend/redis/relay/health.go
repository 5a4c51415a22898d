package relay

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// A server that has been silent for a third of its timeout is slow.
const slowShare = 3

// Health says whether a server is answering, slow or down. While it is slow, reads that the database can
// answer stop waiting for it. While it is down, nothing new is sent to it. Neither state closes a
// connection, because a server that is only stalled answers everything in the end.
type Health struct {
	// Stop ends every wait on the Health for good.
	Stop    context.CancelFunc
	ctx     context.Context
	timeout time.Duration
	// Each context is cancelled with ErrUnreachable when the state begins, and replaced when the server
	// answers.
	slow, down atomic.Pointer[cancellable]
	// silence adds up the ticks since the last answer. Unlike a clock, it stands still while this process
	// is frozen.
	silence atomic.Int64
	// unreachable is set if the last try to connect was refused, or found no route.
	unreachable atomic.Bool
	// lastPingErr is the error with which the server answered the last ping.
	lastPingErr atomic.Pointer[error]
}

type cancellable struct {
	context.Context
	cancel context.CancelCauseFunc
}

// newHealth returns the Health of a server that has just answered.
func newHealth(ctx context.Context, timeout time.Duration) *Health {
	h := &Health{timeout: timeout}
	h.ctx, h.Stop = context.WithCancel(ctx)
	h.lastPingErr.Store(new(error))
	h.noteAnswer()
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
func (h *Health) PingError() error { return *h.lastPingErr.Load() }

// noteAnswer ends any slow or down state.
func (h *Health) noteAnswer() {
	h.silence.Store(0)
	h.unreachable.Store(false)
	for _, current := range []*atomic.Pointer[cancellable]{&h.slow, &h.down} {
		if a := current.Load(); a == nil || a.Err() != nil {
			ctx, cancel := context.WithCancelCause(h.ctx)
			if !current.CompareAndSwap(a, &cancellable{ctx, cancel}) {
				cancel(nil)
			}
		}
	}
}

// A state is what the watchdog logs about a server.
type state int

const (
	answering state = iota
	slow
	down
)

// tick notes that some time has passed. After the timeout, the server is down if it refuses connections or
// its clients cannot wait. Otherwise it stays slow.
func (h *Health) tick(passed time.Duration, canWait bool) state {
	silence := time.Duration(h.silence.Add(int64(passed))) - passed
	if silence <= h.timeout/slowShare {
		return answering
	}
	h.slow.Load().cancel(ErrUnreachable)
	if silence > h.timeout && (h.unreachable.Load() || !canWait) {
		h.down.Load().cancel(ErrUnreachable)
	}
	if h.UntilDown().Err() != nil {
		return down
	}
	return slow
}
