package resp

import (
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/redcon"
)

// acceptPause follows a failed accept, such as one for lack of descriptors.
const acceptPause = 50 * time.Millisecond

// greeting makes redcon call its handler, before the client has sent anything.
const greeting = "*1\r\n$0\r\n\r\n"

// serveWithRedcon has redcon accept clients, run each, and close them. Its parser is given none
// of their bytes: it can be made to panic, spin or recurse, and allocates three times for each
// command. The check that would keep it safe finds the arguments anyway.
func (s *Server) serveWithRedcon(ln net.Listener) error {
	return redcon.Serve(&listener{ln, s}, func(conn redcon.Conn, _ redcon.Command) {
		conn.NetConn().(*redconConn).client.serve()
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
	return &redconConn{Conn: conn, client: l.server.open(conn), unread: strings.NewReader(greeting)}, nil
}

// A redconConn is a client, as redcon sees it.
type redconConn struct {
	net.Conn
	client *client
	unread io.Reader
	closed sync.Once
}

func (c *redconConn) Read(p []byte) (int, error) { return c.unread.Read(p) }

// Write ignores redcon's flushes. The session writes its own replies.
func (*redconConn) Write(p []byte) (int, error) { return len(p), nil }

func (c *redconConn) Close() error {
	c.closed.Do(c.client.close)
	return nil
}
