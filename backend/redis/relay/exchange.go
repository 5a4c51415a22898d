package relay

import (
	"errors"
	"slices"

	"levee/wire"
)

// MaxReplies bounds the bytes that one Exchange collects.
const MaxReplies = 1 << 30

// The ways that an Exchange fails.
var (
	// ErrUnreachable means that no byte of the request was sent.
	ErrUnreachable = errors.New("cannot reach Redis")
	// ErrRefused means that Redis no longer accepts the login, so that no byte
	// of the request was sent.
	ErrRefused = errors.New("login refused by Redis")
	// ErrNeedsAuth means that Redis wants a password for a login that has none, so
	// that no byte of the request was sent.
	ErrNeedsAuth = errors.New("NOAUTH Authentication required.") //nolint:staticcheck // Redis's words
	// ErrLost means that any part of the request may have run.
	ErrLost = errors.New("connection to Redis lost")
	// ErrTooLarge means that the replies passed MaxReplies and were dropped.
	ErrTooLarge = errors.New("replies too large")
)

// IsSilence reports whether err means that Redis did not answer.
func IsSilence(err error) bool { return errors.Is(err, ErrUnreachable) || errors.Is(err, ErrLost) }

// An Exchange is a run of commands that is written to Redis in one piece, and
// their replies. It belongs to the Link from Send until Done is called.
type Exchange struct {
	Request []byte
	// Request starts with Preface commands of Levee's own, whose replies are dropped. Count
	// is the number of the others.
	Preface, Count int
	// Waiter is nil for Levee's own commands.
	Waiter Waiter
	// Sender is the same for all of a client's exchanges, and 0 for Levee's own.
	Sender int
	// RESP3 is the protocol that the connection speaks when Request arrives.
	RESP3 bool
	// MayTakeLong is set if Redis may answer others meanwhile, as when a command blocks.
	MayTakeLong bool
	// Effect is what a lone command does to the framing of later replies.
	Effect Effect

	// Done is called once, usually by the Link's reader, and must not block.
	// After ErrLost, the replies that had arrived are still there.
	Done func(error)
	// IsFollowed is set if Done is about to be called for the Sender's next Exchange too, so
	// that their replies can leave together.
	IsFollowed bool
	// PrefaceError is the last error that Redis gave a command of the preface, or nil.
	PrefaceError wire.Frame
	// Received counts the bytes of all replies, spilt or not.
	Received int
	// Replies holds the bytes that Redis sent, in order, with any pushes that
	// came between the replies.
	Replies []byte

	spans    []span
	overflow bool
	started  bool // the reader has begun to collect replies; guarded by Link.mu
}

// A Waiter is the sender of an Exchange, who waits for its replies. Its methods must not block.
type Waiter interface {
	// Spill is called whenever the replies so far are large. If it reports that it has passed them on,
	// they and their commands are removed from the Exchange.
	Spill() bool
	// CanServeOffline reports whether the Waiter can do without the replies.
	CanServeOffline() bool
}

// A span is the place of one command's reply in Replies.
type span struct{ start, end int }

// Reset makes x ready for another request, and keeps its buffers.
func (x *Exchange) Reset() {
	*x = Exchange{Request: x.Request[:0], Replies: x.Replies[:0], spans: x.spans[:0]}
}

// Add appends one command to the request.
func (x *Exchange) Add(command []byte) {
	x.Request = append(x.Request, command...)
	x.Count++
}

// Answered returns the number of commands that have their reply.
func (x *Exchange) Answered() int { return len(x.spans) }

// Reply returns the reply to command i.
func (x *Exchange) Reply(i int) wire.Frame {
	s := x.spans[i]
	return x.Replies[s.start:s.end:s.end]
}

// PushesBefore returns the pushes that came just before the reply to command i.
func (x *Exchange) PushesBefore(i int) []byte {
	if i == 0 {
		return x.Replies[:x.spans[0].start]
	}
	return x.Replies[x.spans[i-1].end:x.spans[i].start]
}

// collect appends part of a reply. owed is how many more of its bytes are on their way.
func (x *Exchange) collect(part []byte, owed int) {
	need := len(part) + owed
	x.Received += len(part)
	switch {
	case x.overflow || len(x.Replies)+need > MaxReplies:
		x.overflow, x.Replies = true, nil
		return
	case len(x.Replies)+need > cap(x.Replies):
		x.Replies = slices.Grow(x.Replies, max(need, len(x.Replies)))
	}
	x.Replies = append(x.Replies, part...)
}
