package relay

import (
	"context"
	"sync/atomic"
	"time"
)

// A server that has been silent for a third of its timeout is slow, and reads
// that have another source stop waiting. After all of it the server is down. The
// gap lets a long command or a fork pass unnoticed by writers.
const slowShare = 3

// Health is what the silence of a server means at the moment.
type Health struct {
	ctx     context.Context
	timeout time.Duration
	// Each is cancelled with ErrUnreachable, and replaced when the server speaks.
	slow, down atomic.Pointer[alarm]
	// silence adds up the ticks since then. Unlike a clock, it stands still
	// while this process does.
	silence atomic.Int64
}

type alarm struct {
	context.Context
	ring context.CancelCauseFunc
}

// NewHealth returns that of a server that has just spoken. Its contexts end
// with ctx too.
func NewHealth(ctx context.Context, timeout time.Duration) *Health {
	h := &Health{ctx: ctx, timeout: timeout}
	h.Heard()
	return h
}

// UntilSlow ends when the server is slow.
func (h *Health) UntilSlow() context.Context { return h.slow.Load() }

// UntilDown ends when the server is down.
func (h *Health) UntilDown() context.Context { return h.down.Load() }

// Heard notes that the server has answered.
func (h *Health) Heard() {
	h.silence.Store(0)
	for _, current := range []*atomic.Pointer[alarm]{&h.slow, &h.down} {
		if a := current.Load(); a == nil || a.Err() != nil {
			ctx, ring := context.WithCancelCause(h.ctx)
			if !current.CompareAndSwap(a, &alarm{ctx, ring}) {
				ring(nil)
			}
		}
	}
}

// Tick notes that some time has passed. It reports whether the server is slow,
// and whether it has just gone down.
func (h *Health) Tick(passed time.Duration) (slow, wentDown bool) {
	silence := time.Duration(h.silence.Add(int64(passed))) - passed
	slow = silence > h.timeout/slowShare
	if slow {
		h.slow.Load().ring(ErrUnreachable)
	}
	if down := h.down.Load(); silence > h.timeout && down.Err() == nil {
		down.ring(ErrUnreachable)
		return slow, true
	}
	return slow, false
}
