// Package redis is Levee's way to Redis: one server, a primary that sentinels name,
// or a cluster. Its callers need not know which. No command is sent twice, unless
// Redis has said that it did not run.
package redis

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"levee/backend/redis/cluster"
	"levee/backend/redis/relay"
	"levee/backend/redis/route"
	"levee/backend/redis/slot"
	"levee/config"
	"levee/wire"
)

// A Server is the Redis of one instance.
type Server struct {
	// upstream is seed until Redis turns out to be a cluster. whileStandalone is cancelled at that moment.
	upstream        atomic.Pointer[Upstream]
	seed            standalone
	whileStandalone context.Context
	endStandalone   context.CancelFunc
	// openCluster is nil after Attach, whose Redis is never a cluster.
	openCluster func(context.Context) (*cluster.Cluster, error)
	// Either sentinels or name locates a standalone Redis, and the other is nil.
	sentinels *sentinels
	name      *hostName
	// dialer is nil after Attach.
	dialer *dialer
	own    atomic.Pointer[relay.Credentials]

	pause   route.Pause
	clients atomic.Int64
	crowded atomic.Bool
	era     atomic.Int64
	// refusesSlots is set once Redis has refused a script for the slots of its keys.
	refusesSlots atomic.Bool

	incarnation incarnation
}

// Open returns a Server that connects when it is first used.
func Open(cfg config.Redis, log *slog.Logger) (*Server, error) {
	url, err := goredis.ParseURL(string(cfg.URL))
	if err != nil {
		// The parser's error would quote the password.
		return nil, errors.New("redis.url: not a Redis URL; write redis://[user:password@]host:port")
	}
	dialer := newDialer(url.TLSConfig, cfg.TLS)
	dial, own := dialer.dial, ownCredentials(url.Username, url.Password)
	var s *Server
	if cfg.Sentinel.Master == "" {
		s = Attach(dial, url.Addr, own, cfg.Timeout)
	} else {
		s = newServer(own, cfg.Timeout, func(ctx context.Context) (net.Conn, error) {
			addr, err := s.sentinels.address(ctx)
			if err != nil {
				return nil, err
			}
			return dial(ctx, addr)
		})
		s.sentinels = watchSentinels(cfg.Sentinel, dialer, s.Drop, log)
	}
	s.dialer = dialer
	s.openCluster = func(ctx context.Context) (*cluster.Cluster, error) {
		// The prober notices the restart of only one node, so the watchdogs report the others.
		watch := s.watchOptions(log)
		watch.OnHangUp = s.beginEra
		return cluster.Open(ctx, cluster.Options{
			Seed: url.Addr, Dial: dial, Own: s.Credentials, Timeout: cfg.Timeout, Watch: watch, OnFailover: s.beginEra,
		})
	}
	return s, nil
}

// Attach returns the Server of the standalone Redis at addr. timeout is redis.timeout.
func Attach(dial func(ctx context.Context, addr string) (net.Conn, error), addr string, own relay.Credentials, timeout time.Duration) *Server {
	name := &hostName{}
	name.addr.Store(&addr)
	s := newServer(own, timeout, func(ctx context.Context) (net.Conn, error) { return dial(ctx, *name.addr.Load()) })
	name.resolving = relay.NewPool(func(ctx context.Context) (net.Conn, error) { return dial(ctx, addr) }, s.Credentials, timeout)
	s.name = name
	return s
}

func newServer(own relay.Credentials, timeout time.Duration, dial relay.Dialer) *Server {
	s := &Server{incarnation: incarnation{lock: make(chan struct{}, 1)}}
	s.own.Store(&own)
	s.seed.pool = relay.NewPool(dial, s.Credentials, timeout)
	s.whileStandalone, s.endStandalone = context.WithCancel(context.Background())
	s.upstream.Store(new(Upstream(s.seed)))
	return s
}

func (s *Server) watchOptions(log *slog.Logger) relay.WatchOptions {
	return relay.WatchOptions{NearClientLimit: s.crowded.Load, Log: log}
}

// SetCrowded says whether Levee is running out of room for clients. If so, it does not
// wait for a silent Redis beyond the timeout.
func (s *Server) SetCrowded(crowded bool) { s.crowded.Store(crowded) }

func ownCredentials(user, password string) relay.Credentials {
	if user == "" && password != "" {
		user = "default"
	}
	return relay.Credentials{User: user, Password: password, AsConnected: user == ""}
}

// Recognise finds out whether Redis is a cluster. It must succeed once before the Server is used.
func (s *Server) Recognise(ctx context.Context) error {
	if s.Upstream().IsSharded() || s.openCluster == nil {
		return nil
	}
	identity, err := s.Identify(ctx)
	if err != nil || identity.Mode != "cluster" {
		return err
	}
	nodes, err := s.openCluster(ctx)
	if err == nil {
		s.upstream.Store(new(Upstream(nodes)))
		s.endStandalone()
		s.beginEra()
	}
	return err
}

// Upstream returns Redis in the topology that it has been found to have.
func (s *Server) Upstream() Upstream { return *s.upstream.Load() }

// Credentials returns Levee's own credentials.
func (s *Server) Credentials() relay.Credentials { return *s.own.Load() }

// IsOwnUser reports whether a client surely has Levee's own user, and so its rights. A
// certificate may give Levee a user that the URL does not name.
func (s *Server) IsOwnUser(client relay.Credentials) bool {
	own := s.Credentials()
	mayBeAnother := own.AsConnected && s.dialer != nil && s.dialer.hasCertificate()
	return client.Name() == own.Name() && !mayBeAnother
}

// Login returns Levee's own login, in database db.
func (s *Server) Login(db int) relay.Login { return relay.Login{Credentials: s.Credentials(), DB: db} }

// Home returns the connections for commands that have no key.
func (s *Server) Home() *relay.Pool { return s.Upstream().PoolOf(route.NoSlot) }

// Route returns a new client's way to Redis.
func (s *Server) Route(owner route.Owner) route.Route {
	return s.Upstream().Route(route.Options{Owner: owner, Number: int(s.clients.Add(1)), Pause: &s.pause})
}

// Do runs stateless commands, each on one key, with the given login.
func (s *Server) Do(ctx context.Context, login relay.Login, keys, commands [][]byte) ([]wire.Frame, error) {
	ops := make([]*route.Op, len(keys))
	for i := range ops {
		ops[i] = &route.Op{Command: commands[i], Slot: slot.Of(keys[i])}
	}
	s.Upstream().Run(ctx, login, ops)
	replies := make([]wire.Frame, len(ops))
	for i, op := range ops {
		if op.Err != nil {
			return nil, op.Err
		}
		replies[i] = op.Reply
	}
	return replies, nil
}

// Era counts the times that Redis may have lost recent writes.
func (s *Server) Era() int64 { return s.era.Load() }

func (s *Server) beginEra() { s.era.Add(1) }

// Drop closes every connection, which ends every wait for Redis, and begins a new Era.
func (s *Server) Drop() {
	s.beginEra()
	for _, pool := range s.Upstream().Pools() {
		pool.Drop()
	}
}

// Close drops every connection for good.
func (s *Server) Close() {
	if s.sentinels != nil {
		s.sentinels.close()
	} else {
		s.name.resolving.Close()
	}
	s.endStandalone()
	s.Upstream().Close()
	s.seed.Close()
}
