package rig

import (
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"levee/resp/session"
	"levee/test/fake"
	"levee/wire"
)

// patience is how long a Client waits for a reply, by the bubble's clock.
const patience = time.Minute

// Closed is what a Client receives once its session has ended.
const Closed = "(closed)"

// A Client drives a session as a socket would.
type Client struct {
	t         *testing.T
	peer      *peer
	session   *session.Session
	pipelines chan []string
	ended     chan struct{}
}

// Connect returns a new client.
func (r *Rig) Connect() *Client {
	p := &peer{frames: make(chan string, 1<<12), left: make(chan struct{})}
	p.leave = sync.OnceFunc(func() { close(p.left) })
	c := &Client{t: r.T, peer: p, pipelines: make(chan []string, 16), ended: make(chan struct{})}
	c.session = session.New(p, r.Services)
	go c.run(c.session)
	r.T.Cleanup(func() {
		c.Leave()
		<-c.ended
	})
	return c
}

// Login returns a client that has sent AUTH.
func (r *Rig) Login(user, password string) *Client {
	r.T.Helper()
	c := r.Connect()
	c.Want("AUTH "+user+" "+password, wire.OK)
	return c
}

func (c *Client) run(s *session.Session) {
	defer close(c.ended)
	defer s.Close()
	for !s.Stopping() {
		select {
		case pipeline := <-c.pipelines:
			for _, command := range pipeline {
				raw := fake.Request(command)
				args, _ := wire.AppendArgs(nil, raw)
				s.Handle(raw, args)
			}
			s.Flush()
		case <-c.peer.left:
			return
		}
	}
}

// Send sends commands together. Their arguments are separated by spaces.
func (c *Client) Send(commands ...string) { c.pipelines <- commands }

// CountBytes has the client count what it is sent from now on, and keep none of it.
func (c *Client) CountBytes() *atomic.Int64 {
	c.peer.count = new(atomic.Int64)
	return c.peer.count
}

// Leave closes the client's end.
func (c *Client) Leave() { c.peer.leave() }

// Stop ends the session as CLIENT KILL would.
func (c *Client) Stop() { c.session.Stop() }

// Receive returns the next frame, Closed, or "" if none comes.
func (c *Client) Receive() string {
	select {
	case frame := <-c.peer.frames:
		return frame
	case <-c.ended:
		if len(c.peer.frames) > 0 {
			return <-c.peer.frames
		}
		return Closed
	case <-time.After(patience):
		return ""
	}
}

// HasReply reports whether a frame waits to be received.
func (c *Client) HasReply() bool { return len(c.peer.frames) > 0 }

// Do sends a command and returns its reply.
func (c *Client) Do(command string) string {
	c.Send(command)
	return c.Receive()
}

// Want sends a command, and checks how its reply starts.
func (c *Client) Want(command, want string) {
	c.t.Helper()
	if got := c.Do(command); !strings.HasPrefix(got, want) {
		c.t.Errorf("%.100s: got %.200q, want %.200q", command, got, want)
	}
}

// WantNext checks how the next frames start.
func (c *Client) WantNext(wants ...string) {
	c.t.Helper()
	for i, want := range wants {
		if got := c.Receive(); !strings.HasPrefix(got, want) {
			c.t.Errorf("frame %d: got %.200q, want %.200q", i+1, got, want)
		}
	}
}

// A peer is the session.Peer of a Client.
type peer struct {
	frames chan string
	left   chan struct{}
	leave  func()
	count  *atomic.Int64
}

func (p *peer) Write(data []byte) (int, error) {
	if p.count != nil {
		p.count.Add(int64(len(data)))
		return len(data), nil
	}
	for frame := range wire.Frames(data) {
		p.frames <- string(frame)
	}
	return len(data), nil
}

func (p *peer) WatchUntil(done <-chan struct{}, left func()) {
	select {
	case <-done:
	case <-p.left:
		left()
		<-done
	}
}

func (*peer) AwaitSent(time.Duration) bool { return true }
func (*peer) Hold(int) error               { return nil }
func (*peer) Waiting() int                 { return 0 }
func (p *peer) Interrupt()                 { p.leave() }
func (p *peer) Abort()                     { p.leave() }
func (*peer) LimitInput()                  {}
func (*peer) LocalAddr() net.Addr          { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 6380} }
func (*peer) RemoteAddr() net.Addr         { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }
