package handler

import (
	"github.com/tidwall/redcon"

	"levee/backend/redis/relay"
	"levee/resp/access"
	"levee/wire"
	"levee/wire/command"
)

// Redis closes a connection that sends a larger request before it has logged in.
const maxArgsBeforeAuth, maxSizeBeforeAuth = 10, 16 << 10

// A loginHandler deals with AUTH, HELLO, SELECT and the other commands that change
// a connection's state. Redis judges each, and Levee remembers the result, so that
// the client can go on sharing a connection with those who have the same.
type loginHandler struct{ scope }

// admit asks Redis, for the batch, whether the client may run commands. A client
// has credentials without being admitted only if it logged in during an outage.
func (h *loginHandler) admit() {
	b := h.batch
	b.Admitted, b.Err = h.access.Admits(b.Login.Credentials)
	b.NeedsAuth = !b.Admitted
	if b.Admitted {
		h.access.Note(b.Login)
	}
}

// IsAdmitted reports whether Redis lets the client run commands. While Redis is unavailable, its recent
// answer for the login counts. It is called on a batch without calls.
func (b *Batch) IsAdmitted() (admitted bool, err error) {
	if !b.Admitted {
		b.Admitted, err = b.services.Access.Admits(b.Login.Credentials)
	}
	if relay.IsSilence(err) && b.services.Access.Knows(b.Login.Credentials, access.AnyDB) {
		return true, nil
	}
	return b.Admitted, err
}

func (h *loginHandler) Prepare(c *Call) {
	b := h.batch
	switch c.Spec.Name {
	case "reset":
		b.Conn.LimitInput()
	case "client|reply":
		// Levee drops the replies itself, so Redis is asked only for permission.
		if len(c.Args) == 3 && (command.Is(c.Args[2], "OFF") || command.Is(c.Args[2], "SKIP")) {
			c.Raw = wire.AppendCommand(nil, "CLIENT", "REPLY", "ON")
		}
	}
	if c.Queued || b.Route.HasOwnConn() || len(c.Args) > maxArgsBeforeAuth || len(c.Raw) > maxSizeBeforeAuth {
		b.NeedsAuth = !b.Admitted
		return
	}
	reply, err := h.try(c)
	if relay.IsSilence(err) {
		reply = h.answerOffline(c)
		c.servedOffline = reply != nil
	}
	switch {
	case reply == nil:
		b.Err = err
	case c.Spec.Name == "client|getname" && b.Labels.Name != "" && !reply.IsError():
		c.answer(redcon.AppendBulkString(nil, b.Labels.Name))
	default:
		c.answer(reply)
	}
}

// try runs c on a spare connection, to see whether Redis accepts it.
func (h *loginHandler) try(c *Call) (wire.Frame, error) {
	own := h.batch.Login
	login := relay.Login{Credentials: own.Credentials, RESP3: own.RESP3}
	_, logsIn := credentialsIn(c)
	if logsIn || c.Spec.Name == "reset" {
		login = relay.Login{Credentials: relay.Credentials{AsConnected: true}}
	}
	return h.access.Try(login, c.Raw, h.answerOffline(c) != nil)
}

// answerOffline answers a step of a driver's handshake as Redis would, for
// credentials that it lately allowed to read. It returns nil for any other.
func (h *loginHandler) answerOffline(c *Call) wire.Frame {
	credentials, logsIn := credentialsIn(c)
	if !logsIn {
		credentials = h.batch.Login.Credentials
	}
	if !h.access.Knows(credentials, access.AnyDB) {
		return nil
	}
	switch name, args := c.Spec.Name, c.Args; {
	case name == "auth" && logsIn, name == "client|setname" && len(args) == 3, name == "client|setinfo" && len(args) == 4:
		return wire.Frame(wire.OK)
	case name == "select" && len(args) == 2:
		db, valid := wire.ParseInt(args[1])
		if valid && (db == 0 || (db > 0 && h.access.Knows(credentials, int(db)))) {
			return wire.Frame(wire.OK)
		}
	case name == "hello" && len(args) > 1:
		return h.batch.Handshake.Greetings[string(args[1])]
	case name == "client|maint_notifications":
		return ErrorReply(relay.ErrUnreachable)
	}
	return nil
}

// Finish records a change of state that Redis has accepted.
func (h *loginHandler) Finish(c *Call) {
	if c.Reply.IsError() {
		return
	}
	b := h.batch
	credentials, logsIn := credentialsIn(c)
	if logsIn {
		b.Login.Credentials = credentials
	}
	b.Admitted = !c.servedOffline || (b.Admitted && !logsIn)
	h.apply(c)

	b.Registration.noteState(&b.State)
	b.Route.SetLogin(b.Login, b.Labels)
	b.revocationCount = h.access.RevocationsOf(b.Login.Name())
	if b.Admitted {
		h.access.Note(b.Login)
	}
	if logsIn && !c.servedOffline {
		_ = b.Route.Connect() // a failure shows at the next command
	}
}

func (h *loginHandler) apply(c *Call) {
	b, last := h.batch, c.Args[len(c.Args)-1]
	switch c.Spec.Name {
	case "hello":
		c.Reply = asStandalone(c.Reply)
		if len(c.Args) > 1 {
			b.Login.RESP3 = string(c.Args[1]) == "3"
		}
		if _, name := helloOptions(c.Args); name != nil {
			b.Labels.Name = string(name[0])
		}
	case "select":
		db, _ := wire.ParseInt(last)
		b.Login.DB = int(db)
	case "client|setname":
		b.Labels.Name = string(last)
	case "client|setinfo":
		if command.Is(c.Args[2], "LIB-NAME") {
			b.Labels.Library = string(last)
		} else {
			b.Labels.Version = string(last)
		}
	case "client|reply":
		b.Muted = command.Is(last, "OFF") || (b.Muted && command.Is(last, "SKIP"))
		b.SkipNext = !b.Muted && command.Is(last, "SKIP")
		c.Muted = b.Muted || b.SkipNext
	case "reset":
		c.Muted = c.Muted && !b.Muted
		b.State = State{Labels: relay.Labels{Library: b.Labels.Library, Version: b.Labels.Version}}
		b.Route.Reset()
	}
}

// credentialsIn returns what an AUTH, or a HELLO with that option, logs in with.
func credentialsIn(c *Call) (relay.Credentials, bool) {
	var given [][]byte
	switch {
	case c.Spec.Name == "auth" && len(c.Args) == 2:
		given = [][]byte{[]byte("default"), c.Args[1]}
	case c.Spec.Name == "auth" && len(c.Args) == 3:
		given = c.Args[1:]
	case c.Spec.Name == "hello":
		given, _ = helloOptions(c.Args)
	}
	if given == nil {
		return relay.Credentials{}, false
	}
	return relay.Credentials{User: string(given[0]), Password: string(given[1])}, true
}

// helloOptions returns the arguments of HELLO's AUTH and SETNAME options.
func helloOptions(args [][]byte) (auth, name [][]byte) {
	for i := 2; i < len(args); i++ {
		switch {
		case command.Is(args[i], "AUTH") && i+2 < len(args):
			auth, i = args[i+1:i+3], i+2
		case command.Is(args[i], "SETNAME") && i+1 < len(args):
			name, i = args[i+1:i+2], i+1
		}
	}
	return auth, name
}
