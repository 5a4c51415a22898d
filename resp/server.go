// Package resp is the server that clients talk to. Apart from guarded misses
// and backend addresses, a client gets the bytes that Redis would send, and no
// client can make another wait or fail.
//
// This package has the sockets. Each client's commands go to a session, whose
// handlers do what Levee adds to them.
package resp

import (
	"context"
	"crypto/tls"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"levee/backend/panics"
	"levee/backend/redis"
	"levee/bloomidx/bf"
	"levee/guard"
	"levee/resp/access"
	"levee/resp/handler"
)

// drainTime is how long clients get to finish once the server is stopping.
const drainTime = 10 * time.Second

// Options are the parts of a Server.
type Options struct {
	Redis   *redis.Server
	Monitor *redis.Monitor
	Guard   *guard.Guard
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
	services handler.Services
	// backlog is the bytes that wait for slow clients.
	backlog atomic.Int64

	mu      sync.Mutex // guards clients
	clients map[*client]struct{}
	running sync.WaitGroup
}

// NewServer returns a Server that is ready to Serve.
func NewServer(o Options) *Server {
	checker := access.NewChecker(o.Redis, o.Monitor.Health, o.Guard.Rules)
	s := &Server{
		Options:  o,
		services: handler.Services{Guard: o.Guard, Redis: o.Redis, Monitor: o.Monitor, Access: checker, Layouts: bf.NewLayouts(), Metrics: handler.NewMetrics(o.Registry), Log: o.Log},
		clients:  map[*client]struct{}{},
	}
	gauge := func(name, help string, value func() int) {
		promauto.With(o.Registry).NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value()) })
	}
	gauge("levee_clients", "Connected clients.", func() int { return len(s.snapshot()) })
	gauge("levee_outage_logins", "Logins that would be served from the database if Redis failed.", checker.Count)
	return s
}

// Serve accepts clients until ctx ends. It then answers the commands that it
// has read, closes the Monitor, and returns once the clients are gone.
func (s *Server) Serve(ctx context.Context, ln net.Listener) error {
	checking, stop := context.WithCancel(context.WithoutCancel(ctx))
	var checker panics.Group
	checker.Keep(checking, s.services.Access.Run)
	defer checker.Wait()
	defer s.Monitor.Close()
	defer stop()
	defer context.AfterFunc(ctx, func() { _ = ln.Close() })()
	return s.serveWithRedcon(ln)
}

func (s *Server) open(conn net.Conn) *client {
	c := newClient(s, conn)
	s.mu.Lock()
	defer s.mu.Unlock()
	c.surplus = len(s.clients) >= s.MaxClients
	s.clients[c] = struct{}{}
	s.running.Add(1)
	s.noteCrowding()
	return c
}

func (s *Server) forget(c *client) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.clients, c)
	s.running.Done()
	s.noteCrowding()
}

// noteCrowding tells Redis's watchdog when the client limit is near. That keeps a tenth of the client slots for clients
// that can do without a silent Redis.
func (s *Server) noteCrowding() { s.Redis.SetCrowded(len(s.clients) > s.MaxClients-s.MaxClients/10-1) }

func (s *Server) snapshot() []*client {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.clients))
}

func (s *Server) drain() {
	for _, c := range s.snapshot() {
		c.Interrupt()
	}
	force := time.AfterFunc(drainTime, func() {
		s.Log.Warn("closing the clients that are still waiting", "after", drainTime)
		s.Monitor.Close()
		for _, c := range s.snapshot() {
			c.session.Abort()
		}
		s.Redis.Drop()
	})
	defer force.Stop()
	s.running.Wait()
}
