// Package redis is Levee's way to Redis: one server, a primary that sentinels name,
// or a cluster. Its callers need not know which. No command is sent twice, unless
// Redis has said that it did not run.
package redis

import (
	"context"
	"crypto/tls"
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
	own     relay.Credentials
	timeout time.Duration
	// upstream is seed until Redis has turned out to be a cluster.
	upstream atomic.Pointer[Upstream]
	seed     standalone
	// openCluster is nil if Redis cannot be one, and sentinels if there are none.
	openCluster func(context.Context) (*cluster.Cluster, error)
	sentinels   *sentinels

	pause   route.Pause
	clients atomic.Int64
	era     atomic.Int64
}

// Open returns a Server that connects when it is first used.
func Open(cfg config.Redis, log *slog.Logger) (*Server, error) {
	url, err := goredis.ParseURL(string(cfg.URL))
	if err != nil {
		// The parser's error would quote the password.
		return nil, errors.New("redis.url: not a Redis URL; write redis://[user:password@]host:port")
	}
	secure := url.TLSConfig
	if secure != nil {
		// Each server is verified by the name that it is dialled by.
		secure.ServerName = ""
		cfg.TLS.Apply(secure)
	}
	dial := func(ctx context.Context, addr string) (net.Conn, error) { return dialAddr(ctx, addr, secure) }

	var s *Server
	s = Attach(func(ctx context.Context) (net.Conn, error) {
		if s.sentinels == nil {
			return dial(ctx, url.Addr)
		}
		addr, err := s.sentinels.address(ctx)
		if err != nil {
			return nil, err
		}
		return dial(ctx, addr)
	}, ownCredentials(url.Username, url.Password), cfg.Timeout)
	s.openCluster = func(ctx context.Context) (*cluster.Cluster, error) {
		return cluster.Open(ctx, cluster.Options{Seed: url.Addr, Dial: dial, Own: s.own, Timeout: cfg.Timeout, OnFailover: func() { s.era.Add(1) }})
	}
	if cfg.Sentinel.Master != "" {
		s.sentinels = watchSentinels(cfg.Sentinel, secure, s.Drop, log)
	}
	return s, nil
}

// Attach returns the Server of a lone Redis that dial reaches. timeout is how long
// it may be silent before it counts as down.
func Attach(dial relay.Dialer, own relay.Credentials, timeout time.Duration) *Server {
	s := &Server{own: own, timeout: timeout, seed: standalone{relay.NewPool(dial, own)}}
	s.upstream.Store(new(Upstream(s.seed)))
	return s
}

func ownCredentials(user, password string) relay.Credentials {
	if user == "" && password != "" {
		user = "default"
	}
	return relay.Credentials{User: user, Password: password, AsConnected: user == ""}
}

func dialAddr(ctx context.Context, addr string, secure *tls.Config) (net.Conn, error) {
	if secure != nil {
		return (&tls.Dialer{Config: secure}).DialContext(ctx, "tcp", addr)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", addr)
}

// Recognise finds out whether Redis is a cluster. It must succeed once before
// the Server is of any other use.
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
	}
	return err
}

// Upstream returns Redis in the topology that it has been found to have.
func (s *Server) Upstream() Upstream { return *s.upstream.Load() }

// Credentials returns Levee's own.
func (s *Server) Credentials() relay.Credentials { return s.own }

// Login returns Levee's own, in database db.
func (s *Server) Login(db int) relay.Login { return relay.Login{Credentials: s.own, DB: db} }

// Home returns the connections for commands that have no key.
func (s *Server) Home() *relay.Pool { return s.Upstream().PoolOf(route.NoSlot) }

// Route returns a new client's way to Redis.
func (s *Server) Route(owner route.Owner) route.Route {
	return s.Upstream().Route(route.Client{Owner: owner, Number: int(s.clients.Add(1)), Pause: &s.pause})
}

// Ask runs one command that has no key, as Levee. An error reply is its ReplyError.
func (s *Server) Ask(ctx context.Context, db int, args ...string) (wire.Frame, error) {
	return Ask(ctx, s.Home().Shared(s.Login(db), 0), args...)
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

// Drop closes every connection, which ends every wait for Redis, and begins a new Era.
func (s *Server) Drop() {
	s.era.Add(1)
	for _, pool := range s.Upstream().Pools() {
		pool.Drop()
	}
}

// Close drops every connection for good.
func (s *Server) Close() {
	if s.sentinels != nil {
		s.sentinels.close()
	}
	s.Upstream().Close()
	s.seed.Close()
}
