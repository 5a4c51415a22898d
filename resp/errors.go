package resp

import (
	"errors"
	"slices"
	"strings"

	"github.com/tidwall/redcon"

	"levee/backend/relay"
	"levee/backend/store"
	"levee/resp/wire"
)

// A worded error already has the form of an error reply, code included.
type worded string

func (e worded) Error() string { return string(e) }

const (
	errTooManyClients worded = "ERR max number of clients reached"
	errUnfit          worded = "ERR levee: this Redis cannot be used; see Levee's log"
	errNotInMulti     worded = "ERR Command not allowed inside a transaction"
	errProtected      worded = "DENIED Levee is running in protected mode, because Redis needs no password. " +
		"It accepts connections only from the loopback interface. Give Redis a password, " +
		"or set protected_mode: false if the network keeps strangers out."
)

func errArity(name string) error {
	return worded("ERR wrong number of arguments for '" + name + "' command")
}

// errorReply is the one place where an error becomes a reply.
func errorReply(err error) wire.Frame { return redcon.AppendError(nil, errorText(err)) }

func errorText(err error) string {
	if text, ok := errors.AsType[worded](err); ok {
		return string(text)
	}
	if errors.Is(err, relay.ErrNeedsAuth) {
		return string(errNoAuth)
	}
	if malformed, ok := errors.AsType[wire.ProtocolError](err); ok {
		return "ERR " + malformed.Error()
	}
	if refusal, ok := errors.AsType[store.Refusal](err); ok && refusesEveryone(refusal) {
		return string(refusal)
	}
	if isSilence(err) {
		// The cause would show Redis's address.
		err = relay.ErrUnreachable
	}
	return "ERR levee: " + err.Error()
}

// refusesEveryone reports whether the client's own command would have been
// refused in the same words as Levee's was.
func refusesEveryone(refusal store.Refusal) bool {
	code, _, _ := strings.Cut(string(refusal), " ")
	return slices.Contains([]string{"BUSY", "LOADING", "MASTERDOWN", "MISCONF", "NOREPLICAS", "OOM", "READONLY"}, code)
}
