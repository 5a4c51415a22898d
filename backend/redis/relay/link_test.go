package relay_test

import (
	"errors"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"levee/backend/redis/relay"
	"levee/test/fake"
)

func run(t *testing.T, test func(*testing.T, *fake.Redis, *relay.Pool)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		redis := fake.NewRedis(fake.NewStore())
		defer redis.Close()
		pool := relay.NewPool(redis.Dial, relay.Credentials{AsConnected: true})
		defer pool.Close()
		test(t, redis, pool)
	})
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

func TestSilenceIsFirstSlowAndThenDown(t *testing.T) {
	health := relay.NewHealth(t.Context(), 3*time.Second)
	var slowAt, downAt int
	for second := 1; downAt == 0; second++ {
		slow, wentDown := health.Tick(time.Second)
		if slow && slowAt == 0 {
			slowAt = second
		}
		if wentDown {
			downAt = second
		}
	}
	if slowAt != 3 || downAt != 5 || health.UntilDown().Err() == nil {
		t.Errorf("slow at tick %d, and down at %d", slowAt, downAt)
	}
	health.Heard()
	if health.UntilSlow().Err() != nil || health.UntilDown().Err() != nil {
		t.Error("an answer did not end the silence")
	}
}
