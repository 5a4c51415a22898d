package relay

import (
	"sync/atomic"
	"time"

	"levee/wire"
)

// progress shows a watchdog whether a Link is getting anywhere.
type progress struct {
	// steps counts the reads, and the pieces of large requests. A small write shows
	// nothing, since the kernel takes it even if the peer is gone.
	steps atomic.Uint64

	// The rest belongs to the watchdog. seen is the value of steps at its last check.
	seen uint64
	// steppedAt is when seen last changed. waitsSince is by the watchdog's own clock.
	steppedAt  time.Time
	waits      bool
	waitsSince time.Duration
}

// overdue returns how long the Link has waited for Redis without progress, by the watchdog's clock.
func (l *Link) overdue(now time.Duration) time.Duration {
	p := &l.progress
	if steps := p.steps.Load(); steps != p.seen {
		p.seen, p.steppedAt, p.waits = steps, time.Now(), false
	}
	if !p.waits {
		p.waitsSince = now
	}
	p.waits = l.expectsReply()
	if !p.waits {
		return 0
	}
	return now - p.waitsSince
}

// expectsReply reports whether a Redis that answers others would answer the Link too.
func (l *Link) expectsReply() bool {
	select {
	case <-l.ready:
	default:
		return true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err == nil && l.head < len(l.queue) && (!l.queue[l.head].MayTakeLong || l.hangUp)
}

// keepAlive sends a command on an idle Link that may still be given to a client. That keeps Redis's and any
// firewall's idle timeout from closing the Link, and finds a dead Link before a client needs it. It sends
// HELLO, which every user may run.
func (l *Link) keepAlive() {
	if time.Since(l.progress.steppedAt) < keepAliveTime || l.progress.waits {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil || l.avoided || l.owner != nil || l.head < len(l.queue) {
		return
	}
	l.queue = append(l.queue[:0], &Exchange{Count: 1, Done: func(error) {}})
	l.merged, l.head, l.unsent = wire.AppendCommand(l.merged, "HELLO"), 0, 1
	l.wakeWriter()
}

// avoid keeps the Link from being given to any further client. Its owner may go on using it.
func (l *Link) avoid() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.avoided = true
}

// IsUsable reports whether the Link may be given to a client.
func (l *Link) IsUsable() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err == nil && !l.avoided && !l.hangUp
}
