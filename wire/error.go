package wire

import "github.com/tidwall/redcon"

// An Error already has the form of an error reply, code included.
type Error string

func (e Error) Error() string { return string(e) }

// Reply returns the error as a client gets it.
func (e Error) Reply() Frame { return redcon.AppendError(nil, string(e)) }

// ErrNotInMulti is Redis's refusal of a command that cannot be queued.
const ErrNotInMulti Error = "ERR Command not allowed inside a transaction"

// Aborted is Redis's answer to the EXEC of a transaction that cannot run.
func Aborted(reason string) Error {
	return Error("EXECABORT Transaction discarded because of: " + reason)
}
