package follow

import (
	"context"
	"sync"
	"time"

	"levee/backend"
	"levee/guard/coherence"
)

// lagSlack is how far behind a follower may be, and how long silent, before it reports a lag. An idle log sends an event
// each second.
const lagSlack = 2 * time.Second

// State reports whether changes are reaching the keys, and how far behind they are.
func (f *Follower) State() (following bool, lag time.Duration) {
	following, lag = f.progress.read()
	if since := f.wantedSince.Load(); since != 0 && !f.HasPosition() {
		return false, time.Since(time.Unix(0, since))
	}
	if since := f.stuckSince.Load(); since != 0 {
		stuck := time.Since(time.Unix(0, since))
		following, lag = following && stuck < coherence.LeadTime, max(lag, stuck)
	}
	return following, lag
}

// HasPosition reports whether the log has ever been open. If so, every later change
// will be invalidated or swept in the end.
func (f *Follower) HasPosition() bool { return f.progress.position() != nil }

// end asks where the log ends. It fails with backend.ErrGap if the stream had already read
// beyond that. MySQL leaves a stream open when its log is reset:
//
//	A: resets the log, and commits a change
//	B: is told of an end that it has long passed, and serves the old row
func (f *Follower) end(ctx context.Context, ticket backend.Budget) (backend.Position, error) {
	reached := f.progress.position()
	end, err := f.opts.Source.End(ctx, ticket)
	if err == nil && reached != nil && end.SameLog(reached) && end.Before(reached) {
		return nil, backend.ErrGap
	}
	if err == nil {
		f.progress.mark(end)
	}
	return end, err
}

// progress is the position up to which a Follower has fed the indexes and sent its deletes. Other
// goroutines read it and wait for it.
type progress struct {
	mu        sync.Mutex // guards the rest
	following bool
	// reached is nil until a stream has opened. It goes back after a gap, but not in
	// a rewind, since the indexes have had those changes already.
	reached backend.Position
	// heardAt is when the last event came.
	heardAt time.Time
	// ahead has past ends of the log that are still to be reached, oldest first. They measure the lag
	// by this host's clock. An event's own time would be the database's, which any session can set.
	ahead   []mark
	changed sync.Cond // wakes await; its lock is mu
}

// A mark is where the log ended at some time.
type mark struct {
	end backend.Position
	at  time.Time
}

// mark keeps at most one end a second.
func (p *progress) mark(end backend.Position) {
	p.mu.Lock()
	defer p.mu.Unlock()
	isAhead := p.reached != nil && p.reached.SameLog(end) && p.reached.Before(end)
	if isAhead && (len(p.ahead) == 0 || time.Since(p.ahead[len(p.ahead)-1].at) >= time.Second) {
		p.ahead = append(p.ahead, mark{end, time.Now()})
	}
}

func (p *progress) opened(at backend.Position, afterGap bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if afterGap {
		p.reached, p.ahead = at, nil
	}
	p.following = true
	p.moveTo(at)
}

func (p *progress) advance(to backend.Position) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.moveTo(to)
}

// moveTo advances the position that has been reached. The caller holds mu.
func (p *progress) moveTo(to backend.Position) {
	if p.reached.Before(to) {
		p.reached = to
	}
	for len(p.ahead) > 0 && !p.reached.Before(p.ahead[0].end) {
		p.ahead = p.ahead[1:]
	}
	p.heardAt = time.Now()
	p.changed.Broadcast()
}

func (p *progress) closed() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.following = false
	p.changed.Broadcast()
}

// position is nil until a stream has opened.
func (p *progress) position() backend.Position {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.reached
}

func (p *progress) read() (following bool, lag time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reached == nil {
		return false, 0
	}
	lag = time.Since(p.heardAt)
	if len(p.ahead) > 0 {
		lag = max(lag, time.Since(p.ahead[0].at))
	}
	return p.following, max(0, lag-lagSlack)
}

func (p *progress) isCurrent() bool {
	following, lag := p.read()
	return following && lag == 0
}

// await reports whether the Follower reaches end before ctx ends or the stream does.
func (p *progress) await(ctx context.Context, end backend.Position) bool {
	stop := context.AfterFunc(ctx, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.changed.Broadcast()
	})
	defer stop()
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.following && p.reached.SameLog(end) {
		if !p.reached.Before(end) || ctx.Err() != nil {
			return !p.reached.Before(end)
		}
		p.changed.Wait()
	}
	return false
}
