package e2e

import (
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

const (
	throughRule = shopRule + ", write: through"
	behindRule  = shopRule + ", write: behind"
)

// newWritableShops has ten shops, whose names are unique.
func newWritableShops(t *testing.T) *stack {
	t.Helper()
	s := newStack(t, shopTable, insertShops(1, 10, 1), "CREATE UNIQUE INDEX name ON shop (name)")
	s.mayWrite("shop")
	return s
}

// mayWrite lets Levee write the tables, and keep its record of progress.
func (s *stack) mayWrite(tables ...string) {
	s.t.Helper()
	for _, table := range tables {
		s.db.Grant(s.t, "INSERT, UPDATE ON "+table)
	}
	s.db.Grant(s.t, "CREATE, INSERT, UPDATE, DELETE ON levee_progress")
}

func setShop(id int, name string) command {
	return command{"SET", shopKey(id), shopNamed(id, name).body()}
}

// rows returns the table as MGET would.
func (s *stack) rows(first, last int) reply {
	s.t.Helper()
	rows, err := s.db.Admin.Query("SELECT id, name FROM shop WHERE id BETWEEN ? AND ?", first, last)
	check(s.t, err)
	defer rows.Close()
	values := forIDs(first, last, func(int) reply { return null })
	for rows.Next() {
		var id int
		var name string
		check(s.t, rows.Scan(&id, &name))
		values[id-first] = shopNamed(id, name)
	}
	check(s.t, rows.Err())
	return array(values...)
}

func (s *stack) waitUntilDrained() {
	s.t.Helper()
	s.redis.dial().wantEventually(cmd("XLEN levee:behind:shop"), integer(0))
}

func getShops(first, last int) command { return append(cmd("MGET"), forIDs(first, last, shopKey)...) }

func TestSetReachesTheRowAndBadInputChangesNothing(t *testing.T) {
	t.Parallel()
	for _, rule := range []string{throughRule, behindRule} {
		s := newWritableShops(t)
		c := s.serve(rule).dial()
		c.want(getShop(1), shop(1))
		c.want(setShop(1, "one"), ok)
		c.want(getShop(1), shopNamed(1, "one"))
		c.want(cmd(`SETEX shop:2 60 {"name":"two"}`), ok)
		c.want(cmd(`MSET shop:3 {"name":"three"} shop:11 {"name":"new"}`), ok)
		c.do(cmd("DEL shop:4"))
		s.waitUntilDrained()
		want := array(shopNamed(1, "one"), shopNamed(2, "two"), shopNamed(3, "three"), shop(4))

		for _, bad := range []command{
			cmd("SET shop:1 nonsense"), {"SET", "shop:1", ""}, cmd(`SET shop:1 {"secret":1}`), cmd(`SET shop:1 {"id":2,"name":"x"}`),
			setShop(1, strings.Repeat("x", 51)), append(setShop(1, "x"), "NX"), cmd("APPEND shop:1 x"), cmd("INCR shop:1"),
			cmd("RENAME other shop:1"), cmd("EVAL redis.call('set',KEYS[1],'x') 1 shop:1"), cmd(`SETEX shop:1 0 {"name":"x"}`),
			cmd(`MSET shop:1 {"name":"x"} other 1`), cmd(`MSET shop:1 {"name":"x"} shop:2 nonsense`),
		} {
			c.wantPrefix(bad, "-ERR levee: ")
		}
		if got := c.pipeline(cmd("MULTI"), setShop(1, "x"), cmd("EXEC")); !got[1].isLeveeError() || !got[2].startsWith("-EXECABORT") {
			t.Errorf("inside MULTI: got %q", got)
		}
		c.want(getShops(1, 4), want)
		c.want(getShop(11), shopNamed(11, "new"))
		if got := s.rows(1, 4); got != want {
			t.Errorf("%s: the table has %q", rule, got)
		}
	}
}

func TestClashOnAnotherIndexUpdatesNoOtherRow(t *testing.T) {
	t.Parallel()
	s := newWritableShops(t)
	c := s.serve(throughRule).dial()
	c.wantPrefix(setShop(50, shopName(1)), "-ERR levee: ")
	c.wantPrefix(command{"MSET", "shop:3", `{"name":"x"}`, "shop:2", shopNamed(2, shopName(1)).body()}, "-ERR levee: ")
	if got := s.rows(1, 50); !got.startsWith("*50\r\n"+string(shop(1)+shop(2)+shop(3))) || !strings.HasSuffix(string(got), string(null)) {
		t.Errorf("the table has %q", got)
	}
}

func TestUserWhoMayOnlyReadChangesNoRow(t *testing.T) {
	t.Parallel()
	for _, rule := range []string{throughRule, behindRule} {
		s := newWritableShops(t)
		s.redis.configure(cmd("ACL SETUSER reader on >pw +@all %%R~shop:*"))
		s.redis.configure(cmd("ACL SETUSER getter on >pw +get ~shop:*"))
		s.redis.requirePassword("secret")
		c := s.serve(rule).dial()
		c.wantPrefix(setShop(1, "x"), "-NOAUTH")
		for _, user := range []string{"reader", "getter"} {
			c.want(command{"AUTH", user, "pw"}, ok)
			c.wantPrefix(setShop(1, "x"), "-NOPERM")
			c.want(getShop(1), shop(1))
		}
		s.waitUntilDrained()
		if s.rows(1, 1) != array(shop(1)) {
			t.Error("the row has changed")
		}
	}
}

func TestConcurrentThroughWritersLeaveCacheAndTableEqual(t *testing.T) {
	t.Parallel()
	s := newWritableShops(t)
	instances := []*instance{s.serve(throughRule), s.serve(throughRule)}
	var writers sync.WaitGroup
	for w := range 8 {
		c := instances[w%2].dial()
		writers.Go(func() {
			for n := range 60 {
				id := 9 + (n+w)%4
				c.want(setShop(id, fmt.Sprint(w, "/", n)), ok)
				c.do(getShops(9, 12))
			}
		})
	}
	writers.Wait()
	instances[0].dial().want(getShops(9, 12), s.rows(9, 12))
}

// writeRounds sets 200 keys ten times each, and returns their last values.
func writeRounds(c *client, label string) reply {
	c.t.Helper()
	name := func(round, id int) string { return fmt.Sprint(label, round, "/", id) }
	for round := range 10 {
		for _, got := range c.pipeline(forIDs(1, 200, func(id int) command { return setShop(id, name(round, id)) })...) {
			if got != ok {
				c.t.Fatalf("a write got %q", got)
			}
		}
	}
	return array(forIDs(1, 200, func(id int) reply { return shopNamed(id, name(9, id)) })...)
}

func TestAcknowledgedWritesOutliveAnOutageAndAKill(t *testing.T) {
	t.Parallel()
	s := newWritableShops(t)
	proxy := s.proxy()
	levee := s.serve(behindRule)
	proxy.Cut()
	c := levee.dial()
	want := writeRounds(c, "a")
	c.do(append(cmd("DEL"), forIDs(1, 200, shopKey)...))
	c.want(getShops(1, 200), want)
	c.wantPrefix(cmd("FLUSHALL"), "-ERR levee: that would drop 2000 writes")
	c.wantPrefix(cmd("DEL levee:behind:shop"), "-ERR levee: ")
	eventually(t, "the backlog shows", func() bool { return levee.metric(`levee_backlog_writes{rule="shop"}`) == 2000 })
	levee.Kill()

	check(t, proxy.Restore())
	c = s.serve(behindRule).dial()
	s.waitUntilDrained()
	if s.rows(1, 200) != want {
		t.Errorf("the table has %.300q", s.rows(1, 200))
	}
	c.want(cmd("FLUSHALL"), ok)
	c.want(setShop(1, "after"), ok)
}

func TestReplacedDrainerThatResumesWritesNothingOld(t *testing.T) {
	t.Parallel()
	// It freezes before it has any lock, or with its rows locked.
	for name, locked := range map[string]bool{"unlocked": false, "locked": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newWritableShops(t)
			proxy := s.proxy()
			first := s.serve(behindRule)
			s.dsn = s.db.DSN()
			if !locked {
				check(t, proxy.SetLatency(time.Second))
			}
			blocker := s.uncommitted("SELECT * FROM shop WHERE id = 10 FOR UPDATE")
			writeRounds(first.dial(), "old")
			s.redis.dial().wantEventually(cmd("HEXISTS levee:behind:shop:state drainer"), integer(1))
			first.Freeze()
			check(t, blocker.Rollback())

			want := writeRounds(s.serve(behindRule).dial(), "new")
			s.waitUntilDrained()
			check(t, proxy.SetLatency(0))
			first.Thaw()
			_, err := first.WaitForLog("cannot write the backlog")
			check(t, err)
			first.Signal(syscall.SIGTERM)
			if first.Wait() != 0 || s.rows(1, 200) != want {
				t.Errorf("the table has %.300q", s.rows(1, 200))
			}
		})
	}
}

func TestRejectedWriteIsADeadLetterAndBlocksNothing(t *testing.T) {
	t.Parallel()
	s := newWritableShops(t)
	c := s.serve(behindRule).dial()
	c.pipeline(setShop(1, shopName(2)), setShop(3, "three"), setShop(4, shopName(5)))
	s.waitUntilDrained()
	c.want(getShops(1, 4), array(shop(1), shop(2), shopNamed(3, "three"), shop(4)))
	letters := c.do(cmd("LEVEE.DEAD shop")).elements()
	if len(letters) != 2 || letters[0].elements()[3] != bulk("shop:1") || letters[0].elements()[7] == bulk("") {
		t.Fatalf("the dead letters are %q", letters)
	}
	c.want(command{"LEVEE.DISCARD", "shop", letters[1].elements()[1].body()}, integer(1))
	s.rename(2, "moved")
	c.want(cmd("LEVEE.RETRY shop"), integer(1))
	s.waitUntilDrained()
	c.want(getShop(1), shopNamed(1, shopName(2)))
	c.want(cmd("LEVEE.DEAD shop"), array())
}

func TestBacklogIsBoundedAndNeedsASafeEvictionPolicy(t *testing.T) {
	t.Parallel()
	s := newWritableShops(t)
	proxy := s.proxy()
	c := s.serve(behindRule + ", max_backlog: 2").dial()
	proxy.Cut()
	if got := c.pipeline(setShop(1, "a"), setShop(1, "b"), setShop(1, "c")); got[1] != ok || !got[2].isLeveeError() {
		t.Errorf("got %q", got)
	}
	c.want(getShop(1), shopNamed(1, "b"))

	s.redis.configure(cmd("CONFIG SET maxmemory-policy allkeys-lru"))
	if levee := launch(t, s.config(behindRule)); levee.Wait() != 1 || !strings.Contains(levee.Log(), "maxmemory-policy") {
		t.Errorf("Levee started:\n%s", levee.Log())
	}
}

// Every later release must drain these entries, and this one must write them.
func TestQueuedWriteFormatIsVersion1(t *testing.T) {
	t.Parallel()
	s := newWritableShops(t)
	s.redis.dial().pipeline(cmd(`XADD levee:behind:shop 1-1 v 1 key shop:1 value {"name":"stored"}`), cmd("HSET levee:behind:shop:pending shop:1 1-1"))
	proxy := s.proxy()
	c := s.serve(behindRule).dial()
	s.waitUntilDrained()
	c.want(getShop(1), shopNamed(1, "stored"))

	proxy.Cut()
	c.want(cmd(`SET shop:2 {"name":"x"}`), ok)
	entry := c.do(cmd("XRANGE levee:behind:shop - +")).elements()[0].elements()
	want := array(bulk("v"), bulk("1"), bulk("key"), bulk("shop:2"), bulk("value"), bulk(`{"name":"x"}`))
	if fields := entry[1].elements(); len(fields) != 12 || array(fields[:6]...) != want || fields[6] != bulk("origin") || fields[8] != bulk("order") || fields[10] != bulk("rule") {
		t.Errorf("the entry is %q", entry[1])
	}
	c.want(cmd("HGETALL levee:behind:shop:pending"), array(bulk("shop:2"), entry[0]))
}
