package session

import "time"

// A client may close its sending side behind a pipeline. It has left only if
// a command is blocked, which is assumed after these times: the first for a
// blocking command, the second for one that Levee does not know.
const blockingGrace, unknownGrace = 25 * time.Millisecond, time.Second

// drain returns once no batch is under way, and reports whether one was.
func (s *Session) drain() (hasWaited bool) {
	hasWaited = s.waitUntil(s.queue.isEmpty)
	s.mustDrain = false
	return hasWaited
}

// waitUntil holds up the client's goroutine until the queue is as wanted, which it asks under mu.
func (s *Session) waitUntil(wanted func() bool) (hasWaited bool) {
	for !s.isOrWillWake(wanted) {
		hasWaited = true
		hangUp, grace := s.blocker()
		if hangUp == nil {
			<-s.changed
			continue
		}
		select {
		case <-s.changed:
		case <-time.After(grace):
			s.WatchUntil(s.changed, hangUp)
		}
	}
	return hasWaited
}

func (s *Session) isOrWillWake(wanted func() bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isWaiting = !wanted()
	return !s.isWaiting
}

// wake needs mu.
func (s *Session) wake() {
	if s.isWaiting {
		s.isWaiting = false
		s.changed <- struct{}{}
	}
}

// blocker returns what ends a batch that may be blocked in Redis, or nil, and after how long it counts as blocked.
func (s *Session) blocker() (hangUp func(), grace time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for b := s.queue.first; b != nil; b = b.next {
		if b.hangUp != nil && b.stage == sent {
			return b.hangUp, b.grace
		}
	}
	return nil, 0
}
