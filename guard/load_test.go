package guard_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"levee/backend"
	"levee/guard"
	"levee/guard/failure"
	"levee/test/fake"
)

func TestMissIsLoadedAndCached(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop("ttl: 100s"))
		want(t, "miss", in.get(key(1)), row(1, "old"))
		want(t, "hit", in.get(key(1)), row(1, "old"))
		want(t, "loads", s.db.Count("Load"), 1)
		want(t, "counted loads", in.stat("reads_loaded"), "1")
		want(t, "counted hits", in.stat("reads_hit"), "1")
		if ttl := s.redis.TTL(key(1)); ttl < 100*time.Second || ttl > 110*time.Second {
			t.Errorf("the TTL is %v", ttl)
		}
	})
}

func TestStampedeOnSeveralInstancesCostsOneLoad(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		instances := []*instance{s.start(shop("")), s.start(shop("")), s.start(shop(""))}
		load := s.db.HoldAfter("Load")
		var reads []func() string
		for i := range 60 {
			reads = append(reads, instances[i%3].getLater(key(1)))
		}
		pass(100 * time.Millisecond)
		load.Release()
		for _, read := range reads {
			want(t, "read", read(), row(1, "old"))
		}
		want(t, "loads", s.db.Count("Load"), 1)
	})
}

func TestMissesOfSeveralRulesKeepTheirPlacesAndShareStatements(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""), rule("other", "other:{id}", "shop", ""))
		got := in.mget(key(1), "other:2", key(3), "other:9")
		want(t, "replies", strings.Join(got, " "), strings.Join([]string{row(1, "old"), row(2, "old"), row(3, "old"), absent}, " "))
		want(t, "loads", s.db.Count("Load"), 2)
	})
}

func TestFillAfterDeleteIsRefused(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		load := s.db.HoldAfter("Load")
		early := in.getLater(key(1))
		s.put(1, "new")
		in.del(key(1))
		load.Release()
		early()
		want(t, "read after the delete", in.get(key(1)), row(1, "new"))
	})
}

func TestLateJoinerDoesNotGetAnOvertakenRow(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		load := s.db.HoldAfter("Load")
		early := in.getLater(key(1))
		s.put(1, "new")
		in.del(key(1))
		late := in.getLater(key(1))
		load.Release()
		want(t, "early read", early(), row(1, "old"))
		want(t, "late read", late(), row(1, "new"))
	})
}

func TestLateJoinerIsNotToldOfAnAbsenceThatHasEnded(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		s.shops.Delete("1")
		load := s.db.HoldAfter("Load")
		early := in.getLater(key(1))
		s.put(1, "new")
		late := in.getLater(key(1))
		load.Release()
		want(t, "early read", early(), absent)
		want(t, "late read", late(), row(1, "new"))
	})
}

func TestLockedRowIsServedButNotCached(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		tx := s.lockFirstRow("new")
		in.del(key(1))
		pass(backend.ProvisionalTime)
		want(t, "read before the commit", in.get(key(1)), row(1, "old"))
		tx.Commit()
		want(t, "read after it", in.get(key(1)), row(1, "new"))
	})
}

func TestLateVoidDeletesWhatWasFilledMeanwhile(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		load := s.db.HoldAfter("Load")
		early := in.getLater(key(1))
		s.put(1, "new")
		s.redis.Del(key(1))
		load.Release()
		early()
		must(t, in.VoidLate(t.Context(), []guard.Write{{Rule: in.rule(), Key: key(1), Deletes: true}}))
		want(t, "read", in.get(key(1)), row(1, "new"))
	})
}

func TestWriteFailsIfItsLeaseCannotBeVoidedUnlessTheRuleIsAShadow(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""), rule("other", "other:{id}", "shop", "mode: shadow"))
		in.cache.Fail("Void", errAway)
		wantError(t, in.Void(t.Context(), []guard.Write{{Rule: in.rule(), Key: key(1)}}), errAway.Error())
		must(t, in.Void(t.Context(), []guard.Write{{Rule: in.Rules()[1], Key: "other:1"}}))
	})
}

func TestFailedVoidTroublesEachRuleOfTheBatch(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""), rule("other", "other:{id}", "shop", ""), rule("unwritten", "unwritten:{id}", "shop", ""))
		in.cache.Fail("Void", errAway)
		rules := in.Rules()
		wantError(t, in.Void(t.Context(), []guard.Write{{Rule: rules[0], Key: key(1)}, {Rule: rules[1], Key: "other:1"}}), errAway.Error())
		for i, r := range rules {
			hasFailures := slices.ContainsFunc(r.Troubles(), func(c backend.Condition) bool { return c.State == "has failures" })
			want(t, "failures of "+r.Name(), hasFailures, i < 2)
		}
	})
}

// cacheOldRowProvisionally leaves the old row in Redis for half an hour, unless
// somebody retracts it.
func cacheOldRowProvisionally(s *site, in *instance) {
	in.del(key(1))
	in.get(key(1))
	s.put(1, "new")
	in.expire(key(1), 30*time.Minute)
	pass(time.Millisecond)
}

func TestProvisionalFillEndsDespiteExpireAndAWriteThatFails(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		cacheOldRowProvisionally(s, in)
		in.void(guard.Write{Key: key(1), Command: "set"}) // SET NX, which finds the key
		pass(3 * time.Second)
		want(t, "read", in.get(key(1)), row(1, "new"))
	})
}

func TestProvisionalFillEndsThoughRedisHasNotListedIt(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		in.cache.Fail("ListProvisional", errAway)
		cacheOldRowProvisionally(s, in)
		pass(3 * time.Second)
		want(t, "cached", s.cached(key(1)), absent)
	})
}

func TestProvisionalFillEndsThoughItsInstanceHasDied(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		s.start(shop(""))
		cacheOldRowProvisionally(s, in)
		in.die()
		pass(3 * time.Second)
		want(t, "cached", s.cached(key(1)), absent)
	})
}

func TestLastInstanceLeavesNoProvisionalFill(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		cacheOldRowProvisionally(s, in)
		in.Close()
		want(t, "cached", s.cached(key(1)), absent)
	})
}

func TestStopLeavesNoLeaseBehind(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		leaving, staying := s.start(shop("")), s.start(shop(""))
		s.db.HoldBefore("Load")
		interrupted := leaving.getLater(key(1))
		leaving.Close()
		interrupted()
		started := time.Now()
		want(t, "read", staying.get(key(1)), row(1, "old"))
		want(t, "its wait", time.Since(started), 0)
	})
}

func TestFailureIsNeitherReportedNorCachedAsAbsence(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		s.db.FailNext("Load", errAway)
		want(t, "failed load", in.get(key(1)), failure.ErrDatabase.Error())
		want(t, "its cause in the log", in.logged("secret-host"), 1)
		s.db.HoldBefore("Load")
		want(t, "silent load", in.get(key(1)), failure.ErrTimeout.Error())
		pass(time.Second)
		want(t, "next read", in.get(key(1)), row(1, "old"))
	})
}

func TestBreakerSparesAFailingDatabaseAndClosesAgain(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		mend := s.db.Fail(fake.AnyMethod, errAway)
		for range 20 {
			in.get(key(1))
		}
		pass(5 * time.Second)
		want(t, "loads", s.db.Count("Load"), 5)
		want(t, "open", in.stat("breaker_open"), "1")
		mend()
		pass(2 * time.Second)
		want(t, "open before any miss", in.stat("breaker_open"), "0")
		want(t, "read", in.get(key(1)), row(1, "old"))
	})
}

func TestRowIsServedUncachedWhereItMayNotOrCannotBeCached(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		resolve := func(m guard.Miss) {
			t.Helper()
			m.Rule, m.Key = in.rule(), key(1)
			answer := in.Resolve(new(guard.Quota), []guard.Miss{m})[0]
			want(t, "reply", reply(answer), row(1, "old"))
			want(t, "stored", answer.Stored, false)
			want(t, "cached", s.cached(key(1)), absent)
		}
		resolve(guard.Miss{Fill: false})
		leases := in.cache.Count("Lease")
		resolve(guard.Miss{Fill: true, Offline: true})
		want(t, "leases asked for while offline", in.cache.Count("Lease"), leases)
		in.cache.FailNext("Lease", errAway)
		resolve(guard.Miss{Fill: true})
		in.cache.FailNext("Fill", errAway)
		resolve(guard.Miss{Fill: true})
		must(t, in.Untrack([]guard.Miss{{Rule: in.rule(), Key: key(1)}}))
	})
}

func TestAnswersTakeTheFormThatTheRuleAsksFor(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(`absent: {reply: none}, on_error: miss, ttl: 1m, jitter: 0, value: {envelope: {data: d, expires: e}}`))
		want(t, "row", in.get(key(1)), fmt.Sprintf(`{"d":%s,"e":%d}`, row(1, "old"), time.Now().Add(time.Minute).UnixMilli()))
		want(t, "absence", in.get(key(9)), "none")
		s.db.FailNext("Load", errAway)
		want(t, "failure", in.get(key(2)), absent)
	})
}

func TestRowWithoutAValueIsLoadedOnce(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		s.shops.PutValueless("4")
		in := s.start(shop(""))
		wantAllAbsent(t, "reads", []string{in.get(key(4)), in.get(key(4))})
		want(t, "statements", s.db.Count("Load")+s.db.Count("Exists"), 1)
	})
}

func TestIDThatFailsItsChecksCostsNoStatement(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop("ids: {id: {min: 2, max: 100}}"))
		wantAllAbsent(t, "reads", in.mget(key(1), key(101), "shop:99999999999999999999"))
		want(t, "statements", s.db.Count("Load")+s.db.Count("Exists"), 0)
		want(t, "rule of another spelling", in.Match(0, []byte("shop:02")), nil)
		want(t, "rule in another Redis database", in.Match(1, []byte(key(2))), nil)
	})
}

func TestLoadThatIsGivenUpTwiceIsStillAnswered(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		s.db.FailNext("Load", backend.ErrBulky)
		s.db.FailNext("Load", backend.ErrBulky)
		want(t, "the row", in.get(key(1)), row(1, "old"))
	})
}
