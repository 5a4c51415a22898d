// Package resp is the server that clients talk to. Apart from guarded misses
// and backend addresses, a client gets the bytes that Redis would send, and no
// client can make another wait or fail.
package resp

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/tidwall/redcon"
	"golang.org/x/time/rate"

	"levee/backend/relay"
	"levee/backend/store"
	"levee/guard"
	"levee/resp/command"
	"levee/resp/wire"
)

const (
	// drainTime is how long clients get to finish once the server is stopping.
	drainTime = 10 * time.Second
	// acceptPause follows a failed accept, such as one for lack of descriptors.
	acceptPause = 50 * time.Millisecond
)

// Options are the parts of a Server.
type Options struct {
	Store *store.Store
	// Timeout is how long Redis may be silent before it counts as down.
	Timeout time.Duration
	Guard   *guard.Guard
	// Preflight is called whenever Redis answers anew. No command is relayed while it fails.
	Preflight func(context.Context) error
	// TLS is nil for plain connections.
	TLS *tls.Config
	// Protected keeps remote clients out while Redis needs no password.
	Protected  bool
	MaxClients int
	Registry   prometheus.Registerer
	Log        *slog.Logger
}

// A Server relays the commands of its clients to Redis.
type Server struct {
	Options
	health *relay.Health
	grants *grants
	// greetings holds the replies to HELLO 2 and 3, and needsAuth whether a new
	// connection last got NOAUTH, for when Redis is away.
	greetings atomic.Pointer[map[string]wire.Frame]
	needsAuth atomic.Bool
	permits   permits
	// commands is nil until Redis has answered once.
	commands atomic.Pointer[command.Table]
	// unfit is set while Redis answers but cannot be used.
	unfit    atomic.Bool
	refusals rate.Sometimes
	// pausedUntil is when a CLIENT PAUSE ends, in Unix nanoseconds, or 0.
	pausedUntil atomic.Int64
	// backlog is the bytes that wait for slow clients.
	backlog atomic.Int64

	ctx  context.Context // ends every wait for Redis
	stop context.CancelFunc

	mu       sync.Mutex // guards sessions and lastID
	sessions map[*session]struct{}
	lastID   int
	running  sync.WaitGroup
}

// NewServer reads Redis's command table. It fails if Redis refuses, but not if
// Redis is away.
func NewServer(options Options) (*Server, error) {
	s := &Server{Options: options, grants: newGrants(), refusals: rate.Sometimes{Interval: time.Minute}, sessions: map[*session]struct{}{}}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.health = relay.NewHealth(s.ctx, s.Timeout)
	promauto.With(s.Registry).NewGaugeFunc(
		prometheus.GaugeOpts{Name: "levee_clients", Help: "Connected clients."},
		func() float64 { return float64(len(s.snapshot())) })
	promauto.With(s.Registry).NewGaugeFunc(
		prometheus.GaugeOpts{Name: "levee_outage_logins", Help: "Logins that would be served from the database if Redis failed."},
		func() float64 { return float64(s.grants.count()) })
	if err := s.firstContact(); err != nil {
		s.stop()
		return nil, err
	}
	return s, nil
}

// Serve accepts clients until ctx ends. It then answers the commands that it
// has read, and returns once the clients are gone.
func (s *Server) Serve(ctx context.Context, ln net.Listener) error {
	var watcher sync.WaitGroup
	watcher.Go(s.watchRedis)
	watcher.Go(s.watchSilence)
	watcher.Go(s.renewGrants)
	defer watcher.Wait()
	defer s.stop()
	defer context.AfterFunc(ctx, func() { _ = ln.Close() })()

	return redcon.Serve(&listener{ln, s}, func(conn redcon.Conn, cmd redcon.Command) {
		s := conn.NetConn().(*framedConn).session
		defer s.survive()
		s.handle(cmd)
	}, nil, nil)
}

// A listener gives redcon connections that pass on only whole, checked commands.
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
	return l.server.open(conn).in, nil
}

func (s *Server) open(conn net.Conn) *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastID++
	c := newSession(s, s.lastID, conn)
	c.surplus = len(s.sessions) >= s.MaxClients
	s.sessions[c] = struct{}{}
	s.running.Add(1)
	return c
}

func (s *Server) forget(c *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sessions, c)
	s.running.Done()
}

func (s *Server) snapshot() []*session {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := make([]*session, 0, len(s.sessions))
	for c := range s.sessions {
		all = append(all, c)
	}
	return all
}

func (s *Server) drain() {
	for _, c := range s.snapshot() {
		c.in.interrupt()
	}
	force := time.AfterFunc(drainTime, func() {
		s.Log.Warn("closing the clients that are still waiting", "after", drainTime)
		s.stop()
		for _, c := range s.snapshot() {
			c.drop()
		}
		s.Store.Drop()
	})
	defer force.Stop()
	s.running.Wait()
}

// paused reports whether a CLIENT PAUSE is on. A command that waits for it to
// end must not hold up a shared connection.
func (s *Server) paused() bool {
	until := s.pausedUntil.Load()
	if until == 0 {
		return false
	}
	return time.Now().UnixNano() < until || !s.pausedUntil.CompareAndSwap(until, 0)
}
