package resp

import (
	"fmt"

	"levee/backend/relay"
	"levee/backend/slot"
	"levee/resp/command"
	"levee/resp/wire"
)

// bulkyReplies is the size of a batch's replies past which the client's next
// batch stays off the shared connections.
const bulkyReplies = 4 << 20

// A route is the client's way to Redis.
type route struct {
	group *relay.Group // nil until it is needed
	// link is the client's own connection, or nil, and linkLabels are on it.
	link       *relay.Link
	linkLabels relay.Labels
	// pinned is set if link has state that Levee cannot end or replay.
	pinned bool
	// soiled is set if link must not go to another client.
	soiled     bool
	monitoring bool
	bulky      bool
	// strayWrites is set if the client has written on any other connection.
	strayWrites bool
}

// linkFor returns the connection for b. No earlier batch is under way, so the
// client's commands stay in order whichever it is.
func (s *session) linkFor(b *batch) *relay.Link {
	switch {
	case s.link != nil:
	case b.locked:
		// The other connections without credentials may predate the password.
		s.openLink(s.login)
	case b.place == command.Shared && b.size <= 2*maxBatch && !s.bulky && !s.server.paused():
		return s.joinGroup().Shared(s.id)
	case b.calls[0].spec.Name == "ssubscribe" && len(b.calls[0].Args) > 1 && s.server.Store.Cluster() != nil:
		s.link, s.soiled = s.server.Store.PoolOf(slot.Of(b.calls[0].Args[1])).Open(s.login), true
		s.link.Own(s)
	default:
		s.borrowLink()
	}
	return s.link
}

// openLink gives the client a new connection that no other will get.
func (s *session) openLink(login relay.Login) {
	s.link, s.soiled = s.server.Store.Pool().Open(login), true
	s.link.Own(s)
}

// subscribedOnly reports whether Redis refuses the client all but pub/sub commands.
func (s *session) subscribedOnly() bool { return s.link != nil && s.link.Listening() && !s.login.RESP3 }

func (s *session) borrowLink() {
	if s.server.Store.Cluster() != nil {
		// The home node may have changed.
		s.leaveGroup()
	}
	s.link, s.linkLabels = s.joinGroup().Borrow(s)
	s.labelLink()
}

func (s *session) labelLink() {
	x := &relay.Exchange{Done: func(error) {}}
	if s.linkLabels.Name != s.labels.Name {
		x.Add(wire.AppendCommand(nil, "CLIENT", "SETNAME", s.labels.Name))
	}
	if s.linkLabels.Library != s.labels.Library {
		x.Add(wire.AppendCommand(nil, "CLIENT", "SETINFO", "LIB-NAME", s.labels.Library))
	}
	if s.linkLabels.Version != s.labels.Version {
		x.Add(wire.AppendCommand(nil, "CLIENT", "SETINFO", "LIB-VER", s.labels.Version))
	}
	if s.linkLabels = s.labels; x.Count > 0 {
		s.link.Send(x)
	}
}

// releaseLink puts the client back on the shared path if nothing ties it.
func (s *session) releaseLink() {
	switch {
	case s.link == nil || s.pinned || s.tx != nil || s.watching || s.link.Listening():
	case s.soiled:
		s.discardLink()
	default:
		s.group.Return(s.link, s.linkLabels)
		s.link = nil
	}
}

func (s *session) discardLink() {
	if s.link != nil {
		s.link.Own(nil)
		s.link.Close()
		s.link, s.soiled = nil, false
	}
}

func (s *session) joinGroup() *relay.Group {
	if s.group == nil {
		s.group = s.server.Store.Pool().Join(s.login)
		s.server.grants.note(s.login)
	}
	return s.group
}

func (s *session) leaveGroup() {
	if s.group != nil {
		s.group.Leave()
		s.group = nil
	}
}

// coverStrayWrites prepares the client's own connection for WAIT, which waits
// only for what was written on that connection. One write there comes after all
// the client's others. It is Levee's, because the client may have no key to spare.
func (s *session) coverStrayWrites() error {
	own := s.server.Store.Credentials()
	steps := [][]byte{own.Auth(), wire.AppendCommand(nil, "SET", "levee:wait", "", "PX", "1"), s.login.Auth()}
	switch {
	case s.link != nil:
	case own.AsConnected:
		// No AUTH leads to the user of Levee's certificate.
		s.openLink(relay.Login{Credentials: own, DB: s.login.DB, RESP3: s.login.RESP3})
		s.linkLabels, steps = relay.Labels{}, steps[1:]
		s.labelLink()
	default:
		s.borrowLink()
	}
	s.pinned = true
	replies, err := s.link.DoAll(s.server.health.UntilDown(), steps...)
	if err == nil && !replies[len(steps)-1].HasPrefix("+OK") {
		err = relay.ErrRefused
	}
	if err != nil {
		// The connection may still have Levee's rights.
		s.discardLink()
		s.stop()
		return err
	}
	if reply := replies[len(steps)-2]; reply.IsError() {
		return fmt.Errorf("cannot wait for earlier writes: %s", reply.Text())
	}
	s.strayWrites = false
	return nil
}
