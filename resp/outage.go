package resp

import (
	"bytes"
	"errors"
	"slices"

	"github.com/tidwall/redcon"

	"levee/backend/relay"
	"levee/resp/command"
	"levee/resp/wire"
)

// failUnanswered gives err to the calls that b's exchange did not answer.
func (s *session) failUnanswered(b *batch, err error) {
	if s.discardLink(); b.tied {
		s.stop()
	}
	answered := b.exchange.Answered()
	if errors.Is(err, relay.ErrTooLarge) {
		s.dropFor(err)
		answered = 0
	}
	for i := range b.calls {
		if c := &b.calls[i]; c.Raw != nil {
			if answered--; answered < 0 {
				c.Raw, c.err = nil, err
			}
		}
	}
}

// salvage answers the failed calls if it is certain that no write ran and no state
// is lost. At any other it closes the client, and returns the calls before it.
func (s *session) salvage(b *batch) []call {
	s.revokeIfLost(b)
	for i := range b.calls {
		c := &b.calls[i]
		switch unsent := errors.Is(c.err, relay.ErrUnreachable); {
		case c.err == nil:
			continue
		case errors.Is(c.err, relay.ErrNeedsAuth):
			b.answer(c, errorReply(c.err))
			continue
		case errors.Is(c.err, relay.ErrRefused):
			s.server.grants.revokeLogin(s.login.Credentials)
			s.server.Log.Info("closing a client whose login Redis no longer accepts", "client", s.conn.RemoteAddr(), "user", s.login.User)
		case s.closing.Load():
		case s.mayReadOffline(c):
			c.offline = true
			continue
		case s.mayPingOffline(c):
			b.answer(c, wire.Frame("+PONG\r\n"))
			continue
		case unsent && c.spec.Role < command.Multi && !c.queued:
			b.answer(c, errorReply(c.err))
			continue
		case unsent:
			// What follows a MULTI or a SELECT must not run without it.
			b.answer(c, errorReply(c.err))
			i++
		}
		s.stop()
		return b.calls[:i]
	}
	return b.calls
}

// readsOnlyGuardedKeys reports whether the database alone could answer c.
func (s *session) readsOnlyGuardedKeys(c *call) bool {
	return c.rule != nil && !c.queued && c.writes == nil && isWellFormed(c) &&
		!slices.ContainsFunc(c.keys(), func(key []byte) bool {
			rule := s.ruleOf(c, key)
			return rule == nil || rule.Shadows()
		})
}

func isWellFormed(read *call) bool {
	args := read.Args
	return len(args) == 2 || read.spec.Name == "mget" || (read.spec.Name == "getex" &&
		((len(args) == 3 && command.Is(args[2], "PERSIST")) || (len(args) == 4 && command.IsExpiry(args[2], args[3]))))
}

func (s *session) mayReadOffline(c *call) bool {
	return s.readsOnlyGuardedKeys(c) && !slices.ContainsFunc(c.keys(), func(key []byte) bool {
		return !s.server.grants.allow(s.login, s.ruleOf(c, key), c.spec.Name)
	})
}

// Dispensable implements relay.Client.
func (s *session) Dispensable() bool {
	for i := range s.batch.calls {
		if c := &s.batch.calls[i]; c.Raw != nil && !s.mayReadOffline(c) && !s.mayPingOffline(c) {
			return false
		}
	}
	return s.link == nil
}

// mayPingOffline reports whether c is a PING from a client that can be served
// without Redis. A pool would drop that connection if its PING failed.
func (s *session) mayPingOffline(c *call) bool {
	return c.spec.Name == "ping" && len(c.Args) == 1 && s.server.grants.know(s.login.Credentials, -1)
}

// isOutage reports whether Redis passed a command's ACL check, but has no data
// to run it on.
func isOutage(reply wire.Frame) bool {
	return reply.IsError() && slices.ContainsFunc([]string{"-LOADING", "-MASTERDOWN", "-CLUSTERDOWN"}, reply.HasPrefix)
}

// asMissed returns the reply that c would get if Redis had none of its keys.
func (s *session) asMissed(c *call) wire.Frame {
	null := []byte("$-1\r\n")
	if s.login.RESP3 {
		null = []byte("_\r\n")
	}
	if c.spec.Name != "mget" {
		return null
	}
	return append(redcon.AppendArray(nil, len(c.keys())), bytes.Repeat(null, len(c.keys()))...)
}

// greetOffline answers a step of a driver's handshake as Redis would, for
// credentials that it lately allowed to read. It returns nil for any other.
func (s *session) greetOffline(c *call) wire.Frame {
	credentials, logsIn := credentialsIn(c)
	if !logsIn {
		credentials = s.login.Credentials
	}
	if !s.server.grants.know(credentials, -1) {
		return nil
	}
	const ok = "+OK\r\n"
	switch name, args := c.spec.Name, c.Args; {
	case name == "auth" && logsIn, name == "client|setname" && len(args) == 3, name == "client|setinfo" && len(args) == 4:
		return wire.Frame(ok)
	case name == "select" && len(args) == 2:
		if db, valid := wire.ParseInt(args[1]); valid && (db == 0 || (db > 0 && s.server.grants.know(credentials, int(db)))) {
			return wire.Frame(ok)
		}
	case name == "hello" && len(args) > 1:
		return (*s.server.greetings.Load())[string(args[1])]
	case name == "client|maint_notifications":
		return errorReply(relay.ErrUnreachable)
	}
	return nil
}
