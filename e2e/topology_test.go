package e2e

import (
	"regexp"
	"strconv"
	"testing"

	"levee/internal/testserver"
)

// A topology is the Redis behind one test. Tests reach it only through these
// methods, so they do not depend on how many servers it has.
type topology struct {
	t      *testing.T
	server *testserver.Redis
	// password is the default user's, if any.
	password string
}

func newTopology(t *testing.T) *topology {
	t.Helper()
	return &topology{t: t, server: testserver.NewRedis(t)}
}

// config returns the value of the redis setting.
func (r *topology) config() string {
	if r.password != "" {
		return `{url: "redis://:` + r.password + "@" + r.server.Addr + `"}`
	}
	return `{url: "` + r.server.URL() + `"}`
}

// dial connects past Levee.
func (r *topology) dial() *client {
	r.t.Helper()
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

// keys returns the keys of database 0.
func (r *topology) keys() []string {
	r.t.Helper()
	var keys []string
	for _, key := range r.do(cmd("KEYS *")).elements() {
		keys = append(keys, key.body())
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

// misses returns how many lookups have found no key.
func (r *topology) misses() int {
	r.t.Helper()
	match := regexp.MustCompile(`keyspace_misses:(\d+)`).FindStringSubmatch(r.do(cmd("INFO stats")).body())
	if match == nil {
		r.t.Fatal("INFO has no keyspace_misses")
	}
	n, err := strconv.Atoi(match[1])
	check(r.t, err)
	return n
}
