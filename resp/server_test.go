package resp

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"levee/test/fake"
	"levee/test/rig"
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

// A site is a server on a real socket, before a scripted Redis.
type site struct {
	*rig.Rig
	server   *Server
	listener disguise
	stop     func()
}

func serve(t *testing.T, options Options, prepare ...func(*rig.Rig)) *site {
	t.Helper()
	r := rig.New(t)
	for _, step := range prepare {
		step(r)
	}
	r.Assemble("")
	options.Redis, options.Monitor, options.Guard = r.Services.Redis, r.Services.Monitor, r.Services.Guard
	options.Registry, options.Log = prometheus.NewRegistry(), r.Services.Log
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	s, stopped := &site{r, NewServer(options), disguise{ln, make(chan func() net.Addr, 1)}, stop}, make(chan error)
	go func() { stopped <- s.server.Serve(ctx, s.listener) }()
	t.Cleanup(func() {
		if err := <-stopped; err != nil {
			t.Error(err)
		}
	})
	return s
}

func (s *site) dial(remote func() net.Addr) *net.TCPConn {
	s.T.Helper()
	s.listener.remotes <- remote
	conn, err := net.Dial("tcp", s.listener.Addr().String())
	if err != nil {
		s.T.Fatal(err)
	}
	s.T.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(30 * time.Second))
	return conn.(*net.TCPConn)
}

// ping returns the first line that a new client gets for a PING.
func (s *site) ping(remote func() net.Addr) string {
	conn := s.dial(remote)
	_, _ = io.WriteString(conn, "PING\r\n")
	line, _ := bufio.NewReader(conn).ReadString('\n')
	return line
}

// play sends input in pieces before it reads, and returns all that comes back.
func (s *site) play(input string, piece int) string {
	conn := s.dial(nearby)
	for chunk := range slices.Chunk([]byte(input), piece) {
		_, _ = conn.Write(chunk) // the server may have closed, as the output will show
	}
	_ = conn.CloseWrite()
	output, _ := io.ReadAll(conn)
	return string(output)
}

func wantLine(t *testing.T, got, prefix string) {
	t.Helper()
	if !strings.HasPrefix(got, prefix) {
		t.Errorf("got %q, want %s...", got, prefix)
	}
}

func TestProtectedModeRefusesRemoteClientsOfAnOpenRedis(t *testing.T) {
	ping := serve(t, Options{Protected: true, MaxClients: 9}).ping
	wantLine(t, ping(faraway), "-DENIED")
	wantLine(t, ping(nearby), "+PONG")

	wantLine(t, serve(t, Options{MaxClients: 9}).ping(faraway), "+PONG")
	wantLine(t, serve(t, Options{Protected: true, MaxClients: 9}, (*rig.Rig).RequirePassword).ping(faraway), "-NOAUTH")
}

func TestClientPastTheLimitIsRefused(t *testing.T) {
	ping := serve(t, Options{MaxClients: 1}).ping
	wantLine(t, ping(nearby), "+PONG")
	wantLine(t, ping(nearby), "-ERR max number of clients reached")
}

func TestPanicCostsOneConnection(t *testing.T) {
	ping, calls := serve(t, Options{MaxClients: 9}).ping, 0
	got := ping(func() net.Addr {
		// The first call is redcon's, before there is a session to blame.
		calls++
		if calls > 1 {
			panic("a fault in the session")
		}
		return nearby()
	})
	if got != "" {
		t.Errorf("the broken session answered %q", got)
	}
	wantLine(t, ping(nearby), "+PONG")
}

func TestEveryFormOfRequestIsAnsweredHoweverItIsCut(t *testing.T) {
	s, large := serve(t, Options{MaxClients: 9}), strings.Repeat("x", 100<<10)
	input := string(fake.Request("GET shop:1")) + "ECHO 'in line'\r\n*0\r\n\r\n" + string(fake.Request("ECHO a")) + string(fake.Request("ECHO "+large)) +
		strings.Repeat(string(fake.Request("ECHO b")), 300)
	want := rig.Shop(1) + fake.Bulk("in line") + fake.Bulk("a") + fake.Bulk(large) + strings.Repeat(fake.Bulk("b"), 300)
	for _, piece := range []int{7, 1000, len(input)} {
		if got := s.play(input, piece); got != want {
			t.Errorf("in pieces of %d: got %d bytes, want %d: %.100q", piece, len(got), len(want), got)
		}
	}
}

func TestCommandsBeforeAMalformedOneRun(t *testing.T) {
	s := serve(t, Options{MaxClients: 9})
	for malformed, problem := range map[string]string{"*1\r\n$9223372036854775807\r\n": "invalid bulk length", "GET \"a\r\n": "unbalanced quotes in request"} {
		if got := s.play(string(fake.Request("PING"))+malformed, 1000); got != "+PONG\r\n-ERR Protocol error: "+problem+"\r\n" {
			t.Errorf("%q: got %q", malformed, got)
		}
	}
}

func TestLimitsAreLowerUntilAUTHAndAfterRESET(t *testing.T) {
	s := serve(t, Options{MaxClients: 9}, (*rig.Rig).RequirePassword)
	const refusal = "-ERR Protocol error: unauthenticated multibulk length\r\n"
	wide := string(fake.Request("EXISTS a b c d e f g h i j k"))
	if got := s.play(wide, 1000); got != refusal {
		t.Errorf("before AUTH: got %q", got)
	}
	if got := s.play(string(fake.Request("AUTH secret"))+wide+"RESET\r\n"+wide, 1000); got != "+OK\r\n:0\r\n+RESET\r\n"+refusal {
		t.Errorf("after AUTH: got %q", got)
	}
}

func TestClientThatSendsBeforeItReadsGetsEveryReply(t *testing.T) {
	s, value := serve(t, Options{MaxClients: 9}), strings.Repeat("x", 32<<10)
	const count = 500
	if got := s.play(strings.Repeat(string(fake.Request("ECHO "+value)), count), 1<<20); len(got) != count*len(fake.Bulk(value)) {
		t.Errorf("got %d bytes", len(got))
	}
}

func TestClientThatNeverReadsIsClosedAtTheLimit(t *testing.T) {
	s, request := serve(t, Options{MaxClients: 9}), fake.Request("ECHO "+strings.Repeat("x", 32<<10))
	s.server.backlog.Add(maxTotalBacklog) // which leaves each client fairBacklog
	conn, most := s.dial(nearby), int64(0)
	var err error
	for sent := 0; err == nil && sent < 256<<20; sent += len(request) {
		_, err = conn.Write(request)
		most = max(most, s.server.backlog.Load()-maxTotalBacklog)
	}
	if err == nil || errors.Is(err, os.ErrDeadlineExceeded) || most > 8*fairBacklog {
		t.Errorf("the client ended with %v, and up to %d bytes waited for it", err, most)
	}
	wantLine(t, s.ping(nearby), "+PONG")
}

func TestClientThatLeavesWhileBlockedIsLetGo(t *testing.T) {
	if got := serve(t, Options{MaxClients: 9}).play("BLPOP jobs 0\r\nPING\r\n", 1000); got != "" {
		t.Errorf("got %q", got)
	}
}

func TestStoppingAnswersTheCommandsThatWereRead(t *testing.T) {
	s := serve(t, Options{MaxClients: 9})
	conn, load := s.dial(nearby), s.DB.HoldAfter("Load")
	_, _ = conn.Write(fake.Request("GET shop:1"))
	load.Wait()
	s.stop()
	load.Release()
	if got, _ := io.ReadAll(conn); string(got) != rig.Shop(1) {
		t.Errorf("got %q", got)
	}
}
