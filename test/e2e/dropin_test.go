package e2e

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"levee/test/testserver"
)

// wantClosed checks that the server closes the connection with nothing more to say.
func (c *client) wantClosed() {
	c.t.Helper()
	_ = c.conn.SetReadDeadline(time.Now().Add(patience))
	rest, err := io.ReadAll(c.in)
	if timeout, ok := err.(net.Error); len(rest) > 0 || (ok && timeout.Timeout()) { //nolint:errorlint // ReadAll does not wrap
		c.t.Errorf("got %.200q and %v, want the connection closed", rest, err)
	}
}

func (c *client) sendRaw(bytes string) {
	c.t.Helper()
	if _, err := io.WriteString(c.conn, bytes); err != nil {
		c.t.Errorf("send: %v", err)
	}
}

func (c *client) wantPrefix(command command, prefix string) {
	c.t.Helper()
	if got := c.do(command); !got.startsWith(prefix) {
		c.t.Errorf("%.200s: got %.200q, want %s...", command, got, prefix)
	}
}

func push(elements ...reply) reply { return ">" + array(elements...)[1:] }

// waitForBlocked waits until Redis has n blocked clients.
func (r *topology) waitForBlocked(n int) {
	r.t.Helper()
	eventually(r.t, fmt.Sprint(n, " clients are blocked"), func() bool {
		return strings.Count(r.fromAll(cmd("CLIENT LIST")), "flags=b") == n
	})
}

func TestStateSurvivesTheMoveToAConnectionOfItsOwn(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.redis.configure(cmd("ACL SETUSER alice on >pw +@all ~*"))
	c := s.serve().dial()
	c.pipeline(cmd("HELLO 3 AUTH alice pw SETNAME shopfront"), cmd("SELECT 4"))
	info := c.do(cmd("CLIENT INFO")).body()
	for _, field := range []string{"name=shopfront ", " db=4 ", " user=alice ", " resp=3"} {
		if !strings.Contains(info, field) {
			t.Errorf("CLIENT INFO lacks %q: %s", field, info)
		}
	}
}

func TestClientsReturnToTheSharedPathAfterATransaction(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	levee := s.serve()
	for range 50 {
		c := levee.dial()
		c.want(cmd("MULTI"), ok)
		c.want(cmd("EXEC"), array())
	}
	if n := strings.Count(s.redis.do(cmd("CLIENT LIST")).body(), "id="); n > 10 {
		t.Errorf("50 idle clients hold %d connections", n)
	}
}

func TestTrackingClientIsToldOfEveryAnswerThatEnds(t *testing.T) {
	t.Parallel()
	levee := newShops(t, 10).serve(shopRule)
	c := levee.dial()
	c.pipeline(cmd("HELLO 3"), cmd("CLIENT TRACKING ON"))
	invalidation := func(id int) reply { return push(bulk("invalidate"), array(bulk(shopKey(id)))) }

	// Neither answer came from Redis, so the client must not keep it.
	c.want(getShop(1), shop(1))
	c.wantNext(invalidation(1))
	c.want(getShop(99), null3)
	c.wantNext(invalidation(99))

	c.want(getShop(1), shop(1))
	levee.dial().want(cmd("DEL shop:1"), integer(1))
	c.wantNext(invalidation(1))
}

func TestTrackingIsRedirected(t *testing.T) {
	t.Parallel()
	levee := newStack(t).serve()
	listener, reader := levee.dial(), levee.dial()
	reader.want(cmd("CLIENT TRACKING ON REDIRECT %d", listener.number(cmd("CLIENT ID"))), ok)
	listener.do(cmd("SUBSCRIBE __redis__:invalidate"))
	reader.want(cmd("GET k"), null)
	levee.dial().want(cmd("SET k v"), ok)
	listener.wantNext(array(bulk("message"), bulk("__redis__:invalidate"), array(bulk("k"))))
}

func TestSubscriberReadsThroughBetweenMessages(t *testing.T) {
	t.Parallel()
	levee := newShops(t, 10).serve(shopRule)
	c := levee.dial()
	c.pipeline(cmd("HELLO 3"), cmd("SUBSCRIBE news"))
	levee.dial().want(cmd("PUBLISH news hello"), integer(1))
	c.wantNext(push(bulk("message"), bulk("news"), bulk("hello")))
	c.want(getShop(1), shop(1))
}

func TestMonitorStreamsUntilReset(t *testing.T) {
	t.Parallel()
	levee := newShops(t, 10).serve(shopRule)
	monitor := levee.dial()
	monitor.want(cmd("MONITOR"), ok)
	levee.dial().want(cmd("SET watched v"), ok)
	for !t.Failed() && !strings.Contains(string(monitor.receive()), `"SET" "watched" "v"`) {
	}
	for got := monitor.do(cmd("RESET")); !t.Failed() && got != "+RESET\r\n"; got = monitor.receive() {
	}
	monitor.want(getShop(1), shop(1))
}

func TestClientsAreUnblockedAndKilledByID(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	levee := s.serve()
	worker, admin := levee.dial(), levee.dial()
	id := worker.number(cmd("CLIENT ID"))
	worker.send(cmd("SET before 1"), cmd("BLPOP jobs 0"))
	worker.wantNext(ok)
	s.redis.waitForBlocked(1)
	admin.want(cmd("CLIENT UNBLOCK %d", id), integer(1))
	worker.wantNext("*-1\r\n")
	admin.want(cmd("CLIENT KILL ID %d", id), integer(1))
	worker.wantClosed()
}

func TestPausedWriteHoldsUpNoReader(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	levee := s.serve()
	admin, writer := levee.dial(), levee.dial()
	admin.want(cmd("CLIENT PAUSE 60000 WRITE"), ok)
	writer.send(cmd("SET k v"))
	s.redis.waitForBlocked(1)
	levee.dial().want(cmd("GET k"), null)
	admin.want(cmd("CLIENT UNPAUSE"), ok)
	writer.wantNext(ok)
}

func TestBusyScriptIsKilledFromAnyDatabase(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.redis.configure(cmd("CONFIG SET busy-reply-threshold 10"))
	levee := s.serve()
	looper, admin := levee.dial(), levee.dial()
	admin.want(cmd("SELECT 2"), ok)
	looper.send(command{"EVAL", "while true do end", "0"})
	eventually(t, "the script is killed", func() bool { return admin.do(cmd("SCRIPT KILL")) == ok })
	if got := looper.receive(); !got.startsWith("-ERR Script killed") {
		t.Errorf("the script's client got %q", got)
	}
}

func TestWAITCoversWritesThatWereShared(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.redis.configure(cmd("CONFIG SET repl-diskless-sync-delay 0"))
	host, port, _ := net.SplitHostPort(s.redis.server.Addr)
	replica := testserver.NewRedis(t, "--replicaof", host, port)
	levee := s.serve()
	first := levee.dial()
	first.want(cmd("SET k 1"), ok)
	first.want(cmd("WAIT 1 0"), integer(1))
	if info := first.do(cmd("INFO replication")).body(); strings.Contains(info, "slave0") {
		t.Errorf("INFO shows the replica's address: %s", info)
	}
	if role := first.do(cmd("ROLE")).elements(); role[2] != array() {
		t.Errorf("ROLE shows the replica's address: %q", role)
	}

	replica.Freeze()
	second := levee.dial()
	second.want(cmd("SET k 2"), ok)
	second.want(cmd("WAIT 1 50"), integer(0))
}

func TestReplicaSynchronisesThroughLevee(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.redis.configure(cmd("CONFIG SET repl-diskless-sync-delay 0"))
	levee := s.serve()
	levee.dial().want(cmd("SET k v"), ok)
	host, port, _ := net.SplitHostPort(levee.addr)
	replica := dial(t, testserver.NewRedis(t, "--replicaof", host, port).Addr)
	eventually(t, "the replica has the key", func() bool { return replica.do(cmd("GET k")) == bulk("v") })
}

func TestPipelineBeforeAHalfCloseRunsWhole(t *testing.T) {
	t.Parallel()
	c := newStack(t).serve().dial()
	c.send(cmd("CLIENT NO-EVICT ON"), cmd("SELECT 1"), cmd("SET k v"))
	check(t, c.conn.(*net.TCPConn).CloseWrite())
	for range 3 {
		c.wantNext(ok)
	}
	c.wantClosed()
}

func TestWebRequestIsDropped(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	levee := s.serve()
	for _, request := range []string{"POST / HTTP/1.1\r\n", "host: localhost\r\n"} {
		c := levee.dial()
		c.sendRaw(request + "\r\nSET planted 1\r\n")
		c.wantClosed()
	}
	s.redis.wantCached("planted", null)
}

func TestRedisRestartResendsNothingAndMixesUpNoReply(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	gate := testserver.NewGate(t, s.redis.server.Addr)
	levee := launch(t, strings.Replace(s.config(), s.redis.server.Addr, gate.Addr, 1)).ready()
	idle, busy, watcher := levee.dial(), levee.dial(), levee.dial()
	idle.want(cmd("SELECT 1"), ok)
	watcher.want(cmd("WATCH k"), ok)
	busy.want(cmd("PING"), pong)
	hold := gate.Hold(":424242")
	busy.send(cmd("INCRBY n 424242"))
	hold.Wait(t)

	check(t, s.redis.server.Restart())
	hold.Release()
	watcher.wantClosed()
	eventually(t, "the idle client is served", func() bool { return idle.do(cmd("ECHO mine")) == bulk("mine") })
	s.redis.wantCached("n", null)
}

func TestCommandInFlightWhenRedisDiesClosesItsClient(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	levee := s.serve()
	busy, idle := levee.dial(), levee.dial()
	idle.want(cmd("PING"), pong)
	busy.send(cmd("BLPOP jobs 0"))
	s.redis.waitForBlocked(1)
	s.redis.server.Kill()
	busy.wantClosed()
	levee.dial().wantPrefix(cmd("GET k"), "-ERR levee: ")

	// The commands behind a MULTI that fails must not run on their own.
	c := levee.dial()
	c.send(cmd("MULTI"), cmd("SET k v"))
	if got := c.receive(); !got.isLeveeError() {
		t.Errorf("MULTI: got %q", got)
	}
	c.wantClosed()
}

func TestInvalidationsRedirectedToASharedConnectionShiftNoReply(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	levee := s.serve()
	c, tracker := levee.dial(), levee.dial()
	c.pipeline(cmd("HELLO 3"), cmd("STRLEN k"))
	var id int
	for line := range strings.Lines(s.redis.do(cmd("CLIENT LIST")).body()) {
		if strings.Contains(line, "cmd=strlen") {
			_, err := fmt.Sscanf(line, "id=%d", &id)
			check(t, err)
		}
	}
	tracker.want(cmd("CLIENT TRACKING ON REDIRECT %d", id), ok)
	tracker.want(cmd("GET k"), null)
	c.send(cmd("SET k 1"), cmd("ECHO mine"))
	c.wantNext(ok)
	c.wantNext(bulk("mine"))
}
