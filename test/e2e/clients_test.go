//go:build clients

package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
)

// The tests in this file run real clients, which make test-clients installs.
// It selects them by the prefix TestRealClient.
// Every client starts from the same scene: Redis has a password, shops 1 to 10
// are in MySQL, and Redis holds only the value "outdated" for shop 2.
type scene struct {
	*stack
	levee *instance
}

func newScene(t *testing.T) scene {
	t.Helper()
	s := newShopsWithPassword(t, 10)
	s.redis.configure(cmd("SET shop:2 outdated"))
	return scene{s, s.serve(shopRule)}
}

func (s scene) url() string { return "redis://default:" + redisPassword + "@" + s.levee.addr }

// wantFinished checks what a script leaves behind. Its last step stores its
// CLIENT INFO, which shows that it ran to the end, and in which protocol.
func (s scene) wantFinished(protocol int) {
	s.t.Helper()
	s.redis.wantCached(shopKey(1), shop(1))
	s.redis.wantCached(shopKey(999), null)
	if info := s.redis.do(cmd("GET finished")); !strings.Contains(string(info), fmt.Sprintf(" resp=%d", protocol)) {
		s.t.Errorf("the client finished as %q, want RESP%d", info, protocol)
	}
}

// inBothProtocols runs a client with its default settings, for which ask is 0,
// and again asking for the other protocol.
func inBothProtocols(t *testing.T, byDefault int, script func(t *testing.T, s scene, ask int)) {
	t.Helper()
	other := map[int]int{2: 3, 3: 2}[byDefault]
	for ask, protocol := range map[int]int{0: byDefault, other: other} {
		t.Run(fmt.Sprintf("RESP%d", protocol), func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			script(t, s, ask)
			s.wantFinished(protocol)
		})
	}
}

func TestRealClientScriptsReadThrough(t *testing.T) {
	t.Parallel()
	for _, client := range []struct {
		name, interpreter, script string
		byDefault                 int
	}{
		{"redis-cli", "bash", "redis-cli.sh", 2},
		{"redis-py", "python3", "redis-py.py", 2},
		{"ioredis", "node", "ioredis.js", 3},
		{"node-redis", "node", "node-redis.js", 3},
	} {
		t.Run(client.name, func(t *testing.T) {
			t.Parallel()
			inBothProtocols(t, client.byDefault, func(t *testing.T, s scene, ask int) {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				script := exec.CommandContext(ctx, client.interpreter, "clients/"+client.script)
				script.WaitDelay = time.Second
				script.Env = append(os.Environ(), "LEVEE_URL="+s.url(), "RESP=")
				if ask != 0 {
					script.Env = append(script.Env, fmt.Sprintf("RESP=%d", ask))
				}
				out, err := script.CombinedOutput()
				if err != nil {
					t.Fatalf("%s: %v (make test-clients installs the clients)\n%s", script, err, out)
				}
				t.Logf("%s", out)
			})
		})
	}
}

// returns makes a check on a call's two results: returns(t, "miss", want)(call()).
func returns[T comparable](t *testing.T, step string, want T) func(T, error) {
	return func(got T, err error) {
		t.Helper()
		if err != nil || got != want {
			t.Errorf("%s: got %v, %v, want %v", step, got, err, want)
		}
	}
}

func TestRealClientGoRedisReadsThrough(t *testing.T) {
	t.Parallel()
	t.Log("go-redis", redis.Version())
	inBothProtocols(t, 3, func(t *testing.T, s scene, ask int) {
		ctx := t.Context()
		c := redis.NewClient(&redis.Options{Addr: s.levee.addr, Password: redisPassword, Protocol: ask})
		defer c.Close()

		sql := s.meter()
		returns(t, "miss", shop(1).body())(c.Get(ctx, "shop:1").Result())
		returns(t, "hit", shop(1).body())(c.Get(ctx, "shop:1").Result())
		sql.wantLoads(1)
		if err := c.Get(ctx, "shop:999").Err(); err != redis.Nil { //nolint:errorlint // as applications compare it
			t.Errorf("absent: got %v, want redis.Nil", err)
		}
		returns(t, "before DEL", "outdated")(c.Get(ctx, "shop:2").Result())
		returns(t, "DEL", int64(1))(c.Del(ctx, "shop:2").Result())
		returns(t, "after DEL", shop(2).body())(c.Get(ctx, "shop:2").Result())

		for id, batch := range map[int]redis.Pipeliner{3: c.Pipeline(), 4: c.TxPipeline()} {
			row, count := batch.Get(ctx, shopKey(id)), batch.Incr(ctx, fmt.Sprint("count:", id))
			_, err := batch.Exec(ctx)
			check(t, err)
			returns(t, "miss in a batch", shop(id).body())(row.Result())
			returns(t, "write in a batch", int64(1))(count.Result())
		}

		news := c.Subscribe(ctx, "news")
		defer news.Close()
		_, err := news.ReceiveTimeout(ctx, patience)
		check(t, err)
		returns(t, "PUBLISH", int64(1))(c.Publish(ctx, "news", "hello").Result())
		message, err := news.ReceiveMessage(ctx)
		check(t, err)
		returns(t, "message", "hello")(message.Payload, nil)

		useFilters(t, c)
		check(t, c.Set(ctx, "finished", c.Do(ctx, "CLIENT", "INFO").Val(), 0).Err())
	})
}

func useFilters(t *testing.T, c *redis.Client) {
	t.Helper()
	ctx := t.Context()
	text := func(answers []bool, err error) (string, error) { return fmt.Sprint(answers), err }
	returns(t, "RESERVE", "OK")(c.BFReserveExpansion(ctx, "f", 0.01, 1000, 4).Result())
	returns(t, "ADD", true)(c.BFAdd(ctx, "f", "a").Result())
	returns(t, "MADD", "[false true]")(text(c.BFMAdd(ctx, "f", "a", "b").Result()))
	returns(t, "INSERT", "[true]")(text(c.BFInsert(ctx, "f", &redis.BFInsertOptions{NoCreate: true}, "c").Result()))
	returns(t, "EXISTS", true)(c.BFExists(ctx, "f", "c").Result())
	returns(t, "CARD", int64(3))(c.BFCard(ctx, "f").Result())
	returns(t, "INFO", redis.BFInfo{Capacity: 1000, Size: 1540, Filters: 1, ItemsInserted: 3, ExpansionRate: 4})(c.BFInfo(ctx, "f").Result())
	returns(t, "INFO ITEMS", redis.BFInfo{ItemsInserted: 3})(c.BFInfoItems(ctx, "f").Result())
	for part := c.BFScanDump(ctx, "f", 0).Val(); part.Iter != 0; part = c.BFScanDump(ctx, "f", part.Iter).Val() {
		returns(t, "LOADCHUNK", "OK")(c.BFLoadChunk(ctx, "copy", part.Iter, part.Data).Result())
	}
	returns(t, "MEXISTS", "[true false]")(text(c.BFMExists(ctx, "copy", "b", "z").Result()))
}

func (s scene) rueidis(ask int) rueidis.Client {
	s.t.Helper()
	c, err := rueidis.NewClient(rueidis.ClientOption{
		InitAddress: []string{s.levee.addr}, Password: redisPassword,
		AlwaysRESP2: ask == 2, DisableCache: ask == 2, // its cache needs RESP3
	})
	check(s.t, err)
	s.t.Cleanup(c.Close)
	return c
}

func TestRealClientRueidisReadsThrough(t *testing.T) {
	t.Parallel()
	t.Log("rueidis", rueidis.LibVer)
	inBothProtocols(t, 3, func(t *testing.T, s scene, ask int) {
		ctx, c := t.Context(), s.rueidis(ask)
		get := func(id int) rueidis.Completed { return c.B().Get().Key(shopKey(id)).Build() }
		incr := func() rueidis.Completed { return c.B().Incr().Key("count").Build() }

		returns(t, "miss", shop(1).body())(c.Do(ctx, get(1)).ToString())
		returns(t, "hit", shop(1).body())(c.Do(ctx, get(1)).ToString())
		if err := c.Do(ctx, get(999)).Error(); !rueidis.IsRedisNil(err) {
			t.Errorf("absent: got %v, want nil", err)
		}
		returns(t, "before DEL", "outdated")(c.Do(ctx, get(2)).ToString())
		returns(t, "DEL", int64(1))(c.Do(ctx, c.B().Del().Key("shop:2").Build()).AsInt64())
		returns(t, "after DEL", shop(2).body())(c.Do(ctx, get(2)).ToString())

		pipeline := c.DoMulti(ctx, get(3), incr())
		returns(t, "miss in a pipeline", shop(3).body())(pipeline[0].ToString())
		returns(t, "write in a pipeline", int64(1))(pipeline[1].AsInt64())

		transaction, err := c.DoMulti(ctx, c.B().Multi().Build(), get(4), incr(), c.B().Exec().Build())[3].ToArray()
		check(t, err)
		returns(t, "miss in a transaction", shop(4).body())(transaction[0].ToString())
		returns(t, "write in a transaction", int64(2))(transaction[1].AsInt64())

		subscriber, release := c.Dedicate()
		defer release()
		heard := make(chan string, 1)
		subscriber.SetPubSubHooks(rueidis.PubSubHooks{OnMessage: func(m rueidis.PubSubMessage) { heard <- m.Message }})
		check(t, subscriber.Do(ctx, c.B().Subscribe().Channel("news").Build()).Error())
		returns(t, "PUBLISH", int64(1))(c.Do(ctx, c.B().Publish().Channel("news").Message("hello").Build()).AsInt64())
		eventually(t, "the message arrives", func() bool { return len(heard) == 1 })
		returns(t, "message", "hello")(<-heard, nil)

		info, err := c.Do(ctx, c.B().ClientInfo().Build()).ToString()
		check(t, err)
		check(t, c.Do(ctx, c.B().Set().Key("finished").Value(info).Build()).Error())
	})
}

func TestRealClientRueidisCacheFollowsTheRow(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	c, writer := s.rueidis(0), s.levee.dial()
	writer.want(command{"AUTH", redisPassword}, ok)

	// The client keeps a reply for an hour, so only an invalidation can change it.
	read := func(id int) (got reply, local bool) {
		result := c.DoCache(t.Context(), c.B().Get().Key(shopKey(id)).Cache(), time.Hour)
		value, err := result.ToString()
		if rueidis.IsRedisNil(err) {
			return null, result.IsCacheHit()
		}
		check(t, err)
		return bulk(value), result.IsCacheHit()
	}
	wantRead := func(id int, want reply) {
		t.Helper()
		if got, _ := read(id); got != want {
			t.Fatalf("shop %d: got %q, want %q", id, got, want)
		}
	}
	wantKept := func(id int, want reply) {
		t.Helper()
		eventually(t, fmt.Sprintf("the client's own cache holds %q", want), func() bool {
			got, local := read(id)
			return local && got == want
		})
	}

	wantRead(1, shop(1))
	wantKept(1, shop(1))
	s.exec("UPDATE shop SET name = 'Renamed' WHERE id = 1")
	writer.number(cmd("DEL shop:1"))
	wantKept(1, shopNamed(1, "Renamed"))

	// The DEL of a key that Redis does not hold makes Redis invalidate nothing.
	wantRead(11, null)
	wantRead(11, null)
	s.exec(insertShops(11, 11, 1))
	writer.number(cmd("DEL shop:11"))
	wantKept(11, shop(11))

	wantRead(12, null)
	s.exec(insertShops(12, 12, 1))
	wantKept(12, shop(12)) // with no DEL at all
}
