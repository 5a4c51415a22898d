// Package relay carries clients' commands to Redis as raw bytes. It never
// resends a command, and never waits for a client: a reply goes to the
// Exchange that asked for it, or the connection is closed.
package relay

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"levee/backend/panics"
	"levee/wire/direct"
)

const (
	// dialTimeout bounds one try to connect.
	dialTimeout = 3 * time.Second
	// maxMerged is the largest request that is copied to share a write.
	maxMerged = 128 << 10
	// writePiece is the size of the pieces in which a large request is written. Each piece counts as progress.
	writePiece = 1 << 20
)

// A Dialer opens a connection to Redis. It leaves any handshake to the first write.
type Dialer func(context.Context) (net.Conn, error)

// An Owner has a Link to itself. The Link's reader calls its methods, which
// must not block.
type Owner interface {
	// Push takes bytes that answer no command, such as a pub/sub message.
	Push(frame []byte)
	// Lost says that the Link has closed while no Exchange was on it.
	Lost()
}

// A Link is one connection to Redis: a writer and a reader around a queue of
// exchanges. It connects in the background, and is never reconnected.
type Link struct {
	ctx   context.Context
	close context.CancelFunc
	wake  chan struct{} // tells the writer that there is work
	ready chan struct{} // closed once the login has ended, well or badly

	opened     time.Time
	forScripts bool
	progress   progress
	// congested is set while a large or overdue reply holds up the ones behind it.
	congested atomic.Bool
	// framing belongs to the reader, and between exchanges to the Owner.
	framing framing
	// labels are those that Redis has for the Link. They and spareSince belong to the Owner, or else to the Group.
	labels     Labels
	spareSince time.Time

	mu     sync.Mutex         // guards the rest
	redial context.CancelFunc // ends a try to connect in favour of the next, if there is one
	info   ConnInfo
	queue  []*Exchange
	head   int          // the first exchange in queue that is unanswered
	unsent int          // how many at the end of queue the writer has not taken
	merged []byte       // their requests
	large  [][]byte     // requests to write before merged, and not copied
	idle   *direct.Conn // the socket, if it is plain and the writer is not using it
	// loopback is set if Redis's address is on this machine. A write then costs more than the wait for the
	// previous write's replies, so it is held back until they come, unless the address is a tunnel.
	loopback bool
	tunnel   *tunnel
	sender   int // of the last exchange
	owner    Owner
	opaque   bool // all that Redis sends is a push
	hangUp   bool // close the sending side after the last request
	avoided  bool // it may be dead, or lead to a former primary
	retired  bool // close after the last reply
	err      error
}

// Open returns a new Link that the caller must close.
func (p *Pool) Open(login Login) *Link {
	ctx, cancel := context.WithCancel(p.ctx)
	l := &Link{
		opened: time.Now(), spareSince: time.Now(), forScripts: login.ForScripts, tunnel: &p.tunnel,
		ctx: ctx, close: cancel, wake: make(chan struct{}, 1), ready: make(chan struct{}),
	}
	p.all.Store(l, nil)
	p.links.Go(func() {
		defer p.all.Delete(l)
		defer cancel()
		var conn net.Conn
		var id string
		err := panics.AsError(func() (err error) {
			conn, id, err = l.connect(ctx, p, login)
			return err
		})
		if err != nil {
			l.fail(err)
			close(l.ready)
			return
		}
		l.mu.Lock()
		l.idle, _ = conn.(*direct.Conn)
		l.loopback = isLoopback(conn.RemoteAddr())
		l.info = ConnInfo{ID: id, Local: conn.LocalAddr().String(), Remote: conn.RemoteAddr().String()}
		l.mu.Unlock()
		close(l.ready)
		p.links.Go(func() {
			if !panics.Contain(func() { l.write(ctx, conn) }) {
				cancel()
			}
		})
		l.fail(fmt.Errorf("%w: %w", ErrUnreachable, panics.AsError(func() error { return l.read(conn) })))
	})
	return l
}

// ConnInfo is a Link's client ID and addresses. It is empty until the Link has logged in.
type ConnInfo struct {
	// ID is Redis's CLIENT ID for the connection, or empty if Redis would not say.
	ID            string
	Local, Remote string
}

// ConnInfo returns the ID and addresses of the connection.
func (l *Link) ConnInfo() ConnInfo {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.info
}

// Context ends once the Link has failed or been closed.
func (l *Link) Context() context.Context { return l.ctx }

// Send queues x. A request larger than maxMerged is written from x's own
// buffer, which must not be reused.
func (l *Link) Send(x *Exchange) {
	l.mu.Lock()
	if err := l.err; err != nil {
		l.mu.Unlock()
		x.Done(err)
		return
	}
	if l.head > len(l.queue)/2 {
		kept := copy(l.queue, l.queue[l.head:])
		clear(l.queue[kept:])
		l.queue, l.head = l.queue[:kept], 0
	}
	l.queue = append(l.queue, x)
	alone := l.sender == x.Sender && l.unsent == 0 && len(l.merged) == 0 && (l.head == len(l.queue)-1 || (x.Sender != 0 && !l.holdsWrites()))
	l.sender = x.Sender
	if alone && l.idle != nil && len(x.Request) <= maxMerged {
		// One client has the Link to itself, so there is nothing to merge with.
		l.merged = append(l.merged, x.Request[l.idle.TryWrite(x.Request):]...)
		if len(l.merged) > 0 {
			l.wakeWriter()
		}
		l.mu.Unlock()
		return
	}
	if len(x.Request) > maxMerged {
		l.large, l.merged = append(l.large, l.merged, x.Request), nil
	} else {
		l.merged = append(l.merged, x.Request...)
	}
	l.unsent++
	due := l.unsent == 1 && (!l.holdsWrites() || l.head == len(l.queue)-1)
	l.mu.Unlock()
	if due {
		l.wakeWriter()
	}
}

// holdsWrites reports whether a request waits for the earlier replies, to share its write. The caller holds mu.
func (l *Link) holdsWrites() bool { return l.loopback && !l.tunnel.isSuspected() }

// Do sends x and waits for its replies. It sets x.Done. If ctx ends first, x still belongs to the Link, and later
// scripts avoid that Link until it has answered.
func (l *Link) Do(ctx context.Context, x *Exchange) error {
	if ctx.Err() != nil {
		return fmt.Errorf("%w: %w", ErrUnreachable, ctx.Err())
	}
	done := make(chan error, 1)
	x.Done = func(err error) { done <- err }
	l.Send(x)
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		if l.forScripts {
			l.congested.Store(true)
		}
		return fmt.Errorf("%w: %w", ErrLost, ctx.Err())
	}
}

// Stream sends request, and ends the matching of replies for good: from now
// on all that Redis sends is a push. No Exchange may be on the Link.
func (l *Link) Stream(request []byte) {
	l.mu.Lock()
	l.opaque, l.merged = true, append(l.merged, request...)
	l.mu.Unlock()
	l.wakeWriter()
}

// Own gives pushes to owner, or to nobody if it is nil.
func (l *Link) Own(owner Owner) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.owner = owner
}

// HangUp tells Redis that no more commands will come. Redis then answers what
// it can and drops the connection, as it does when a blocked client leaves.
// It does nothing if owner has given the Link back meanwhile.
func (l *Link) HangUp(owner Owner) {
	l.mu.Lock()
	l.hangUp = l.hangUp || l.owner == owner
	l.mu.Unlock()
	l.wakeWriter()
}

// Close drops the connection, and fails the exchanges that are on it.
func (l *Link) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closeLocked()
}

func (l *Link) closeLocked() {
	l.err = cmp.Or(l.err, ErrUnreachable)
	l.close()
}

// abandon fails the exchanges whose Waiters can do without Redis. Placeholders take their places in the
// queue, in case Redis answers after all.
func (l *Link) abandon() {
	var abandoned []*Exchange
	l.mu.Lock()
	for i, x := range l.queue {
		if x != nil && l.owner == nil && !x.started && x.Waiter != nil && x.Waiter.CanServeOffline() {
			l.queue[i], abandoned = &Exchange{Count: x.Preface + x.Count, Done: func(error) {}}, append(abandoned, x)
		}
	}
	l.mu.Unlock()
	for _, x := range abandoned {
		x.Done(ErrLost)
	}
}

// retire closes the Link once its queue is empty.
func (l *Link) retire() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.retired = true
	if l.head == len(l.queue) {
		l.closeLocked()
	}
}

func (l *Link) wakeWriter() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *Link) write(ctx context.Context, conn net.Conn) {
	var spare []byte
	for {
		select {
		case <-l.wake:
		case <-ctx.Done():
			return
		}
		// The clients that are ready to run add their commands to this write.
		runtime.Gosched()

		l.mu.Lock()
		if l.err != nil {
			l.mu.Unlock()
			return
		}
		large, merged, hangUp, socket := l.large, l.merged, l.hangUp, l.idle
		l.large, l.merged, l.unsent, l.idle = nil, spare[:0], 0, nil
		l.mu.Unlock()

		for _, request := range large {
			for piece := range slices.Chunk(request, writePiece) {
				if _, err := conn.Write(piece); err != nil {
					return
				}
				l.progress.steps.Add(1)
			}
		}
		// After a failed write the reader fails too, once it has read what
		// Redis sent before closing.
		if len(merged) > 0 {
			if _, err := conn.Write(merged); err != nil {
				return
			}
		}
		spare = merged
		if cap(spare) > 8*maxMerged {
			spare = nil
		}
		if hangUp {
			closeWrite(conn)
			return
		}
		l.mu.Lock()
		l.idle = socket
		l.mu.Unlock()
	}
}

// closeWrite closes a connection's sending side, or the whole connection if it cannot be half closed.
func closeWrite(conn net.Conn) {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	} else {
		_ = conn.Close()
	}
}

// fail ends every exchange: with ErrLost if the writer has taken it, and otherwise with err.
func (l *Link) fail(err error) {
	l.mu.Lock()
	waiting, unsent, owner := l.queue[l.head:], l.unsent, l.owner
	l.queue, l.head, l.unsent, l.merged, l.large, l.err = nil, 0, 0, nil, nil, err
	l.mu.Unlock()
	for i, x := range waiting {
		switch {
		case x.overflow:
			x.Done(ErrTooLarge)
		case i < len(waiting)-unsent:
			x.Done(ErrLost)
		default:
			x.Done(err)
		}
	}
	if owner != nil && len(waiting) == 0 {
		owner.Lost()
	}
}
