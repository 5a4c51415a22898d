package write

import (
	"context"
	"errors"
	"time"

	"levee/backend"
	"levee/backend/pause"
	"levee/guard/failure"
)

const (
	// drainPause follows a batch that was not full, so that writes merge.
	drainPause = 50 * time.Millisecond
	// A write that waits for another rule's is tried again after these delays.
	firstOrderPause, lastOrderPause = 2 * time.Millisecond, 250 * time.Millisecond
	// minWaitingBatch is the size of a batch whose first write waits.
	minWaitingBatch = 4
)

// A drainResult is what became of one batch.
type drainResult struct {
	taken, done int
	// waits is set if the next write waits for another rule's, and more if there is a next write.
	waits, more bool
	// leftToOtherDefinition is set if the first write is left to another definition of the rule.
	leftToOtherDefinition bool
	// isEmpty is set if the backlog had no write at all.
	isEmpty bool
}

// A drainPace is the size of the next batch, and the pause before it.
type drainPace struct {
	size  int
	pause time.Duration
	// emptySince is zero unless the last look found the backlog empty.
	emptySince time.Time
}

// isActive is true until the drainer's last claim has lapsed, since no other instance can drain before that.
func (p *drainPace) isActive() bool {
	return p.emptySince.IsZero() || time.Since(p.emptySince) < claimTime
}

func (p *drainPace) after(r drainResult) {
	if !r.isEmpty {
		p.emptySince = time.Time{}
	} else if p.emptySince.IsZero() {
		p.emptySince = time.Now()
	}
	switch {
	case r.waits && r.done == 0:
		p.size, p.pause = minWaitingBatch, min(max(2*p.pause, firstOrderPause), lastOrderPause)
	case r.waits:
		// Finding the write that waits takes a few statements per halving of the batch.
		p.size, p.pause = min(max(2*r.done, minWaitingBatch), backend.MaxWrite), firstOrderPause
	case r.leftToOtherDefinition:
		p.pause = firstOrderPause
	case r.more:
		p.size, p.pause = min(2*p.size, backend.MaxWrite), 0
	default:
		p.size, p.pause = backend.MaxWrite, drainPause
	}
}

// afterLock halves the batch, to find the write whose row is locked. The writes before it go ahead,
// and it then waits alone, holding no other row's lock.
//
// A database may take a second to give up on a lock, and the batch holds up the application meanwhile.
// The drainer then pauses for as long, and sends the next write alone.
func (p *drainPace) afterLock(r drainResult, took time.Duration) {
	p.size, p.pause, p.emptySince = r.taken/2, 0, time.Time{}
	if took >= time.Second {
		p.size, p.pause = 1, took
	}
}

// afterError shrinks the batch after a timeout, since one of many bad rows may not
// be sorted out in time.
func (p *drainPace) afterError(err error) {
	p.pause, p.emptySince = pause.Retry, time.Time{}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, backend.ErrSlow) || errors.Is(err, failure.ErrOverloaded) {
		p.size = max(1, p.size/2)
	}
}
