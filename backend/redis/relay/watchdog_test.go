package relay_test

import (
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"levee/backend/redis/relay"
	"levee/test/fake"
)

func runWatched(t *testing.T, test func(*testing.T, *fake.Redis, *relay.Pool)) {
	t.Helper()
	run(t, func(t *testing.T, redis *fake.Redis, pool *relay.Pool) {
		redis.Reply("EVAL", fake.Integer(1))
		go pool.Watch(t.Context(), relay.WatchOptions{NearClientLimit: func() bool { return false }, Log: slog.New(slog.DiscardHandler)})
		pass(time.Second)
		test(t, redis, pool)
	})
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// shared returns a Link that works, and Redis's ID for it.
func shared(t *testing.T, group *relay.Group) (*relay.Link, int) {
	t.Helper()
	link := group.Shared(0)
	replies, err := link.DoAll(t.Context(), fake.Request("CLIENT ID"))
	if err != nil {
		t.Fatal(err)
	}
	return link, replies[0].Int()
}

func TestSilentLinkIsAvoidedAndThenClosed(t *testing.T) {
	runWatched(t, func(t *testing.T, redis *fake.Redis, pool *relay.Pool) {
		group := pool.Join(relay.Login{})
		link, id := shared(t, group)
		redis.Silence(id)
		done := send(link, "INCR n")

		pass(timeout / 2)
		if next, _ := shared(t, group); next == link || len(done) > 0 {
			t.Error("at half the timeout, the link is in use or closed")
		}
		pass(timeout)
		if len(done) == 0 || !errors.Is(<-done, relay.ErrLost) || !pool.Health().Answers() {
			t.Error("the command is not lost, or Redis is blamed")
		}
	})
}

func TestIdleLinkThatDiesIsReplacedBeforeItIsNeeded(t *testing.T) {
	runWatched(t, func(t *testing.T, redis *fake.Redis, pool *relay.Pool) {
		group := pool.Join(relay.Login{})
		link, id := shared(t, group)
		redis.Silence(id)
		pass(timeout)
		if group.Shared(0) == link {
			t.Error("the link is still in use")
		}
	})
}

func TestLinkThatIsSilentDuringItsLoginTriesAgainAndThenFails(t *testing.T) {
	runWatched(t, func(t *testing.T, redis *fake.Redis, pool *relay.Pool) {
		login := redis.Hold("SELECT")
		done := send(pool.Open(relay.Login{DB: 1}), "INCR n")
		pass(5 * timeout)
		if len(done) == 0 || !errors.Is(<-done, relay.ErrUnreachable) {
			t.Error("the command has not failed unsent")
		}

		done = send(pool.Open(relay.Login{DB: 1}), "INCR n")
		pass(timeout / 2)
		tries := redis.Received("SELECT")
		redis.Silence(tries[len(tries)-1].Conn)
		login.Release()
		pass(timeout)
		if len(done) == 0 || <-done != nil || len(redis.Received("INCR")) != 1 {
			t.Error("the command has not run once, on the next connection")
		}
	})
}

func TestSilentPingIsNotTakenForASilentServer(t *testing.T) {
	runWatched(t, func(t *testing.T, redis *fake.Redis, pool *relay.Pool) {
		before := pool.Health().UntilSlow()
		redis.Silence(redis.Received("PING")[0].Conn)
		pass(2 * timeout)
		if before.Err() != nil {
			t.Error("Redis counted as slow")
		}
	})
}

func TestLinkThatRedisKeepsWaitingStays(t *testing.T) {
	// Each case starts a wait, and returns what ends it.
	for name, begin := range map[string]func(*fake.Redis, *relay.Exchange) (end func()){
		"a stall":       func(r *fake.Redis, _ *relay.Exchange) func() { return r.Hold("").Release },
		"paused writes": func(r *fake.Redis, _ *relay.Exchange) func() { return r.Hold("EVAL").Release },
		"a busy script": func(r *fake.Redis, _ *relay.Exchange) func() {
			r.Reply("PING", "-BUSY \r\n")
			return func() { r.Reply("PING", "") }
		},
		"a command that blocks": func(_ *fake.Redis, x *relay.Exchange) func() {
			x.MayTakeLong = true
			return func() {}
		},
	} {
		runWatched(t, func(t *testing.T, redis *fake.Redis, pool *relay.Pool) {
			link, _ := shared(t, pool.Join(relay.Login{}))
			x, reply := &relay.Exchange{Request: fake.Request("INCR n"), Count: 1}, redis.Hold("INCR")
			end := begin(redis, x)
			time.AfterFunc(time.Minute, end)
			// Redis does not answer everybody in the same instant.
			time.AfterFunc(time.Minute+50*time.Millisecond, reply.Release)
			if err := link.Do(t.Context(), x); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		})
	}
}

func TestSilentServerIsDownOnlyOnceItIsOutOfReach(t *testing.T) {
	runWatched(t, func(t *testing.T, redis *fake.Redis, pool *relay.Pool) {
		health := pool.Health()
		want := func(when string, slow, down bool) {
			t.Helper()
			if isSlow, isDown := health.UntilSlow().Err() != nil, health.UntilDown().Err() != nil; isSlow != slow || isDown != down {
				t.Errorf("%s: slow is %v, and down %v", when, isSlow, isDown)
			}
		}
		stall := redis.Hold("")
		pass(timeout / 4)
		want("at first", false, false)
		pass(time.Minute)
		want("stalled", true, false)
		redis.Kill()
		pass(time.Second)
		want("gone", true, true)
		stall.Release()
		redis.Restart()
		pass(time.Second)
		want("back", false, false)
	})
}
