package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"levee/test/testserver"
)

// newHundredShops has the rows that setShops writes.
func newHundredShops(t *testing.T) *stack {
	t.Helper()
	s := newStack(t, shopTable, insertShops(1, 100, 1), "CREATE UNIQUE INDEX name ON shop (name)")
	s.mayWrite("shop")
	return s
}

func (c *client) wantAllOK(commands ...command) {
	c.t.Helper()
	for i, got := range c.pipeline(commands...) {
		if got != ok {
			c.t.Fatalf("%.100s: got %q", strings.Join(commands[i], " "), got)
		}
	}
}

// setShops names the shops after label, and returns their values.
func setShops(c *client, first, last int, label string) reply {
	c.t.Helper()
	name := func(id int) string { return fmt.Sprint(label, " ", id) }
	c.wantAllOK(forIDs(first, last, func(id int) command { return setShop(id, name(id)) })...)
	return array(forIDs(first, last, func(id int) reply { return shopNamed(id, name(id)) })...)
}

// wantDrainedTo checks the rows from first on, once the backlog is empty.
func (s *stack) wantDrainedTo(first int, want reply) {
	s.t.Helper()
	s.waitUntilDrained()
	if got := s.rows(first, first+len(want.elements())-1); got != want {
		s.t.Errorf("the table has %.200q, want %.200q", got, want)
	}
}

// dialOnceWritable returns a client of an instance that has found Redis again.
func dialOnceWritable(levee *instance) *client {
	levee.t.Helper()
	c := levee.dial()
	c.wantEventually(setShop(1000, "probe"), ok)
	return c
}

// restore restarts Redis from its last snapshot.
func (s *stack) restore() {
	s.t.Helper()
	check(s.t, s.redis.server.Restart())
}

func TestRestoredSnapshotTakesNoRowBack(t *testing.T) {
	t.Parallel()
	for name, restartsToo := range map[string]bool{"Redis restarts": false, "Levee restarts too": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newHundredShops(t)
			proxy := s.proxy()
			levee := s.serve(behindRule)
			proxy.Cut()
			setShops(levee.dial(), 1, 100, "old")
			s.redis.configure(cmd("SAVE"))
			check(t, proxy.Restore())

			for round := range 2 {
				want := setShops(dialOnceWritable(levee), 1, 100, fmt.Sprint("new", round))
				s.waitUntilDrained()
				if restartsToo {
					levee.Kill()
				}
				s.restore()
				if restartsToo {
					levee = s.serve(behindRule)
				}
				s.wantDrainedTo(1, want)
				dialOnceWritable(levee).want(getShops(1, 100), want)
			}
		})
	}
}

func TestFailoverToALaggingReplicaTakesNoRowBack(t *testing.T) {
	t.Parallel()
	s := newHundredShops(t)
	primary := s.redis.server
	replica := testserver.NewReplica(t, primary)
	s.redis = sentinelTopology(t, primary)
	_, err := s.redis.sentinel.WaitForLog(`\+slave`)
	check(t, err)
	proxy := s.proxy()
	levee := s.serve(behindRule)
	proxy.Cut()
	setShops(levee.dial(), 1, 100, "old")
	dial(t, replica.Addr).wantEventually(cmd("XLEN levee:behind:shop"), integer(100))
	// The replica cannot log in again, so it hears nothing more.
	dial(t, replica.Addr).want(cmd("CONFIG SET masteruser nobody masterauth wrong"), ok)
	s.redis.dial().want(cmd("CLIENT KILL TYPE replica"), integer(1))
	check(t, proxy.Restore())
	want := setShops(levee.dial(), 1, 100, "new")
	s.waitUntilDrained()

	primary.Kill()
	s.redis.server = replica
	_, err = replica.WaitForLog("(MASTER|PRIMARY) MODE enabled")
	check(t, err)
	s.wantDrainedTo(1, want)
	c := dialOnceWritable(levee)
	c.want(getShops(1, 100), want)
	s.wantDrainedTo(1, setShops(c, 1, 100, "newest"))
}

// The instance that takes the new writes has seen none of those that the snapshot
// lacks, and cannot ask MySQL.
func TestWritesAfterTheClockWentBackAreNotTakenForOldOnes(t *testing.T) {
	t.Parallel()
	s := newHundredShops(t)
	busyPath := s.proxy()
	busy := s.serve(behindRule)
	idlePath := s.proxy()
	idle := s.serve(behindRule)
	busyPath.Cut()
	idlePath.Cut()
	setShops(idle.dial(), 1, 100, "old")
	s.redis.configure(cmd("SAVE"))
	idle.Freeze()

	s.redis.configure(cmd("XSETID levee:behind:shop 9000000000000-0"))
	check(t, busyPath.Restore())
	setShops(busy.dial(), 1, 50, "new")
	kept := setShops(busy.dial(), 51, 100, "new")
	s.waitUntilDrained()
	busy.Kill()
	s.restore()
	idle.Thaw()

	c := dialOnceWritable(idle)
	newest := setShops(c, 1, 50, "newest")
	check(t, idlePath.Restore())
	s.wantDrainedTo(1, newest)
	s.wantDrainedTo(51, kept)

	c.want(cmd("FLUSHALL"), ok)
	s.wantDrainedTo(1, setShops(c, 1, 100, "flushed"))
}

func TestClaimFromAFasterClockHoldsUpNothing(t *testing.T) {
	t.Parallel()
	s := newHundredShops(t)
	s.redis.dial().do(cmd("HSET levee:behind:shop:state drainer dead until 9000000000000"))
	s.wantDrainedTo(1, setShops(s.serve(behindRule).dial(), 1, 100, "new"))
}

func TestDeploymentsThatShareATableLoseNoWrite(t *testing.T) {
	t.Parallel()
	one := newHundredShops(t)
	other := *one
	other.redis = newTopology(t)
	proxy := one.proxy()
	c := one.serve(behindRule).dial()
	proxy.Cut()
	earlier := setShops(c, 1, 50, "one")
	other.wantDrainedTo(51, setShops(other.serve(behindRule).dial(), 51, 100, "other"))
	check(t, proxy.Restore())
	one.wantDrainedTo(1, earlier)
}

// letters returns the key of each dead letter of a rule.
func letters(c *client, rule string) (keys []string) {
	c.t.Helper()
	for _, letter := range c.do(command{"LEVEE.DEAD", rule}).elements() {
		keys = append(keys, letter.elements()[3].body())
	}
	return keys
}

func wantLetters(c *client, rule string, keys ...string) {
	c.t.Helper()
	if got := letters(c, rule); fmt.Sprint(got) != fmt.Sprint(keys) {
		c.t.Errorf("the dead letters of %s are %.200q, want %q", rule, got, keys)
	}
}

// Redis is then as it would be had Levee died between the commit and the acknowledgement.
func TestRejectionOutlivesALostAcknowledgement(t *testing.T) {
	t.Parallel()
	s := newWritableShops(t)
	proxy := s.proxy()
	levee := s.serve(behindRule)
	proxy.Cut()
	levee.dial().wantAllOK(setShop(1, shopName(2)), setShop(3, "three"))
	s.redis.configure(cmd("SAVE"))
	check(t, proxy.Restore())
	s.waitUntilDrained()
	s.rename(2, "moved")

	s.restore()
	s.wantDrainedTo(1, array(shop(1), shopNamed(2, "moved"), shopNamed(3, "three")))
	c := dialOnceWritable(levee)
	wantLetters(c, "shop", "shop:1")
	c.want(cmd("LEVEE.RETRY shop"), integer(1))
	s.wantDrainedTo(1, array(shopNamed(1, shopName(2))))
}

func TestRetryOverwritesNoLaterWrite(t *testing.T) {
	t.Parallel()
	for _, later := range []string{"queued", "applied", "forgotten by Redis"} {
		t.Run(later, func(t *testing.T) {
			t.Parallel()
			s := newWritableShops(t)
			levee := s.serve(behindRule)
			c := levee.dial()
			c.wantAllOK(setShop(1, shopName(2)), setShop(3, shopName(4)))
			s.waitUntilDrained()
			s.exec("DELETE FROM shop WHERE id IN (2, 4)")
			s.redis.configure(cmd("SAVE"))
			blocker := s.uncommitted("SELECT * FROM shop WHERE id = 1 FOR UPDATE")
			c.want(setShop(1, "later"), ok)
			if later != "queued" {
				check(t, blocker.Rollback())
				s.waitUntilDrained()
			}
			if later == "forgotten by Redis" {
				s.restore()
				c = dialOnceWritable(levee)
			}

			id := c.do(cmd("LEVEE.DEAD shop")).elements()[0].elements()[1].body()
			c.wantPrefix(command{"LEVEE.RETRY", "shop", id}, "-ERR levee: queued 0, and left 1 whose keys have been written since")
			c.wantPrefix(cmd("LEVEE.RETRY shop"), "-ERR levee: queued 1, and left 1 ")
			c.want(getShop(1), shopNamed(1, "later"))
			_ = blocker.Rollback()
			s.wantDrainedTo(1, array(shopNamed(1, "later"), null, shopNamed(3, shopName(4))))
			wantLetters(c, "shop", "shop:1")
		})
	}
}

func TestSupersededLettersHideNoOthersFromRetry(t *testing.T) {
	t.Parallel()
	s := newWritableShops(t)
	c := s.serve(behindRule).dial()
	c.wantAllOK(forIDs(11, 260, func(id int) command { return setShop(id, shopName(1)) })...)
	s.waitUntilDrained()
	setShops(c, 11, 130, "later")
	c.wantPrefix(cmd("LEVEE.RETRY shop"), "-ERR levee: queued 100, and left 120 ")
}

// These are the entries and letters of a release that gave them no origin.
func TestBacklogWithoutOriginsDrainsWholeAndOnce(t *testing.T) {
	t.Parallel()
	s := newHundredShops(t)
	direct := s.redis.dial()
	value := func(name string) string { return fmt.Sprintf(`{"name":%q}`, name) }
	for id := 1; id <= 90; id++ {
		entry := direct.do(cmd("XADD levee:behind:shop * v 1 key shop:%d value %s", id, value(fmt.Sprint("queued", id))))
		direct.do(cmd("HSET levee:behind:shop:pending shop:%d %s", id, entry.body()))
	}
	for _, letter := range []string{"1 overtaken", "91 first", "91 second", "92 only"} {
		id, name, _ := strings.Cut(letter, " ")
		direct.do(cmd("XADD levee:behind:shop:dead * v 1 key shop:%s value %s reason clash", id, value(name)))
	}
	s.redis.configure(cmd("SAVE"))

	levee := s.serve(behindRule)
	s.wantDrainedTo(1, array(forIDs(1, 90, func(id int) reply { return shopNamed(id, fmt.Sprint("queued", id)) })...))
	c := levee.dial()
	retryEach := func(c *client, want ...bool) {
		t.Helper()
		for i, letter := range c.do(cmd("LEVEE.DEAD shop")).elements() {
			if got := c.do(command{"LEVEE.RETRY", "shop", letter.field("id").body()}); (got == integer(1)) != want[i] {
				t.Errorf("retrying letter %d: got %q", i+1, got)
			}
		}
	}
	c.wantPrefix(cmd("LEVEE.RETRY shop"), "-ERR levee: queued 0, and left 4, of which 4 have no record of later writes")
	retryEach(c, false, false, true, true)
	s.wantDrainedTo(91, array(shopNamed(91, "second"), shopNamed(92, "only")))

	want := setShops(c, 1, 100, "new")
	s.waitUntilDrained()
	s.restore()
	s.waitUntilDrained()
	retryEach(dialOnceWritable(levee), false, false, false, false)
	s.wantDrainedTo(1, want)
}

func TestFullRedisStillDrains(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"volatile-lru", "volatile-ttl", "noeviction"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			s := newHundredShops(t)
			proxy := s.proxy()
			c := s.serve(behindRule).dial()
			proxy.Cut()
			c.want(setShop(101, shopName(100)), ok)
			want := setShops(c, 1, 99, "new")
			s.redis.configure(cmd("CONFIG SET maxmemory-policy %s maxmemory 1", policy))
			c.wantPrefix(setShop(1, "refused"), "-")

			check(t, proxy.Restore())
			s.wantDrainedTo(1, want)
			s.redis.dial().want(cmd("XLEN levee:behind:shop:dead"), integer(1))
		})
	}
}

func TestBehindNeedsAnEvictionPolicyThatItCanRead(t *testing.T) {
	t.Parallel()
	s := newWritableShops(t)
	refused := func(want string, args ...string) {
		t.Helper()
		check(t, s.redis.server.RestartWith(args...))
		levee := launch(t, s.config(behindRule))
		eventually(t, "Levee stops", levee.Exited)
		if levee.Wait() != 1 || !strings.Contains(levee.Log(), want) {
			t.Errorf("%q: want %q in:\n%s", args, want, levee.Log())
		}
	}
	refused("neither INFO memory nor CONFIG GET", "--rename-command", "INFO", "", "--rename-command", "CONFIG", "")
	refused("change maxmemory-policy from allkeys-lru", "--rename-command", "INFO", "", "--maxmemory-policy", "allkeys-lru")
	// ECHO in the place of INFO gives an answer that lacks the field.
	refused("neither INFO memory nor CONFIG GET", "--rename-command", "INFO", "", "--rename-command", "ECHO", "INFO", "--rename-command", "CONFIG", "")

	for _, missing := range []string{"INFO", "CONFIG"} {
		check(t, s.redis.server.RestartWith("--rename-command", missing, ""))
		levee := s.serve(behindRule)
		s.wantDrainedTo(1, setShops(levee.dial(), 1, 10, missing))
		levee.Kill()
	}
}

func TestProgressTableIsMadeByServeOrByThePrintedStatements(t *testing.T) {
	t.Parallel()
	a := newAdopter(t, shopTable, insertShops(1, 10, 1))
	a.db.Grant(t, "INSERT, UPDATE ON shop")
	levee := launch(t, a.config(behindRule))
	eventually(t, "Levee stops", levee.Exited)
	statements := regexp.MustCompile(`CREATE TABLE .*; GRANT .*;`).FindString(levee.Log())
	if levee.Wait() != 1 || statements == "" {
		t.Fatalf("Levee did not say what to run:\n%s", levee.Log())
	}
	a.check(a.config(behindRule), 1, statements)
	a.exec(statements)
	c := a.serve(behindRule).dial()
	a.wantDrainedTo(1, setShops(c, 1, 10, "printed"))

	b := newAdopter(t, shopTable, insertShops(1, 10, 1))
	b.mayWrite("shop")
	b.check(b.config(behindRule), 0)
	if changes := b.db.Statements(t).Matching(`^(CREATE|INSERT|UPDATE|DELETE)`); len(changes) > 0 {
		t.Errorf("check sent %q", changes)
	}
	c = b.serve(behindRule).dial()
	b.exec("DROP TABLE levee_progress")
	b.wantDrainedTo(1, setShops(c, 1, 10, "made again"))
}
