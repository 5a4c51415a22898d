package session

import "time"

// This file advances the queue. passOn and the methods named note take mu. The others need it held.

// maxGathered bounds the replies that are copied to share a write.
const maxGathered = 64 << 10

// Only a client's first batch, and then one in timeEvery, is timed, so that most need not read the clock.
const timeEvery = 8

// sendReady sends the batches whose turn has come.
func (s *Session) sendReady() {
	for b := s.queue.unsent; b != nil && b.stage != preparing; b = s.queue.unsent {
		needsRedis := b.stage == ready && b.Err == nil && !b.Request.IsEmpty() && !s.Stopping()
		if needsRedis && !s.client.Route.CanSend(&b.Request) {
			return
		}
		s.queue.unsent = b.next
		switch {
		case b.stage == finished:
		case s.Stopping():
			b.lacksReply = true
			s.end(b)
		case needsRedis:
			s.send(b)
		default:
			b.stage, b.hasRoute = arrived, true
			s.queue.routed++
			go b.finish(b.Err)
		}
	}
}

func (s *Session) send(b *batch) {
	r := &b.Request
	r.Exchange.Waiter, r.Exchange.Done, r.CanServeOffline = b, b.onArrival, b.canServeOffline
	b.stage, b.hasRoute, b.wasSent = sent, true, true
	s.services.Metrics.Relayed.Add(float64(r.Relayed))
	if s.sent%timeEvery == 0 && !r.Exchange.MayTakeLong {
		b.sentAt = time.Now()
	}
	s.sent++
	b.grace = unknownGrace
	if b.Calls[0].Spec.Blocks {
		b.grace = blockingGrace
	}
	s.queue.routed++
	b.Sending()
	b.hangUp = s.client.Route.Send(r)
}

// passOn finishes a batch with the replies as Redis sent them.
func (s *Session) passOn(b *batch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	x := &b.Request.Exchange
	b.replies = join(b.replies, x.Replies)
	s.setHeld(b, len(b.replies))
	s.leaveRoute(b)
	s.end(b)
	if !x.IsFollowed {
		s.deliver()
	}
}

// join is append, but returns more itself, without a copy, if replies is empty.
func join(replies, more []byte) []byte {
	if len(replies) == 0 {
		return more
	}
	return append(replies, more...)
}

// noteArrival records that a batch has replies from Redis that still need work.
func (s *Session) noteArrival(b *batch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b.stage = arrived
	s.setHeld(b, len(b.replies)+len(b.Request.Exchange.Replies))
	s.deliver()
}

// noteSpill passes on the first replies of a batch if passesOn is set. Otherwise they stay in its
// Exchange, and only count as held.
func (s *Session) noteSpill(b *batch, passesOn bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	first := b.Request.Exchange.Replies
	switch {
	case !passesOn:
		s.setHeld(b, len(b.replies)+len(first))
	case b == s.queue.first:
		s.output.write(first)
	case !s.isAborted.Load():
		b.replies = append(b.replies, first...)
		s.setHeld(b, len(b.replies))
	}
}

// noteFailure stops the session if the failed connection to Redis had state of the client's.
func (s *Session) noteFailure() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client.Route.Failed() {
		s.Stop()
	}
}

// noteRan records that the handlers have seen a batch's replies. Its misses are still to be resolved.
func (s *Session) noteRan(b *batch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b.stage = arrived
	s.leaveRoute(b)
	s.wake()
}

// noteFinish ends a batch whose replies needed work, and delivers what it can.
func (s *Session) noteFinish(b *batch, replies []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b.replies = join(b.replies, replies)
	if b.hasRoute {
		// The handlers have not seen its calls' replies, so its connection may be in any state.
		s.client.Route.Failed()
		s.leaveRoute(b)
	}
	if s.isAborted.Load() {
		b.lacksReply, b.Request.Exchange.Replies = true, nil
	}
	s.end(b)
	s.deliver()
}

func (s *Session) leaveRoute(b *batch) {
	s.passState(b)
	if b.wasSent {
		s.client.Route.Answered(&b.Request)
	}
	b.hasRoute, b.hangUp = false, nil
	s.queue.routed--
	if s.queue.routed == 0 {
		s.client.Route.Release(s.state.InTransaction())
	}
	s.sendReady()
}

func (s *Session) passState(b *batch) {
	if b.HoldsNext {
		s.state = b.State
	}
}

func (s *Session) end(b *batch) {
	b.End()
	b.stage = finished
	s.queue.reads -= b.Reads()
}

// setHeld records how many bytes of replies a batch has.
func (s *Session) setHeld(b *batch, size int) {
	s.queue.held += size - b.held
	b.held = size
	s.output.noteHeld(s.queue.held)
}

// deliver writes the replies whose turn has come, together if they are small.
func (s *Session) deliver() {
	var gathered []byte
	oldest := s.queue.first
	for b := oldest; b != nil && b.stage != writing; b = s.queue.first {
		gathered, b.replies = s.gather(gathered, b.replies), nil
		if b.stage != finished || b.large != nil {
			break
		}
		gathered = s.gather(gathered, b.pushes)
		s.queue.removeFirst()
		if b.lacksReply {
			s.output.write(gathered)
			s.output.isCut = true
		}
	}
	s.output.write(gathered)
	for oldest != s.queue.first {
		next := oldest.next
		oldest.recycle()
		oldest = next
	}
	s.output.noteHeld(s.queue.held)
	if b := s.queue.first; b != nil && b.stage == finished {
		b.stage = writing
		go s.writeLarge(b)
	}
	s.wake()
}

func (s *Session) gather(gathered, more []byte) []byte {
	if len(gathered)+len(more) > maxGathered {
		s.output.write(gathered)
		return more
	}
	return join(gathered, more)
}

// writeLarge runs without mu, since it may wait for the client. Nothing else writes meanwhile.
func (s *Session) writeLarge(b *batch) {
	b.contain(func() { s.output.writeCalls(b.large) })
	s.mu.Lock()
	defer s.mu.Unlock()
	b.stage, b.large = finished, nil
	s.deliver()
}
