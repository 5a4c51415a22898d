package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"levee/test/testserver"
)

const strongRule = shopRule + ", consistency: strong"

// followStrongly returns a client of an instance that serves strong hits of shop 1.
func (s *stack) followStrongly(rule string) (*instance, *client) {
	s.t.Helper()
	l := s.follow(rule)
	c := l.dial()
	eventually(s.t, "a read is a hit", func() bool {
		c.do(getShop(1))
		return l.reads("hit")+l.reads("local") > 0
	})
	return l, c
}

func TestStrongReadAfterACommitIsNeverOld(t *testing.T) {
	onBothTopologies(t, func(t *testing.T) {
		s := newShops(t, 10)
		_, a := s.followStrongly(strongRule)
		_, b := s.followStrongly(strongRule + ", local: {max_bytes: 1MiB}")
		for round := range 200 {
			c, name := []*client{a, b}[round%2], fmt.Sprint(round)
			statement, want := "INSERT INTO shop VALUES (1, '"+name+"') ON DUPLICATE KEY UPDATE name = '"+name+"'", shopNamed(1, name)
			switch {
			case round%50 == 49:
				statement, want = "TRUNCATE shop", null
			case round%7 == 6:
				statement, want = "DELETE FROM shop WHERE id = 1", null
			}
			c.pipeline(getShop(1), getShop(1), getShop(1))
			s.exec(statement)
			switch round % 3 {
			case 0:
				c.want(getShop(1), want)
			case 1:
				c.want(cmd("MGET shop:1 shop:11"), array(want, null))
			default:
				if got := c.pipeline(cmd("MULTI"), getShop(1), cmd("EXEC"))[2]; got != array(want) {
					t.Fatalf("after %s: EXEC gives %q", statement, got)
				}
			}
		}
	})
}

func TestStrongReadOfAJoinIsNeverOldUnderHammeringReaders(t *testing.T) {
	t.Parallel()
	s := newStackOn(t, testserver.NewMySQL(t, "--sync-binlog=1"), shopTable, insertShops(1, 1, 1),
		"CREATE TABLE kind (id INT PRIMARY KEY, name TEXT); INSERT INTO kind VALUES (1, 'a')", "CREATE TABLE review (id SERIAL, shop_id BIGINT, INDEX (shop_id))")
	l, c := s.followStrongly(`name: shop, key: "shop:{id}", table: shop, consistency: strong, value: {column: v}, also_reads: [{table: review, key: {id: shop_id}}], ` +
		`query: "SELECT CONCAT(k.name, '/', (SELECT COUNT(*) FROM review WHERE shop_id = s.id)) AS v FROM shop s, kind k WHERE s.id = :id"`)
	defer hammer(l, getShop(1))()
	for n := range 50 {
		s.exec("UPDATE kind SET name = ?", n)
		c.want(getShop(1), bulk(fmt.Sprintf("%d/%d", n, n)))
		s.exec("INSERT INTO review (shop_id) VALUES (1)")
		c.want(getShop(1), bulk(fmt.Sprintf("%d/%d", n, n+1)))
	}
}

func TestStrongHitsShareTheirStatements(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	proxy := s.proxy()
	l, _ := s.followStrongly(strongRule)
	check(t, proxy.SetLatency(20*time.Millisecond))
	const clients, rounds, depth = 50, 10, 16
	sql := s.meter()
	var readers sync.WaitGroup
	for _, c := range forIDs(1, clients, func(int) *client { return l.dial() }) {
		readers.Go(func() {
			for range rounds {
				c.pipeline(slices.Repeat([]command{getShop(1)}, depth)...)
			}
		})
	}
	readers.Wait()
	if statements := len(sql.statements()); statements > clients*rounds*depth/50 {
		t.Errorf("%d statements", statements)
	}
}

func TestClientPlantsNoValueUnderAStrongRule(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	_, c := s.followStrongly(strongRule)
	c.want(cmd("SET shop:1 old EX 600"), ok)
	c.want(cmd("MSET shop:2 old shop:3 old"), ok)
	c.want(cmd("SET other old"), ok)
	for _, planting := range []command{cmd("SETNX shop:4 old"), cmd("APPEND shop:4 old"), cmd("COPY other shop:4"), {"EVAL", "return redis.call('SET', KEYS[1], 'old')", "1", "shop:4"}} {
		wantLeveeError(t, c.do(planting))
	}
	c.want(cmd("MGET shop:1 shop:2 shop:3 shop:4"), array(forIDs(1, 4, shop)...))
	s.rename(1, "new")
	c.want(cmd("STRLEN shop:1"), integer(0))
}

func TestStrongReadsTakeNoDemotedServersWord(t *testing.T) {
	t.Parallel()
	s := newStackOn(t, testserver.NewMySQL(t), shopTable, insertShops(1, 10, 1))
	_, c := s.followStrongly(strongRule)
	s.exec("SET GLOBAL read_only = ON")
	time.Sleep(10 * time.Millisecond) // no failover is quicker
	wantLeveeError(t, c.do(getShop(1)))
	wantLeveeError(t, c.do(getShop(50)))
	s.exec("SET GLOBAL read_only = OFF")
	c.wantEventually(getShop(1), shop(1))
}

func TestStrongRuleDoesNotStartWithoutACompleteLog(t *testing.T) {
	t.Parallel()
	s := newStack(t, shopTable, "CREATE VIEW grouped AS SELECT id, MAX(name) AS name FROM shop GROUP BY id", "CREATE VIEW plain AS SELECT id, name FROM shop")
	wantRefusal := func(rule, why string) { s.wantRefusal([]string{rule}, why) }
	on := func(view string) string { return strings.Replace(strongRule, "table: shop", "table: "+view, 1) }
	usual := s.budgets
	s.budgets = "binlog: never"
	wantRefusal(strongRule, "remove mysql.binlog: never")
	s.budgets = usual
	wantRefusal(strongRule, "GRANT REPLICATION SLAVE")
	s.mayReplicate()
	wantRefusal(on("plain"), "GRANT SHOW VIEW")
	s.db.Grant(t, "SHOW VIEW ON "+s.db.Name+".*")

	s.exec(insertShops(1, 1, 1))
	for _, view := range []string{"plain", "grouped"} {
		l, c := s.followStrongly(on(view))
		c.do(getShop(1))
		s.rename(1, view)
		c.want(getShop(1), shopNamed(1, view))
		l.Kill()
	}
}

func TestResetOfTheLogLeavesNoOldValue(t *testing.T) {
	t.Parallel()
	s := newStackOn(t, testserver.NewMySQL(t), shopTable, insertShops(1, 1000, 1))
	_, c := s.followStrongly(strongRule)
	if _, err := s.db.Admin.Exec("RESET MASTER"); err != nil {
		s.exec("RESET BINARY LOGS AND GTIDS")
	}
	s.rename(1, "new")
	c.want(getShop(1), shopNamed(1, "new"))
	eventually(t, "the old value is gone", func() bool { return s.redis.do(getShop(1)) != shop(1) })
}
