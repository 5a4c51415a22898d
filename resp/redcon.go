package resp

import (
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/tidwall/redcon"
)

// acceptPause follows a failed accept, such as one for lack of descriptors.
const acceptPause = 50 * time.Millisecond

// standIn makes redcon take a turn that has no command for its parser. It is never changed.
var standIn = []byte("*1\r\n$0\r\n\r\n")

// serveWithRedcon has redcon accept clients and run the main loop of each:
//
//	for { command := parse(conn.Read()); client.takeTurn(command) }
//
// Its parser can be made to panic, spin or recurse, so Read gives it nothing but one
// whole command that has been checked. Any other input is left to takeTurn: inline
// and large commands, and pipelines, on which three allocations a command would show.
func (s *Server) serveWithRedcon(ln net.Listener) error {
	return redcon.Serve(&listener{ln, s}, func(conn redcon.Conn, parsed redcon.Command) {
		c := conn.NetConn().(*redconConn)
		if c.stoodIn {
			parsed = redcon.Command{}
		}
		c.client.takeTurn(parsed.Raw, parsed.Args)
	}, nil, nil)
}

type listener struct {
	net.Listener
	server *Server
}

func (l *listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if errors.Is(err, net.ErrClosed) {
		// redcon cuts every connection once it sees this error.
		l.server.drain()
		return nil, err
	}
	if err != nil {
		l.server.Log.Warn("cannot accept a client", "error", err)
		time.Sleep(acceptPause)
		return nil, err
	}
	// The first turn greets the client, which may never send anything.
	return &redconConn{Conn: conn, client: l.server.open(conn), unread: standIn, stoodIn: true}, nil
}

// A redconConn is a client, as redcon sees it.
type redconConn struct {
	net.Conn
	client  *client
	unread  []byte
	stoodIn bool
	closed  sync.Once
}

// Read waits until there is a turn to take.
func (c *redconConn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		lone, open := c.client.awaitInput()
		if !open {
			return 0, io.EOF
		}
		c.unread, c.stoodIn = lone, lone == nil
		if c.stoodIn {
			c.unread = standIn
		}
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// Write ignores redcon's flushes. The session writes its own replies.
func (*redconConn) Write(p []byte) (int, error) { return len(p), nil }

func (c *redconConn) Close() error {
	c.closed.Do(c.client.close)
	return nil
}
