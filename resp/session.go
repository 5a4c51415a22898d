package resp

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"levee/backend/relay"
)

const (
	// handshakeTimeout bounds a client's TLS handshake.
	handshakeTimeout = 10 * time.Second
	// maxPushBacklog is Redis's own limit for a subscriber that falls behind.
	maxPushBacklog = 32 << 20

	// A client may close its sending side behind a pipeline. It has left only if
	// a command is blocked, which is assumed after these times: the first for a
	// blocking command, the second for one that Levee does not know.
	blockingGrace, unknownGrace = 25 * time.Millisecond, time.Second
)

// A session is one client. Its commands travel in batches, one at a time:
//
//	client's goroutine:  read → handle → flush ──┐ read → await → handle ...
//	link's reader:                               └→ arrived → write ─┘
//	or, if the replies need work, a new goroutine:  finish → write ──┘
//
// The state belongs to whoever has the batch, and await gets both back.
type session struct {
	server  *Server
	id      int
	socket  *socket
	conn    net.Conn // the socket, or TLS on top of it
	in      *framedConn
	surplus bool // the client came when there were too many
	// closing is set when no further command is to be handled.
	closing atomic.Bool

	// These belong to the client's goroutine.
	busy   bool          // a batch is under way
	hangUp func()        // ends it, if it may block
	grace  time.Duration // and how long it has before it counts as blocked

	done      chan struct{} // yields once for each batch that was under way
	onArrival func(error)   // arrived, bound once
	batch     *batch        // nil between batches
	// revocations counts the times that the user may have lost a right.
	revocations *atomic.Int64

	state
	route
	spread spread

	pushes pushes
}

// state is what Redis would remember of the client.
type state struct {
	login  relay.Login
	labels relay.Labels
	// admitted is set once Redis is known to let login run commands.
	admitted bool
	tx       *transaction // nil outside MULTI
	watching bool
	tracking bool
	// muted and skipNext are the modes of CLIENT REPLY.
	muted, skipNext bool
}

// pushes keeps what Redis sends of its own accord behind the replies that came
// first. Otherwise an invalidation could overtake the value that it is about.
type pushes struct {
	opaque atomic.Bool // all output is pushes, so their limit does not apply

	mu      sync.Mutex // guards the rest
	holding bool
	held    []byte
	backlog int // at most this much of the socket's backlog is pushes
}

func newSession(server *Server, id int, conn net.Conn) *session {
	s := &session{server: server, id: id, socket: newSocket(conn, &server.backlog), done: make(chan struct{}, 1)}
	if s.conn = s.socket; server.TLS != nil {
		s.conn = tls.Server(s.socket, server.TLS)
	}
	s.revocations = server.grants.revocationsOf(s.login.Name())
	s.in, s.onArrival = &framedConn{Conn: s.conn, session: s}, s.arrived
	return s
}

// greet turns the client away if it may not connect.
func (s *session) greet() {
	if conn, ok := s.conn.(*tls.Conn); ok {
		ctx, cancel := context.WithTimeout(s.server.ctx, handshakeTimeout)
		defer cancel()
		if err := conn.HandshakeContext(ctx); err != nil {
			s.server.Log.Debug("TLS handshake failed", "client", s.conn.RemoteAddr(), "error", err)
			s.stop()
			return
		}
	}
	if s.surplus {
		s.reject(errTooManyClients)
		return
	}
	if addr, ok := s.conn.RemoteAddr().(*net.TCPAddr); ok && s.server.Protected && !addr.IP.IsLoopback() {
		_, err := s.server.isOpen(s.server.health.UntilSlow())
		if !s.server.needsAuth.Load() {
			s.reject(cmp.Or[error](err, errProtected))
		}
	}
}

// await returns once no batch is under way.
func (s *session) await() {
	if !s.busy {
		return
	}
	hangUp := s.hangUp
	s.busy, s.hangUp = false, nil
	if hangUp == nil {
		<-s.done
		return
	}
	select {
	case <-s.done:
	case <-time.After(s.grace):
		s.in.readAhead(s.done, hangUp)
	}
}

// isIdle waits for the batch that is under way, and reports whether the session
// then holds no call.
func (s *session) isIdle() bool {
	s.await()
	return s.batch == nil && s.tx == nil && !s.spread.queuing
}

// reject answers the commands so far, then err, and closes.
func (s *session) reject(err error) {
	s.flush()
	s.await()
	if !s.muted && !s.closing.Load() {
		s.write(errorReply(err))
	}
	s.stop()
}

// stop closes the session after the batch that is under way.
func (s *session) stop() {
	s.closing.Store(true)
	s.in.interrupt()
}

// drop closes the session now, with whatever it has not been sent.
func (s *session) drop() {
	s.stop()
	_ = s.socket.Conn.Close()
}

// end releases what the session holds, after its last command.
func (s *session) end() {
	if s.hangUp != nil {
		s.hangUp()
	}
	if s.busy {
		<-s.done
	}
	s.closeLoans()
	s.discardLink()
	s.leaveGroup()
	_ = s.conn.Close()
	s.server.forget(s)
}

// survive is deferred by every goroutine that works for the session, so that
// a panic costs one connection.
func (s *session) survive() {
	if cause := recover(); cause != nil {
		s.server.Log.Error("panic; closing the client", "cause", cause, "stack", string(debug.Stack()))
		s.drop()
	}
}

// write never waits for the client.
func (s *session) write(p []byte) {
	if len(p) == 0 {
		return
	}
	if _, err := s.conn.Write(p); err != nil {
		s.dropFor(err)
	}
}

func (s *session) dropFor(err error) {
	if !s.closing.Load() && (errors.Is(err, errBacklog) || errors.Is(err, relay.ErrTooLarge)) {
		s.server.Log.Warn("closing a client", "client", s.conn.RemoteAddr(), "reason", err)
	}
	s.drop()
}

// Push implements relay.Owner.
func (s *session) Push(frame []byte) {
	p := &s.pushes
	p.mu.Lock()
	defer p.mu.Unlock()
	p.backlog = min(p.backlog, s.socket.waiting()+len(p.held)) + len(frame)
	switch {
	case p.backlog > maxPushBacklog && !p.opaque.Load():
		s.dropFor(errBacklog)
	case p.holding:
		p.held = append(p.held, frame...)
	default:
		s.write(frame)
	}
}

// Lost implements relay.Owner. The state on that connection is gone, and is
// never replayed.
func (s *session) Lost() { s.stop() }

func (s *session) holdPushes() {
	s.pushes.mu.Lock()
	defer s.pushes.mu.Unlock()
	s.pushes.holding = true
}

func (s *session) releasePushes() {
	p := &s.pushes
	p.mu.Lock()
	defer p.mu.Unlock()
	s.write(p.held)
	p.holding, p.held = false, nil
}
