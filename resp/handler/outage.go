package handler

import (
	"errors"
	"slices"

	"levee/backend/redis/relay"
	"levee/guard"
	"levee/resp/access"
	"levee/wire"
)

// An outageHandler decides what a client gets for the calls that Redis did not answer.
type outageHandler struct{ scope }

// handleFailures answers the failed calls if it is certain that no write ran and no state is lost. At the first call for
// which that is uncertain, it closes the client and returns the calls before that one.
func (o *outageHandler) handleFailures() []Call {
	b := o.batch
	calls := b.Calls
	for i := range calls {
		c := &calls[i]
		switch unsent := errors.Is(c.Err, relay.ErrUnreachable); {
		case c.Err == nil, !b.Conn.Stopping() && b.answerWhileBusy(c):
			continue
		case errors.Is(c.Err, relay.ErrNeedsAuth):
			c.answer(ErrorReply(c.Err))
			continue
		case errors.Is(c.Err, relay.ErrRefused):
			o.access.RevokeLogin(b.Login.Credentials)
			o.log.Info("closing a client whose login Redis no longer accepts", "client", b.Conn.RemoteAddr(), "user", b.Login.User)
		case b.Conn.Stopping():
		case o.mayRead(c):
			c.servedOffline = true
			continue
		case o.mayPing(c):
			c.answer(wire.Frame("+PONG\r\n"))
			continue
		case unsent && c.Spec.IsAboutData() && !c.Queued:
			c.answer(ErrorReply(c.Err))
			continue
		case unsent:
			// What follows a MULTI or a SELECT must not run without it.
			c.answer(ErrorReply(c.Err))
			i++
		}
		b.Conn.Stop()
		return calls[:i]
	}
	return calls
}

// readsOnlyGuardedKeys reports whether the database alone could answer c.
func (o *outageHandler) readsOnlyGuardedKeys(c *Call) bool {
	return c.rule != nil && !c.Queued && c.writes == nil && c.Spec.Read.IsValid(c.Args) &&
		o.holdsForEachKey(c, func(rule *guard.Rule) bool { return rule != nil && rule.ServesOffline() })
}

func (o *outageHandler) holdsForEachKey(c *Call, holds func(*guard.Rule) bool) bool {
	return !slices.ContainsFunc(c.Spec.Read.Keys(c.Args), func(key []byte) bool { return !holds(o.batch.read.ruleOf(c, key)) })
}

// mayRead reports whether the database could answer c, and Redis lately allowed it.
func (o *outageHandler) mayRead(c *Call) bool {
	return o.readsOnlyGuardedKeys(c) &&
		o.holdsForEachKey(c, func(rule *guard.Rule) bool { return rule != nil && o.access.Allows(o.batch.Login, rule, c.Spec.Name) })
}

// mayPing reports whether c is a PING from a client that can be served without
// Redis. A pool would drop that connection if its PING failed.
func (o *outageHandler) mayPing(c *Call) bool {
	return c.Spec.Name == "ping" && len(c.Args) == 1 && o.access.Knows(o.batch.Login.Credentials, access.AnyDB)
}

// turnIntoMiss gives a read that is served without Redis the reply that it would get
// if Redis had none of its keys.
func (o *outageHandler) turnIntoMiss(c *Call) {
	c.servedOffline = c.servedOffline || (hasNoData(c.Reply) && o.readsOnlyGuardedKeys(c))
	if c.servedOffline && c.rule != nil {
		read := c.Spec.Read
		c.Reply = read.Join(slices.Repeat([]wire.Frame{wire.Null(o.batch.Login.RESP3)}, len(read.Keys(c.Args))))
	}
}

// hasNoData reports whether Redis passed a command's ACL check, but has no data
// to run it on.
func hasNoData(reply wire.Frame) bool {
	return reply.IsError() && slices.ContainsFunc([]string{"-LOADING", "-MASTERDOWN", "-CLUSTERDOWN"}, reply.HasPrefix)
}
