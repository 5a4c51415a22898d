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

// greeting makes redcon take a first turn, before the client has sent anything. It is
// never changed.
var greeting = []byte("*1\r\n$0\r\n\r\n")

// serveWithRedcon has redcon accept clients, and parse the commands that arrive alone.
// Its parser can be made to panic, spin or recurse, so it is given nothing but one whole
// command that has been checked. Any other input goes around it: inline and large
// commands, and pipelines, on which three allocations a command would show.
func (s *Server) serveWithRedcon(ln net.Listener) error {
	return redcon.Serve(&listener{ln, s}, func(conn redcon.Conn, parsed redcon.Command) {
		conn.NetConn().(*redconConn).serve(parsed)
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
	return &redconConn{Conn: conn, client: l.server.open(conn), unread: greeting}, nil
}

// A redconConn is a client, as redcon sees it.
type redconConn struct {
	net.Conn
	client *client
	unread []byte
	closed sync.Once
}

// serve is the client's main loop. It returns for redcon to parse the next command, and
// is then called again, or else because the client has left.
func (c *redconConn) serve(parsed redcon.Command) {
	if c.client.greeted {
		c.client.takeTurn(parsed.Raw, parsed.Args)
	} else {
		c.client.takeTurn(nil, nil)
	}
	for {
		lone, open := c.client.awaitInput()
		if lone != nil || !open {
			c.unread = lone
			return
		}
		c.client.takeTurn(nil, nil)
	}
}

// Read never waits. It has what serve has left for the parser.
func (c *redconConn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		return 0, io.EOF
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
