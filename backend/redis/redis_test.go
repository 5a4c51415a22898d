package redis_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"levee/backend"
	"levee/backend/redis"
	"levee/backend/redis/relay"
	"levee/test/bubble"
	"levee/test/fake"
	"levee/wire"
)

func run(t *testing.T, test func(*testing.T, *fake.Redis, *redis.Server)) {
	t.Helper()
	bubble.Test(t, func(t *testing.T) {
		scripted := fake.NewRedis(fake.NewStore())
		defer scripted.Close()
		server := redis.Attach(scripted.DialAddr, "redis:6379", relay.Credentials{AsConnected: true}, 3*time.Second)
		defer server.Close()
		test(t, scripted, server)
	})
}

func TestOnlyCallsThatDidNotRunAreSentAgainWithTheSource(t *testing.T) {
	run(t, func(t *testing.T, scripted *fake.Redis, server *redis.Server) {
		scripted.Script("EVALSHA", func(_ *fake.RedisConn, args []string) string {
			return map[string]string{"ran": fake.Integer(1), "forgotten": "-NOSCRIPT no\r\n", "failed": "-OOM full script: abc, on @user_script:1.\r\n"}[args[3]]
		})
		scripted.Reply("EVAL", fake.Integer(2))
		calls := []*redis.Call{{Keys: []string{"ran"}}, {Keys: []string{"forgotten"}}, {Keys: []string{"failed"}}}
		server.Eval(t.Context(), 0, wire.Script{Source: "source", SHA: "sha"}, calls...)
		if calls[0].Reply.Int() != 1 || calls[1].Reply.Int() != 2 || calls[1].Err != nil || !errors.Is(calls[2].Err, redis.Refusal("OOM full")) {
			t.Errorf("got %+v, %+v and %+v", calls[0], calls[1], calls[2])
		}
		if again := scripted.Received("EVAL "); len(again) != 1 {
			t.Errorf("sent again: %v", again)
		}
	})
}

func TestOverdueScriptHoldsUpNeitherClientsNorLaterScripts(t *testing.T) {
	run(t, func(t *testing.T, scripted *fake.Redis, server *redis.Server) {
		scripted.Reply("EVALSHA", fake.Integer(1))
		scripted.Hold("EVALSHA stuck")
		eval := func(sha string) error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			call := &redis.Call{}
			server.Eval(ctx, 0, wire.Script{SHA: sha}, call)
			return call.Err
		}
		if err := eval("stuck"); !errors.Is(err, relay.ErrLost) {
			t.Errorf("the stuck script: %v", err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if _, err := server.Ask(ctx, 0, "PING"); err != nil || eval("next") != nil {
			t.Errorf("the commands behind it failed: %v", err)
		}
	})
}

func TestServerIsIdentifiedByHELLOOrINFO(t *testing.T) {
	run(t, func(t *testing.T, scripted *fake.Redis, server *redis.Server) {
		want := func(want redis.ServerInfo) {
			t.Helper()
			if got, err := server.Identify(t.Context()); got != want || err != nil {
				t.Errorf("got %+v and %v, want %+v", got, err, want)
			}
		}
		want(redis.ServerInfo{Make: "Redis", Version: "7.0.0", Mode: "standalone", Primary: true})
		scripted.Disable("HELLO")
		if _, err := server.Identify(t.Context()); !redis.IsRefusal(err) {
			t.Errorf("with neither: %v", err)
		}
		scripted.Reply("INFO", fake.Bulk("# Server\r\nredis_version:7.2.4\r\nserver_name:valkey\r\nvalkey_version:9.1.0\r\nserver_mode:cluster\r\nrole:slave\r\n"))
		want(redis.ServerInfo{Make: "Valkey", Version: "9.1.0", Mode: "cluster"})
	})
}

func TestScanVisitsEveryPage(t *testing.T) {
	run(t, func(t *testing.T, scripted *fake.Redis, server *redis.Server) {
		scripted.Script("SCAN", func(_ *fake.RedisConn, args []string) string {
			return fake.Array(fake.Bulk(map[string]string{"0": "7", "7": "0"}[args[1]]), fake.Array(fake.Bulk(args[3]+args[1])))
		})
		var keys []string
		err := server.Scan(t.Context(), 0, redis.Glob("a[*"), func(page []string, _ time.Duration) error {
			keys = append(keys, page...)
			return nil
		})
		if err != nil || !slices.Equal(keys, []string{`a\[\**0`, `a\[\**7`}) {
			t.Errorf("got %q and %v", keys, err)
		}
	})
}

func TestRedisThatComesBackUnfitIsNotUsedUntilItIsFit(t *testing.T) {
	run(t, func(t *testing.T, scripted *fake.Redis, server *redis.Server) {
		var unfit atomic.Bool
		var log strings.Builder
		monitor, err := server.Watch(redis.MonitorOptions{
			Log: slog.New(slog.NewTextHandler(&log, nil)),
			Preflight: func(context.Context) error {
				if unfit.Load() {
					return fmt.Errorf("too old: %w", backend.ErrUnfit)
				}
				return nil
			},
		})
		if err != nil {
			t.Fatal(err)
		}
		after := func(change func(), want error) {
			t.Helper()
			change()
			time.Sleep(10*time.Second + time.Millisecond) // between two of its looks
			if _, err := monitor.Handshake(); !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
		}
		after(scripted.Kill, nil)
		unfit.Store(true)
		after(scripted.Restart, redis.ErrUnfit)
		after(func() { unfit.Store(false) }, nil)
		monitor.Close()
		for _, line := range []string{"lost Redis", "Redis is down", "too old", "Redis answers"} {
			if n := strings.Count(log.String(), line); n != 1 {
				t.Errorf("%q is logged %d times", line, n)
			}
		}
	})
}

func TestRestartRightAfterAGreetingIsNoticed(t *testing.T) {
	run(t, func(t *testing.T, scripted *fake.Redis, server *redis.Server) {
		var preflights atomic.Int64
		monitor, err := server.Watch(redis.MonitorOptions{
			Log: slog.New(slog.DiscardHandler),
			Preflight: func(context.Context) error {
				switch preflights.Add(1) {
				case 1:
					return nil
				case 2:
					scripted.Kill()
					scripted.Restart()
					return nil
				}
				return backend.ErrUnfit
			},
		})
		if err != nil {
			t.Fatal(err)
		}
		defer monitor.Close()
		time.Sleep(10 * time.Second)
		if _, err := monitor.Handshake(); !errors.Is(err, redis.ErrUnfit) {
			t.Errorf("got %v, want %v", err, redis.ErrUnfit)
		}
	})
}
