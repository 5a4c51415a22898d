package store

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"net"
	"strconv"
	"strings"

	"levee/backend/cluster"
	"levee/backend/relay"
	"levee/backend/slot"
	"levee/resp/wire"
)

// dial connects to the one server, or to the primary that the sentinels name.
func (s *Store) dial(ctx context.Context) (net.Conn, error) {
	addr := s.options.Addr
	if s.sentinels != nil {
		var err error
		if addr, err = s.sentinels.address(ctx); err != nil {
			return nil, err
		}
	}
	return dialAddr(ctx, addr, s.options.TLSConfig)
}

func dialAddr(ctx context.Context, addr string, secure *tls.Config) (net.Conn, error) {
	if secure != nil {
		return (&tls.Dialer{Config: secure}).DialContext(ctx, "tcp", addr)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", addr)
}

// Cluster returns nil unless Redis has turned out to be one.
func (s *Store) Cluster() *cluster.Cluster { return s.cluster.Load() }

// Recognise finds out whether Redis is a cluster. It must succeed once before
// the Store is of any other use.
func (s *Store) Recognise(ctx context.Context) error {
	if s.Cluster() != nil {
		return nil
	}
	server, err := identify(ctx, s.pool.Shared(relay.Login{Credentials: s.Credentials()}, 0))
	if err != nil || server.Mode != "cluster" {
		return err
	}
	c, err := cluster.Open(ctx, cluster.Options{
		Seed: s.options.Addr, Own: s.Credentials(), Timeout: s.timeout, OnFailover: func() { s.era.Add(1) },
		Dial: func(ctx context.Context, addr string) (net.Conn, error) {
			return dialAddr(ctx, addr, s.options.TLSConfig)
		},
	})
	if err == nil {
		s.cluster.Store(c)
	}
	return err
}

// Pool returns the connections for commands that have no key.
func (s *Store) Pool() *relay.Pool { return s.PoolOf(cluster.NoSlot) }

// PoolOf returns the connections to the server that has a slot.
func (s *Store) PoolOf(slot int) *relay.Pool {
	if c := s.Cluster(); c != nil {
		return c.Owner(slot).Pool
	}
	return s.pool
}

// Pools returns the connections to every server.
func (s *Store) Pools() []*relay.Pool {
	if c := s.Cluster(); c != nil {
		return c.Pools()
	}
	return []*relay.Pool{s.pool}
}

// Do runs stateless commands, each on one key, with the given login.
func (s *Store) Do(ctx context.Context, login relay.Login, keys, commands [][]byte) ([]wire.Frame, error) {
	c := s.Cluster()
	if c == nil {
		return s.pool.Shared(login, 0).DoAll(ctx, commands...)
	}
	ops := make([]*cluster.Op, len(keys))
	for i := range ops {
		ops[i] = &cluster.Op{Commands: commands[i : i+1], Slot: slot.Of(keys[i])}
	}
	s.run(ctx, c, login, ops)
	replies := make([]wire.Frame, len(ops))
	for i, op := range ops {
		if op.Err != nil {
			return nil, op.Err
		}
		replies[i] = op.Reply()
	}
	return replies, nil
}

func (s *Store) run(ctx context.Context, c *cluster.Cluster, login relay.Login, ops []*cluster.Op) {
	c.Run(ctx, func(n *cluster.Node) *relay.Link { return n.Pool.Shared(login, 0) }, login.RESP3, ops)
}

// NewToken returns a lease token, which is good until the next failover. That
// may bring back a lease that a write had voided.
func (s *Store) NewToken() string { return s.tokenPrefix() + rand.Text() }

func (s *Store) tokenPrefix() string { return strconv.FormatInt(s.era.Load(), 10) + ":" }

func (s *Store) isCurrent(token string) bool { return strings.HasPrefix(token, s.tokenPrefix()) }
