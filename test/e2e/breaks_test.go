package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"levee/backend/redis/slot"
	"levee/test/testserver"
)

func TestFaultWithinALargeTransactionLeavesNoOldRow(t *testing.T) {
	t.Parallel()
	const rows = 10_000
	type scene struct {
		*stack
		leader  *instance
		toRedis *testserver.Proxy
		// middle keeps the leader from the rows after the first 3,000.
		middle *testserver.Hold
	}
	for name, fault := range map[string]func(scene){
		"the leader stops": func(s scene) {
			s.leader.Signal(syscall.SIGTERM)
			s.leader.Wait()
		},
		"Redis refuses connections": func(s scene) {
			s.toRedis.Cut()
			s.middle.Release()
			time.Sleep(500 * time.Millisecond)
			check(s.t, s.toRedis.Restore())
		},
		"Redis stalls": func(s scene) {
			s.redis.server.Freeze()
			s.middle.Release()
			time.Sleep(2600 * time.Millisecond)
			s.redis.server.Thaw()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := scene{stack: newShops(t, rows)}
			s.toRedis = testserver.NewProxy(t, s.redis.server.Addr)
			s.redis.own = fmt.Sprintf(`{url: "redis://%s"}`, s.toRedis.Addr)
			first := s.gate()
			s.leader = s.follow(shopRule)
			second := s.gate()
			s.follow(shopRule).dial().do(getShops(1, rows))
			// The streams carry the other tests' changes too.
			s.middle = first.Hold(s.db.Name + " middle")
			ends := []*testserver.Hold{first.Hold(s.db.Name + " late"), second.Hold(s.db.Name + " late")}

			s.exec("UPDATE shop SET name = CONCAT_WS(' ', DATABASE(), CASE WHEN id <= 3000 THEN 'early' WHEN id <= 9000 THEN 'middle' ELSE 'late' END)")
			s.redis.dial().wantEventually(getShop(1), null)
			ends[1].Wait(t)
			const claim = 350 * time.Millisecond // the leader saves the transaction's start, and later the lead is taken anew
			time.Sleep(claim)
			fault(s)
			time.Sleep(claim)
			for _, hold := range append(ends, s.middle) {
				hold.Release()
			}
			s.redis.dial().wantEventually(append(cmd("EXISTS"), forIDs(1, rows, shopKey)...), integer(0))
		})
	}
}

func TestEveryDefinitionOfARuleIsInvalidated(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	usual, canary := s.follow(shopRule), s.follow(strings.Replace(shopRule, "shop:{id}", "shop:v2:{id}", 1))
	a, b := usual.dial(), canary.dial()
	for id, change := range []string{"DELETE FROM shop WHERE id = 1", "TRUNCATE shop"} {
		usual.awaitTrust()
		canary.awaitTrust()
		a.want(getShop(id+1), shop(id+1))
		b.want(cmd("GET shop:v2:%d", id+1), shop(id+1))
		s.exec(change)
		s.redis.dial().wantEventually(cmd("EXISTS shop:%[1]d shop:v2:%[1]d", id+1), integer(0))
	}
}

func TestNoWriteIsAcknowledgedIntoTheQueueOfAnotherTable(t *testing.T) {
	t.Parallel()
	s := newStack(t, shopTable, "CREATE TABLE store LIKE shop")
	s.mayWrite("shop", "store")
	usual, other := s.serve(behindRule), s.serve(strings.Replace(behindRule, "table: shop", "table: store", 1))
	a, b := usual.dial(), other.dial()
	for id := 1; id <= 20; id++ {
		a.want(setShop(id, "shop"), ok)
		b.wantPrefix(setShop(id, "store"), "-ERR levee: a rule of this name with another table or key")
	}
	s.wantRows("shop", 0, 20)
	s.wantRows("store", 0, 0)
	other.waitForLog("refusing writes.*a name of its own")

	usual.Kill()
	b.wantEventually(setShop(1, "store"), ok)
	s.waitUntilDrained()
	s.wantRows("store", 0, 1)
	wantLetters(b, "shop")
}

func TestQueuedWritesSurviveARollingChangeOfColumns(t *testing.T) {
	t.Parallel()
	s := newStack(t, shopTable, "ALTER TABLE shop ADD label TEXT")
	s.mayWrite("shop")
	old := s.serve(behindRule)
	a, b := old.dial(), s.serve(strings.Replace(behindRule, "name]", "name, label]", 1)).dial()
	a.want(setShop(1, "the old instance drains"), ok)
	s.waitUntilDrained()
	for id := 1; id <= 100; id++ {
		a.want(setShop(id, "old"), ok)
		b.want(cmd(`SET shop:%d {"name":"new","label":"x"}`, id), ok)
	}
	eventually(t, "half of the writes have drained", func() bool { return a.number(cmd("XLEN levee:behind:shop")) < 100 })
	old.Kill()
	s.wantDrainedTo(1, array(forIDs(1, 100, func(id int) reply { return shopNamed(id, "new") })...))
	wantLetters(b, "shop")
}

func TestDDLThatIsNotLoggedIsNoticedAtTheNextRow(t *testing.T) {
	t.Parallel()
	for name, ddl := range map[string]string{
		"a new column":                  "ADD tenant INT AFTER id",
		"columns of one type exchanged": "MODIFY other BIGINT FIRST",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStack(t, "CREATE TABLE shop (id BIGINT PRIMARY KEY, other BIGINT, name TEXT)", "INSERT INTO shop VALUES (1, 7, 'old')")
			l, c := s.followStrongly(strongRule)
			s.rename(1, "before")
			c.want(getShop(1), shopNamed(1, "before"))
			s.inSession("SET sql_log_bin = 0", "ALTER TABLE shop "+ddl)
			for round := range 3 {
				s.rename(1, fmt.Sprint(round))
				c.want(getShop(1), shopNamed(1, fmt.Sprint(round)))
				l.awaitTrust()
				c.do(getShop(1))
			}
		})
	}
}

func TestDDLThatIsNotLoggedIsNoticedWithoutARow(t *testing.T) {
	t.Parallel()
	s := newStack(t, "CREATE TABLE shop (id INT PRIMARY KEY, price DECIMAL(5, 1))", "INSERT INTO shop VALUES (1, 1.5)")
	const rule = `name: shop, key: "shop:{id}", table: shop, value: {column: price}`
	l := s.follow(rule)
	l.dial().want(getShop(1), bulk("1.5"))
	s.inSession("SET sql_log_bin = 0", "ALTER TABLE shop MODIFY price DECIMAL(5, 2)")
	l.dial().wantEventually(getShop(1), bulk("1.50"))

	l.awaitTrust()
	l.Kill()
	s.inSession("SET sql_log_bin = 0", "ALTER TABLE shop MODIFY price DECIMAL(5, 3)")
	s.serve(rule).dial().want(getShop(1), bulk("1.500"))
}

func TestTableNamedLikeAKeywordIsFollowed(t *testing.T) {
	t.Parallel()
	s := newStack(t, shopTable, insertShops(1, 1, 1), "RENAME TABLE shop TO statement")
	c := s.follow(strings.Replace(shopRule, "table: shop", "table: statement", 1)).dial()
	c.want(getShop(1), shop(1))
	s.exec("TRUNCATE statement")
	c.wantEventually(getShop(1), null)
}

func TestRedisThatRestartsFromAnOldSnapshotIsSwept(t *testing.T) {
	t.Parallel()
	for name, restartsToo := range map[string]bool{"Redis restarts": false, "Levee restarts too": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShops(t, 2)
			l := s.serve(shopRule)
			c := l.dial()
			c.do(getShops(1, 2))
			s.redis.configure(cmd("SAVE"))
			s.rename(1, "new")
			c.want(cmd("DEL shop:1"), integer(1))
			if restartsToo {
				l.Kill()
			}
			s.restore()
			if restartsToo {
				s.serve(shopRule)
			}
			s.redis.dial().wantEventually(getShops(1, 2), array(null, shop(2)))
		})
	}
}

func TestClusterNodeThatRestartsFromAnOldSnapshotIsSwept(t *testing.T) {
	t.Parallel()
	s := newShops(t, 30)
	s.redis = clusterTopology(t, 0)
	c := s.serve(shopRule).dial()
	c.do(getShops(1, 30))
	// The first node takes the commands without a key, so the loss of any other is harder to notice.
	node := s.redis.servers[2]
	dial(t, node.Addr).want(cmd("SAVE"), ok)
	s.exec("UPDATE shop SET name = 'new'")
	c.want(append(cmd("DEL"), forIDs(1, 30, shopKey)...), integer(30))
	check(t, node.Restart())
	dial(t, node.Addr).wantEventually(cmd("KEYS shop:*"), array())
}

func TestCommitThatACrashUndoesIsSweptAway(t *testing.T) {
	t.Parallel()
	for _, binlog := range []string{"auto", "never"} {
		t.Run(binlog, func(t *testing.T) {
			t.Parallel()
			server := testserver.NewMySQL(t)
			s := newStackOn(t, server, shopTable, insertShops(1, 1, 1)).mayReplicate()
			s.budgets += ", binlog: " + binlog
			l := s.serve(shopRule)
			l.awaitTrust()
			// Whether a crash undoes a commit is a matter of chance, so the table loses it by a change that is not logged.
			l.dial().want(getShop(1), shop(1))
			s.inSession("SET sql_log_bin = 0", "UPDATE shop SET name = 'earlier'", "FLUSH ENGINE LOGS")
			time.Sleep(time.Second) // a start is known to the second
			check(t, server.Restart())
			l.dial().wantEventually(getShop(1), shopNamed(1, "earlier"))
		})
	}
}

func TestRuleThatWasOffIsSweptWhenItServesAgain(t *testing.T) {
	t.Parallel()
	const rule = `name: shop, key: "named:{name}", ids: {name: {pattern: "[a-z]+"}}, type: set, table: shop, value: {column: id}`
	for name, serveAgain := range map[string]func(*stack, *instance) *instance{
		"by a reload": func(s *stack, l *instance) *instance {
			l.reload(s.config(rule), "msg=reloaded")
			return l
		},
		"by a restart": func(s *stack, l *instance) *instance {
			l.Kill()
			return s.serve(rule)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStack(t, shopTable, "CREATE INDEX name ON shop (name)", "INSERT INTO shop VALUES (1, 'inn')")
			l := s.serve(rule + ", mode: bypass")
			s.exec("INSERT INTO shop VALUES (2, 'inn')")
			l.dial().want(cmd("SADD named:inn 2"), integer(1))
			serveAgain(s, l).dial().want(cmd("SCARD named:inn"), integer(2))
		})
	}
}

func TestReplacedFunctionSweepsTheRulesThatCallOne(t *testing.T) {
	t.Parallel()
	const create = "CREATE FUNCTION styled(t TEXT) RETURNS TEXT DETERMINISTIC RETURN "
	s := newStack(t, shopTable, "INSERT INTO shop VALUES (1, 'Inn')", create+"UPPER(t)", "CREATE TABLE style (id INT PRIMARY KEY)")
	s.db.Grant(t, "EXECUTE ON "+s.db.Name+".*")
	c := s.follow(`name: shop, key: "shop:{id}", table: shop, value: {column: n}, also_reads: [style], query: "SELECT styled(name) AS n FROM shop WHERE id = :id"`).dial()
	c.want(getShop(1), bulk("INN"))
	s.exec("DROP FUNCTION styled; " + create + "LOWER(t)")
	c.wantEventually(getShop(1), bulk("inn"))
}

func TestTriggerOfAStatementThatIsLoggedAsSuchIsMadeUpFor(t *testing.T) {
	t.Parallel()
	s := newStackOn(t, testserver.NewMySQL(t), shopTable, insertShops(1, 1, 1), "CREATE TABLE renaming (name TEXT)",
		"CREATE TRIGGER renames AFTER INSERT ON renaming FOR EACH ROW BEGIN UPDATE shop SET name = NEW.name; INSERT INTO shop VALUES (50, NEW.name); END")
	_, c := s.followStrongly(strongRule)
	l := s.follow(`name: plain, key: "plain:{id}", table: shop, columns: [id, name]`)
	l.dial().want(cmd("GET plain:1"), shop(1))
	s.inSession("SET SESSION binlog_format = 'MIXED'", "INSERT INTO renaming VALUES ('new')")
	c.want(getShop(1), shopNamed(1, "new"))
	if got := l.dial().do(append(cmd("MGET"), forIDs(50, 70, func(id int) string { return fmt.Sprint("plain:", id) })...)).elements(); got[0] != shopNamed(50, "new") {
		t.Errorf("in a flood, the new row is %q", got[0])
	}
	l.dial().wantEventually(cmd("GET plain:1"), shopNamed(1, "new"))
}

func TestSortReadsNoOldValueOfAStrongRule(t *testing.T) {
	t.Parallel()
	s := newShops(t, 2)
	gate := s.gate()
	_, c := s.followStrongly(strongRule)
	c.want(cmd("RPUSH ids 1"), integer(1))
	c.want(cmd("SORT_RO ids GET shop:*"), array(shop(1)))

	hold := gate.Hold("held back")
	s.rename(1, "held back")
	for _, sort := range []string{"SORT_RO ids GET shop:*", "SORT ids BY s* ALPHA", "SORT ids GET shop:* STORE copy"} {
		c.wantPrefix(cmd("%s", sort), "-ERR levee: rule shop is strong")
	}
	c.want(cmd("SORT_RO ids GET other:*"), array(null))
	hold.Release()
	c.wantEventually(cmd("SORT_RO ids GET shop:*"), array(null))
	if got := c.pipeline(cmd("MULTI"), cmd("SORT_RO ids GET shop:*"), cmd("EXEC")); !got[1].isLeveeError() || !got[2].startsWith("-EXECABORT") {
		t.Errorf("inside MULTI: %q", got)
	}
}

func TestShardedRedisBehindOneAddressIsServedASlotAtATime(t *testing.T) {
	t.Parallel()
	for name, isWholeAtFirst := range map[string]bool{"from the start": false, "after the start": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newWritableShops(t)
			sharded := testserver.NewShardedRedis(t, s.redis.server.Addr, slot.Of[string])
			sharded.IsWhole.Store(isWholeAtFirst)
			s.redis.own = fmt.Sprintf(`{url: "redis://%s"}`, sharded.Addr)
			c := s.follow(shopRule).dial()
			if isWholeAtFirst {
				c.do(getShops(1, 4))
				awaitFills(t, nil)
				sharded.IsWhole.Store(false)
			} else {
				c.want(getShops(1, 4), array(forIDs(1, 4, shop)...))
			}
			s.redis.dial().want(cmd("EXISTS shop:1 shop:2 shop:3 shop:4"), integer(4))
			s.exec("UPDATE shop SET name = CONCAT('new', id) WHERE id <= 2")
			s.redis.dial().wantEventually(getShops(1, 3), array(null, null, shop(3)))
			s.exec("TRUNCATE shop")
			s.redis.dial().wantEventually(cmd("EXISTS shop:3 shop:4"), integer(0))

			(&adopter{stack: s}).check(s.config(shopRule), 0, "sharded behind one address")
			s.wantRefusal([]string{behindRule}, "any sharded Redis")
		})
	}
}

func TestRedisWithoutScriptsStopsStartUp(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"EVAL", "EVALSHA"} {
		s := newShops(t, 1)
		s.redis.server = testserver.NewRedis(t, disabling(command, "ACL")...)
		s.wantRefusal([]string{shopRule}, "does not run Levee's scripts", "enable EVAL and EVALSHA")
	}
}

func TestDDLThatChangesNoValueCausesNoSweep(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.exec(strings.Join(cascadingShops(s.db.Name), "; "))
	l := s.follow(shopRule)
	c := l.dial()
	c.want(getShop(1), shop(1))
	s.exec("CREATE INDEX by_name ON shop (name); ALTER TABLE tenant ADD note TEXT")
	s.rename(1, "new")
	c.wantEventually(getShop(1), shopNamed(1, "new"))
	l.wantNoSweep()
}

func TestClusterIsSweptDespiteItsOddities(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(*testing.T, *topology){
		"no CLUSTER SHARDS": func(t *testing.T, r *topology) {
			for _, node := range r.servers {
				dial(t, node.Addr).want(cmd("ACL SETUSER default -cluster|shards"), ok)
			}
		},
		"a node that is long gone": func(t *testing.T, r *topology) {
			bus := testserver.FreePort(t)
			extra := testserver.NewRedis(t, "--cluster-enabled", "yes", "--cluster-port", bus)
			dial(t, r.server.Addr).want(cmd("CLUSTER MEET 127.0.0.1 %s %s", extra.Port(), bus), ok)
			eventually(t, "all know the node", func() bool {
				nodes := r.fromAll(cmd("CLUSTER NODES"))
				return strings.Count(nodes, ":"+extra.Port()+"@") == len(r.servers) && !strings.Contains(nodes, "handshake")
			})
			dial(t, extra.Addr).want(cmd("CLUSTER RESET HARD"), ok)
			extra.Kill()
			check(t, extra.Restart())
			eventually(t, "it has lost its address", func() bool { return strings.Count(r.fromAll(cmd("CLUSTER NODES")), "noaddr") == len(r.servers) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShops(t, 1)
			s.redis = clusterTopology(t, 0)
			spoil(t, s.redis)
			l := s.serve(shopRule)
			l.dial().want(cmd("LEVEE.SWEEP shop"), ok)
			eventually(t, "a sweep ends", func() bool { return l.sweeps() > 0 })
		})
	}
}
