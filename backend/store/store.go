// Package store does Levee's own work in Redis, with Levee's own credentials.
// Every key that it adds starts with "levee:".
package store

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"embed"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"levee/backend/relay"
	"levee/config"
)

const (
	// poolSize bounds the connections for Levee's own work, per database.
	poolSize = 4
	// keysPerCall bounds the time for which one script keeps Redis busy.
	keysPerCall = 128
)

//go:embed lua
var lua embed.FS

// A Store is Levee's own access to Redis.
type Store struct {
	options redis.Options
	scripts scripts
	pool    *relay.Pool
	// instance tells this process from the others.
	instance string

	mu      sync.Mutex // guards clients
	clients map[int]*redis.Client
}

type scripts struct {
	lease, fill, refresh, turn, lead, drop, retract, void, signal *redis.Script
	append, pending, take, acknowledge, fence                     *redis.Script
}

// Open returns a Store that connects when it is first used.
func Open(cfg config.Redis) (*Store, error) {
	options, err := redis.ParseURL(string(cfg.URL))
	if err != nil {
		// The parser's error would quote the password.
		return nil, errors.New("redis.url: not a Redis URL; write redis://[user:password@]host:port")
	}
	if options.TLSConfig != nil {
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
	s := &Store{options: *options, instance: rand.Text(), clients: map[int]*redis.Client{}, scripts: scripts{
		lease:       script("state", "lease"),
		fill:        script("state", "fill"),
		refresh:     script("state", "refresh"),
		turn:        script("turn"),
		lead:        script("state", "lead"),
		drop:        script("state", "drop"),
		append:      script("backlog", "append"),
		pending:     script("backlog", "pending"),
		take:        script("state", "backlog", "take"),
		acknowledge: script("backlog", "acknowledge"),
		fence:       script("backlog", "fence"),
		retract:     script("state", "retract"),
		void:        script("state", "void"),
		signal:      script("signal"),
	}}
	s.pool = relay.NewPool(s.dial, s.Credentials())
	return s, nil
}

// script joins the named Lua files into one script.
func script(names ...string) *redis.Script {
	var source []byte
	for _, name := range names {
		text, err := lua.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		source = append(source, text...)
	}
	return redis.NewScript(string(source))
}

// Pool returns the connections for clients' commands.
func (s *Store) Pool() *relay.Pool { return s.pool }

// Close drops every connection for good.
func (s *Store) Close() {
	s.pool.Close()
	s.Drop()
}

// Drop closes every connection, which ends every wait for Redis.
func (s *Store) Drop() {
	s.pool.Drop()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, client := range s.clients {
		_ = client.Close()
	}
	clear(s.clients)
}

func (s *Store) dial(ctx context.Context) (net.Conn, error) {
	if s.options.TLSConfig != nil {
		return (&tls.Dialer{Config: s.options.TLSConfig}).DialContext(ctx, "tcp", s.options.Addr)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", s.options.Addr)
}

// Credentials returns Levee's own.
func (s *Store) Credentials() relay.Credentials {
	c := relay.Credentials{User: s.options.Username, Password: s.options.Password}
	if c.User == "" && c.Password != "" {
		c.User = "default"
	}
	return c
}

func (s *Store) client(db int) *redis.Client {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.clients[db] == nil {
		options := s.options
		options.DB = db
		s.clients[db] = redis.NewClient(&options)
	}
	return s.clients[db]
}

// A call is one run of a script.
type call struct {
	keys []string
	args []any
}

// runEach runs script over n items in one pipeline, and returns one result
// per item. A call starts with the common arguments, and add appends an item's.
func (s *Store) runEach(ctx context.Context, db int, script *redis.Script, common []any, n int, add func(*call, int)) ([]any, error) {
	var calls []call
	for i := range n {
		if i%keysPerCall == 0 {
			calls = append(calls, call{args: append([]any(nil), common...)})
		}
		add(&calls[len(calls)-1], i)
	}
	replies := make([]*redis.Cmd, len(calls))
	// A call that Redis answered with NOSCRIPT did not run, so it is safe to
	// send again, with the source.
	for _, eval := range []func(context.Context, redis.Scripter, []string, ...any) *redis.Cmd{script.EvalSha, script.Eval} {
		pipe := s.client(db).Pipeline()
		for i, c := range calls {
			if replies[i] == nil || redis.HasErrorPrefix(replies[i].Err(), "NOSCRIPT") {
				replies[i] = eval(ctx, pipe, c.keys, c.args...)
			}
		}
		if _, err := pipe.Exec(ctx); !redis.HasErrorPrefix(err, "NOSCRIPT") && err != nil {
			return nil, describe(err)
		}
	}
	results := make([]any, 0, n)
	for _, reply := range replies {
		part, err := reply.Slice()
		if err != nil {
			return nil, describe(err)
		}
		results = append(results, part...)
	}
	return results, nil
}

// A Refusal is an error reply from Redis, such as "READONLY You can't write
// against a read only replica."
type Refusal string

func (r Refusal) Error() string { return string(r) }

// describe turns an error reply into a Refusal, without the place in the
// script. Any other error means that Redis did not answer.
func describe(err error) error {
	if reply, ok := errors.AsType[redis.Error](err); ok {
		text, _, _ := strings.Cut(reply.Error(), " script: ")
		return Refusal(text)
	}
	return fmt.Errorf("%w: %w", relay.ErrUnreachable, err)
}
