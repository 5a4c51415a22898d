package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"levee/test/testserver"
)

// name puts a Name between Redis and the instances that are started next.
func (r *topology) name(settings string) *testserver.Name {
	name := testserver.NewName(r.t, r.server.Addr)
	r.own = fmt.Sprintf(`{url: "redis://%s", %s}`, name.Addr, settings)
	return name
}

// try runs a command on a new connection, and returns "" if that is closed instead.
func (l *instance) try(command command) reply {
	c := l.dial()
	defer c.close()
	c.send(command)
	got, _ := readReply(c.in)
	return got
}

func TestWritesResumeWhenTheNameOfRedisMoves(t *testing.T) {
	t.Parallel()
	for name, args := range map[string][]string{"with INFO": nil, "without INFO": {"--rename-command", "INFO", ""}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShops(t, 10)
			old, next := testserver.NewRedis(t, args...), testserver.NewRedis(t, args...)
			s.redis.server = old
			name := s.redis.name("")
			l := s.serve(shopRule)
			idle, subscriber := l.dial(), l.dial()
			idle.want(getShop(1), shop(1))
			subscriber.do(cmd("SUBSCRIBE news"))

			s.redis.configure(cmd("REPLICAOF 127.0.0.1 %s", next.Port()))
			idle.wantPrefix(cmd("INCR n"), "-READONLY")
			name.MoveTo(next.Addr)
			eventually(t, "writes resume", func() bool { return l.try(cmd("SET probe 1")) == ok })
			subscriber.wantClosed()

			s.redis.server = next
			s.exec("UPDATE shop SET name = 'new' WHERE id = 1")
			eventually(t, "every connection has moved", func() bool { return strings.Contains(l.Log(), "another server") })
			idle.want(cmd("DEL shop:1"), integer(0))
			idle.want(getShop(1), shopNamed(1, "new"))
			s.redis.wantCached("shop:1", shopNamed(1, "new"))
		})
	}
}

func TestSilentConnectionIsReplaced(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	name := s.redis.name("timeout: 1s")
	l := s.serve(shopRule)
	c := l.dial()
	// A user other than Levee's has its voids sent on a connection of their own.
	s.redis.configure(cmd("ACL SETUSER app on >pw ~* +@all"))
	c.want(cmd("AUTH app pw"), ok)
	c.want(cmd("SET shop:1 mine"), ok)

	silenced := name.SilenceNext("}shop:1\r\n") // the side key, in the void
	c.want(cmd("DEL shop:1"), integer(1))
	<-silenced

	silenced = name.SilenceNext("INCR")
	c.send(cmd("INCR n"))
	<-silenced
	c.wantClosed()
	c = l.dial()
	c.want(cmd("INCR n"), integer(1))

	// A void that travels with its write is lost with it, and neither is sent again.
	c.want(cmd("SET shop:1 mine"), ok)
	silenced = name.SilenceNext("}shop:1\r\n")
	c.send(cmd("DEL shop:1"))
	<-silenced
	c.wantClosed()
	l.dial().want(getShop(1), bulk("mine"))
}

// tlsArgs are those of a Redis that also speaks TLS, on the given port.
func tlsArgs(cert testserver.Certificate, port string) []string {
	return []string{"--tls-port", port, "--tls-cert-file", cert.CertFile, "--tls-key-file", cert.KeyFile, "--tls-ca-cert-file", cert.CertFile, "--tls-auth-clients", "no"}
}

func TestRedissIdleTimeoutFailsNoCommand(t *testing.T) {
	t.Parallel()
	cert, port := testserver.NewCertificate(t), testserver.FreePort(t)
	s := newShops(t, 10)
	s.redis.server = testserver.NewRedis(t, append(tlsArgs(cert, port), "--timeout", "1")...)
	s.redis.own = fmt.Sprintf(`{url: "rediss://127.0.0.1:%s", tls: {ca: %q}}`, port, cert.CertFile)
	c := s.serve(shopRule).dial()
	c.want(cmd("SET shop:1 mine"), ok)

	// Redis has closed the idle connections once it closes this one.
	s.redis.dial().wantClosed()
	s.redis.dial().wantClosed()
	c.want(cmd("DEL shop:1"), integer(1))
	c.want(getShop(1), shop(1))
}

func TestTLSClusterIsVerifiedByTheHostInTheURL(t *testing.T) {
	t.Parallel()
	// One node is enough, since Levee leaves the seed for the address that it announces.
	serve := func(cert, trusted testserver.Certificate, host string) *instance {
		port := testserver.FreePort(t)
		node := testserver.NewRedis(t, append(tlsArgs(cert, port),
			"--cluster-enabled", "yes", "--tls-cluster", "yes", "--cluster-port", testserver.FreePort(t), "--cluster-announce-ip", "127.0.0.1")...)
		admin := dial(t, node.Addr)
		admin.want(cmd("CLUSTER ADDSLOTSRANGE 0 16383"), ok)
		eventually(t, "the cluster is up", func() bool { return admin.do(cmd("SET a 1")) == ok })
		return launch(t, fmt.Sprintf(`{listen: "127.0.0.1:0", admin: "127.0.0.1:0", redis: {url: "rediss://%s:%s", tls: {ca: %q}}}`, host, port, trusted.CertFile)).listening()
	}
	named, other := testserver.NewCertificate(t, "localhost"), testserver.NewCertificate(t, "other.invalid")
	serve(named, named, "localhost").dial().want(cmd("INCR a"), integer(2))
	wantLeveeError(t, serve(other, other, "localhost").dial().do(cmd("INCR a")))
}

func TestStalledRedisCostsNoClient(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"standalone", "cluster"} {
		t.Run(name+"/frozen", func(t *testing.T) {
			t.Parallel()
			s := newShops(t, 10)
			s.redis.configure(cmd("CONFIG SET cluster-node-timeout 60000"))
			s.redis.own = fmt.Sprintf(`{url: %q, timeout: 600ms}`, s.redis.server.URL())
			l := s.serve(shopRule)
			subscriber, blocked, watcher, writer, reader := l.dial(), l.dial(), l.dial(), l.dial(), l.dial()
			subscriber.do(cmd("SUBSCRIBE news"))
			blocked.send(cmd("BLPOP {b}jobs 0"))
			watcher.want(cmd("WATCH {b}w"), ok)
			writer.want(cmd("INCR {b}n"), integer(1))
			eventually(t, "Levee knows who may read", func() bool { return l.metric("levee_outage_logins") > 0 })

			// The keys tagged {b} are on the first node too.
			s.redis.server.Freeze()
			writer.send(cmd("INCR {b}n"), cmd("DEL shop:%d", onFirstNode))
			reader.want(getShop(onFirstNode), shop(onFirstNode))
			time.Sleep(900 * time.Millisecond)
			watcher.send(cmd("MULTI"), cmd("INCR {b}w"), cmd("EXEC"))
			time.Sleep(200 * time.Millisecond)
			s.redis.server.Thaw()

			writer.wantNext(integer(2))
			writer.wantNext(integer(0))
			for _, want := range []reply{ok, queued, array(integer(1))} {
				watcher.wantNext(want)
			}
			// A cluster counts the subscribers of one node, and Levee chooses one that it has heard from.
			eventually(t, "Levee has heard from Redis", func() bool { return l.metric("levee_redis_up") == 1 })
			reader.want(cmd("PUBLISH news hello"), integer(1))
			subscriber.wantNext(array(bulk("message"), bulk("news"), bulk("hello")))
			reader.want(cmd("RPUSH {b}jobs one"), integer(1))
			blocked.wantNext(array(bulk("{b}jobs"), bulk("one")))
		})
	}
}

func TestStallOutlastsMoreScriptsThanRedisHasRoomFor(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.redis.server = testserver.NewRedis(t, "--tcp-backlog", "8")
	s.redis.own = fmt.Sprintf(`{url: %q, timeout: 600ms}`, s.redis.server.URL())
	l := s.serve()
	clients := forIDs(1, 100, func(int) *client {
		c := l.dial()
		c.want(cmd("PING"), pong)
		return c
	})

	s.redis.server.Freeze()
	for _, c := range clients[1:] {
		c.send(command{"EVAL", "return 1", "0"})
	}
	time.Sleep(4 * time.Second) // longer than one try to connect
	clients[0].send(cmd("INCR n"))
	s.redis.server.Thaw()
	for _, c := range clients {
		c.wantNext(integer(1))
	}
}

// onFirstNode is a shop whose key is in the first third of the slots.
const onFirstNode = 1

func TestWritePausedPastLeveeIsNotTakenForALostOne(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	s.redis.name("timeout: 300ms")
	l := s.serve(shopRule)
	writer := l.dial()
	writer.want(cmd("INCR n"), integer(1))
	s.redis.configure(cmd("CLIENT PAUSE 2000 WRITE"))
	writer.want(cmd("INCR n"), integer(2))
}

func TestLoopingCodeGivesOthersBUSYAndCanBeKilled(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	s.redis.configure(cmd("CONFIG SET busy-reply-threshold 50"))
	s.redis.name("timeout: 600ms")
	l := s.serve(shopRule)
	looping, other, elsewhere := l.dial(), l.dial(), l.dial()
	other.want(command{"FUNCTION", "LOAD", "#!lua name=lib\nredis.register_function('loop', function() while true do end end)"}, bulk("lib"))
	elsewhere.want(cmd("SELECT 3"), ok)

	for kill, loop := range map[string]command{"SCRIPT KILL": {"EVAL", "while true do end", "0"}, "FUNCTION KILL": cmd("FCALL loop 0")} {
		looping.send(loop)
		eventually(t, "others get BUSY", func() bool { return other.do(cmd("GET a")).startsWith("-BUSY") })
		for _, command := range []command{cmd("DEL shop:1"), cmd("EVAL return 0")} {
			other.wantPrefix(command, "-BUSY")
		}
		elsewhere.wantPrefix(cmd("GET a"), "-BUSY")
		l.dial().wantPrefix(cmd("PING"), "-BUSY")
		time.Sleep(time.Second) // longer than redis.timeout
		elsewhere.want(cmd("%s", kill), ok)
		if got := looping.receive(); !strings.Contains(string(got), "killed by user") {
			t.Errorf("%s: the caller got %q", kill, got)
		}
		other.want(cmd("GET a"), null)
	}
}

func TestLoadsFollowTheNameOfMySQL(t *testing.T) {
	t.Parallel()
	old := newStackOn(t, testserver.NewMySQL(t), shopTable, insertShops(1, 10, 1))
	next := newStackOn(t, testserver.NewMySQL(t, "--server-id=2"), shopTable, insertShops(1, 10, 1)).mayReplicate()
	name := testserver.NewName(t, old.db.Server.Addr)
	old.dsn = old.db.DSNVia(name.Addr)
	l := old.follow(shopRule)
	c := l.dial()
	c.want(cmd("MGET shop:1 shop:2"), array(shop(1), shop(2)))

	old.exec("SET GLOBAL read_only = ON")
	next.exec("UPDATE shop SET name = 'new'")
	wantLeveeError(t, c.do(getShop(3)))
	eventually(t, "the log is reported lost", func() bool { return l.metric("levee_binlog_following") == 0 })
	wantLeveeError(t, c.do(getShop(11)))
	old.redis.wantCached("shop:3", null)
	c.want(getShop(1), shop(1))

	name.MoveTo(next.db.Server.Addr)
	c.wantEventually(getShop(3), shopNamed(3, "new"))
	c.wantEventually(getShop(1), shopNamed(1, "new"))
	next.rename(1, "newer")
	c.wantEventually(getShop(1), shopNamed(1, "newer"))

	// This time the server that is left stays writable.
	old.exec("SET GLOBAL read_only = OFF")
	name.MoveTo(old.db.Server.Addr)
	c.wantEventually(getShop(1), shop(1))
	eventually(t, "no connection is left behind", func() bool {
		next.exec("UPDATE shop SET name = UUID()") // the server notices that a follower has gone
		return next.db.Connections(t) == 0
	})
}
