package guard_test

import (
	"fmt"
	"testing"
	"time"

	"levee/backend"
	"levee/guard"
	"levee/test/fake"
)

// owingASweep returns an instance that owes a sweep for good, since row 1 has changed.
func owingASweep(s *site) *instance {
	in := s.start(shop(""))
	in.mget(keys(1, 3)...)
	in.cache.Stall("ScanCached")
	s.changeUnmapped(func() { s.put(1, "new") })
	pass(time.Millisecond)
	return in
}

func TestHitIsComparedOnceWhileASweepIsOwed(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := owingASweep(s)
		want(t, "owed", in.stat("sweep_owed"), "1")
		in.set(key(3), "the application's own")
		loads := s.db.Count("Load")
		for range 3 {
			want(t, "reads", [3]string(in.mget(keys(1, 3)...)), [3]string{row(1, "new"), row(2, "old"), "the application's own"})
		}
		want(t, "one comparison and one miss", s.db.Count("Load")-loads, 2)
	})
}

func TestHitIsServedIfItCannotBeComparedInTime(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := owingASweep(s)
		stall, began := s.db.Stall("Load"), time.Now()
		want(t, "read", in.get(key(1)), row(1, "old"))
		want(t, "wait", time.Since(began), 500*time.Millisecond)
		in.get(key(2))
		want(t, "with the next one's", time.Since(began), 500*time.Millisecond)
		stall.Release()
		pass(time.Millisecond)
		want(t, "next read", in.get(key(1)), row(1, "new"))
	})
}

func TestComparisonDoesNotCountForALaterRequest(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := owingASweep(s)
		comparison := s.db.HoldAfter("Load")
		early := in.getLater(key(2))
		s.changeUnmapped(func() { s.put(2, "new") })
		pass(time.Millisecond)
		comparison.Release()
		early()
		want(t, "read", in.get(key(2)), row(2, "new"))
	})
}

func TestSweepOnRequestReachesEveryInstanceAndNeedsNoLog(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		a, b := s.start(shop("")), s.start(shop(""))
		a.mget(keys(1, 3)...)
		s.put(1, "new")
		s.put(2, "new")
		a.cache.Stall("ScanCached")
		must(t, a.rule().Sweep())
		pass(time.Second)
		want(t, "read elsewhere", b.get(key(1)), row(1, "new"))
		a.die()
		pass(5 * time.Second)
		want(t, "changed key", s.cached(key(2)), absent)
		want(t, "other key", s.cached(key(3)), row(3, "old"))
		want(t, "owed", b.stat("sweep_owed"), "0")
	})
}

func TestRequestsForASweepMerge(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		for range 1000 {
			must(t, in.rule().Sweep())
			pass(time.Millisecond)
		}
		pass(time.Second)
		if sweeps := in.sweeps(); sweeps < 2 || sweeps > 4 {
			t.Errorf("%v sweeps", sweeps)
		}
		want(t, "warnings", in.logged("swept so often"), 1)
	})
}

func TestRequestThatRedisLosesIsMadeAgain(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		in.get(key(1))
		s.put(1, "new")
		snapshot, mend := s.store.Snapshot(), in.cache.Fail("ScanCached", errAway)
		must(t, in.rule().Sweep())
		pass(time.Millisecond)
		s.store.Restore(snapshot)
		pass(time.Second)
		mend()
		pass(time.Second)
		want(t, "cached", s.cached(key(1)), absent)
	})
}

func TestStartWithoutASavedPositionSweeps(t *testing.T) {
	for name, prepare := range map[string]func(*site){
		"the first": func(*site) {},
		"after an eviction": func(s *site) {
			s.start(shop("")).Close()
			s.redis.EvictRecord()
		},
		"after a kill during the first": func(s *site) {
			in, err := s.launch(shop(""))
			must(s.t, err)
			in.die()
			pass(3 * time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			runWithLog(t, func(t *testing.T, s *site) {
				prepare(s)
				s.redis.Set(key(1), row(1, "older"), 0)
				s.redis.Set(key(2), row(2, "older"), 0)
				s.redis.Set(key(3), row(3, "old"), 0)
				in, err := s.launch(shop(""))
				must(t, err)
				<-in.Ready()
				want(t, "the first read", in.get(key(1)), row(1, "old"))
				pass(time.Second)
				want(t, "wrong value", s.cached(key(2)), absent)
				want(t, "right value", s.cached(key(3)), row(3, "old"))
			})
		})
	}
}

func TestValuesOfOtherSettingsAreSwept(t *testing.T) {
	const other = "value: {nulls: omit}"
	for name, change := range map[string]func(*site, *instance) *instance{
		"reload": func(s *site, in *instance) *instance {
			must(s.t, in.Reload(s.config(shop(other)).Rules))
			return in
		},
		"restart": func(s *site, in *instance) *instance {
			in.Close()
			return s.start(shop(other))
		},
		"rolling restart": func(s *site, old *instance) *instance {
			in := s.start(shop(other))
			s.redis.Set(key(1), row(1, "in the old shape"), 0)
			old.Close()
			pass(4 * time.Second)
			return in
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, s *site) {
				in := s.start(shop(""))
				s.redis.Set(key(1), row(1, "in the old shape"), 0)
				want(t, "read", change(s, in).get(key(1)), row(1, "old"))
			})
		})
	}
}

func TestReplacedRuleSatisfiesNoRequestOfItsSuccessor(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		scan := in.cache.Stall("ScanCached")
		must(t, in.Reload(s.config(shop("value: {nulls: omit}")).Rules))
		scan.Wait()
		reports := in.cache.Count("Beat")
		pass(time.Second)
		want(t, "reports in a second", in.cache.Count("Beat")-reports, 2)
	})
}

func TestReloadKeepsASweepThatIsOwedAndAsksForNoOther(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		in.get(key(1))
		must(t, in.Reload(s.config(shop("ttl: 1h")).Rules))
		pass(10 * time.Second)
		want(t, "sweeps", in.sweeps(), 0)

		s.put(1, "new")
		mend := in.cache.Fail("Beat", errAway)
		must(t, in.rule().Sweep())
		must(t, in.Reload(s.config(shop("ttl: 2h")).Rules))
		mend()
		pass(time.Second)
		want(t, "cached", s.cached(key(1)), absent)
	})
}

func TestReadDuringAReloadLeavesAClientsValueIfNoSweepIsOwed(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		pass(10 * time.Second)
		in.set(key(1), row(1, "mine"))
		record := in.cache.Stall("Beat")
		must(t, in.reload(shop("ttl: 1h")))
		time.AfterFunc(10*time.Millisecond, record.Release)
		want(t, "read", in.get(key(1)), row(1, "mine"))
	})
}

func TestHitIsComparedIfTheSweepRecordIsSlowToCome(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		in.get(key(1))
		s.put(1, "new")
		in.cache.Stall("Beat")
		must(t, in.reload(shop("ttl: 1h")))
		want(t, "read", in.get(key(1)), row(1, "new"))
	})
}

func TestRowInAlsoReadsInvalidatesTheKeysThatItReaches(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		stock := s.db.CreateTable("stock", fake.Schema{})
		in := s.start(shop(`also_reads: [{table: stock, keys: "SELECT :id"}]`))
		in.mget(keys(1, 3)...)
		stock.Put("{}", "1")
		pass(time.Second)
		want(t, "keys", fmt.Sprint(s.redis.Keys(), in.sweeps()), "[shop:2 shop:3] 0")

		s.log.FailNext("Lookup", errAway)
		stock.Put("{}", "2")
		pass(time.Second)
		want(t, "sweeps after a failed lookup", in.sweeps(), 1)
	})
}

func TestOneRoundTripServesAllRules(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		var rules []string
		for n := range 20 {
			rules = append(rules, rule(fmt.Sprint("r", n), fmt.Sprint("r", n, ":{id}"), "shop", ""))
		}
		in := s.start(rules...)
		for method, calling := range map[string]int{"Invalidate": len(rules), "Beat": 1} {
			calls, stall := in.cache.Count(method), in.cache.Stall(method)
			s.put(1, method)
			pass(300 * time.Millisecond)
			want(t, "calls of "+method+" under way", in.cache.Count(method)-calls, calling)
			stall.Release()
			pass(time.Second)
		}
	})
}

func TestLogDoesNotCountAsFollowedWhileRedisRefusesItsDeletes(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		in.get(key(1))
		mend := in.cache.Fail("Invalidate", backend.Refusal("MISCONF"))
		s.put(1, "new")
		pass(5 * time.Second)
		want(t, "following", in.metric("levee_binlog_following"), 0)
		mend()
		pass(time.Second)
		want(t, "following afterwards", in.metric("levee_binlog_following"), 1)
		want(t, "cached", s.cached(key(1)), absent)
	})
}

func TestReplicatedRowsThatAreNotLoggedAreSweptAndFound(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		in.get(key(1))
		s.log.Replicated(func() { s.put(1, "new") })
		pass(5 * time.Second)
		want(t, "cached", s.cached(key(1)), absent)
		want(t, "complete", in.metric("levee_binlog_complete"), 0)
		s.log.Replicated(func() { s.put(50, "new") })
		want(t, "a new row in a flood", in.mget(keys(50, 30)...)[0], row(50, "new"))
	})
}

func TestBreakWithoutALogIsSwept(t *testing.T) {
	// Each leaves Redis with the old row 1, and returns the instance that serves afterwards.
	for name, lose := range map[string]func(*site, *instance) *instance{
		"Redis goes back to a snapshot": func(s *site, in *instance) *instance {
			snapshot := s.store.Snapshot()
			in.del(key(1))
			s.store.Restore(snapshot)
			return in
		},
		"no instance runs": func(s *site, in *instance) *instance {
			in.Close()
			pass(5 * time.Second)
			return s.start(shop(""))
		},
		"another instance is in bypass": func(s *site, in *instance) *instance {
			off := s.start(shop("mode: bypass"))
			pass(5 * time.Second)
			s.redis.Set(key(1), row(1, "old"), 0)
			off.Close()
			return in
		},
		"the rule leaves the file for a moment": func(s *site, in *instance) *instance {
			must(s.t, in.reload(rule("other", "other:{id}", "shop", "")))
			must(s.t, in.reload(shop("")))
			return in
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, s *site) {
				in := s.start(shop(""))
				in.mget(key(1), key(2))
				s.put(1, "new")
				in = lose(s, in)
				pass(5 * time.Second)
				want(t, "keys", fmt.Sprint(s.redis.Keys()), "[shop:2]")
				want(t, "owed", in.stat("sweep_owed"), "0")
			})
		})
	}
}

func TestRestartThatTheLogMakesUpForCostsNoSweep(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		s.start(shop("")).Close()
		pass(time.Hour)
		want(t, "sweeps", s.start(shop("")).metric("levee_sweeps_total"), 0)
	})
}

func TestLateVoidDeletesAKeyOfTheRulesOwnType(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop("type: hash"))
		in.get(key(1))
		want(t, "keys at first", len(s.redis.Keys()), 1)
		must(t, in.VoidLate(t.Context(), []guard.Write{{Rule: in.rule(), Key: key(1), Deletes: true}}))
		want(t, "keys", len(s.redis.Keys()), 0)
	})
}
