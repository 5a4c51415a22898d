package e2e

import "testing"

func TestMissIsLoadedOnceAndCachedAsAPlainString(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	c := s.serve(shopRule).dial()
	sql := s.meter()
	c.want(cmd("EXISTS shop:1"), integer(0))
	c.want(cmd("get shop:1"), shop(1))
	c.want(cmd("GET shop:1"), shop(1))
	sql.wantLoads(1)
	s.redis.wantCached("shop:1", shop(1))
}

func TestMGETLoadsItsMissesTogether(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	c := s.serve(shopRule).dial()
	c.want(cmd("MSET shop:2 mine plain text"), ok)
	sql := s.meter()
	c.want(cmd("MGET shop:1 shop:2 plain missing shop:3 shop:1 shop:4"),
		array(shop(1), bulk("mine"), bulk("text"), null, shop(3), shop(1), shop(4)))
	sql.wantLoads(1)
	s.redis.wantCached("shop:3", shop(3))
}

func TestKeyOfAnotherTypeIsLeftAlone(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	c := s.serve(shopRule).dial()
	c.want(cmd("HSET shop:1 name mine"), integer(1))
	c.want(getShop(1), s.redis.do(getShop(1)))
	c.do(cmd("MGET shop:1")) // to which Redis answers null, as for a miss
	c.want(cmd("HGET shop:1 name"), bulk("mine"))
}

func TestGETEXAppliesItsExpiryAfterAFill(t *testing.T) {
	t.Parallel()
	c := serveShops(t)
	for id, tc := range map[int]struct {
		option    string
		low, high int
	}{
		1: {"EX 9000", 8900, 9000},
		2: {"PX 200000", 100, 200},
		3: {"PERSIST", -1, -1},
		4: {"", 1700, 1980}, // the rule's 30 minutes and 10%
		5: {"EXAT 1", -2, -2},
	} {
		c.want(cmd("GETEX shop:%d %s", id, tc.option), shop(id))
		if ttl := c.number(cmd("TTL shop:%d", id)); ttl < tc.low || ttl > tc.high {
			t.Errorf("GETEX %s left a TTL of %d, want %d to %d", tc.option, ttl, tc.low, tc.high)
		}
	}
	c.want(cmd("GETEX shop:99 EX 100"), null)
	c.wantPrefix(cmd("GETEX shop:9 EX 0"), "-ERR invalid expire time")
	c.wantPrefix(cmd("GETEX shop:10 EX abc"), "-ERR value is not an integer")
}

func TestRESP3ClientsReadThrough(t *testing.T) {
	t.Parallel()
	connect := func(t *testing.T) *client {
		c := serveShops(t)
		if got := c.do(cmd("HELLO 3")); !got.startsWith("%") {
			t.Fatalf("HELLO 3: got %q, want a map", got)
		}
		return c
	}
	wantEitherWay(t, connect,
		exchange{getShop(1), shop(1)},
		exchange{getShop(99), null3},
		exchange{cmd("MGET shop:2 shop:99 missing"), array(shop(2), null3, null3)},
		exchange{cmd("MULTI"), ok},
		exchange{getShop(3), queued},
		exchange{getShop(99), queued},
		exchange{cmd("EXEC"), array(shop(3), null3)},
	)
}

func TestPipelineAnswersAsItsCommandsWouldOneAtATime(t *testing.T) {
	t.Parallel()
	wantEitherWay(t, serveShops,
		exchange{getShop(1), shop(1)},
		exchange{cmd("EXISTS shop:1"), integer(1)},
		exchange{cmd("SET shop:1 v"), ok},
		exchange{getShop(1), bulk("v")},
		exchange{cmd("DEL shop:1"), integer(1)},
		exchange{getShop(1), shop(1)},
		exchange{getShop(2), shop(2)},
		exchange{cmd("SET shop:2 v NX"), null},
		exchange{getShop(3), shop(3)},
		exchange{cmd("EVAL return(redis.call('GET',KEYS[1])) 1 shop:3"), shop(3)},
	)
}
