package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestFloodBeyondTheTableHardlyReachesMySQLOrRedis(t *testing.T) {
	t.Parallel()
	s := newShops(t, 1000)
	c := s.serve(shopRule).dial()
	sql := s.meter()

	replies := c.pipeline(forIDs(1_000_001, 1_100_000, getShop)...)
	if i := slices.IndexFunc(replies, func(r reply) bool { return r != null }); i >= 0 {
		t.Fatalf("reply %d is %q, want null", i, replies[i])
	}
	statements, keys := len(sql.statements()), len(s.redis.keys())
	t.Logf("%d IDs cost %d statements and %d keys", len(replies), statements, keys)
	if statements > 1000 || keys > 1000 {
		t.Error("want at most 1,000 of each")
	}
	c.want(getShop(1000), shop(1000))
}

func TestRejectionCachesNothing(t *testing.T) {
	t.Parallel()
	s := newStack(t, shopTable, insertShops(10, 100, 10))
	c := s.serve(shopRule).dial()
	c.want(cmd("MGET shop:15 shop:500"), array(null, null))
	if keys := s.redis.keys(); len(keys) != 0 {
		t.Errorf("Redis holds %q", keys)
	}
	s.exec(insertShops(15, 500, 485))
	c.want(cmd("MGET shop:15 shop:500"), array(shop(15), shop(500)))
}

func TestUnannouncedRowIsNeverAbsent(t *testing.T) {
	t.Parallel()
	for name, idOf := range map[string]func(i int) int{
		"in gaps":           func(i int) int { return 10*i + 15 },
		"past the maximum":  func(i int) int { return 4001 + i },
		"below the minimum": func(i int) int { return 9 - i },
		// Each odd step commits an ID below the one before it.
		"out of order": func(i int) int { return 5000 + (i ^ 1) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStack(t, shopTable, insertShops(10, 4000, 10))
			c := s.serve(shopRule).dial()
			for i := 0; i < 300 && !t.Failed(); i++ {
				id := idOf(i)
				s.exec(insertShops(id, id, 1))
				c.want(getShop(id), shop(id))
			}
		})
	}
}

// uuids returns the same n random UUIDs every time.
func uuids(n int) []string {
	r := rand.New(rand.NewPCG(1, 2))
	return forIDs(1, n, func(int) string {
		return fmt.Sprintf("%08x-%04x-4%03x-8%03x-%012x", r.Uint32(), r.IntN(1<<16), r.IntN(1<<12), r.IntN(1<<12), r.Int64N(1<<48))
	})
}

func insertAndGetCoupons(s *stack, c *client, codes []string) {
	s.t.Helper()
	for _, code := range codes {
		s.exec("INSERT INTO coupon VALUES (?, ?)", code, "for "+code)
		c.want(cmd("GET coupon:%s", code), bulk("for "+code))
		if s.t.Failed() {
			s.t.FailNow()
		}
	}
}

// scanMark is a coupon that no test asks for, so only a scan returns it.
const (
	scanMark       = "only-scans-see-this"
	insertScanMark = "INSERT INTO coupon VALUES ('" + scanMark + "', '')"
)

func TestUnannouncedUUIDIsNeverAbsent(t *testing.T) {
	t.Parallel()
	s := newStack(t, couponTable)
	insertAndGetCoupons(s, s.serve(couponRule).dial(), uuids(300))
}

func TestRowInsertedDuringARebuildIsNeverAbsent(t *testing.T) {
	t.Parallel()
	s := newStack(t, couponTable, insertScanMark)
	gate := s.gate()
	c := s.serve(couponRule + ", index: {rebuild: 1s}").dial()
	codes := uuids(300)

	scan := gate.Hold(scanMark)
	scan.Wait(t)
	insertAndGetCoupons(s, c, codes)
	scan.Release()

	// Once the next scan is under way, the index in use is the one whose scan saw none of the rows.
	gate.Hold(scanMark).Wait(t)
	s.redis.configure(cmd("FLUSHALL"))
	for _, code := range codes {
		c.want(cmd("GET coupon:%s", code), bulk("for "+code))
	}
}

func TestRowCommittedAfterTheScanIsNeverAbsent(t *testing.T) {
	t.Parallel()
	s := newStack(t, shopTable, insertShops(10, 100, 10))
	inserting := s.uncommitted(insertShops(15, 15, 1))
	deleting := s.uncommitted("DELETE FROM shop WHERE id = 50")
	c := s.serve(shopRule).dial()
	c.want(cmd("MGET shop:15 shop:50"), array(null, shop(50)))
	check(t, inserting.Commit())
	check(t, deleting.Rollback())
	c.want(cmd("MGET shop:15 shop:50"), array(shop(15), shop(50)))
}
