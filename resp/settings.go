package resp

import (
	"bytes"
	"cmp"
	"context"
	"errors"

	"github.com/tidwall/redcon"

	"levee/backend/relay"
	"levee/resp/command"
	"levee/resp/wire"
)

// Redis closes a connection that has not logged in for a larger request.
const maxDoorArgs, maxDoorSize = 10, 16 << 10

// isOpen reports whether Redis shows that a new connection needs no password.
// The shared connections cannot tell: they stay logged in when one is set.
func (s *Server) isOpen(ctx context.Context) (bool, error) {
	replies, err := s.Store.Pool().Try(ctx, relay.Login{}, wire.AppendCommand(nil, "PING"))
	if err != nil && !errors.Is(err, relay.ErrNeedsAuth) {
		return false, err
	}
	needsAuth := err != nil || replies[0].HasPrefix("-NOAUTH")
	s.needsAuth.Store(needsAuth)
	if needsAuth {
		s.grants.revokeLogin(relay.Credentials{})
		return false, nil
	}
	return replies[0].HasPrefix("-NOPERM") || passedACL(replies[0]), nil
}

// admits reports whether Redis lets a new connection in with the credentials. A
// client has them without Redis's word only if it logged in during an outage.
func (s *Server) admits(credentials relay.Credentials) (bool, error) {
	if !credentials.Given() {
		return s.isOpen(s.patience(credentials))
	}
	_, err := s.Store.Pool().Try(s.patience(credentials), relay.Login{Credentials: credentials})
	return err == nil, err
}

// isAdmitted reports whether Redis lets the client run commands, once those
// so far have run.
func (s *session) isAdmitted() bool {
	s.flush()
	if s.await(); s.admitted {
		return true
	}
	open, err := s.server.admits(s.login.Credentials)
	if isSilence(err) && s.server.grants.know(s.login.Credentials, -1) {
		// Its reads can be served while Redis is away.
		return true
	}
	if err != nil {
		s.reject(err)
	}
	s.admitted = open
	return open
}

// patience ends when a client with the credentials should stop waiting for
// Redis: sooner if it can be served without.
func (s *Server) patience(credentials relay.Credentials) context.Context {
	if s.grants.know(credentials, -1) {
		return s.health.UntilSlow()
	}
	return s.health.UntilDown()
}

// prepareSetting has Redis judge a change of the client's state. For a client
// without a connection of its own that happens at the door, so that it keeps
// its place on the shared path.
func (s *session) prepareSetting(b *batch, c *call) {
	switch c.spec.Name {
	case "reset":
		b.exchange.Effect.Kind, s.in.scanner.Trusted = relay.Reset, false
	case "client|reply":
		// Levee drops the replies itself, so Redis is asked only for permission.
		if len(c.Args) == 3 && (command.Is(c.Args[2], "OFF") || command.Is(c.Args[2], "SKIP")) {
			c.Raw = wire.AppendCommand(nil, "CLIENT", "REPLY", "ON")
		}
	}
	if s.link != nil || len(c.Args) > maxDoorArgs || len(c.Raw) > maxDoorSize {
		b.locked = !s.admitted
		return
	}

	login := relay.Login{Credentials: s.login.Credentials, RESP3: s.login.RESP3}
	credentials, logsIn := credentialsIn(c)
	if logsIn || c.spec.Name == "reset" {
		login = relay.Login{Credentials: relay.Credentials{AsConnected: true}}
	}
	replies, err := s.server.Store.Pool().Try(s.server.patience(cmp.Or(credentials, s.login.Credentials)), login, c.Raw)
	switch {
	case isSilence(err):
		if reply := s.greetOffline(c); reply != nil {
			c.offline = true
			b.answer(c, reply)
		} else {
			b.err = err
		}
	case err != nil:
		b.err = err
	case c.spec.Name == "client|getname" && s.labels.Name != "" && !replies[0].IsError():
		b.answer(c, redcon.AppendBulkString(nil, s.labels.Name))
	default:
		b.answer(c, replies[0])
	}
}

// credentialsIn returns what an AUTH, or a HELLO with that option, logs in with.
func credentialsIn(c *call) (relay.Credentials, bool) {
	var given [][]byte
	switch {
	case c.spec.Name == "auth" && len(c.Args) == 2:
		given = [][]byte{[]byte("default"), c.Args[1]}
	case c.spec.Name == "auth" && len(c.Args) == 3:
		given = c.Args[1:]
	case c.spec.Name == "hello":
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

// applySetting follows a change of state that Redis has accepted.
func (s *session) applySetting(c *call) {
	login, last := s.login, c.Args[len(c.Args)-1]
	credentials, logsIn := credentialsIn(c)
	if logsIn {
		login.Credentials = credentials
	}
	s.admitted = !c.offline || (s.admitted && !logsIn)
	switch c.spec.Name {
	case "hello":
		c.reply = asStandalone(c.reply)
		if len(c.Args) > 1 {
			login.RESP3 = bytes.Equal(c.Args[1], []byte("3"))
		}
		if _, name := helloOptions(c.Args); name != nil {
			s.labels.Name = string(name[0])
		}
	case "select":
		db, _ := wire.ParseInt(last)
		login.DB = int(db)
	case "client|setname":
		s.labels.Name = string(last)
	case "client|setinfo":
		if command.Is(c.Args[2], "LIB-NAME") {
			s.labels.Library = string(last)
		} else {
			s.labels.Version = string(last)
		}
	case "client|reply":
		s.muted = command.Is(last, "OFF") || (s.muted && command.Is(last, "SKIP"))
		s.skipNext = !s.muted && command.Is(last, "SKIP")
		c.muted = s.muted || s.skipNext
	case "reset":
		c.muted = c.muted && !s.muted
		login, s.labels.Name, s.monitoring = relay.Login{}, "", false
		s.closeLoans()
		s.spread = spread{}
		s.state = state{login: s.login, labels: s.labels}
	}
	if login != s.login {
		s.login, s.revocations = login, s.server.grants.revocationsOf(login.Name())
		s.leaveGroup()
		// A cluster's loans have the old login.
		s.spread.watchLost = s.spread.watchLost || s.spread.watched != nil
		s.closeLoans()
	}
	if logsIn && s.link == nil && !c.offline {
		_ = s.joinGroup().Connect(s.id)
	}
}
