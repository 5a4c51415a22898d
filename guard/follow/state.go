package follow

import (
	"context"
	"sync"
	"time"

	"levee/backend"
)

// lagSlack is how far behind a follower may be, and how long silent, without having a lag.
// An idle log sends an event each second.
const lagSlack = 2 * time.Second

// State reports whether changes are reaching the keys, and how far behind they are.
func (f *Follower) State() (following bool, lag time.Duration) {
	following, lag = f.state.read()
	if since := f.wantedSince.Load(); since != 0 && !f.HasPosition() {
		return false, time.Since(time.Unix(0, since))
	}
	if since := f.stuckSince.Load(); since != 0 {
		stuck := time.Since(time.Unix(0, since))
		following, lag = following && stuck < leadTime, max(lag, stuck)
	}
	return following, lag
}

// HasPosition reports whether the log has ever been open. If so, every change since is dealt
// with in the end, or made up for.
func (f *Follower) HasPosition() bool { return f.state.position() != nil }

// CatchUp reports whether the indexes have had every change that was visible when it
// was called. That costs one statement, unless the Follower is known to be behind.
func (f *Follower) CatchUp(ctx context.Context, ticket backend.Budget) bool {
	following, lag := f.state.read()
	if !following || lag > 0 {
		return false
	}
	end, err := f.end(ctx, ticket)
	if err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, f.opts.MaxCatchUp)
	defer cancel()
	return f.state.await(ctx, end)
}

// end asks where the log ends. It fails with backend.ErrGap if that is short of what the
// stream had read before. MySQL leaves a stream open when its log is reset:
//
//	A: resets the log, and commits a change
//	B: is told of an end that it has long passed, and serves the old row
func (f *Follower) end(ctx context.Context, ticket backend.Budget) (backend.Position, error) {
	reached := f.state.position()
	end, err := f.opts.Source.End(ctx, ticket)
	if err == nil && reached != nil && end.SameLog(reached) && end.Before(reached) {
		return nil, backend.ErrGap
	}
	if err == nil {
		f.state.mark(end)
		f.applied.mark(end)
	}
	return end, err
}

// state is how far a Follower has come, for other goroutines to read and wait for.
type state struct {
	mu        sync.Mutex // guards the rest
	following bool
	// reached is nil until a stream has opened. It goes back only after a gap: what
	// a rewind reads again, the indexes have had already.
	reached backend.Position
	// heardAt is when the last event came.
	heardAt time.Time
	// ahead has ends of the log that are still to be reached, oldest first. They measure the
	// lag by this host's clock. An event's own time is the database's, or whatever a session says.
	ahead   []mark
	changed chan struct{} // closed at the next change; nil if nobody waits
}

// A mark is where the log ended at some time.
type mark struct {
	end backend.Position
	at  time.Time
}

// mark keeps at most one end a second.
func (s *state) mark(end backend.Position) {
	s.mu.Lock()
	defer s.mu.Unlock()
	isAhead := s.reached != nil && s.reached.SameLog(end) && s.reached.Before(end)
	if isAhead && (len(s.ahead) == 0 || time.Since(s.ahead[len(s.ahead)-1].at) >= time.Second) {
		s.ahead = append(s.ahead, mark{end, time.Now()})
	}
}

func (s *state) opened(at backend.Position, afterGap bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if afterGap || s.reached.Before(at) {
		s.reached = at
	}
	if afterGap {
		s.ahead = nil
	}
	s.following = true
	s.noteProgress()
}

func (s *state) advance(to backend.Position) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reached.Before(to) {
		s.reached = to
	}
	s.noteProgress()
}

// noteProgress needs mu.
func (s *state) noteProgress() {
	for len(s.ahead) > 0 && !s.reached.Before(s.ahead[0].end) {
		s.ahead = s.ahead[1:]
	}
	s.heardAt = time.Now()
	s.wake()
}

func (s *state) closed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.following = false
	s.wake()
}

// wake needs mu.
func (s *state) wake() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// position is nil until a stream has opened.
func (s *state) position() backend.Position {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.reached
}

func (s *state) read() (following bool, lag time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reached == nil {
		return false, 0
	}
	lag = time.Since(s.heardAt)
	if len(s.ahead) > 0 {
		lag = max(lag, time.Since(s.ahead[0].at))
	}
	return s.following, max(0, lag-lagSlack)
}

// await reports whether the Follower reaches end before ctx ends or the stream does.
func (s *state) await(ctx context.Context, end backend.Position) bool {
	for {
		reached, changed := s.compare(end)
		if changed == nil {
			return reached
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

// compare returns a channel to wait on if end is still to come.
func (s *state) compare(end backend.Position) (reached bool, changed <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.following || !s.reached.SameLog(end) {
		return false, nil
	}
	if !s.reached.Before(end) {
		return true, nil
	}
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	return false, s.changed
}
