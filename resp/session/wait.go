package session

import "time"

// A client may close its sending side after a pipeline, and still read the replies. That counts as leaving
// only if a command is blocked, which is assumed after blockingGrace for a blocking command, and after
// unknownGrace for a command that Levee does not know.
const blockingGrace, unknownGrace = 25 * time.Millisecond, time.Second

// drain returns once no batch is under way, and reports whether one was.
func (s *Session) drain() (hasWaited bool) {
	hasWaited = s.waitUntil(s.queue.isEmpty)
	s.mustDrain = false
	return hasWaited
}

// waitUntil blocks the client's goroutine until wanted, which it calls under mu, returns true.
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

// wake wakes the client's goroutine if it is waiting. The caller holds mu.
func (s *Session) wake() {
	if s.isWaiting {
		s.isWaiting = false
		s.changed <- struct{}{}
	}
}

// blocker returns the function that ends a batch which may be blocked in Redis, or nil. It also returns after how long
// the batch counts as blocked.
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
