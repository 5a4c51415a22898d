package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestAbsenceIsCachedUntilItsKeyIsWritten(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	c, other := s.serve(shopRule).dial(), s.serve(shopRule).dial()
	s.exec("DELETE FROM shop WHERE id IN (1, 2)") // the index still admits them
	sql := s.meter()
	c.want(cmd("MGET shop:1 shop:2"), array(null, null))
	other.want(cmd("MGET shop:1 shop:2"), array(null, null))
	sql.wantLoads(1)
	c.want(cmd("EXISTS shop:1"), integer(0))

	s.exec(insertShops(1, 2, 1))
	other.want(cmd("DEL shop:1"), integer(0))
	c.want(getShop(1), shop(1))

	other.want(cmd("SET shop:2 mine"), ok)
	c.want(getShop(2), bulk("mine"))
	s.redis.do(cmd("DEL shop:2")) // as an eviction would
	c.want(getShop(2), shop(2))
}

func TestCachedAbsenceEndsWithItsTTL(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	c := s.serve(shopRule + ", index: {enabled: false}, absent: {ttl: 300ms}").dial()
	c.want(getShop(11), null)
	s.exec(insertShops(11, 11, 1))
	eventually(t, "the row is served", func() bool { return c.do(getShop(11)) == shop(11) })
}

func TestAbsentReplyStandsForEveryKindOfAbsence(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	c := s.serve(shopRule + `, absent: {reply: "*"}, ids: {id: {min: 1}}`).dial()
	s.exec("DELETE FROM shop WHERE id = 1")
	star := bulk("*")
	c.want(getShop(1), star)  // loaded
	c.want(getShop(1), star)  // cached
	c.want(getShop(99), star) // rejected by the index
	c.want(getShop(0), star)  // rejected by ids
	c.want(cmd("MGET shop:1 shop:2 missing"), array(star, shop(2), null))
}

func TestCachedAbsenceHidesNoRowThatIsInserted(t *testing.T) {
	t.Parallel()
	for name, rule := range map[string]string{
		"columns": shopRule,
		"query":   `name: shop, key: "shop:{id}", table: shop, query: "SELECT id, name FROM shop WHERE id = :id"`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShops(t, 10)
			c, other := s.serve(rule).dial(), s.serve(rule).dial()
			s.exec("DELETE FROM shop WHERE id <= 2")
			c.want(cmd("MGET shop:1 shop:2"), array(null, null))
			s.exec(insertShops(1, 2, 1))
			other.want(getShop(1), shop(1))
			s.redis.wantCached("shop:1", shop(1))
			c.want(cmd("WATCH shop:2"), ok)
			c.want(getShop(2), shop(2))
		})
	}
}

func TestAbsenceCachedWhileTheIndexIsBuildingHidesNoRow(t *testing.T) {
	t.Parallel()
	s := newStack(t, couponTable, insertScanMark)
	scan := s.gate().Hold(scanMark)
	levee := launch(t, s.config(couponRule)).listening()
	scan.Wait(t)
	c := levee.dial()
	c.want(cmd("MGET coupon:A coupon:B"), array(null, null))
	s.exec("INSERT INTO coupon VALUES ('A', 'a'), ('B', 'b')")
	c.want(cmd("GET coupon:A"), bulk("a"))
	scan.Release()
	levee.ready()
	c.want(cmd("GET coupon:B"), bulk("b")) // rejected by the index, and cached as absent
}

func TestLateReaderIsNotGivenAnAbsenceFromBeforeTheInsert(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	gate := s.gate()
	levee := s.serve(shopRule)
	early, late := levee.dial(), levee.dial()
	s.exec("DELETE FROM shop WHERE id = 1")
	hold := gate.Hold(shopName(2))
	early.send(cmd("MGET shop:1 shop:2"))
	hold.Wait(t)
	s.exec(insertShops(1, 1, 1))
	// Once shop:3 is filled, the reader has joined the load of shop:1.
	late.send(cmd("MGET shop:1 shop:3"))
	s.redis.dial().wantEventually(getShop(3), shop(3))
	hold.Release()
	late.wantNext(array(shop(1), shop(3)))
}

func TestCachedAbsencesShareChecksAndARowCostsOneLoad(t *testing.T) {
	t.Parallel()
	const deleted = 200
	for name, start := range map[string]func(*stack, ...string) *instance{"SQL": (*stack).serve, "binlog": (*stack).follow} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShops(t, 300)
			instances := []*instance{start(s, shopRule), start(s, shopRule)}
			s.inSession("SET sql_log_bin = 0", fmt.Sprintf("DELETE FROM shop WHERE id BETWEEN 2 AND %d", deleted+1))
			c, reads := instances[0].dial(), forIDs(2, deleted+1, getShop)
			c.pipeline(reads...)

			sql := s.meter()
			for i, got := range c.pipeline(slices.Repeat(reads, 100)...) {
				if got != null {
					t.Fatalf("read %d: got %q", i, got)
				}
			}
			sql.wantLoads(0)
			if n := len(sql.statements()); n > 200 {
				t.Errorf("%d reads cost %d statements", 100*deleted, n)
			}

			s.inSession("SET sql_log_bin = 0", insertShops(2, 2, 1))
			readers := forIDs(1, 40, func(n int) *client { return instances[n%2].dial() })
			for _, reader := range readers {
				reader.send(getShop(2))
			}
			for _, reader := range readers {
				reader.wantNext(shop(2))
			}
			sql.wantLoads(1)
		})
	}
}

func TestIDWithoutAValueIsNotLoadedAgain(t *testing.T) {
	t.Parallel()
	for name, selection := range map[string]string{
		"query":       `query: "SELECT id FROM shop WHERE id = :id AND name IS NOT NULL ORDER BY id LIMIT 1"`,
		"WITH":        `query: "WITH s AS (SELECT id FROM shop WHERE id = :id AND name IS NOT NULL) SELECT * FROM s"`,
		"UNION":       `query: "(SELECT id FROM shop WHERE id = :id AND name = 'a') UNION (SELECT id FROM shop WHERE id = :id AND name = 'b')"`,
		"NULL":        `value: {column: name}`,
		"NULL result": `value: {column: v}, query: "SELECT MAX(name) AS v FROM shop WHERE id = :id"`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStack(t, "CREATE TABLE shop (id INT PRIMARY KEY, name TEXT)", "INSERT INTO shop VALUES (1, NULL), (2, 'a')")
			c := s.serve(`name: shop, key: "shop:{id}", table: shop, ` + selection).dial()
			s.exec("DELETE FROM shop WHERE id = 2")
			c.want(cmd("MGET shop:1 shop:2"), array(null, null))
			sql := s.meter()
			c.want(getShop(1), null)
			sql.wantNothing()
			s.exec("INSERT INTO shop VALUES (2, 'a')")
			if got := c.do(getShop(2)); got == null || !strings.HasPrefix(string(got), "$") {
				t.Errorf("the new row is %q", got)
			}
		})
	}
}

func TestCachedAbsenceStandsWhileTheDatabaseIsAway(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	s.budgets = "timeout: 2s"
	gate := s.gate()
	c := s.serve(shopRule).dial()
	s.exec("DELETE FROM shop WHERE id = 1")
	c.want(getShop(1), null)

	gate.Hold("")
	c.want(getShop(1), null)
	gate.Close()
	c.want(getShop(1), null)
	c.wantPrefix(getShop(99), "-ERR levee: ")
}

func TestCachedAbsenceCostsNoSQLIfRowsAreAnnounced(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	c := s.serve(seededRule).dial()
	s.exec("DELETE FROM shop WHERE id = 1")
	c.want(getShop(1), null)
	sql := s.meter()
	c.want(getShop(1), null)
	sql.wantNothing()
}
