package e2e

import (
	"slices"
	"testing"
	"time"
)

func TestStampedeOnThreeInstancesCostsOneLoad(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	gate := s.gate()
	instances := []*instance{s.serve(shopRule), s.serve(shopRule), s.serve(shopRule)}
	clients := forIDs(0, 899, func(i int) *client { return instances[i%3].dial() })
	first, rest := clients[0], clients[1:]
	sql := s.meter()

	hold := gate.Hold(shopName(1))
	first.send(getShop(1))
	hold.Wait(t)
	misses := s.redis.misses()
	for _, c := range rest {
		c.send(getShop(1))
	}
	eventually(t, "every client has missed", func() bool { return s.redis.misses() >= misses+len(rest) })
	first.close()
	hold.Release()

	for _, c := range rest {
		if got := c.receive(); got != shop(1) {
			t.Fatalf("got %q, want %q", got, shop(1))
		}
	}
	sql.wantLoads(1)
	s.redis.wantCached("shop:1", shop(1))
}

func TestLeaseOfAKilledInstanceRunsOut(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	survivor := s.serve(shopRule)
	gate := s.gate()
	s.budgets = "timeout: 2s"
	victim := s.serve(shopRule)

	hold := gate.Hold(shopName(1))
	victim.dial().send(getShop(1))
	hold.Wait(t)
	victim.Kill()
	survivor.dial().want(getShop(1), shop(1))
	s.redis.wantCached("shop:1", shop(1))
}

func TestMissesOfOnePipelineAreMerged(t *testing.T) {
	t.Parallel()
	s := newShops(t, 100)
	c := s.serve(shopRule).dial()
	sql := s.meter()
	if got := c.pipeline(forIDs(1, 100, getShop)...); !slices.Equal(got, forIDs(1, 100, shop)) {
		t.Errorf("wrong replies: %q", got)
	}
	if n := len(sql.statements().Loads()); n < 1 || n > 5 {
		t.Errorf("100 misses cost %d loads, want 1 to 5", n)
	}
}

func TestMissesOfManyClientsAreMerged(t *testing.T) {
	t.Parallel()
	const n = 200
	s := newShops(t, n)
	proxy := s.proxy()
	l := s.serve(shopRule)
	clients := forIDs(1, n, func(int) *client { return l.dial() })
	check(t, proxy.SetLatency(100*time.Millisecond))
	sql := s.meter()
	for i, c := range clients {
		c.send(getShop(i + 1))
	}
	for i, c := range clients {
		c.wantNext(shop(i + 1))
	}
	if loads := len(sql.statements().Loads()); loads < 1 || loads > n/4 {
		t.Errorf("%d misses cost %d loads, want 1 to %d", n, loads, n/4)
	}
}
