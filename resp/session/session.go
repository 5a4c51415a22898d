// Package session is one client's state machine. It has no socket: it is given
// whole commands, and writes their replies in order, as Redis would one at a time.
//
// Commands travel in batches, one at a time:
//
//	client's goroutine:  Handle → Handle → Flush ──┐  Handle → await → ...
//	Redis's connection:                            └→ arrived → write ─┘
//	or, if the replies may need a wait, a goroutine:  finish → write ──┘
//
// The client's state belongs to whoever has the batch, and await gets both back.
package session

import (
	"errors"
	"net"
	"runtime"
	"sync/atomic"
	"time"

	"levee/backend/panics"
	"levee/backend/redis/relay"
	"levee/backend/redis/route"
	"levee/resp/handler"
	"levee/wire/command"
)

// A client may close its sending side behind a pipeline. It has left only if
// a command is blocked, which is assumed after these times: the first for a
// blocking command, the second for one that Levee does not know.
const blockingGrace, unknownGrace = 25 * time.Millisecond, time.Second

// ErrBacklog is a Peer's error for a client that has too much to read.
var ErrBacklog = errors.New("too many replies are waiting for the client")

// A Peer is the client's end of a Session.
type Peer interface {
	// Write never waits for the client, and Waiting returns how much it has queued.
	Write(p []byte) (int, error)
	Waiting() int
	// AwaitSent reports whether that is sent within patience.
	AwaitSent(patience time.Duration) bool
	// WatchUntil calls left if the client leaves before done yields.
	WatchUntil(done <-chan struct{}, left func())
	// Interrupt ends the input after what has been read, and Abort closes the
	// connection with whatever it has not sent. Any goroutine may call them.
	Interrupt()
	Abort()
	// Distrust puts back the limits on input that hold before AUTH.
	Distrust()
	LocalAddr() net.Addr
	RemoteAddr() net.Addr
}

// A Session is one client. Apart from Stop, Stopping and Abort, its methods
// are for the client's own goroutine.
type Session struct {
	Peer
	services *handler.Services
	client   handler.Client
	handlers *handler.Set
	output   output
	// stopping is set when no further command is to be handled.
	stopping atomic.Bool

	// busy is set while a batch is under way. If that may block, hangUp ends it,
	// and it counts as blocked after grace.
	busy   bool
	hangUp func()
	grace  time.Duration
	// done yields once for each batch that was under way.
	done chan struct{}

	meter meter

	// These are methods, bound once so that a batch allocates nothing.
	onArrival       func(error)
	afterSend       func()
	canServeOffline func(int) bool
}

// New returns the Session of a client that has just connected.
func New(peer Peer, services *handler.Services) *Session {
	s := &Session{Peer: peer, services: services, done: make(chan struct{}, 1)}
	s.client.Conn, s.client.Card = s, services.Roster.Join(s)
	s.handlers = handler.NewSet(&s.client, services)
	s.output = output{peer: peer, failed: s.abortFor}
	s.onArrival, s.afterSend = s.arrived, s.handlers.AfterSend
	s.canServeOffline = func(i int) bool { return s.handlers.CanServeOffline(&s.client.Batch.Calls[i]) }
	return s
}

// Handle adds a command to the batch, and sends the batch if it has to end before or
// after that command. raw and args must stay as they are until the session IsIdle.
func (s *Session) Handle(raw []byte, args [][]byte) {
	contact, err := s.services.Monitor.Contact()
	if err != nil {
		s.Reject(err)
		return
	}
	s.await()
	if s.client.Route == nil {
		s.client.Route = s.services.Redis.Route(routeOwner{s})
	}
	s.client.Contact = contact

	spec := contact.Commands.Lookup(args)
	changesRows := s.handlers.ChangesRows(spec, args)
	alone := changesRows || spec.StandsAlone() || len(raw) > route.MaxBatch || s.client.Route.StandsAlone(spec)
	if b := s.client.Batch; b != nil && (alone || b.MustEndBefore(spec, args)) {
		s.Flush()
		s.await()
	}
	if s.Stopping() {
		return
	}
	if !s.client.Streamed.Load() {
		alone = s.prepare(raw, args, spec, changesRows) || alone
	}
	switch {
	case s.client.Streamed.Load():
		s.stream(raw, args, spec)
	case alone:
		s.Flush()
	}
}

func (s *Session) prepare(raw []byte, args [][]byte, spec *command.Spec, changesRows bool) (last bool) {
	if s.client.Batch == nil {
		s.client.Batch = handler.NewBatch()
		s.handlers.Begin(spec)
	}
	return s.handlers.Prepare(raw, args, spec, changesRows)
}

// stream relays a command outside any batch. All that Redis sends from now on is a push.
func (s *Session) stream(raw []byte, args [][]byte, spec *command.Spec) {
	s.client.Batch = nil
	if err := s.handlers.PrepareStreamed(args, spec); err != nil {
		s.Reject(err)
		return
	}
	s.client.Route.Stream(raw)
}

// Flush sends the batch, if there is one. It does not wait for the replies.
func (s *Session) Flush() {
	if s.busy || s.client.Batch == nil || s.Stopping() {
		return
	}
	b := s.client.Batch
	if len(b.Calls) == 0 {
		// The other clients that are ready go first. Replies that leave together wake the application only once.
		runtime.Gosched()
		s.output.write(b.Early)
		s.retire()
		return
	}
	s.output.write(b.Early)
	if s.redisIsAway() {
		b.Err = relay.ErrUnreachable
	}
	if b.Err == nil {
		s.handlers.BeforeSend()
	}
	b.Seal()
	if b.Err != nil || b.Request.IsEmpty() {
		s.finish(b.Err)
		return
	}
	s.grace = unknownGrace
	if b.Calls[0].Spec.Blocks {
		s.grace = blockingGrace
	}
	b.Request.Exchange.Client, b.Request.Exchange.Done, b.Request.CanServeOffline = exchangeClient{s}, s.onArrival, s.canServeOffline
	s.busy = true
	s.meter.sent(&s.services.Metrics, &b.Request)
	s.hangUp = s.client.Route.Send(&b.Request)
}

// redisIsAway reports whether the batch should not wait for Redis.
func (s *Session) redisIsAway() bool {
	health := s.services.Monitor
	return health.UntilSlow().Err() != nil && (health.UntilDown().Err() != nil || exchangeClient{s}.CanServeOffline())
}

// await returns once no batch is under way.
func (s *Session) await() {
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
		s.WatchUntil(s.done, hangUp)
	}
}

// IsIdle waits for the batch that is under way, and reports whether the session
// then holds no command.
func (s *Session) IsIdle() bool {
	s.await()
	return s.client.Batch == nil && s.client.Tx == nil
}

// IsAdmitted reports whether Redis lets the client run commands, once those so far
// have run.
func (s *Session) IsAdmitted() bool {
	s.Flush()
	s.await()
	admitted, err := s.handlers.Admitted()
	if err != nil {
		s.Reject(err)
	}
	return admitted
}

// Reject answers the commands so far, then err, and stops.
func (s *Session) Reject(err error) {
	s.Flush()
	s.await()
	if !s.client.Muted && !s.Stopping() {
		s.output.write(handler.ErrorReply(err))
	}
	s.Stop()
}

// Stop ends the session after the batch that is under way.
func (s *Session) Stop() {
	s.stopping.Store(true)
	s.Interrupt()
}

// Stopping reports whether no further command will be handled.
func (s *Session) Stopping() bool { return s.stopping.Load() }

// Abort ends the session now.
func (s *Session) Abort() {
	s.Stop()
	s.Peer.Abort()
}

func (s *Session) abortFor(err error) {
	if !s.Stopping() && (errors.Is(err, ErrBacklog) || errors.Is(err, relay.ErrTooLarge)) {
		s.services.Log.Warn("closing a client", "client", s.RemoteAddr(), "reason", err)
	}
	s.Abort()
}

// Close releases what the session holds, after its last command.
func (s *Session) Close() {
	s.services.Roster.Leave(s.client.Card)
	if s.hangUp != nil {
		s.hangUp()
	}
	if s.busy {
		<-s.done
	}
	if s.client.Route != nil {
		s.client.Route.Close()
	}
}

// Recover is deferred by every goroutine that works for the session, so that
// a panic costs one connection.
func (s *Session) Recover() {
	if cause := recover(); cause != nil {
		panics.Report(cause)
		s.Abort()
	}
}

// routeOwner is a Session, as its Route sees it.
type routeOwner struct{ *Session }

func (s routeOwner) Push(frame []byte) { s.output.push(frame, s.client.Streamed.Load()) }

// Lost stops the session. The state that it had in Redis is never replayed.
func (s routeOwner) Lost() { s.Stop() }

func (s routeOwner) Card() *handler.Card { return s.client.Card }

func (s routeOwner) Go(work func()) {
	go func() {
		defer s.Recover()
		work()
	}()
}
