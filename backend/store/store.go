// Package store does Levee's own work in Redis, with Levee's own credentials.
// Every key that it adds starts with "levee:".
package store

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"levee/backend/cluster"
	"levee/backend/relay"
	"levee/config"
)

// poolSize bounds the connections for Levee's own work, per database.
const poolSize = 4

// A Store is Levee's own access to Redis.
type Store struct {
	options   redis.Options
	scripts   scripts
	pool      *relay.Pool
	timeout   time.Duration
	sentinels *sentinels // nil without Sentinel
	cluster   atomic.Pointer[cluster.Cluster]
	// era counts the times that Redis may have lost recent writes.
	era atomic.Int64
	// instance tells this process from the others.
	instance string

	mu      sync.Mutex // guards clients
	clients map[int]*redis.Client
}

type scripts struct {
	lease, fill, refresh, turn, lead, drop, retract, void, signal, describe script
	enlist, ended, release, strings, recorded, remove                       script
	backlogScripts
}

// Open returns a Store that connects when it is first used.
func Open(cfg config.Redis, log *slog.Logger) (*Store, error) {
	options, err := redis.ParseURL(string(cfg.URL))
	if err != nil {
		// The parser's error would quote the password.
		return nil, errors.New("redis.url: not a Redis URL; write redis://[user:password@]host:port")
	}
	if options.TLSConfig != nil {
		// Each server is verified by the name that it is dialled by.
		options.TLSConfig.ServerName = ""
		cfg.TLS.Apply(options.TLSConfig)
	}
	options.Protocol = 2
	options.PoolSize, options.MaxIdleConns = poolSize, poolSize
	options.MaxRetries = -1
	options.DialerRetries = 1
	options.ReadTimeout = -1
	options.ContextTimeoutEnabled = true
	options.DisableIdentity = true
	options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	s := &Store{options: *options, timeout: cfg.Timeout, instance: rand.Text(), clients: map[int]*redis.Client{}, scripts: scripts{
		lease:    newScript("state", "lease"),
		fill:     newScript("state", "fill"),
		refresh:  newScript("state", "refresh"),
		turn:     newScript("turn"),
		lead:     newScript("state", "lead"),
		drop:     newScript("state", "drop"),
		describe: newScript("state", "describe"),
		retract:  newScript("state", "retract"),
		void:     newScript("state", "void"),
		signal:   newScript("signal"),
		enlist:   newScript("state", "enlist"),
		ended:    newScript("state", "ended"),
		release:  newScript("state", "release"),
		strings:  newScript("strings"),
		recorded: newScript("state", "recorded"),
		remove:   newScript("remove"),

		backlogScripts: newBacklogScripts(),
	}}
	s.pool = relay.NewPool(s.dial, s.Credentials())
	if cfg.Sentinel.Master != "" {
		s.sentinels = watchSentinels(cfg.Sentinel, *options, s.Drop, log)
	}
	return s, nil
}

// Close drops every connection for good.
func (s *Store) Close() {
	if s.sentinels != nil {
		s.sentinels.close()
	}
	if c := s.Cluster(); c != nil {
		c.Close()
	}
	s.pool.Close()
	s.Drop()
}

// Drop closes every connection, which ends every wait for Redis. The leases that
// were taken so far can no longer fill.
func (s *Store) Drop() {
	s.era.Add(1)
	for _, pool := range s.Pools() {
		pool.Drop()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, client := range s.clients {
		_ = client.Close()
	}
	clear(s.clients)
}

// Credentials returns Levee's own.
func (s *Store) Credentials() relay.Credentials {
	c := relay.Credentials{User: s.options.Username, Password: s.options.Password}
	if c.User == "" && c.Password != "" {
		c.User = "default"
	}
	c.AsConnected = !c.Given()
	return c
}

func (s *Store) client(db int) *redis.Client {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.clients[db] == nil {
		options := s.options
		options.DB = db
		options.Dialer = func(ctx context.Context, _, _ string) (net.Conn, error) { return s.dial(ctx) }
		s.clients[db] = redis.NewClient(&options)
	}
	return s.clients[db]
}
