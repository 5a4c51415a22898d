package e2e

import (
	"regexp"
	"sync"
	"testing"
)

const redisPassword = "redis-s3cret"

// A handshake is what a driver sends on connect, as its source has it. Each
// round is one pipeline, whose replies the driver awaits.
type handshake struct {
	driver string
	rounds [][]command
}

// stackExchangeHandshake follows ServerEndPoint.cs, with every optional probe.
func stackExchangeHandshake(protocol string) handshake {
	round := []command{{"AUTH", redisPassword}, {"HELLO", protocol}, cmd("CLIENT SETNAME host(SE.Redis)")}
	round = append(round, setInfo("SE.Redis", "2.8.0")...)
	round = append(round, cmd("CLIENT ID"))
	if protocol == "3" {
		round = append(round, cmd("CLIENT MAINT_NOTIFICATIONS ON"))
	}
	round = append(round,
		cmd("CONFIG GET timeout"), cmd("CONFIG GET replica-read-only"), cmd("CONFIG GET databases"),
		cmd("SENTINEL MASTERS"), cmd("INFO replication"), cmd("INFO server"), cmd("CLUSTER NODES"),
		cmd("GET __Booksleeve_TieBreak"), command{"ECHO", "\x00\xfe\r\n a binary ID"})
	return handshake{"StackExchange.Redis in RESP" + protocol, [][]command{round}}
}

// stackExchangeSubscriber is the second connection that the driver opens in RESP2.
func stackExchangeSubscriber() handshake {
	round := []command{{"AUTH", redisPassword}, cmd("CLIENT SETNAME host(SE.Redis)")}
	round = append(round, setInfo("SE.Redis", "2.8.0")...)
	round = append(round, cmd("CLIENT ID"), cmd("ECHO id"), cmd("SUBSCRIBE __Booksleeve_MasterChanged"))
	return handshake{"StackExchange.Redis subscriber", [][]command{round}}
}

func setInfo(library, version string) []command {
	return []command{{"CLIENT", "SETINFO", "lib-name", library}, {"CLIENT", "SETINFO", "lib-ver", version}}
}

// play returns the handshake's exchanges, without the numbers that differ
// between two connections to one Redis.
func (h handshake) play(c *client) []exchange {
	var all []exchange
	for _, round := range h.rounds {
		for i, got := range c.pipeline(round...) {
			all = append(all, exchange{round[i], withoutIDsAndClocks(round[i], got)})
		}
	}
	return all
}

func withoutIDsAndClocks(sent command, got reply) reply {
	var varying string
	switch {
	case sent[0] == "HELLO":
		varying = `(\r\nid\r\n:)\d+`
	case sent[0] == "CLIENT" && sent[1] == "ID":
		varying = `^(:)\d+`
	case sent[0] == "INFO":
		varying = `(?m)^([$=]|server_time_usec:|uptime_in_seconds:|lru_clock:)\d+`
	default:
		return got
	}
	return reply(regexp.MustCompile(varying).ReplaceAllString(string(got), "${1}N"))
}

func (h handshake) wantRedisReplies(t *testing.T, s *stack, c *client) {
	t.Helper()
	want := h.play(dial(t, s.redis.server.Addr))
	for i, got := range h.play(c) {
		if got.reply != want[i].reply {
			t.Errorf("%q:\n got %q\nwant %q", got.command, got.reply, want[i].reply)
		}
	}
}

func newShopsWithPassword(t *testing.T, n int) *stack {
	t.Helper()
	s := newShops(t, n)
	s.redis.requirePassword(redisPassword)
	return s
}

func TestHandshakesGetRedissRepliesAndThenReadThrough(t *testing.T) {
	t.Parallel()
	handshakes := []handshake{stackExchangeHandshake("2"), stackExchangeHandshake("3")}
	s := newShopsWithPassword(t, len(handshakes))
	levee := s.serve(shopRule)
	for i, h := range handshakes {
		t.Run(h.driver, func(t *testing.T) {
			c := dial(t, levee.addr)
			h.wantRedisReplies(t, s, c)
			c.want(getShop(i+1), shop(i+1))

			// The protocol and the name are those that Redis would have kept.
			redis := dial(t, s.redis.server.Addr)
			h.play(redis)
			c.want(getShop(999), redis.do(cmd("GET missing")))
			c.want(cmd("CLIENT GETNAME"), redis.do(cmd("CLIENT GETNAME")))
		})
	}
}

func TestStackExchangeSubscriberHearsItsChannel(t *testing.T) {
	t.Parallel()
	s := newShopsWithPassword(t, 1)
	c := s.serve(shopRule).dial()
	stackExchangeSubscriber().wantRedisReplies(t, s, c)
	s.redis.do(cmd("PUBLISH __Booksleeve_MasterChanged *"))
	c.wantNext(array(bulk("message"), bulk("__Booksleeve_MasterChanged"), bulk("*")))
}

// upstreamFor connects a crowd at once, each with a handshake and a guarded
// miss, and returns how many connections Levee then holds to Redis, those for
// its own work included.
func upstreamFor(t *testing.T, crowd int, handshakes ...handshake) int {
	t.Helper()
	s := newShopsWithPassword(t, crowd)
	// Shared connections grow with the cores, so the count must not depend on the machine.
	levee := launch(t, s.config(shopRule), "GOMAXPROCS=2").ready()
	var clients sync.WaitGroup
	for id := 1; id <= crowd; id++ {
		c := levee.dial()
		clients.Go(func() {
			handshakes[id%len(handshakes)].play(c)
			c.want(getShop(id), shop(id))
		})
	}
	clients.Wait()
	upstream := s.redis.connections()
	t.Logf("%d clients, %d connections to Redis", crowd, upstream)
	return upstream
}

// handful is the sum of bounds that do not grow with the clients: four for logins,
// a shared and a spare connection for each protocol, and eight for Levee's own work.
const handful = 4 + 2*2 + 8

// The driver sends CLIENT ID, and an ID must name one client alone.
func TestStackExchangeClientsHoldAConnectionEach(t *testing.T) {
	t.Parallel()
	const crowd = 200
	got := upstreamFor(t, crowd, stackExchangeHandshake("2"), stackExchangeHandshake("3"))
	if got < crowd || got > crowd+handful {
		t.Errorf("Levee holds %d connections to Redis, want %d and at most %d more", got, crowd, handful)
	}
}
