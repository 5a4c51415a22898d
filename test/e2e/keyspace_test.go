package e2e

import (
	"slices"
	"strings"
	"testing"
)

func TestFillNeverOverwritesAClientsValue(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	gate := s.gate()
	c := s.serve(shopRule).dial()

	// The write goes past Levee, so the lease still stands when the row arrives.
	hold := gate.Hold(shopName(1))
	c.send(getShop(1))
	hold.Wait(t)
	s.redis.dial().want(cmd("SET shop:1 mine"), ok)
	hold.Release()
	c.receive()
	c.want(getShop(1), bulk("mine"))
	c.want(cmd("TTL shop:1"), integer(-1))
}

func TestLeveesOwnKeysArePrefixedAndExpire(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	gate := s.gate()
	l := s.serve(shopRule)
	c := l.dial()

	s.exec("DELETE FROM shop WHERE id = 2")
	c.want(getShop(1), shop(1))
	c.want(getShop(2), null)
	c.want(cmd("DEL shop:3"), integer(0))
	hold := gate.Hold(shopName(4))
	l.dial().send(getShop(4))
	hold.Wait(t)

	own := slices.DeleteFunc(s.redis.keys(), func(key string) bool { return key == "shop:1" })
	if len(own) < 2 {
		t.Errorf("Levee's keys are %q, want at least a lease and an absence", own)
	}
	for _, key := range own {
		if !strings.HasPrefix(key, "levee:") {
			t.Errorf("%q does not start with levee:", key)
		}
		if s.redis.do(command{"TTL", key}) == integer(-1) {
			t.Errorf("%q never expires", key)
		}
	}
}

func TestJitterSpreadsExpiry(t *testing.T) {
	t.Parallel()
	const slack = 30 // seconds that may pass between a fill and its TTL command
	for jitter, longest := range map[string]int{"0%": 1000, "50%": 1500} {
		t.Run(jitter, func(t *testing.T) {
			t.Parallel()
			c := newShops(t, 200).serve(shopRule + `, ttl: 1000s, jitter: "` + jitter + `"`).dial()
			c.pipeline(forIDs(1, 200, getShop)...)
			ttls := forIDs(1, 200, func(id int) int { return c.number(command{"TTL", shopKey(id)}) })
			low, high := slices.Min(ttls), slices.Max(ttls)
			if low < 1000-slack || low > 1100 || high < longest-100 || high > longest {
				t.Errorf("TTLs run from %d to %d, want 1000 to %d", low, high, longest)
			}
		})
	}
}
