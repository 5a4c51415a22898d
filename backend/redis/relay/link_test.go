package relay_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"levee/backend/redis/relay"
	"levee/test/bubble"
	"levee/test/fake"
	"levee/test/testserver"
	"levee/wire"
)

const timeout = 3 * time.Second

// A loopbackConn seems to lead to this machine.
type loopbackConn struct{ net.Conn }

func (loopbackConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }

// run runs a test under each write policy: that for a Redis on this machine, and the other.
func run(t *testing.T, test func(*testing.T, *fake.Redis, *relay.Pool)) {
	t.Helper()
	for _, place := range []string{"near", "far"} {
		t.Run(place, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				redis := fake.NewRedis(fake.NewStore())
				defer redis.Close()
				pool := relay.NewPool(func(ctx context.Context) (net.Conn, error) {
					conn, err := redis.Dial(ctx)
					if err == nil && place == "near" {
						conn = loopbackConn{conn}
					}
					return conn, err
				}, asConnected, timeout)
				defer pool.Close()
				test(t, redis, pool)
			})
		})
	}
}

// send returns a channel for the result of a command.
func send(link *relay.Link, command string) <-chan error {
	done := make(chan error, 1)
	link.Send(&relay.Exchange{Request: fake.Request(command), Count: 1, Done: func(err error) { done <- err }})
	synctest.Wait()
	return done
}

func TestOnlyANearRedisHasWritesHeldBackUntilItAnswers(t *testing.T) {
	run(t, func(t *testing.T, redis *fake.Redis, pool *relay.Pool) {
		link, hold := pool.Open(relay.Login{}), redis.Hold("ECHO first")
		first, second := send(link, "ECHO first"), send(link, "ECHO second")
		if heldBack := len(redis.Received("ECHO second")) == 0; heldBack != strings.HasSuffix(t.Name(), "/near") {
			t.Errorf("held back: %v", heldBack)
		}
		hold.Release()
		if err := errors.Join(<-first, <-second); err != nil {
			t.Error(err)
		}
	})
}

// A farConn is a real socket that seems to lead to another machine.
type farConn struct{ *net.TCPConn }

func (farConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)} }

func TestSharedLinkToAFarRedisMixesUpNoReply(t *testing.T) {
	server := testserver.NewRedis(t)
	proxy := testserver.NewProxy(t, server.Addr)
	if err := proxy.SetLatency(time.Millisecond); err != nil {
		t.Fatal(err)
	}
	pool := relay.NewPool(func(ctx context.Context) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", proxy.Addr)
		if err != nil {
			return nil, err
		}
		return farConn{conn.(*net.TCPConn)}, nil
	}, asConnected, time.Minute)
	defer pool.Close()

	link := pool.Open(relay.Login{})
	var clients sync.WaitGroup
	for client := range 20 {
		clients.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(client)))
			for n := 1; n <= 30; n++ {
				text := fmt.Sprint(client, strings.Repeat("x", 1<<random.IntN(21)))
				replies, err := link.DoAll(t.Context(), wire.AppendCommand(nil, "ECHO", text), fake.Request(fmt.Sprint("INCR n", client)))
				if err != nil || string(replies[0].Text()) != text || replies[1].Int() != n {
					t.Errorf("client %d, round %d: got %.50q and %v", client, n, replies, err)
					return
				}
			}
		})
	}
	clients.Wait()
}

func TestEachExchangeOnASharedLinkGetsItsOwnReplies(t *testing.T) {
	run(t, func(t *testing.T, redis *fake.Redis, pool *relay.Pool) {
		// A push that somebody has redirected here shifts no reply.
		redis.Script("ECHO", func(_ *fake.RedisConn, args []string) string { return ">1\r\n+push\r\n" + fake.Bulk(args[1]) })
		link := pool.Shared(relay.Login{RESP3: true}, 0)
		var clients sync.WaitGroup
		for n := range 50 {
			clients.Go(func() {
				text := strconv.Itoa(n)
				replies, err := link.DoAll(t.Context(), fake.Request("ECHO "+text), fake.Request("PING"))
				if err != nil || string(replies[0].Text()) != text || !replies[1].HasPrefix("+PONG") {
					t.Errorf("client %d: got %q and %v", n, replies, err)
				}
			})
		}
		clients.Wait()
	})
}

func TestFailureSaysWhetherACommandMayHaveRun(t *testing.T) {
	run(t, func(t *testing.T, redis *fake.Redis, pool *relay.Pool) {
		link := pool.Open(relay.Login{})
		redis.Hold("INCR")
		time.AfterFunc(time.Second, redis.Kill)
		for _, want := range []error{relay.ErrLost, relay.ErrUnreachable} {
			if _, err := link.DoAll(t.Context(), fake.Request("INCR n")); !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
		}
		if n := len(redis.Received("INCR")); n != 1 {
			t.Errorf("INCR was sent %d times", n)
		}
	})
}

func TestNoCommandRunsAfterARefusedStepOfTheLogin(t *testing.T) {
	for step, login := range map[string]relay.Login{
		"AUTH": {Credentials: relay.Credentials{User: "app", Password: "pw"}}, "SELECT": {DB: 1}, "HELLO": {RESP3: true},
	} {
		run(t, func(t *testing.T, redis *fake.Redis, pool *relay.Pool) {
			redis.Disable(step)
			_, err := pool.Open(login).DoAll(t.Context(), fake.Request("INCR n"))
			if !errors.Is(err, relay.ErrRefused) || len(redis.Received("INCR")) > 0 {
				t.Errorf("without %s: got %v", step, err)
			}
		})
	}
}

func TestTryLeavesNoLoginForTheNext(t *testing.T) {
	for _, disabled := range [][]string{nil, {"RESET"}} {
		run(t, func(t *testing.T, redis *fake.Redis, pool *relay.Pool) {
			redis.SetUser("default", fake.RedisUser{Password: "secret"})
			redis.Disable(disabled...)
			for _, step := range []struct{ command, want string }{{"AUTH secret", "+OK"}, {"PING", "-NOAUTH"}} {
				replies, err := pool.Try(t.Context(), relay.Login{}, fake.Request(step.command))
				if err != nil || !replies[0].HasPrefix(step.want) {
					t.Errorf("without %q, %s: got %q and %v", disabled, step.command, replies, err)
				}
			}
		})
	}
}

func TestPanicOverAReplyCostsItsLinkOnly(t *testing.T) {
	run(t, func(t *testing.T, _ *fake.Redis, pool *relay.Pool) {
		link := pool.Shared(relay.Login{}, 0)
		link.Send(&relay.Exchange{Request: fake.Request("PING"), Count: 1, Done: func(error) { panic("odd") }})
		<-link.Context().Done()
		if err := <-send(pool.Shared(relay.Login{}, 0), "PING"); err != nil {
			t.Error(err)
		}
	})
}

func asConnected() relay.Credentials { return relay.Credentials{AsConnected: true} }
