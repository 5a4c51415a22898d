package e2e

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"levee/test/testserver"
)

// A topology is the Redis behind one test. Tests reach it only through these
// methods, so they do not depend on how many servers it has.
type topology struct {
	t *testing.T
	// server is the only one, or the first of servers in a cluster.
	server   *testserver.Redis
	servers  []*testserver.Redis
	sentinel *testserver.Redis
	// password is the default user's, if any.
	password string
	// own, if set, is the value of the redis setting.
	own string
	// proxy is a plain instance by which to reach a cluster.
	proxy *instance
}

const sentinelPassword = "watchword"

func newTopology(t *testing.T) *topology {
	t.Helper()
	switch {
	case strings.Contains(t.Name(), "/cluster/"):
		return clusterTopology(t, 0)
	case strings.Contains(t.Name(), "/sentinel/"):
		return sentinelTopology(t, testserver.NewRedis(t))
	}
	return &topology{t: t, server: testserver.NewRedis(t)}
}

func sentinelTopology(t *testing.T, primary *testserver.Redis) *topology {
	t.Helper()
	return &topology{t: t, server: primary, sentinel: testserver.NewSentinel(t, primary, sentinelPassword)}
}

func clusterTopology(t *testing.T, replicas int) *topology {
	t.Helper()
	nodes := testserver.NewCluster(t, replicas)
	r := &topology{t: t, server: nodes[0], servers: nodes}
	r.proxy = launch(t, `{listen: "127.0.0.1:0", admin: "127.0.0.1:0", redis: `+r.config()+"}").listening()
	return r
}

// config returns the value of the redis setting.
func (r *topology) config() string {
	switch {
	case r.own != "":
		return r.own
	case r.sentinel != nil:
		return fmt.Sprintf("{sentinel: {master: %s, addrs: [%q], password: %s}, url: redis://unused}", testserver.SentinelMaster, r.sentinel.Addr, sentinelPassword)
	case r.password != "":
		return `{url: "redis://:` + r.password + "@" + r.server.Addr + `"}`
	}
	return `{url: "` + r.server.URL() + `"}`
}

// fromAll joins every server's text for a command.
func (r *topology) fromAll(command command) (text string) {
	r.t.Helper()
	if r.servers == nil {
		return r.do(command).body()
	}
	for _, server := range r.servers {
		c := dial(r.t, server.Addr)
		text += c.do(command).body()
		c.close()
	}
	return text
}

// dial connects past the rules.
func (r *topology) dial() *client {
	r.t.Helper()
	if r.proxy != nil {
		c := r.proxy.dial()
		c.levee = nil // it stands for Redis itself, so even its GETs wait for the fills
		return c
	}
	c := dial(r.t, r.server.Addr)
	if r.password != "" {
		c.want(cmd("AUTH %s", r.password), ok)
	}
	return c
}

// do runs one command on one key, past Levee.
func (r *topology) do(command command) reply {
	r.t.Helper()
	c := r.dial()
	defer c.close()
	return c.do(command)
}

// configure runs an administrative command on every server.
func (r *topology) configure(command command) {
	r.t.Helper()
	if got := r.do(command); got != ok {
		r.t.Fatalf("%s: %q", command, got)
	}
}

func (r *topology) requirePassword(password string) {
	r.t.Helper()
	r.configure(cmd("CONFIG SET requirepass %s", password))
	r.password = password
}

// keys returns the keys of database 0, but for each rule's record of its sweeps.
func (r *topology) keys() []string {
	r.t.Helper()
	var keys []string
	for _, key := range r.do(cmd("KEYS *")).elements() {
		if key.body() != "levee:rules" {
			keys = append(keys, key.body())
		}
	}
	return keys
}

// wantCached checks what Redis holds for key; null means nothing.
func (r *topology) wantCached(key string, want reply) {
	r.t.Helper()
	if got := r.do(command{"GET", key}); got != want {
		r.t.Errorf("Redis holds %q for %s, want %q", got, key, want)
	}
}

// connections returns how many others are open to a single server.
func (r *topology) connections() int {
	r.t.Helper()
	const asking = 1
	return strings.Count(r.do(cmd("CLIENT LIST")).body(), "\n") - asking
}

// misses returns how many lookups have found no key.
func (r *topology) misses() int {
	r.t.Helper()
	total := 0
	for _, match := range regexp.MustCompile(`keyspace_misses:(\d+)`).FindAllStringSubmatch(r.fromAll(cmd("INFO stats")), -1) {
		n, err := strconv.Atoi(match[1])
		check(r.t, err)
		total += n
	}
	return total
}
