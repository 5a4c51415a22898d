package resp

import (
	"bufio"
	"context"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"levee/backend/redis"
	"levee/config"
	"levee/guard"
	"levee/test/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A disguise is a listener whose clients seem to come from elsewhere.
type disguise struct {
	net.Listener
	remotes chan func() net.Addr
}

type disguised struct {
	*net.TCPConn
	remote func() net.Addr
}

func (d disguised) RemoteAddr() net.Addr { return d.remote() }

func (d disguise) Accept() (net.Conn, error) {
	conn, err := d.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return disguised{conn.(*net.TCPConn), <-d.remotes}, nil
}

func nearby() net.Addr  { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }
func faraway() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)} }

// serve starts a plain proxy. It returns a function that connects, sends PING
// and returns the first line that comes back.
func serve(t *testing.T, options Options, redisArgs ...string) func(remote func() net.Addr) string {
	t.Helper()
	real := testserver.NewRedis(t, redisArgs...)
	var err error
	// An open Redis takes any password for its default user.
	options.Redis, err = redis.Open(config.Redis{URL: config.Secret("redis://default:pw@" + real.Addr)}, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(options.Redis.Close)
	options.Registry, options.Log = prometheus.NewRegistry(), slog.New(slog.DiscardHandler)
	if options.Guard, err = guard.Start(&config.Config{MySQL: config.MySQL{Timeout: time.Minute}}, nil, nil, options.Registry, options.Log); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(options.Guard.Close)
	options.Monitor, err = options.Redis.Watch(redis.MonitorOptions{Preflight: func(context.Context) error { return nil }, HasFallback: func() bool { return false }, Log: options.Log})
	if err != nil {
		t.Fatal(err)
	}
	server := NewServer(options)
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	listener, stopped := disguise{ln, make(chan func() net.Addr, 1)}, make(chan error)
	go func() { stopped <- server.Serve(t.Context(), listener) }()
	t.Cleanup(func() {
		if err := <-stopped; err != nil {
			t.Error(err)
		}
	})

	return func(remote func() net.Addr) string {
		listener.remotes <- remote
		conn, err := net.Dial("tcp", ln.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(30 * time.Second))
		_, _ = io.WriteString(conn, "PING\r\n")
		line, _ := bufio.NewReader(conn).ReadString('\n')
		return line
	}
}

func wantLine(t *testing.T, got, prefix string) {
	t.Helper()
	if !strings.HasPrefix(got, prefix) {
		t.Errorf("got %q, want %s...", got, prefix)
	}
}

func TestProtectedModeRefusesRemoteClientsOfAnOpenRedis(t *testing.T) {
	ping := serve(t, Options{Protected: true, MaxClients: 9})
	wantLine(t, ping(faraway), "-DENIED")
	wantLine(t, ping(nearby), "+PONG")

	wantLine(t, serve(t, Options{MaxClients: 9})(faraway), "+PONG")
	wantLine(t, serve(t, Options{Protected: true, MaxClients: 9}, "--requirepass", "pw")(faraway), "-NOAUTH")
}

func TestClientPastTheLimitIsRefused(t *testing.T) {
	ping := serve(t, Options{MaxClients: 1})
	wantLine(t, ping(nearby), "+PONG")
	wantLine(t, ping(nearby), "-ERR max number of clients reached")
}

func TestPanicCostsOneConnection(t *testing.T) {
	ping, calls := serve(t, Options{MaxClients: 9}), 0
	got := ping(func() net.Addr {
		// The first call is redcon's, before there is a session to blame.
		if calls++; calls > 1 {
			panic("a fault in the session")
		}
		return nearby()
	})
	if got != "" {
		t.Errorf("the broken session answered %q", got)
	}
	wantLine(t, ping(nearby), "+PONG")
}
