// Package session is one client's state machine. It has no socket: it is given
// whole commands, and writes their replies in order, as Redis would one at a time.
//
// Commands travel in batches, of which many may be under way:
//
//	client's goroutine:  Handle → Handle → Flush ─→ send, in order
//	Redis's connection:                              └→ arrived ──────────┬→ deliver, in order
//	or, if the replies may need a wait, a goroutine:        └→ finish ────┘
//
// A command waits only for an earlier batch whose work it could observe, or that may change
// the client's state. Each batch works on a copy of that state.
package session

import (
	"errors"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"levee/backend/panics"
	"levee/backend/redis"
	"levee/backend/redis/relay"
	"levee/backend/redis/route"
	"levee/resp/handler"
	"levee/wire/command"
)

// ErrBacklog is a Peer's error for a client that has too much to read.
var ErrBacklog = errors.New("too many replies are waiting for the client")

// A Peer is the client's end of a Session.
type Peer interface {
	// Write never waits for the client, and Waiting returns how much it has queued.
	Write(p []byte) (int, error)
	Waiting() int
	// Hold is told how many bytes of replies wait in the session. Like Write, it fails if too much is waiting.
	Hold(size int) error
	// AwaitSent reports whether the queue is sent within patience.
	AwaitSent(patience time.Duration) bool
	// WatchUntil calls left if the client leaves before done yields.
	WatchUntil(done <-chan struct{}, left func())
	// Interrupt ends the input after what has been read, and Abort closes the
	// connection with whatever it has not sent. Any goroutine may call them.
	Interrupt()
	Abort()
	// LimitInput puts back the limits on input that hold before AUTH.
	LimitInput()
	LocalAddr() net.Addr
	RemoteAddr() net.Addr
}

// A Session is one client. Apart from Stop, Stopping and Abort, its methods
// are for the client's own goroutine.
type Session struct {
	Peer
	services *handler.Services
	client   handler.Client
	// stopping is set when no further command is to be handled or sent.
	stopping atomic.Bool
	// isAborted is set once no reply can reach the client.
	isAborted atomic.Bool

	// These belong to the client's goroutine. open is the batch that commands join, or nil.
	open *batch
	// mustDrain is set if the next batch has to wait until all the others have left, and mustMakeRoom if it has to wait
	// only for room in the queue. mayPrecede is set if a command may have to wait for an earlier batch.
	mustDrain, mustMakeRoom, mayPrecede bool

	mu sync.Mutex // guards the rest
	// Other goroutines change state only while mustDrain is set, so the client's goroutine reads it
	// without mu.
	state  handler.State
	queue  queue
	output output
	// sent counts the batches that have gone to Redis.
	sent int
	// changed wakes the client's goroutine, if isWaiting.
	changed   chan struct{}
	isWaiting bool
}

// New returns the Session of a client that has just connected.
func New(peer Peer, services *handler.Services) *Session {
	s := &Session{Peer: peer, services: services, state: services.NewState(), changed: make(chan struct{}, 1)}
	s.client.Conn, s.client.Registration = s, services.Registry.Join(s)
	s.output = output{peer: peer, failed: s.abortFor}
	return s
}

// Handle adds a command to the open batch, and sends that if it has to end before or
// after the command. raw and args must stay as they are.
func (s *Session) Handle(raw []byte, args [][]byte) {
	handshake, err := s.services.Monitor.Handshake()
	if err != nil {
		s.Reject(err)
		return
	}
	spec := handshake.Commands.Lookup(args)
	if s.services.Guard.HasClientFills() {
		s.client.NoteCommand(spec, args)
	}
	b := s.openBatch(handshake)
	changesRows := b.ChangesRows(spec, args)
	standsAlone := changesRows || spec.StandsAlone() || s.client.Route.StandsAlone(spec)
	isLarge, mustWait := len(raw) > route.MaxBatch, s.mustWaitForEarlier(spec, args)
	switch {
	case s.Stopping():
		return
	case !b.IsEmpty() && (standsAlone || isLarge || mustWait || b.IsFull() || b.MustPrecede(spec, args)):
		s.Flush()
		s.Handle(raw, args)
		return
	case standsAlone:
		s.drain()
	case mustWait:
		s.waitUntil(func() bool { return !s.queue.mustPrecede(spec, args) })
		b.Overlaps = true
	}
	if s.Stopping() {
		return
	}
	isLast := !s.client.Streamed.Load() && b.Prepare(raw, args, spec, changesRows)
	switch {
	case s.client.Streamed.Load():
		s.stream(raw, args, spec)
	case isLast || standsAlone || isLarge:
		b.HoldsNext = b.HoldsNext || standsAlone
		s.Flush()
	}
}

// openBatch waits, if there is none, until the client's state is known and the queue has room.
func (s *Session) openBatch(handshake *redis.Handshake) *batch {
	if s.open != nil {
		return s.open
	}
	hasWaited := false
	if s.mustDrain {
		hasWaited = s.drain()
	} else if s.mustMakeRoom {
		s.waitUntil(s.queue.hasRoom)
	}
	if s.client.Route == nil {
		s.client.Route = s.services.Redis.Route(routeOwner{s})
	}
	s.open = newBatch(s, handshake)
	s.open.Overlaps = hasWaited
	return s.open
}

func (s *Session) mustWaitForEarlier(spec *command.Spec, args [][]byte) bool {
	if !spec.Native && (!s.mayPrecede || !spec.MaySeeAMiss()) {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mayPrecede = s.queue.reads > 0
	return s.queue.mustPrecede(spec, args)
}

// stream relays a command outside any batch. All that Redis sends from now on is a push.
func (s *Session) stream(raw []byte, args [][]byte, spec *command.Spec) {
	b := s.open
	s.open = nil
	if err := b.PrepareStreamed(args, spec); err != nil {
		s.Reject(err)
		return
	}
	s.client.Route.Stream(raw)
}

// Flush sends the open batch, if there is one. It does not wait for the replies.
func (s *Session) Flush() {
	b := s.open
	s.open = nil
	if b == nil || b.IsEmpty() || s.Stopping() {
		return
	}
	if len(b.Calls) == 0 {
		s.answerLocally(b)
		return
	}
	if s.services.Monitor.UntilSlow().Err() != nil {
		// Redis is silent. What becomes of the earlier batches decides whether this one may go on without it.
		s.waitUntil(s.queue.isPastRedis)
		b.failIfRedisIsAway()
	}
	s.mu.Lock()
	isOnly := s.enqueue(b)
	s.mu.Unlock()
	if isOnly || !b.WaitsBeforeSend() {
		b.makeReady()
	} else {
		go b.makeReady()
	}
}

// answerLocally queues a batch that the local cache has answered in full.
func (s *Session) answerLocally(b *batch) {
	// The other clients that are ready go first. Replies that leave together wake the application only once.
	runtime.Gosched()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.enqueue(b)
	s.passState(b)
	s.end(b)
	s.sendReady()
	s.deliver()
}

// enqueue closes a batch, and reports whether no other is under way. The caller holds mu.
func (s *Session) enqueue(b *batch) (isOnly bool) {
	isOnly = s.queue.isEmpty()
	b.Overlaps = b.Overlaps || !isOnly
	b.Close()
	b.replies = b.Early
	s.state.Admitted = b.Admitted
	s.queue.add(b)
	s.mustDrain, s.mustMakeRoom, s.mayPrecede = b.HoldsNext, !s.queue.hasRoom(), s.queue.reads > 0
	return isOnly
}

// IsAdmitted reports whether Redis lets the client run commands, once those so far
// have run.
func (s *Session) IsAdmitted() bool {
	s.Flush()
	s.drain()
	b := s.services.NewBatch(&s.client, &s.state, nil)
	admitted, err := b.IsAdmitted()
	s.state = b.State
	if err != nil {
		s.Reject(err)
	}
	return admitted
}

// Reject answers the commands so far, then err, and stops.
func (s *Session) Reject(err error) {
	s.Flush()
	s.drain()
	if !s.state.Muted && !s.Stopping() {
		s.output.write(handler.ErrorReply(err))
	}
	s.Stop()
}

// Stop ends the session after the batches that Redis has been sent.
func (s *Session) Stop() {
	s.stopping.Store(true)
	s.Interrupt()
}

// Stopping reports whether no further command will be handled.
func (s *Session) Stopping() bool { return s.stopping.Load() }

// Abort ends the session now.
func (s *Session) Abort() {
	s.isAborted.Store(true)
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
	s.services.Registry.Leave(s.client.Registration)
	s.waitUntil(s.queue.isAllSent)
	if hangUp, _ := s.blocker(); hangUp != nil {
		hangUp()
	}
	s.drain()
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

// Push keeps what Redis sends of its own accord behind the replies that came first:
//
//	Redis: answers GET k, and then says that k is invalid
//	Levee: is still resolving a miss in that batch, and passes on the invalidation
//	client: hears that k is invalid, then gets its old value, and keeps it
func (s routeOwner) Push(frame []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.output.admitPush(len(frame), s.queue.held) && !s.client.Streamed.Load() {
		s.abortFor(ErrBacklog)
		return
	}
	switch b := s.queue.lastWithReplies(); {
	case b == nil:
		s.output.write(frame)
	case b.stage < arrived:
		b.replies = append(b.replies, frame...)
		s.setHeld(b, b.held+len(frame))
	default:
		b.pushes = append(b.pushes, frame...)
		s.setHeld(b, b.held+len(frame))
	}
}

// Lost stops the session. The state that it had in Redis is never replayed.
func (s routeOwner) Lost() { s.Stop() }

func (s routeOwner) Registration() *handler.Registration { return s.client.Registration }

func (s routeOwner) Go(work func()) {
	go func() {
		defer s.Recover()
		work()
	}()
}
