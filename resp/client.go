package resp

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	"github.com/tidwall/redcon"

	"levee/resp/session"
	"levee/wire"
)

// handshakeTimeout bounds a client's TLS handshake.
const handshakeTimeout = 10 * time.Second

const (
	errTooManyClients wire.Error = "ERR max number of clients reached"
	errProtected      wire.Error = "DENIED Levee is running in protected mode, because Redis needs no password. " +
		"It accepts connections only from the loopback interface. Give Redis a password, " +
		"or set protected_mode: false if the network keeps strangers out."
)

// A client joins a socket to a session. It is the session's Peer.
type client struct {
	*socket
	*input  // its conn is the socket, or TLS on top of it
	server  *Server
	session *session.Session
	// surplus is set if the client connected when the limit on clients had been reached.
	surplus   bool
	isGreeted bool
}

func newClient(server *Server, conn net.Conn) *client {
	c := &client{server: server, socket: newSocket(conn, &server.backlog)}
	c.input = &input{conn: c.socket}
	if server.TLS != nil {
		c.conn = tls.Server(c.socket, server.TLS)
	}
	c.session = session.New(c, &server.services)
	return c
}

// nextCommands gives redcon whole commands that have passed the check. Those that have arrived together
// make a batch, unless the session needs more: redcon asks again once it has dispatched them.
func (c *client) nextCommands(p []byte) (n int, err error) {
	err = io.EOF // after a panic too
	defer c.session.Recover()
	if !c.isGreeted {
		c.isGreeted = true
		c.greet()
	}
	for !c.session.Stopping() {
		if n := c.takeChecked(p); n > 0 {
			return n, nil
		}
		if c.scan() {
			c.handleOther()
			continue
		}
		c.session.Flush()
		if c.session.Stopping() || !c.fill() {
			break
		}
	}
	return 0, io.EOF
}

// handle takes a command that redcon has parsed.
func (c *client) handle(command redcon.Command) {
	defer c.session.Recover()
	for i, arg := range command.Args {
		// An append to one argument would overwrite the next.
		command.Args[i] = slices.Clip(arg)
	}
	c.session.Handle(command.Raw, command.Args)
}

// handleOther deals with a request that redcon cannot carry, if that is next. It would copy a huge
// one several times, and differs from Redis on those that are inline, empty or malformed.
func (c *client) handleOther() {
	if c.hasChecked() {
		return
	}
	raw, args, err := c.takeOther()
	switch {
	case errors.Is(err, wire.ErrArgsBeforeAuth) || errors.Is(err, wire.ErrBulkBeforeAuth):
		// An AUTH may be among the commands that are still on their way.
		if c.session.IsAdmitted() {
			c.trust()
		} else {
			c.session.Reject(err)
		}
	case err != nil:
		c.session.Reject(err)
	case len(args) > 0:
		c.session.Handle(raw, args)
	}
}

// greet turns the client away if it may not connect.
func (c *client) greet() {
	if conn, ok := c.conn.(*tls.Conn); ok {
		ctx, cancel := context.WithTimeout(context.Background(), handshakeTimeout)
		defer cancel()
		if err := conn.HandshakeContext(ctx); err != nil {
			c.server.Log.Debug("TLS handshake failed", "client", c.RemoteAddr(), "error", err)
			c.session.Stop()
			return
		}
	}
	if c.surplus {
		c.session.Reject(errTooManyClients)
		return
	}
	addr, isTCP := c.RemoteAddr().(*net.TCPAddr)
	if !isTCP || addr.IP.IsLoopback() || !c.server.Protected {
		return
	}
	needsAuth, err := c.server.services.Access.NeedsAuth()
	if !needsAuth {
		c.session.Reject(cmp.Or[error](err, errProtected))
	}
}

// Write goes through TLS, if there is any.
func (c *client) Write(p []byte) (int, error) { return c.conn.Write(p) }

func (c *client) close() {
	defer c.server.forget(c)
	defer c.conn.Close()
	defer c.session.Recover()
	c.session.Close()
}
