package handler

import (
	"errors"

	"levee/backend/redis"
	"levee/backend/redis/relay"
	"levee/wire"
)

const errNoAuth wire.Error = "NOAUTH Authentication required."

var errStreamed = errors.New("a connection that has sent SYNC, REPLCONF or SCRIPT DEBUG can neither log in again nor write rows")

func errArity(name string) error {
	return wire.Error("ERR wrong number of arguments for '" + name + "' command")
}

// ErrorReply is the one place where an error becomes a reply.
func ErrorReply(err error) wire.Frame { return describe(err).Reply() }

func describe(err error) wire.Error {
	if worded, ok := errors.AsType[wire.Error](err); ok {
		return worded
	}
	if malformed, ok := errors.AsType[wire.ProtocolError](err); ok {
		return wire.Error("ERR " + malformed.Error())
	}
	switch refusal, _ := errors.AsType[redis.Refusal](err); {
	case redis.HasCode(refusal, "BUSY", "LOADING", "MASTERDOWN", "MISCONF", "NOREPLICAS", "OOM", "READONLY"):
		// The client's own command would have been refused in the same words as Levee's was.
		return wire.Error(refusal)
	case errors.Is(err, relay.ErrNeedsAuth):
		return errNoAuth
	case relay.IsSilence(err):
		// The cause would show Redis's address.
		err = relay.ErrUnreachable
	}
	return wire.Error("ERR levee: " + err.Error())
}
