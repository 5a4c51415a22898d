package e2e

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"levee/backend/redis/slot"
	"levee/test/testserver"
)

// These tests run on a standalone Redis by themselves. newTopology tells by the
// test's name when it is to start another kind.
func TestReadThroughOnEveryTopology(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"sentinel", "cluster"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			for _, test := range []func(*testing.T){
				TestMissIsLoadedOnceAndCachedAsAPlainString, TestMGETLoadsItsMissesTogether, TestKeyOfAnotherTypeIsLeftAlone,
				TestGETEXAppliesItsExpiryAfterAFill, TestPipelineAnswersAsItsCommandsWouldOneAtATime,
				TestStampedeOnThreeInstancesCostsOneLoad, TestOvertakenLoadNeverBringsTheOldRowBack, TestFillAfterDeleteIsRefused,
				TestDeleteBeforeCommitLeavesNoOldRow, TestDeleteBeforeUpdateHealsWithinThreeSeconds, TestAbsenceIsCachedUntilItsKeyIsWritten,
				TestUnannouncedRowIsNeverAbsent, TestAnyTextCanBeAnID, TestReadThroughDoesNotAbortAWatch, TestKeysWithHashTagsReadThrough,
				TestStaleValueIsServedWhileOneRefreshRuns, TestHotKeyHardlyTouchesRedis, TestOverfilledFilterKeepsEveryItemAndItsErrorRate,
				TestAnnouncedRowIsFoundOnEveryInstanceEvenIfTheFilterIsLost, TestEveryChangeReachesEveryRuleOnItsTable,
				TestCascadesAndJoinedTablesInvalidate, TestConcurrentThroughWritersLeaveCacheAndTableEqual,
			} {
				t.Run(strings.TrimPrefix(runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name(), "levee/e2e.Test"), test)
			}
		})
	}
}

func TestKeysWithHashTagsReadThrough(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	c := s.serve(`name: shop, key: "{{shops}}:{id}", table: shop, columns: [id, name]`).dial()
	c.do(cmd("HELLO 3"))
	got := c.pipeline(cmd("MULTI"), cmd("GET {shops}:1"), cmd("MGET {shops}:2 {shops}:99"), cmd("EXEC"))
	if want := array(shop(1), array(shop(2), null3)); got[3] != want {
		t.Errorf("got %q", got)
	}
	s.redis.wantCached("{shops}:2", shop(2))
}

func newClusterStack(t *testing.T) *stack {
	t.Helper()
	s := newShops(t, 100)
	s.redis = clusterTopology(t, 0)
	return s
}

func TestClusterLooksLikeOneServer(t *testing.T) {
	t.Parallel()
	s := newClusterStack(t)
	levee := s.serve()
	c, crossSlot := levee.dial(), failure("CROSSSLOT Keys in request don't hash to the same slot")
	sha := c.do(cmd("SCRIPT LOAD return(redis.call('get',KEYS[1]))")).body()
	script := []exchange{
		{cmd("MSET a 1 b 2 c 3"), ok}, {cmd("MGET c x a"), array(bulk("3"), null, bulk("1"))}, {cmd("EXISTS a b x a"), integer(3)},
		{cmd("TOUCH a b"), integer(2)}, {cmd("DBSIZE"), integer(3)}, {cmd("RENAME a b"), crossSlot},
		{cmd("EVALSHA %s 1 a", sha), bulk("1")}, {cmd("EVALSHA %s 1 b", sha), bulk("2")},
		{cmd("WATCH a"), ok}, {cmd("GET b"), bulk("2")}, {cmd("MULTI"), ok}, {cmd("INCR a"), queued}, {cmd("EXEC"), array(integer(2))},
		{cmd("WATCH b"), ok}, {cmd("INCR b"), integer(3)}, {cmd("MULTI"), ok}, {cmd("INCR b"), queued}, {cmd("EXEC"), "*-1\r\n"},
		{cmd("MULTI"), ok}, {cmd("INCR a"), queued}, {cmd("INCR b"), crossSlot},
		{cmd("EXEC"), failure("EXECABORT Transaction discarded because of previous errors.")},
		{cmd("MULTI"), ok}, {cmd("INCR a"), queued}, {cmd("DISCARD"), ok}, {cmd("GET a"), bulk("2")},
		{command{"EVAL", "redis.call('incr', KEYS[1]) return redis.error_reply('ASK 3300 127.0.0.1:1')", "1", "b"}, failure("ASK 3300 127.0.0.1:1")},
		{cmd("GET b"), bulk("4")},
		{cmd("ACL SETUSER narrow on >pw +@all ~a"), ok}, {cmd("WATCH b"), ok}, {cmd("AUTH narrow pw"), ok},
		{cmd("MULTI"), ok}, {cmd("INCR b"), queued}, {cmd("EXEC"), "*-1\r\n"}, {cmd("RESET"), "+RESET\r\n"},
		{cmd("RPUSH list x"), integer(1)}, {cmd("BLPOP list 0"), array(bulk("list"), bulk("x"))},
		{cmd("CLUSTER SLOTS"), failure("ERR This instance has cluster support disabled")},
		{cmd("UNLINK a b x"), integer(2)}, {cmd("KEYS *"), array(bulk("c"))}, {cmd("FLUSHALL"), ok}, {cmd("DBSIZE"), integer(0)},
	}
	wantEitherWay(t, func(*testing.T) *client { return c }, script...)

	c.pipeline(forIDs(1, 100, func(n int) command { return cmd("SET k%d v", n) })...)
	seen := 0
	for cursor := "0"; !t.Failed(); {
		page := c.do(command{"SCAN", cursor}).elements()
		seen += len(page[1].elements())
		cursor = page[0].body()
		if cursor == "0" {
			break
		}
	}
	if seen != 100 {
		t.Errorf("SCAN saw %d of 100 keys", seen)
	}
	if about := string(c.do(cmd("HELLO")) + c.do(cmd("INFO"))); strings.Contains(about, "mode:cluster") || strings.Contains(about, "\ncluster\r") ||
		strings.Contains(about, "cluster_enabled:1") {
		t.Errorf("the cluster shows: %s", about)
	}

	for _, prefix := range []string{"", "s"} {
		subscriber := levee.dial()
		subscriber.do(command{prefix + "subscribe", "a"})
		c.want(command{prefix + "publish", "a", "hello"}, integer(1))
		subscriber.wantNext(array(bulk(prefix+"message"), bulk("a"), bulk("hello")))
	}
	worker := levee.dial()
	worker.send(cmd("BLPOP b 0"))
	s.redis.waitForBlocked(1)
	worker.close()
	s.redis.waitForBlocked(0)
}

func TestClusterRefusesWhatItCannotKeep(t *testing.T) {
	t.Parallel()
	s := newClusterStack(t)
	s.db.Grant(t, "INSERT, UPDATE ON shop")
	for _, setting := range []string{"db: 1", "write: behind"} {
		if levee := launch(t, s.config(shopRule+", "+setting)); levee.Wait() != 1 || !strings.Contains(levee.Log(), "Redis Cluster") {
			t.Errorf("with %s: %s", setting, levee.Log())
		}
	}
}

func TestWarmingTellsOfANodeThatFailsAndFillsTheOthers(t *testing.T) {
	t.Parallel()
	s := newClusterStack(t)
	c := s.serve(shopRule + `, warm: "SELECT id FROM shop"`).dial()
	failing, well := dial(t, s.redis.servers[0].Addr), dial(t, s.redis.servers[1].Addr)
	// The first is met only when a lease is taken, and the second by the look before that.
	for _, fault := range []command{cmd("CONFIG SET maxmemory 1"), cmd("ACL SETUSER default -@scripting")} {
		c.want(cmd("FLUSHALL"), ok)
		failing.want(fault, ok)
		c.wantPrefix(cmd("LEVEE.WARM shop"), "-ERR levee: not all of the keys could be reached in Redis")
		if well.do(cmd("KEYS shop:*")) == array() {
			t.Errorf("after %s, the other nodes are not warmed", fault)
		}
	}
}

func TestEachINCRAppliesOnceAndInOrderWhileSlotsMove(t *testing.T) {
	t.Parallel()
	const keys, moved = 300, 1500
	s := newClusterStack(t)
	levee := s.serve(shopRule)
	var names []string
	for n := 0; len(names) < keys; n++ {
		if name := fmt.Sprint("n", n); slot.Of(name) < moved {
			names = append(names, name)
		}
	}
	ctx, stop := context.WithTimeout(t.Context(), 4*patience)
	var counting sync.WaitGroup
	defer counting.Wait()
	defer stop()
	c := levee.dial()
	counting.Go(func() {
		increments := forIDs(0, 2*keys-1, func(n int) command { return command{"INCR", names[n/2]} })
		for done := 0; ctx.Err() == nil && !t.Failed(); done += 2 {
			for i, got := range c.pipeline(increments...) {
				if got != integer(done+1+i%2) {
					t.Errorf("%s: got %q, want %d", increments[i], got, done+1+i%2)
					return
				}
			}
			c.pipeline(append(cmd("DEL"), forIDs(1, 100, shopKey)...))
			c.want(getShops(1, 100), array(forIDs(1, 100, shop)...))
		}
	})

	nodes := forIDs(0, 2, func(n int) *client { return dial(t, s.redis.servers[n].Addr) })
	from, to := nodes[0], nodes[1]
	fromID, toID := from.do(cmd("CLUSTER MYID")).body(), to.do(cmd("CLUSTER MYID")).body()
	host, port, _ := net.SplitHostPort(s.redis.servers[1].Addr)
	for n := 0; n < moved && !t.Failed(); n++ {
		to.want(cmd("CLUSTER SETSLOT %d IMPORTING %s", n, fromID), ok)
		from.want(cmd("CLUSTER SETSLOT %d MIGRATING %s", n, toID), ok)
		for _, key := range from.do(cmd("CLUSTER GETKEYSINSLOT %d 1000", n)).elements() {
			from.wantPrefix(command{"MIGRATE", host, port, key.body(), "0", "10000"}, "+")
		}
		to.want(cmd("CLUSTER SETSLOT %d NODE %s", n, toID), ok)
		from.want(cmd("CLUSTER SETSLOT %d NODE %s", n, toID), ok)
	}
}

func TestFailoverResendsNothingAndGuardedReadsGoOn(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) (*topology, *testserver.Redis){
		"under Sentinel": func(t *testing.T) (*topology, *testserver.Redis) {
			primary := testserver.NewRedis(t)
			replica := testserver.NewReplica(t, primary)
			r := sentinelTopology(t, primary)
			_, err := r.sentinel.WaitForLog(`\+slave`)
			check(t, err)
			return r, replica
		},
		"in a cluster": func(t *testing.T) (*topology, *testserver.Redis) {
			r := clusterTopology(t, 1)
			return r, r.servers[3]
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShops(t, 100)
			var replica *testserver.Redis
			s.redis, replica = start(t)
			levee := s.serve(shopRule)
			reader := levee.dial()
			reader.want(getShop(1), shop(1))
			eventually(t, "Levee knows who may read", func() bool { return levee.metric("levee_outage_logins") > 0 })

			ctx, stop := context.WithTimeout(t.Context(), 2*patience)
			var load sync.WaitGroup
			var acknowledged atomic.Int64
			load.Go(func() {
				for n := 0; ctx.Err() == nil && !t.Failed(); n++ {
					reader.want(getShop(n%100+1), shop(n%100+1))
				}
			})
			// The key b is on a cluster's first node.
			load.Go(func() { pushNumbers(ctx, levee.addr, "b", &acknowledged) })
			eventually(t, "writes flow", func() bool { return acknowledged.Load() > 100 })

			s.redis.server.Kill()
			_, err := replica.WaitForLog("(MASTER|PRIMARY) MODE enabled|Failover election won")
			check(t, err)
			since, before := time.Now(), acknowledged.Load()
			eventually(t, "writes resume", func() bool { return acknowledged.Load() > before })
			t.Logf("writes resumed %v after the promotion", time.Since(since))
			stop()
			load.Wait()

			list := dial(t, replica.Addr).do(cmd("LRANGE b 0 -1")).elements()
			if len(list) == 0 || len(slices.Compact(slices.Clone(list))) != len(list) {
				t.Errorf("the list of %d numbers has one twice", len(list))
			}
		})
	}
}

// pushNumbers appends each number once to a list, and reconnects when it is closed.
func pushNumbers(ctx context.Context, addr, key string, acknowledged *atomic.Int64) {
	for n := 0; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			continue
		}
		for in := bufio.NewReader(conn); err == nil && ctx.Err() == nil; time.Sleep(time.Millisecond) {
			n++
			_, _ = conn.Write([]byte("RPUSH " + key + " " + strconv.Itoa(n) + "\r\n"))
			var got reply
			got, err = readReply(in)
			if got.startsWith(":") {
				acknowledged.Add(1)
			}
		}
		_ = conn.Close()
	}
}
