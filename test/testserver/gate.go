package testserver

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"testing"
	"time"
)

// A Gate is a path to a server that can hold its replies back, so that a test
// decides the order of a race:
//
//	hold := gate.Hold("old name")
//	// start a read
//	hold.Wait(t) // the server has answered, and the reader does not know yet
//	// change the row
//	hold.Release()
type Gate struct {
	// Addr is where clients connect in place of the server.
	Addr string

	stop   context.CancelFunc
	relays sync.WaitGroup

	mu    sync.Mutex // protects holds
	holds []*Hold
}

// A Hold stops some replies at a [Gate], and all that follows them on their connections.
type Hold struct {
	text     []byte
	caught   chan struct{}
	released chan struct{}
	catch    func()
	release  func()
}

// StartGate starts an open gate before the server at upstream.
func StartGate(upstream string) (*Gate, error) {
	g := &Gate{}
	var err error
	g.Addr, g.stop, err = serve(&g.relays, func(ctx context.Context, client net.Conn) { g.relay(ctx, client, upstream) })
	return g, err
}

// NewGate starts a gate that lasts as long as the test.
func NewGate(t testing.TB, upstream string) *Gate {
	t.Helper()
	g, err := StartGate(upstream)
	return forTest(t, g, err)
}

// Close closes the gate and its connections.
func (g *Gate) Close() {
	g.stop()
	g.relays.Wait()
}

// Hold holds back the replies that contain text; "" matches all. The text is
// sought in each read from the server, so it should be part of a short reply.
func (g *Gate) Hold(text string) *Hold {
	h := &Hold{text: []byte(text), caught: make(chan struct{}), released: make(chan struct{})}
	h.catch = sync.OnceFunc(func() { close(h.caught) })
	h.release = sync.OnceFunc(func() { close(h.released) })
	g.mu.Lock()
	defer g.mu.Unlock()
	g.holds = append(g.holds, h)
	return h
}

// Wait waits until a reply is being held.
func (h *Hold) Wait(t testing.TB) {
	t.Helper()
	select {
	case <-h.caught:
	case <-time.After(30 * time.Second):
		t.Fatalf("the server sent no reply that contains %q", h.text)
	}
}

// Release lets the held replies, and all later ones, through.
func (h *Hold) Release() { h.release() }

func (g *Gate) relay(ctx context.Context, client net.Conn, upstream string) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", upstream)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	g.relays.Go(func() {
		_, _ = io.Copy(server, client)
		hangUp()
	})
	buf := make([]byte, 64<<10)
	var reply []byte
	for {
		n, err := server.Read(buf)
		if err != nil {
			return
		}
		reply = append(reply, buf[:n]...)
		if announcesAnotherResult(reply) {
			continue
		}
		if !g.admit(ctx, reply) {
			return
		}
		if _, err := client.Write(reply); err != nil {
			return
		}
		reply = reply[:0]
	}
}

// announcesAnotherResult reports whether a reply of MySQL's ends between two statements of one
// request. A test that changed a row then would race with the second read of a load.
func announcesAnotherResult(reply []byte) bool {
	const eofMarker, moreResults = 0xfe, 0x08
	// A result ends in a packet of 5 or 7 bytes, behind a header of 4. Its fourth byte has the flag.
	for _, length := range []int{5, 7} {
		packet := reply[max(0, len(reply)-length-4):]
		if len(packet) == length+4 && bytes.HasPrefix(packet, []byte{byte(length), 0, 0}) && packet[4] == eofMarker && packet[7]&moreResults != 0 {
			return true
		}
	}
	return false
}

// admit waits until no hold applies to reply. It is false if ctx ends first.
func (g *Gate) admit(ctx context.Context, reply []byte) bool {
	g.mu.Lock()
	holds := g.holds
	g.mu.Unlock()
	for _, h := range holds {
		if !bytes.Contains(reply, h.text) {
			continue
		}
		h.catch()
		select {
		case <-h.released:
		case <-ctx.Done():
			return false
		}
	}
	return true
}
