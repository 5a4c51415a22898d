package resp

import (
	"time"

	"levee/backend/cluster"
	"levee/resp/command"
	"levee/resp/wire"
)

// maxInlineReplies is the most that a link's reader copies for a client itself.
const maxInlineReplies = 256 << 10

// arrived takes the batch's replies. It runs on the link's reader, so it
// passes them on only if that is all there is to do.
func (s *session) arrived(err error) {
	if s.forgetWritten(s.batch); err == nil && s.passOn(s.batch) {
		s.done <- struct{}{}
		return
	}
	s.holdPushes()
	go func() {
		defer func() { s.done <- struct{}{} }()
		defer s.survive()
		s.finish(err)
		s.releasePushes()
	}()
}

// passOn writes b's replies as they are, and reports false if they need work.
func (s *session) passOn(b *batch) bool {
	defer s.survive()
	if b.intricate || len(b.exchange.Replies) > maxInlineReplies || b.hasRefusal() || !s.allHit(b) {
		return false
	}
	s.write(b.exchange.Replies)
	s.retire(b)
	return true
}

// Spill implements relay.Client. It passes on the first replies of a batch, so that a pipeline of large
// values is not held in memory whole.
func (s *session) Spill() bool {
	defer s.survive()
	b := s.batch
	if b.intricate || b.hasRefusal() || !s.allHit(b) {
		b.intricate = true
		return false
	}
	s.forgetWritten(b)
	s.write(b.exchange.Replies)
	answered := b.exchange.Answered()
	clear(b.calls[:answered])
	b.calls = b.calls[answered:]
	return true
}

func (s *session) retire(b *batch) {
	s.batch, s.bulky = nil, b.exchange.Received > bulkyReplies
	s.releaseLink()
	if s.spread.loans != nil {
		s.returnLoans()
	}
	b.recycle()
}

// finish follows the replies in order, resolves the misses, and answers.
func (s *session) finish(err error) {
	b := s.batch
	x := &b.exchange
	if err != nil {
		s.failUnanswered(b, err)
	}
	calls := s.salvage(b)
	var (
		reads  reading
		pushes = make([][]byte, len(calls))
		next   int
	)
	for i := range calls {
		c := &calls[i]
		if c.Raw != nil {
			if pushes[i] = x.PushesBefore(next); c.reply == nil {
				c.reply = x.Reply(next)
			}
			next++
		}
		s.follow(c, &reads)
	}
	s.resolve(&reads)

	out := make([]byte, 0, min(len(x.Replies), maxInlineReplies))
	for i := range calls {
		if out = append(out, pushes[i]...); calls[i].muted {
			continue
		}
		if reply := calls[i].reply; len(reply) > maxInlineReplies {
			s.write(out)
			s.write(reply)
			out = out[:0]
		} else {
			out = append(out, reply...)
		}
	}
	s.write(out)
	s.retire(b)
}

// follow updates the client's state by a call's reply, and notes its misses.
func (s *session) follow(c *call, reads *reading) {
	if c.offline = c.offline || (isOutage(c.reply) && s.readsOnlyGuardedKeys(c)); c.offline && c.rule != nil {
		c.reply = s.asMissed(c)
	}
	if c.spec.Role == command.Subscription && cluster.IsRedirect(c.reply) {
		c.reply = errorReply(errCrossSlot)
	}
	s.followAccess(c)
	if c.unvoided != nil && !isRefusal(c.reply) {
		s.voidLate(c)
	}
	failed := c.reply.IsError()
	if c.spec.Place == command.Pinned && !failed && s.link != nil {
		s.pinned = true
	}
	if c.spec.Role == command.Setting && s.link != nil {
		// Even a HELLO that fails may have changed the user.
		s.soiled = true
	}
	switch role := c.spec.Role; {
	case role == command.Quit || role == command.HTTP:
		s.stop()
	case role == command.Exec:
		if tx := s.tx; tx != nil {
			s.tx, s.watching = nil, false
			s.followExec(tx, c, reads)
		}
	case c.filter != nil && !c.reply.HasPrefix("+QUEUED"):
		s.finishFilter(c)
	case failed:
	case s.tx != nil && c.reply.HasPrefix("+QUEUED"):
		s.enqueue(c)
	case role == command.Multi:
		s.tx = &transaction{reloads: s.batch.reloads}
	case role == command.Discard:
		s.tx, s.watching = nil, false
	case role == command.Watch || role == command.Unwatch:
		s.watching = role == command.Watch
	case role == command.Read:
		s.noteMisses(reads, c, func(string) bool { return !s.watching && c.writes == nil })
	default:
		s.apply(c)
	}
}

// apply follows a call that has succeeded, within a transaction or not.
func (s *session) apply(c *call) {
	switch c.spec.Role {
	case command.Setting:
		s.applySetting(c)
	case command.Report:
		c.reply = hideAddresses(c.spec, c.reply, s.conn.LocalAddr())
	case command.Subscription:
		// Redis sends confirmations even under CLIENT REPLY OFF.
		c.muted = false
	case command.Monitor:
		s.monitoring = true
	case command.Tracking:
		s.tracking = command.Is(c.Args[2], "ON")
	case command.Pause:
		s.server.notePause(c.Args)
	}
}

func (s *Server) notePause(args [][]byte) {
	if len(args) < 3 {
		s.pausedUntil.Store(0)
		return
	}
	const longest = 24 * time.Hour
	ms, _ := wire.ParseInt(args[2])
	until := time.Now().Add(time.Duration(min(ms, longest.Milliseconds())) * time.Millisecond)
	s.pausedUntil.Store(max(s.pausedUntil.Load(), until.UnixNano()))
}
