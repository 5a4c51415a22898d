package resp

import (
	"net"
	"sync"
	"sync/atomic"
	"time"

	"levee/resp/session"
	"levee/wire/direct"
)

const (
	// maxBacklog bounds the replies that wait for one client.
	maxBacklog = 1 << 30
	// Once all clients together have maxTotalBacklog waiting, each may have
	// only fairBacklog.
	maxTotalBacklog = 2 << 30
	fairBacklog     = 1 << 20
	// chunkSize is the unit in which a backlog is held, and freed as it is sent.
	chunkSize = 64 << 10
	// lingerTime is how long a closing client may go without reading.
	lingerTime = 10 * time.Second
)

// A socket is a client's connection, with a Write that never waits. So the
// reader of a shared connection can answer clients itself, and a client can
// send a pipeline of any length before it reads.
type socket struct {
	*direct.Conn
	total   *atomic.Int64 // the backlog of all sockets
	closing atomic.Bool
	flusher sync.WaitGroup

	mu      sync.Mutex // guards the rest
	chunks  [][]byte
	backlog int // bytes in chunks and in the flusher's hands
	held    int // bytes that the session has yet to write
	err     error
	// sent is closed when the backlog is empty. It is nil until there has been one.
	sent chan struct{}
}

func newSocket(conn net.Conn, total *atomic.Int64) *socket {
	return &socket{Conn: direct.Wrap(conn), total: total}
}

// Write sends what the kernel takes at once, and queues a copy of the rest.
func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return 0, s.err
	}
	rest, idle := p, s.backlog == 0
	if idle {
		rest = p[s.TryWrite(p):]
		if len(rest) == 0 {
			return len(p), nil
		}
	}
	backlog := s.backlog + len(rest)
	if s.isTooMuch(backlog) {
		return 0, session.ErrBacklog
	}
	s.backlog = backlog
	s.total.Add(int64(len(rest)))
	for len(rest) > 0 {
		if len(s.chunks) == 0 || len(s.chunks[len(s.chunks)-1]) == chunkSize {
			s.chunks = append(s.chunks, make([]byte, 0, chunkSize))
		}
		last := &s.chunks[len(s.chunks)-1]
		n := min(len(rest), chunkSize-len(*last))
		*last, rest = append(*last, rest[:n]...), rest[n:]
	}
	if idle {
		s.sent = make(chan struct{})
		s.flusher.Go(s.flush)
	}
	return len(p), nil
}

func (s *socket) isTooMuch(backlog int) bool {
	return backlog > maxBacklog || (backlog > fairBacklog && s.total.Load() > maxTotalBacklog)
}

// Hold counts the replies that wait in the session towards the limits.
func (s *socket) Hold(size int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.total.Add(int64(size - s.held))
	hasGrown := size > s.held
	s.held = size
	if hasGrown && s.isTooMuch(s.backlog+size) {
		return session.ErrBacklog
	}
	return nil
}

// flush sends the backlog. It runs only while there is one.
func (s *socket) flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.backlog > 0 {
		chunk := s.chunks[0]
		s.chunks[0], s.chunks = nil, s.chunks[1:]
		s.mu.Unlock()
		if s.closing.Load() {
			_ = s.SetWriteDeadline(time.Now().Add(lingerTime))
		}
		sent, err := s.Conn.Write(chunk)
		s.mu.Lock()
		if err != nil {
			sent, s.err = s.backlog, err
		}
		s.backlog -= sent
		s.total.Add(int64(-sent))
	}
	s.chunks = nil
	close(s.sent)
}

// AwaitSent reports whether the backlog is sent in time. There must have been a backlog.
func (s *socket) AwaitSent(patience time.Duration) bool {
	s.mu.Lock()
	sent := s.sent
	s.mu.Unlock()
	select {
	case <-sent:
		return true
	case <-time.After(patience):
		return false
	}
}

// Waiting returns the size of the backlog.
func (s *socket) Waiting() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.backlog
}

// Abort closes the socket at once.
func (s *socket) Abort() { _ = s.Conn.Close() }

// Close sends the backlog first, for as long as the client keeps reading.
func (s *socket) Close() error {
	s.mu.Lock()
	s.err = net.ErrClosed
	s.mu.Unlock()
	s.closing.Store(true)
	_ = s.SetWriteDeadline(time.Now().Add(lingerTime))
	s.flusher.Wait()
	return s.Conn.Close()
}
