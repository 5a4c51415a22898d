package contract

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"levee/backend"
	"levee/backend/redis"
	"levee/backend/redis/cache"
	"levee/backend/redis/slot"
	"levee/bloomidx/bf"
	"levee/config"
	"levee/test/testserver"
	"levee/wire"
)

// A redisStore is a store on real servers.
type redisStore struct {
	t     *testing.T
	nodes []*testserver.Redis
	// servers has that of each instance.
	servers []*redis.Server
}

func newStandalone(t *testing.T) *redisStore {
	return &redisStore{t: t, nodes: list(testserver.NewRedis(t))}
}

// A cluster takes seconds to form, so the cases take turns on one.
var shared struct {
	sync.Mutex
	owner sharedOwner
	nodes []*testserver.Redis
}

// A sharedOwner is the test that is running, except that its servers outlast it.
type sharedOwner struct {
	testing.TB
	cleanups []func()
}

func (o *sharedOwner) Cleanup(f func()) { o.cleanups = append(o.cleanups, f) }

func TestMain(m *testing.M) {
	m.Run()
	for _, cleanup := range shared.owner.cleanups {
		cleanup()
	}
}

func borrowCluster(t *testing.T) *redisStore {
	shared.Lock()
	t.Cleanup(shared.Unlock)
	if shared.nodes == nil {
		shared.owner.TB = t
		shared.nodes = testserver.NewCluster(&shared.owner, 0)
	}
	s := &redisStore{t: t, nodes: shared.nodes}
	s.client(0).Flush()
	return s
}

func (s *redisStore) instance() backend.Cache {
	server := must(redis.Open(config.Redis{URL: config.Secret(s.nodes[0].URL()), Timeout: slack}, slog.New(slog.DiscardHandler)))
	s.t.Cleanup(server.Close)
	if err := server.Recognise(s.t.Context()); err != nil {
		s.t.Fatal(err)
	}
	s.servers = append(s.servers, server)
	return cache.New(server)
}

func (s *redisStore) client(db int) client { return s.dial(db) }

func (s *redisStore) dial(db int) redisClient {
	c := redisClient{t: s.t}
	for _, node := range s.nodes {
		conn := goredis.NewClient(&goredis.Options{Addr: node.Addr, DB: db, ReadTimeout: slack})
		s.t.Cleanup(func() { conn.Close() })
		c.nodes = append(c.nodes, conn)
	}
	return c
}

func (s *redisStore) snapshot() (restore func()) {
	c := s.dial(0)
	var restores [][]any
	for node := range c.nodes {
		for _, key := range c.on(node, "KEYS", "*").([]any) {
			expires := max(c.on(node, "PEXPIRETIME", key).(int64), 0)
			restores = append(restores, []any{"RESTORE", key, expires, c.on(node, "DUMP", key), "ABSTTL"})
		}
	}
	return func() {
		c.Flush()
		for _, command := range restores {
			c.do(command...)
		}
	}
}

func (s *redisStore) failover() {
	for _, server := range s.servers {
		server.Drop()
	}
}

func (s *redisStore) putClockBack(rule string) {
	c, name := s.dial(0), "levee:behind:"+rule
	c.do("HINCRBY", name+":state", "until", time.Hour.Milliseconds())
	c.do("HINCRBY", name+":state", "order", time.Hour.Microseconds())
	c.do("HINCRBY", "levee:rules", "until:usual", time.Hour.Milliseconds())
}

func (s *redisStore) refuseWrites() {
	s.dial(0).on(0, "ACL", "SETUSER", "default", "-@scripting", "-del")
}

func (s *redisStore) refuseTags() (allow func()) {
	s.dial(0).on(0, "ACL", "SETUSER", "default", "-zrange")
	return func() { s.dial(0).on(0, "ACL", "SETUSER", "default", "+zrange") }
}

func (s *redisStore) setEvictionPolicy(policy string) {
	s.dial(0).on(0, "CONFIG", "SET", "maxmemory-policy", policy)
}

// A redisClient talks to the nodes directly.
type redisClient struct {
	t     *testing.T
	nodes []*goredis.Client
}

func (c redisClient) on(node int, command ...any) any {
	c.t.Helper()
	reply, err := c.nodes[node].Do(context.Background(), command...).Result()
	if err != nil && !errors.Is(err, goredis.Nil) {
		c.t.Fatalf("%v: %v", command, err)
	}
	return reply
}

// nodeOf goes by the shares that testserver.NewCluster gives out.
func (c redisClient) nodeOf(key string) (node int) {
	for slot.Of(key) >= (node+1)*slot.Count/len(c.nodes) {
		node++
	}
	return node
}

// do runs a command whose first argument is its key.
func (c redisClient) do(command ...any) any {
	c.t.Helper()
	return c.on(c.nodeOf(command[1].(string)), command...)
}

func (c redisClient) Get(key string) (string, bool) {
	if c.do("TYPE", key) != "string" {
		return "", false
	}
	value, found := c.do("GET", key).(string)
	return value, found
}

func (c redisClient) TTL(key string) time.Duration {
	ms := c.do("PTTL", key).(int64)
	return time.Duration(ms) * time.Millisecond
}

func (c redisClient) Set(key, value string, ttl time.Duration) {
	c.do("SET", key, value)
	if ttl != 0 {
		c.Expire(key, ttl)
	}
}

func (c redisClient) SetOtherType(key string) {
	c.Del(key)
	c.do("HSET", key, "field", "value")
}

func (c redisClient) Del(key string) { c.do("DEL", key) }

func (c redisClient) Expire(key string, ttl time.Duration) {
	if ttl == 0 {
		c.do("PERSIST", key)
	} else {
		c.do("PEXPIRE", key, ttl.Milliseconds())
	}
}

func (c redisClient) AddToFilter(key, item string) {
	request, _ := bf.Parse("bf.add", list([]byte("BF.ADD"), []byte(key), []byte(item)))
	var command []any
	for _, arg := range wire.Frame(request.Command(true)).All() {
		command = append(command, arg.Text())
	}
	c.on(c.nodeOf(key), command...)
}

func (c redisClient) Flush() {
	for node := range c.nodes {
		c.on(node, "FLUSHDB")
	}
}

func sideKey(kind, key string) string {
	return "levee:" + kind + "{" + slot.Tag(slot.Of(key)) + "}" + key
}

func (c redisClient) EvictSideKey(key string) {
	for _, kind := range []string{"lease:", "", "settling:", "provisional:"} {
		c.Del(sideKey(kind, key))
	}
}

func (c redisClient) EvictRecord() { c.Del("levee:rules") }

func (c redisClient) AddUntrackedLetter(rule, key, value, reason string) {
	c.do("XADD", "levee:behind:"+rule+":dead", "*", "v", "1", "key", key, "value", value, "reason", reason)
}
