package resp

import (
	"levee/backend/relay"
	"levee/resp/command"
	"levee/resp/wire"
)

// prepare deals with a call that is more than relayed. It reports whether
// the batch ends with it.
func (s *session) prepare(b *batch, c *call) (last bool) {
	switch role := c.spec.Role; {
	case role == command.Filter:
		s.prepareFilter(b, c)
	case role == command.Multi:
		b.queuing = b.queuing || len(c.Args) == 1
	case role == command.Discard:
		b.queuing = b.queuing && len(c.Args) > 1
	case role == command.Exec:
		if b.queuing = false; s.tx != nil {
			if err := s.rematch(s.tx); err != nil {
				b.refuse(c, err)
				return true
			}
			b.voids, c.writes = b.voids || s.tx.writes != nil, s.tx.writes
			b.sweeps = b.sweeps || s.tx.sweeps
		}
		return s.tx != nil || b.queuedReads
	case role == command.Quit:
		b.answer(c, wire.Frame("+OK\r\n"))
	case role == command.HTTP:
		s.server.Log.Warn("closing a client that sent an HTTP request", "client", s.conn.RemoteAddr())
		b.answer(c, wire.Frame{})
	case c.queued && breaksExec(c):
		b.refuse(c, errNotInMulti)
	case role == command.Control:
		if reply, err := s.control(b, c); err != nil {
			b.refuse(c, err)
		} else {
			b.answer(c, reply)
		}
	case role == command.Setting:
		s.prepareSetting(b, c)
	case role == command.Subscription:
		b.exchange.Effect = relay.Effect{Kind: relay.Subscription, Verb: c.spec.Name, Channels: len(c.Args) - 1}
	case role == command.Monitor && s.monitoring && len(c.Args) == 1:
		// Redis ignores a second MONITOR.
		b.answer(c, wire.Frame{})
	case role == command.Monitor:
		b.exchange.Effect.Kind = relay.Monitor
	case role == command.Wait && s.strayWrites && !c.queued && !b.locked && !s.subscribedOnly():
		if err := s.coverStrayWrites(); err != nil {
			b.refuse(c, err)
		}
	case role == command.Rescue && s.link == nil && !b.locked && s.server.Store.Cluster() == nil:
		// SELECT fails while a script is busy, and these commands need none.
		s.openLink(relay.Login{Credentials: s.login.Credentials, RESP3: s.login.RESP3})
	case role == command.Opaque && !b.locked:
		s.batch = nil
		s.pushes.opaque.Store(true)
		s.stream(c.spec, c.Command)
	}
	return false
}

// breaksExec reports whether c could leave EXEC's reply with more or fewer
// elements than it announces, or is not run by Redis at all.
func breaksExec(c *call) bool {
	_, logsIn := credentialsIn(c)
	role := c.spec.Role
	return logsIn || role == command.Subscription || role == command.Monitor || role == command.Opaque ||
		role == command.Control || c.spec.Name == "client|reply"
}
