package guard_test

import (
	"fmt"
	"testing"
	"time"
)

// numbered returns n rules on the table shop.
func numbered(n int) (rules []string) {
	for i := range n {
		rules = append(rules, rule(fmt.Sprint("r", i), fmt.Sprint("r", i, ":{id}"), "shop", ""))
	}
	return rules
}

func TestRuleKeepsItsPlaceInTheLogWhenOtherRulesChange(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(append(numbered(1), shop(""))...)
		in.mget(keys(1, 2)...)
		in.Close()
		s.put(1, "new")
		s.redis.Set(key(2), row(2, "only a sweep would delete this"), time.Hour)
		s.start(shop(""))
		pass(10 * time.Second)
		want(t, "keys", fmt.Sprint(s.redis.Keys()), "[shop:2]")
	})
}

func TestSweepsThatAreDueTogetherShareAScan(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(numbered(20)...)
		in.mget("r0:1", "r19:1")
		s.put(1, "new")
		scans := in.cache.Count("ScanCached")
		for _, r := range in.Rules() {
			must(t, r.Sweep())
		}
		pass(time.Second)
		want(t, "sweeps, scans with that for leases, and keys", fmt.Sprint(in.sweeps(), in.cache.Count("ScanCached")-scans, s.redis.Keys()), "20 2 []")
	})
}

func TestRequestDuringASharedScanIsMetByTheNext(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(numbered(2)...)
		in.get("r1:1")
		scan := in.cache.Stall("ScanCached")
		must(t, in.Rules()[0].Sweep())
		scan.Wait()
		s.put(1, "new")
		must(t, in.Rules()[1].Sweep())
		pass(time.Second)
		scan.Release()
		pass(time.Second)
		want(t, "cached", s.cached("r1:1"), absent)
	})
}

func TestIdleRulesShareOneHeartbeatAndOneLead(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(numbered(50)...)
		pass(10 * time.Second)
		beats := in.cache.Count("Beat")
		pass(time.Second)
		want(t, "calls in a second", in.cache.Count("Beat")-beats, 4)
	})
}

func TestIdleBacklogIsSeldomLookedAtAndStillDrainsAtOnce(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop("write: behind"))
		pass(10 * time.Second)
		looks := in.cache.Count("Take")
		pass(20 * time.Second)
		want(t, "few looks", in.cache.Count("Take")-looks <= 10, true)

		must(t, in.write(key(1), row(1, "new")))
		pass(110 * time.Millisecond)
		want(t, "the row", s.stored(1), row(1, "new"))
	})
}

func TestSearchForLeasesEndsOnceTheyHaveExpired(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		in.get(key(1))
		s.put(1, "new")
		search := in.cache.HoldBefore("ScanCached")
		must(t, in.rule().Sweep())
		search.Wait()
		pass(time.Second)
		want(t, "cached during the search", s.cached(key(1)), row(1, "old"))
		pass(1100 * time.Millisecond)
		want(t, "cached after it", s.cached(key(1)), absent)
	})
}
