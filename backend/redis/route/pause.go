package route

import (
	"sync/atomic"
	"time"

	"levee/wire"
)

// A Pause knows whether a client has sent CLIENT PAUSE. A command that waits for
// that to end must not hold up a shared connection.
type Pause struct {
	// until is in Unix nanoseconds, or 0.
	until atomic.Int64
}

// IsOn reports whether Redis is paused.
func (p *Pause) IsOn() bool {
	until := p.until.Load()
	if until == 0 {
		return false
	}
	return time.Now().UnixNano() < until || !p.until.CompareAndSwap(until, 0)
}

// follow updates the Pause from the arguments of a CLIENT PAUSE or CLIENT UNPAUSE that has run.
func (p *Pause) follow(args [][]byte) {
	if len(args) < 3 {
		p.until.Store(0)
		return
	}
	const longest = 24 * time.Hour
	ms, _ := wire.ParseInt(args[2])
	until := time.Now().Add(time.Duration(min(ms, longest.Milliseconds())) * time.Millisecond)
	p.until.Store(max(p.until.Load(), until.UnixNano()))
}
