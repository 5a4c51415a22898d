package resp

import (
	"errors"
	"net"
	"sync"
	"time"

	"github.com/tidwall/redcon"
)

// acceptPause is the pause after a failed accept, such as one for lack of descriptors.
const acceptPause = 50 * time.Millisecond

// serveWithRedcon has redcon accept the clients, parse their commands and dispatch them. Its
// parser can be made to panic, spin or recurse, so it reads only what a client's input has checked.
func (s *Server) serveWithRedcon(ln net.Listener) error {
	return redcon.Serve(&listener{ln, s}, func(conn redcon.Conn, command redcon.Command) {
		conn.NetConn().(*redconConn).client.handle(command)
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
	return &redconConn{Conn: conn, client: l.server.open(conn)}, nil
}

// A redconConn is a client, as redcon sees it.
type redconConn struct {
	net.Conn
	client *client
	closed sync.Once
}

func (c *redconConn) Read(p []byte) (int, error) { return c.client.nextCommands(p) }

// Write ignores redcon's flushes. The session writes the replies, which come after the handler has returned.
func (*redconConn) Write(p []byte) (int, error) { return len(p), nil }

func (c *redconConn) Close() error {
	c.closed.Do(c.client.close)
	return nil
}
