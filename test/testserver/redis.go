package testserver

import "testing"

// Redis is a running redis-server. It saves nothing unless its arguments say
// so, and so is empty after a restart.
type Redis struct{ *server }

// StartRedis starts the first redis-server on PATH. The arguments, such as
// "--requirepass", "secret", override the defaults.
func StartRedis(args ...string) (*Redis, error) { return startRedis(searchPath(), args) }

func startRedis(dirs, args []string) (*Redis, error) {
	s, err := newServer("Ready to accept connections", dirs, "redis-server")
	if err != nil {
		return nil, err
	}
	s.args = append([]string{"--bind", "127.0.0.1", "--port", portOf(s.Addr), "--save", ""}, args...)
	if err := s.Restart(); err != nil {
		s.Close()
		return nil, err
	}
	return &Redis{s}, nil
}

// NewRedis starts a Redis that lasts as long as the test.
func NewRedis(t testing.TB, args ...string) *Redis {
	t.Helper()
	SkipIfShort(t)
	r, err := StartRedis(args...)
	return forTest(t, r, err)
}

// URL returns the server's redis:// URL, without credentials.
func (r *Redis) URL() string { return "redis://" + r.Addr }

// Port returns the port on which the server listens.
func (r *Redis) Port() string { return portOf(r.Addr) }
