package e2e

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"levee/test/testserver"
)

// G is a guarded key, which is cold at first. Each of these reads G or leaves it with a value, so a Redis
// that has the rows answers alike once it has been sent the GETs of "?" too.
const trickledCommands = `GET G|GET G|GET G|MGET G K G|GETEX G EX 900|GET K|?EXISTS G|?STRLEN G|?TYPE G|?APPEND G N|?SET G N NX|?GETSET G N|
?COPY G K REPLACE|?EVAL return(redis.call('strlen',KEYS[1])) 1 G|SET G N|?DEL G;SET G N|SET K N|INCR K|DEL K|RPUSH list N|PING|
EVAL return(redis.call('incr',KEYS[1])) 1 K|MULTI;INCR K;GET K;EXEC|MULTI;GET G;INCR K;EXEC|?MULTI;STRLEN G;SET G N;EXEC|MULTI;INCR K;DISCARD|
WATCH K;MULTI;INCR K;EXEC|WATCH K;INCR K;MULTI;INCR K;EXEC|BLPOP list 0.001|SELECT 1;INCR K;SELECT 0|CLIENT SETNAME N|CLIENT GETNAME`

func trickledScript(random *rand.Rand, rows int) (commands []command) {
	templates := strings.Split(strings.ReplaceAll(trickledCommands, "\n", ""), "|")
	for range 150 {
		template := strings.Replace(templates[random.IntN(len(templates))], "?", "GET G;", 1)
		names := strings.NewReplacer(" G", " "+getShop(1 + random.IntN(rows))[1], " K", " k"+"012"[random.IntN(3):][:1], " N;", " 1;", " N ", " 2 ")
		for text := range strings.SplitSeq(template, ";") {
			commands = append(commands, strings.Fields(names.Replace(strings.Replace(text, "GET G", "get G", 1))))
		}
	}
	return commands
}

func TestCommandsThatTrickleInAnswerAsIfSentOneAtATime(t *testing.T) {
	t.Parallel()
	const rows = 40
	for _, rule := range []string{shopRule, shopRule + ", local: {max_bytes: 1MiB}"} {
		s := newShops(t, rows)
		check(t, s.proxy().SetLatency(2*time.Millisecond))
		server := s.redis.server
		path := testserver.NewProxy(t, server.Addr)
		check(t, path.SetLatency(time.Millisecond))
		// On a busy machine, Redis must not pass for silent: a miss would then be served but not filled.
		s.redis.own, s.budgets = `{url: "redis://`+path.Addr+`", timeout: 30s}`, "timeout: 10s"
		levee := s.serve(rule)
		eventually(t, "the first sweep has ended", func() bool { return levee.metric(`levee_sweep_owed{rule="shop"}`) == 0 })
		direct := dial(t, testserver.NewRedis(t).Addr)
		for seed := range uint64(8) {
			random, c := rand.New(rand.NewPCG(seed, 0)), levee.dial()
			c.want(cmd("FLUSHALL"), ok)
			direct.pipeline(cmd("FLUSHALL"), command{"CLIENT", "SETNAME", ""})
			direct.pipeline(forIDs(1, rows, func(id int) command { return command{"SET", getShop(id)[1], shop(id).body()} })...)
			commands := trickledScript(random, rows)
			for _, command := range commands {
				c.send(command)
				time.Sleep(time.Duration(random.IntN(3)) * time.Duration(random.IntN(400)) * time.Microsecond)
			}
			for i, command := range commands {
				if got, want := c.receive(), direct.do(command); got != want {
					t.Fatalf("seed %d: got %q, want %q, for the last of %q", seed, got, want, commands[max(0, i-30):i+1])
				}
			}
		}
		if levee.reads("loaded") < rows {
			t.Error("too few reads were misses")
		}
	}
}

func TestTransactionDuringABusyScriptAnswersAsOnRedisInAnyDatabase(t *testing.T) {
	t.Parallel()
	// "kill" ends the script, from another connection.
	for _, steps := range []string{
		"MULTI|INCR n|kill|INCR n|EXEC|GET n",
		"MULTI|kill|INCR n|EXEC|SELECT 0|GET n",
		"MULTI|INCR n|SCRIPT KILL|INCR n|EXEC|kill|INCR n",
		"MULTI|INCR n|DISCARD|INCR n|kill|INCR n",
		"MULTI|kill|SELECT 1|INCR n|EXEC|GET n",
	} {
		play := func(addr string) (replies []reply) {
			c, looper, admin := dial(t, addr), dial(t, addr), dial(t, addr)
			admin.want(cmd("CONFIG SET busy-reply-threshold 10"), ok)
			c.want(cmd("SELECT 9"), ok)
			looper.send(command{"EVAL", "while true do end", "0"})
			eventually(t, "the script is busy", func() bool { return admin.do(cmd("GET a")).startsWith("-BUSY") })
			for step := range strings.SplitSeq(steps, "|") {
				if step == "kill" {
					admin.want(cmd("SCRIPT KILL"), ok)
					looper.receive()
				} else {
					replies = append(replies, c.do(strings.Fields(step)))
				}
			}
			return replies
		}
		if got, want := array(play(newStack(t).serve().addr)...), array(play(testserver.NewRedis(t).Addr)...); got != want {
			t.Errorf("%s: got %q, want %q", steps, got, want)
		}
	}
}

func TestSlowMissesThatTrickleInGetTheirTimeAndLeaveOthersTheirTurn(t *testing.T) {
	t.Parallel()
	const slowRows = 600
	s := newShops(t, slowRows+1)
	// Six connections take 5 s over them all, and 1.1 s over a portion.
	s.budgets = "timeout: 4s"
	levee := s.serve(fmt.Sprintf(`name: shop, key: "shop:{id}", table: shop, value: {column: name},
      query: "SELECT name FROM shop WHERE id = :id AND SLEEP(IF(id > %d, 0, 0.05)) = 0"`, slowRows))
	shared := levee.dial()
	for id := 1; id <= slowRows; id++ {
		shared.send(getShop(id))
		time.Sleep(50 * time.Microsecond)
	}
	levee.dial().want(getShop(slowRows+1), bulk(shopName(slowRows+1)))
	for id := 1; id <= slowRows && !t.Failed(); id++ {
		shared.wantNext(bulk(shopName(id)))
	}
}

func TestOverlappingCommandsReachANodeInOrder(t *testing.T) {
	t.Parallel()
	cluster := clusterTopology(t, 0)
	reader, writer := cluster.proxy.ready().dial(), cluster.proxy.dial()
	const reads = 3000
	writer.want(cmd("SET n 0"), ok)
	go func() {
		for range reads {
			writer.send(cmd("INCR n"))
			reader.send(cmd("GET n"))
		}
	}()
	for last, i := 0, 0; i < reads; i++ {
		n, err := strconv.Atoi(reader.receive().body())
		if err != nil || n < last {
			t.Fatalf("read %d (%v) after %d", n, err, last)
		}
		last = n
	}
}
