package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func (s *stack) rename(id int, name string) {
	s.t.Helper()
	s.exec("UPDATE shop SET name = ? WHERE id = ?", name, id)
}

// waitUntilStale waits until a key has no more than its stale time to live.
func (r *topology) waitUntilStale(key string, stale time.Duration) {
	r.t.Helper()
	c := r.dial()
	eventually(r.t, key+" is stale", func() bool { return c.number(command{"PTTL", key}) < int(stale.Milliseconds()) })
}

func TestStaleValueIsServedWhileOneRefreshRuns(t *testing.T) {
	t.Parallel()
	const rule = shopRule + ", ttl: 1s, stale: 1h"
	s := newShops(t, 10)
	gate := s.gate()
	a, b := s.serve(rule).dial(), s.serve(rule).dial()
	a.want(getShop(1), shop(1))
	s.rename(1, "renamed")
	s.redis.waitUntilStale("shop:1", time.Hour)

	sql, hold := s.meter(), gate.Hold("renamed")
	a.want(getShop(1), shop(1))
	hold.Wait(t)
	for range 100 {
		a.want(getShop(1), shop(1))
		b.want(getShop(1), shop(1))
	}
	sql.wantLoads(1)
	hold.Release()
	eventually(t, "the refresh shows", func() bool { return b.do(getShop(1)) == shopNamed(1, "renamed") })
}

func TestRefreshRemovesAGoneRowAndLeavesAClientsValue(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	c := s.serve(shopRule + ", ttl: 200ms, stale: forever").dial()
	c.pipeline(getShop(1), getShop(2), getShop(3), getShop(4))
	c.want(cmd("SET shop:2 mine KEEPTTL"), ok)
	s.redis.configure(cmd("SET shop:3 direct KEEPTTL"))
	s.rename(4, "renamed")
	c.do(cmd("DEL shop:4"))
	c.want(getShop(4), shopNamed(4, "renamed"))

	s.exec("DELETE FROM shop WHERE id = 1")
	eventually(t, "the value is gone", func() bool { return c.pipeline(getShop(3), getShop(2), getShop(1))[2] == null })
	c.want(cmd("MGET shop:2 shop:3"), array(bulk("mine"), bulk("direct")))
}

func TestValueThatNeverExpiresIsRefreshedWithoutItsSideKey(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	c := s.serve(shopRule + ", ttl: 200ms, stale: forever").dial()
	c.want(getShop(1), shop(1))
	if days := c.number(cmd("TTL shop:1")) / 86400; days < 360 {
		t.Errorf("the value lasts %d days", days)
	}
	for _, key := range s.redis.keys() {
		if strings.HasPrefix(key, "levee:") {
			s.redis.do(command{"DEL", key})
		}
	}
	s.rename(1, "renamed")
	eventually(t, "the refresh shows", func() bool { return c.do(getShop(1)) == shopNamed(1, "renamed") })
}

func TestApplicationsExpiredEnvelopeIsServedWhileOneRefreshRuns(t *testing.T) {
	t.Parallel()
	const rule = shopRule + ", stale: forever, value: {envelope: {data: data, expires: expireTime}}"
	envelope := func(id int, left time.Duration) string {
		return fmt.Sprintf(`{"expireTime":%d,"data":%s}`, time.Now().Add(left).UnixMilli(), shop(id).body())
	}
	s := newShops(t, 10)
	gate := s.gate()
	a, b := s.serve(rule).dial(), s.serve(rule).dial()
	expired, current := envelope(1, -time.Hour), envelope(2, time.Hour)
	eventually(t, "no sweep is owed", func() bool {
		s.redis.configure(command{"SET", "shop:9", strings.Replace(envelope(9, time.Hour), "Shop", "Stall", 1)})
		return strings.Contains(a.do(getShop(9)).body(), "Stall") && strings.Contains(b.do(getShop(9)).body(), "Stall")
	})
	s.redis.configure(command{"SET", "shop:1", expired})
	s.redis.configure(command{"SET", "shop:2", current})
	s.exec("UPDATE shop SET name = 'renamed'")

	sql, hold := s.meter(), gate.Hold("renamed")
	a.want(getShop(2), bulk(current))
	a.want(getShop(1), bulk(expired))
	hold.Wait(t)
	for range 100 {
		a.want(getShop(1), bulk(expired))
		b.want(getShop(1), bulk(expired))
	}
	sql.wantLoads(1)
	hold.Release()
	eventually(t, "the refresh shows", func() bool {
		return strings.HasPrefix(b.do(getShop(1)).body(), `{"data":{"id":1,"name":"renamed"},"expireTime":`)
	})
	a.want(getShop(2), bulk(current))
}

func TestStaleValueIsServedWhileMySQLIsDown(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	proxy := s.proxy()
	levee := s.serve(shopRule + ", ttl: 200ms, stale: 1h")
	c := levee.dial()
	c.want(getShop(1), shop(1))
	proxy.Cut()
	s.redis.waitUntilStale("shop:1", time.Hour)
	eventually(t, "the breaker opens", func() bool {
		c.want(getShop(1), shop(1))
		c.wantPrefix(getShop(2), "-ERR levee: ")
		return levee.metric(`levee_breaker_open{rule="shop"}`) == 1
	})
	check(t, proxy.Restore())
	eventually(t, "misses are served", func() bool { return c.do(getShop(2)) == shop(2) })
}

func TestKeyThatIsReadIsRefreshedBeforeItExpires(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	levee := s.serve(shopRule + ", ttl: 10s, jitter: 0%, refresh_ahead: 9500ms")
	c := levee.dial()
	c.want(getShop(1), shop(1))
	s.rename(1, "renamed")
	eventually(t, "the refresh shows", func() bool { return c.do(getShop(1)) == shopNamed(1, "renamed") })
	if misses := levee.reads("loaded"); misses != 1 {
		t.Errorf("%d reads missed", misses)
	}
}

func TestWarmKeysAreAlwaysCachedWithNoReader(t *testing.T) {
	t.Parallel()
	const rule = shopRule + `, ttl: 2s, warm: "SELECT id FROM shop WHERE id <= 200"`
	s := newShops(t, 300)
	first := s.serve(rule)
	s.serve(rule)
	c, exists := s.redis.dial(), append(cmd("EXISTS"), forIDs(1, 300, shopKey)...)
	for start := time.Now(); time.Since(start) < 7*time.Second && !t.Failed(); time.Sleep(20 * time.Millisecond) {
		c.want(exists, integer(200))
		if time.Since(start) > 3*time.Second && !first.Exited() {
			first.Kill()
		}
	}
}

func TestWarmOnDemand(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	s.redis.configure(cmd("ACL SETUSER stranger on >pw +@all ~shop:1"))
	c := s.serve(shopRule + `, warm: "SELECT name, id FROM shop ORDER BY id DESC LIMIT 3;"`).dial()
	s.redis.wantCached("shop:10", shop(10))
	c.want(cmd("FLUSHALL"), ok)
	c.want(cmd("LEVEE.WARM shop"), integer(3))
	s.redis.wantCached("shop:8", shop(8))
	c.wantPrefix(cmd("LEVEE.WARM other"), "-ERR levee: no such rule")
	c.want(cmd("AUTH stranger pw"), ok)
	c.wantPrefix(cmd("LEVEE.WARM shop"), "-NOPERM")

	bad := launch(t, s.config(shopRule+`, warm: "SELECT idd FROM shop"`))
	if status := bad.Wait(); status != 1 || !strings.Contains(bad.Log(), "rule shop: warm: ") {
		t.Errorf("a bad query gave status %d and %q", status, bad.Log())
	}
}

func TestWarmFailsForOneBadKeyAndLoadsTheOthers(t *testing.T) {
	t.Parallel()
	s := newStack(t, "CREATE TABLE tag (shop INT, name VARCHAR(9), KEY (shop))", "INSERT INTO tag VALUES (1, 'a'), (2, 'b'), (2, 'c')")
	c := s.serve(`name: tag, key: "tag:{shop}", table: tag, columns: [name], many: true, max_rows: 1, warm: "SELECT shop FROM tag"`).dial()
	c.want(cmd("FLUSHALL"), ok)
	c.wantPrefix(cmd("LEVEE.WARM tag"), "-ERR levee: not all of the keys could be loaded")
	s.redis.dial().want(cmd("EXISTS tag:1 tag:2"), integer(1))
}

func TestWriteThatChangesNothingEndsNoRefresh(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	c := s.serve(shopRule + ", ttl: 200ms, stale: 1h").dial()
	c.want(getShop(1), shop(1))
	c.want(cmd("SET shop:1 mine NX"), null)
	s.rename(1, "renamed")
	c.wantEventually(getShop(1), shopNamed(1, "renamed"))
}

func TestOneBadRowFailsNoOther(t *testing.T) {
	t.Parallel()
	s := newShops(t, 600)
	c := s.serve(`name: shop, key: "shop:{id}", table: shop, value: {column: v}, warm: "SELECT id FROM shop", ` +
		`query: "SELECT (SELECT 'v' FROM shop WHERE id = :id OR (:id = 1 AND id = 2)) AS v"`).dial()
	s.redis.wantCached("shop:99", bulk("v"))
	for range 10 {
		c.wantPrefix(getShop(1), "-ERR levee: ")
	}
	c.do(cmd("DEL shop:3"))
	c.want(getShop(3), bulk("v"))
}
