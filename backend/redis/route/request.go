package route

import (
	"errors"

	"levee/backend/redis/relay"
	"levee/wire"
	"levee/wire/command"
)

// MaxBatch bounds the bytes of the commands that are sent together. A larger
// command is a Request of its own.
const MaxBatch = 64 << 10

// AbortCommand stands in for a refused command within a transaction. It lacks an
// argument, so that Redis aborts the transaction at EXEC.
const AbortCommand = "*1\r\n$3\r\nGET\r\n"

// A Command is one command from a client, on its way to Redis and back.
type Command struct {
	// Raw is what Redis is sent: the command, a stand-in, or nothing.
	Raw []byte
	// Args and Spec are those of the command that the client sent.
	Args [][]byte
	Spec *command.Spec
	// Queued is set if the command follows a MULTI, even one that may yet fail.
	Queued bool
	// Reply is the answer. If it is set beforehand, Redis's own is dropped.
	Reply wire.Frame
	// Err is why Redis gave no reply.
	Err error
	// Pushes came from Redis just before the reply.
	Pushes []byte
}

// A Request is the commands of one client that go to Redis together.
type Request struct {
	Commands []*Command
	// Relayed counts those of them for which Redis is sent anything.
	Relayed int
	// Exchange has the sender's Waiter and Done. If all the commands go to one
	// server, it collects the replies as Redis sent them.
	Exchange relay.Exchange
	// NeedsAuth is set if Redis is expected to want a password first.
	NeedsAuth bool
	// CanServeOffline reports whether command i can do without Redis's reply.
	CanServeOffline func(i int) bool

	place              command.Place
	size               int
	mayBlock, mayWrite bool
	runsScript         bool
}

// Reset makes r ready for other commands, and keeps its buffers.
func (r *Request) Reset() {
	clear(r.Commands)
	r.Exchange.Reset()
	*r = Request{Commands: r.Commands[:0], Exchange: r.Exchange}
}

// Add appends a command that is ready to be sent.
func (r *Request) Add(c *Command) {
	r.Commands = append(r.Commands, c)
	if c.Raw != nil {
		r.Relayed++
	}
	r.size += len(c.Raw)
	r.place = max(r.place, c.Spec.Place)
	r.mayBlock = r.mayBlock || c.Spec.Blocks || c.Spec.Place == command.Pinned
	r.mayWrite = r.mayWrite || c.Spec.Writes
	r.runsScript = r.runsScript || c.Spec.RunsScript
	r.Exchange.MayTakeLong = r.Exchange.MayTakeLong || c.Spec.MayTakeLong()
}

// IsEmpty reports whether there is nothing to send.
func (r *Request) IsEmpty() bool { return r.size == 0 }

// IsLarge reports whether the request would hold up others on its connection.
func (r *Request) IsLarge() bool { return r.size > 2*MaxBatch }

// canShare reports whether the request may go on a connection that others use. A script
// may not: if it loops, Redis says BUSY to everyone but those who are queued behind it.
func (r *Request) canShare() bool { return r.place == command.Shared && !r.IsLarge() && !r.runsScript }

// fillExchange puts the commands into the Exchange.
func (r *Request) fillExchange() {
	if r.IsLarge() && len(r.Commands) == 1 && r.Exchange.Preface == 0 {
		r.Exchange.Request, r.Exchange.Count = r.Commands[0].Raw, 1
		return
	}
	for _, c := range r.Commands {
		if c.Raw != nil {
			r.Exchange.Add(c.Raw)
		}
	}
}

// Distribute gives each command that was to be sent its reply from the Exchange,
// or else err.
func (r *Request) Distribute(err error) {
	answered := r.Exchange.Answered()
	if errors.Is(err, relay.ErrTooLarge) {
		answered = 0
	}
	next := 0
	for _, c := range r.Commands {
		switch {
		case c.Raw == nil:
		case next >= answered:
			c.Raw, c.Err = nil, err
		default:
			c.Pushes = r.Exchange.PushesBefore(next)
			if c.Reply == nil {
				c.Reply = r.Exchange.Reply(next)
			}
			next++
		}
	}
}
