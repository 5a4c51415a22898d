package e2e

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"

	"levee/test/testserver"
)

// mayReplicate lets the instances that are started next read the binlog.
func (s *stack) mayReplicate() *stack {
	s.t.Helper()
	s.exec("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO " + s.db.Name)
	return s
}

// follow starts an instance, and waits until some instance invalidates keys and no sweep is owed.
func (s *stack) follow(rules ...string) *instance {
	s.t.Helper()
	l := s.mayReplicate().serve(rules...)
	eventually(s.t, "a position is saved", func() bool {
		return l.metric("levee_binlog_following") == 1 && strings.Contains(s.redis.do(cmd("HVALS levee:rules")).body(), "offset")
	})
	l.awaitTrust()
	l.firstSweeps = l.sweeps()
	return l
}

func (l *instance) awaitTrust() {
	l.t.Helper()
	eventually(l.t, "no sweep is owed", func() bool {
		_, page := l.get("/metrics")
		return !regexp.MustCompile(`levee_sweep_owed\S+ 1`).MatchString(page)
	})
}

// inSession runs statements on a connection that is not used again.
func (s *stack) inSession(statements ...string) {
	s.t.Helper()
	s.db.Admin.SetMaxIdleConns(0)
	s.exec(strings.Join(statements, "; "))
}

func (c *client) wantEventually(command command, want reply) {
	c.t.Helper()
	eventually(c.t, fmt.Sprintf("%s gives %q", command, want), func() bool { return c.do(command) == want })
}

func (l *instance) sweeps() int { return l.metric(`levee_sweeps_total{rule="shop"}`) - l.firstSweeps }

// wantNoSweep fails if one has been asked for since follow returned.
func (l *instance) wantNoSweep() {
	l.t.Helper()
	l.awaitTrust()
	if l.sweeps() != 0 {
		l.t.Error("the rule was swept")
	}
}

func (s *stack) isMariaDB() (is bool) {
	check(s.t, s.db.Admin.QueryRow("SELECT VERSION() LIKE '%MariaDB%'").Scan(&is))
	return is
}

func TestEveryChangeReachesEveryRuleOnItsTable(t *testing.T) {
	t.Parallel()
	s := newStack(t, shopTable, insertShops(1, 10, 1), "CREATE INDEX name ON shop (name)")
	const named = `name: named, key: "named:{name}", table: shop, columns: [id], many: true`
	a := s.follow(shopRule+`, warm: "SELECT 9"`, named)
	b := s.follow(shopRule+`, warm: "SELECT 9"`, named)
	c := b.dial()
	c.pipeline(getShop(1), getShop(2), getShop(3), command{"GET", "named:" + shopName(1)})

	s.exec("UPDATE shop SET name = 'x' WHERE id IN (1, 9); UPDATE shop SET id = 20 WHERE id = 2; DELETE FROM shop WHERE id = 3")
	c.wantEventually(cmd("MGET shop:1 shop:2 shop:3 shop:20"), array(shopNamed(1, "x"), null, null, shopNamed(20, shopName(2))))
	c.want(command{"MGET", "named:x", "named:" + shopName(1)}, array(bulk(`[{"id":1},{"id":9}]`), null))
	s.redis.dial().wantEventually(getShop(9), shopNamed(9, "x"))
	s.exec(insertShops(3, 3, 1))
	c.wantEventually(getShop(3), shop(3))

	const deleted = `levee_invalidations_total{rule="shop"}`
	eventually(t, "each key was deleted once", func() bool { return a.metric(deleted)+b.metric(deleted) == 6 })
	a.wantNoSweep()
	b.wantNoSweep()
}

func TestEveryKindOfKeyIsReadFromTheLog(t *testing.T) {
	t.Parallel()
	for column, values := range map[string][2]string{
		"INT UNSIGNED": {"4000000000", "4000000000"}, "MEDIUMINT UNSIGNED": {"16777215", "16777215"}, "TINYINT": {"-5", "-5"},
		"BIGINT UNSIGNED": {"18446744073709551615", "18446744073709551615"}, "CHAR(9)": {"'店 a'", "店 a"},
		"VARCHAR(300) CHARSET latin1": {"'abc'", "abc"}, "BINARY(3)": {"'a'", "a\x00\x00"}, "ENUM('a','b c')": {"'b c'", "b c"},
		"DATE": {"'2026-01-31'", "2026-01-31"}, "UUID": {"'123e4567-e89b-12d3-a456-426655440000'", "123e4567-e89b-12d3-a456-426655440000"},
	} {
		t.Run(column, func(t *testing.T) {
			s := newStack(t)
			if column == "UUID" && !s.isMariaDB() {
				column = "CHAR(36)"
			}
			s.exec("CREATE TABLE shop (name TEXT, id " + column + " PRIMARY KEY) CHARSET utf8mb4; INSERT INTO shop VALUES ('old', " + values[0] + ")")
			levee := s.follow(`name: shop, key: "shop:{id}", table: shop, value: {column: name}`)
			c, get := levee.dial(), command{"GET", "shop:" + values[1]}
			c.want(get, bulk("old"))
			s.exec("UPDATE shop SET name = 'new'")
			c.wantEventually(get, bulk("new"))
			levee.wantNoSweep()
		})
	}
}

// hammer has several clients repeat a read, until the function that it returns is called.
func hammer(l *instance, read command) (stop func()) {
	ctx, cancel := context.WithTimeout(l.t.Context(), 2*patience)
	var readers sync.WaitGroup
	for _, c := range forIDs(1, 4, func(int) *client { return l.dial() }) {
		readers.Go(func() {
			for ctx.Err() == nil && !l.t.Failed() {
				c.wantPrefix(read, "$")
			}
		})
	}
	return func() {
		cancel()
		readers.Wait()
	}
}

func TestNoOldRowIsLeftCachedUnderHammeringReaders(t *testing.T) {
	t.Parallel()
	s := newStackOn(t, testserver.NewMySQL(t, "--sync-binlog=1"), shopTable, insertShops(1, 1, 1))
	levee := s.follow(shopRule)
	defer hammer(levee, getShop(1))()
	c := levee.dial()
	for i := range 100 {
		s.rename(1, fmt.Sprint(i))
		c.wantEventually(getShop(1), shopNamed(1, fmt.Sprint(i)))
	}
}

func TestFloodInsideTheRangeIsConfirmedByTheLog(t *testing.T) {
	t.Parallel()
	s := newStack(t, shopTable, insertShops(1, 200_001, 20))
	c, sql := s.follow(shopRule).dial(), s.meter()
	for i, got := range c.pipeline(forIDs(1, 100_000, func(n int) command { return getShop(2 * n) })...) {
		if got != null {
			t.Fatalf("ID %d: got %q", 2*i+2, got)
		}
	}
	// Only a batch's last few IDs may be looked up.
	all := sql.statements()
	if lookups := len(all.Matching(` IN \(`)) - len(all.Loads()); len(all) > 1000 || lookups > 20 {
		t.Errorf("%d statements, of which %d lookups", len(all), lookups)
	}
}

func TestNewRowIsNeverAbsentEvenInAFlood(t *testing.T) {
	t.Parallel()
	s := newStack(t, shopTable, couponTable)
	c := s.follow(shopRule, couponRule).dial()
	for n := range 1000 {
		id, code := 1000*(n*7919%1000)+1, fmt.Sprintf("%08x-0000-4000-8000-%012x", n*7919%1000, n)
		s.exec(fmt.Sprintf("%s; INSERT INTO coupon VALUES ('%s', 'c')", insertShops(id, id, 1), code))
		read := command{"MGET", shopKey(id), "coupon:" + code}
		// More than a handful of rejections are confirmed by the log alone.
		for bogus := range 20 * (n % 2) {
			read = append(read, shopKey(-1-bogus), fmt.Sprint("coupon:", bogus))
		}
		if got := c.do(read).elements(); len(got) < 2 || got[0] != shop(id) || got[1] != bulk("c") {
			t.Fatalf("insert %d: got %q", n, got)
		}
	}
}

func TestChangesWhileLeveeWasDownAreCaughtUp(t *testing.T) {
	t.Parallel()
	s := newStackOn(t, testserver.NewMySQL(t), shopTable, insertShops(1, 10, 1))
	levee := s.follow(shopRule)
	for i, purge := range []bool{false, true} {
		levee.dial().pipeline(getShop(1), getShop(2))
		levee.Kill()
		s.rename(1, fmt.Sprint(i))
		s.exec("FLUSH BINARY LOGS")
		for purge {
			s.exec("PURGE BINARY LOGS BEFORE NOW() + INTERVAL 1 DAY")
			rows, err := s.db.Admin.Query("SHOW BINARY LOGS")
			check(t, err)
			rows.Next()
			purge = rows.Next()
			check(t, rows.Err())
			check(t, rows.Close())
		}
		levee = s.serve(shopRule)
		levee.dial().wantEventually(getShop(1), shopNamed(1, fmt.Sprint(i)))
		if i == 0 {
			s.redis.wantCached("shop:2", shop(2))
		}
	}
}

func TestAnotherInstanceTakesOverFromADeadLeader(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	first := s.follow(shopRule)
	c := s.follow(shopRule).dial()
	c.want(getShop(1), shop(1))
	first.Freeze()
	s.rename(1, "new")
	c.wantEventually(getShop(1), shopNamed(1, "new"))
}

func TestStalledStreamIsNoticedAndCaughtUp(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	gate := s.gate()
	levee := s.follow(shopRule)
	c, hold := levee.dial(), gate.Hold("stalled")
	c.want(getShop(1), shop(1))
	s.rename(1, "stalled")
	hold.Wait(t)
	_, err := levee.WaitForLog("lost the binlog")
	check(t, err)
	hold.Release()
	c.wantEventually(getShop(1), shopNamed(1, "stalled"))
}

func TestNewPrimarySweepsTheRule(t *testing.T) {
	t.Parallel()
	old := newStackOn(t, testserver.NewMySQL(t), shopTable, insertShops(1, 10, 1))
	levee := old.follow(shopRule)
	levee.dial().want(getShop(1), shop(1))
	levee.Kill()
	promoted := newStack(t, shopTable, "INSERT INTO shop VALUES (1, 'new')").mayReplicate()
	promoted.redis = old.redis
	promoted.serve(shopRule).dial().wantEventually(getShop(1), shopNamed(1, "new"))
}

func TestWhatCannotBeMappedSweepsTheRuleAndHidesNoRow(t *testing.T) {
	t.Parallel()
	const refill = "INSERT INTO %s (id, name) VALUES (1, 'new'), (50, 'new')"
	for name, statements := range map[string][]string{
		"TRUNCATE": {"TRUNCATE shop", "SET sql_log_bin = 0", fmt.Sprintf(refill, "shop")},
		"DDL":      {"ALTER TABLE shop ADD extra INT FIRST", "SET sql_log_bin = 0", "DELETE FROM shop", fmt.Sprintf(refill, "shop")},
		"swap":     {"CREATE TABLE _shop_gho LIKE shop", fmt.Sprintf(refill, "_shop_gho"), "RENAME TABLE shop TO _shop_del, _shop_gho TO shop"},
		"statement": {"SET SESSION binlog_format = 'STATEMENT'", "UPDATE shop SET name = 'new'",
			"INSERT INTO shop (id, name) VALUES (50, 'new')"},
		"MINIMAL": {"SET SESSION binlog_row_image = 'MINIMAL'", "UPDATE shop SET name = 'new' WHERE id = 1", "UPDATE shop SET id = 50, name = 'new' WHERE id = 2"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := sharedMySQL
			if name == "statement" {
				server = testserver.NewMySQL(t) // it sweeps the rules of every test on its server
			}
			s := newStackOn(t, server, "CREATE TABLE shop (pk SERIAL PRIMARY KEY, id BIGINT UNIQUE, name TEXT)", "INSERT INTO shop (id, name) VALUES (1, 'old'), (2, 'old')")
			levee := s.follow(shopRule)
			c := levee.dial()
			c.pipeline(getShop(1), cmd("SET shop:list kept"))
			s.inSession(statements...)
			if got := c.do(append(cmd("MGET"), forIDs(50, 70, shopKey)...)).elements(); got[0] != shopNamed(50, "new") {
				t.Errorf("the new row is %q", got[0])
			}
			c.wantEventually(cmd("MGET shop:1 shop:list"), array(shopNamed(1, "new"), bulk("kept")))
			eventually(t, "the index is followed again", func() bool { return levee.metric(`levee_index_followed{rule="shop"}`) == 1 })
			s.inSession("UPDATE shop SET name = 'newer'")
			c.wantEventually(getShop(1), shopNamed(1, "newer"))
		})
	}
}

func TestCascadesAndJoinedTablesInvalidate(t *testing.T) {
	t.Parallel()
	s := newStack(t, "CREATE TABLE town (id INT PRIMARY KEY, name TEXT)", "CREATE TABLE kind (id INT PRIMARY KEY, name TEXT)",
		"CREATE TABLE shop (id INT PRIMARY KEY, town INT, FOREIGN KEY (town) REFERENCES town (id) ON DELETE CASCADE ON UPDATE CASCADE)",
		"CREATE TABLE review (id INT PRIMARY KEY, shop_id INT, INDEX (shop_id))",
		"INSERT INTO town VALUES (1, 'a'), (2, 'b'); INSERT INTO kind VALUES (1, 'cafe'); INSERT INTO shop VALUES (1, 1), (2, 2)")
	levee := s.follow(`name: shop, key: "shop:{id}", table: shop, value: {column: v}, also_reads: [kind, {table: review, key: {id: shop_id}}], ` +
		`query: "SELECT CONCAT(k.name, (SELECT COUNT(*) FROM review WHERE shop_id = s.id)) AS v FROM shop s, kind k WHERE s.id = :id"`)
	c, both := levee.dial(), cmd("MGET shop:1 shop:2")
	c.want(both, array(bulk("cafe0"), bulk("cafe0")))

	s.inSession("UPDATE town SET name = 'c'", "CREATE TABLE other LIKE shop", "INSERT INTO other SELECT * FROM shop", "INSERT INTO review VALUES (7, 1)")
	c.wantEventually(both, array(bulk("cafe1"), bulk("cafe0")))
	levee.wantNoSweep()
	s.exec("UPDATE kind SET name = 'bar'")
	c.wantEventually(both, array(bulk("bar1"), bulk("bar0")))
	s.exec("DELETE FROM town WHERE id = 2")
	c.wantEventually(both, array(bulk("bar1"), null))
}

func TestRowKeptOutOfTheLogIsFoundAndEndsTrustInIt(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	levee := s.follow(shopRule)
	s.inSession("SET sql_log_bin = 0", insertShops(50, 70, 1))
	c := levee.dial()
	c.want(getShop(50), shop(50))
	_, err := levee.WaitForLog("never reported")
	check(t, err)
	c.want(append(cmd("MGET"), forIDs(51, 70, shopKey)...), array(forIDs(51, 70, shop)...))
}

func TestLargeCompressedTransactionIsFollowedWithGTIDs(t *testing.T) {
	t.Parallel()
	args := []string{"--gtid-mode=ON", "--enforce-gtid-consistency", "--binlog-transaction-compression=ON", "--binlog-row-metadata=FULL"}
	if newStack(t).isMariaDB() {
		args = []string{"--log-bin-compress", "--log-bin-compress-min-len=10", "--gtid-strict-mode", "--binlog-row-metadata=FULL"}
	}
	const rows = 50_000
	s := newStackOn(t, testserver.NewMySQL(t, args...), shopTable, insertShops(1, rows, 1))
	levee := s.follow(shopRule)
	c := levee.dial()
	c.want(getShop(rows), shop(rows))
	s.exec("UPDATE shop SET name = 'new'")
	c.wantEventually(getShop(rows), shopNamed(rows, "new"))
	eventually(t, "every key was deleted", func() bool { return levee.metric(`levee_invalidations_total{rule="shop"}`) == rows })
}

func TestMissingGrantIsNamedAndFatalOnlyIfRequired(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	grant := fmt.Sprintf("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO '%s'@'%%'", s.db.Name)
	if log := s.serve(shopRule).Log(); strings.Count(log, grant) != 1 {
		t.Errorf("the log does not name the grant once:\n%s", log)
	}
	s.exec("GRANT REPLICATION CLIENT ON *.* TO " + s.db.Name)
	s.budgets = "binlog: required"
	if required := launch(t, s.config(shopRule)); required.Wait() != 1 || !strings.Contains(required.Log(), grant) {
		t.Errorf("a required binlog did not stop start-up:\n%s", required.Log())
	}
}

func TestTimeWithoutALogSweepsTheRuleAndHidesNoRow(t *testing.T) {
	t.Parallel()
	server := testserver.NewMySQL(t)
	s := newStackOn(t, server, shopTable, insertShops(1, 10, 1))
	levee := s.follow(shopRule)
	c := levee.dial()
	c.want(getShop(1), shop(1))

	check(t, server.RestartWith("--skip-log-bin"))
	s.db.Admin.SetMaxIdleConns(0)
	s.rename(1, "new")
	s.exec(insertShops(50, 70, 1))
	_, err := levee.WaitForLog("writes no binlog")
	check(t, err)
	check(t, server.Restart())
	c.wantEventually(getShop(1), shopNamed(1, "new"))
	c.want(append(cmd("MGET"), forIDs(50, 70, shopKey)...), array(forIDs(50, 70, shop)...))
}
