package guard_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"levee/backend"
	"levee/test/fake"
)

func TestCommittedChangeEndsItsCachedRow(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		a, b := s.start(shop("")), s.start(shop(""))
		a.mget(key(1), key(2))
		s.put(1, "new")
		pass(time.Millisecond)
		want(t, "changed row", b.get(key(1)), row(1, "new"))
		want(t, "other key", s.cached(key(2)), row(2, "old"))
		want(t, "invalidations", a.metric("levee_invalidations_total")+b.metric("levee_invalidations_total"), 1)
		want(t, "following", a.metric("levee_binlog_following"), 1)
		s.log.Delay()
		pass(10 * time.Second)
		if lag := a.metric("levee_binlog_lag_seconds"); lag < 7 {
			t.Errorf("the lag is %v s", lag)
		}
	})
}

func TestLogLeavesAKeyOfAnotherType(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		s.start(shop(""))
		s.redis.SetOtherType(key(1))
		s.put(1, "new")
		pass(time.Second)
		want(t, "keys", len(s.redis.Keys()), 1)
	})
}

func TestNewLeaderGoesBackToWhereTheDeadOneLeftOff(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		leader, other := s.start(shop("")), s.start(shop(""))
		other.get(key(1))
		leader.die()
		s.put(1, "new")
		pass(3 * time.Second)
		want(t, "cached", s.cached(key(1)), absent)
		want(t, "sweeps", other.sweeps(), 0)
	})
}

func TestChangeWhileEveryInstanceIsDownIsSeenAtTheNextStart(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		in.get(key(1))
		in.Close()
		s.put(1, "new")
		s.start(shop(""))
		want(t, "cached", s.cached(key(1)), absent)
	})
}

func TestFailedInvalidationIsTriedAgain(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		in.get(key(1))
		in.cache.FailNext("Invalidate", errAway)
		s.put(1, "new")
		pass(time.Second)
		want(t, "cached", s.cached(key(1)), absent)
	})
}

func TestInvalidationThatRedisHasLostIsRepeated(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		s.start(shop("")).get(key(1))
		snapshot := s.store.Snapshot()
		s.put(1, "new")
		pass(time.Second)
		s.store.Restore(snapshot)
		pass(time.Second)
		want(t, "cached", s.cached(key(1)), absent)
	})
}

func TestLossOfTheSavedPositionIsNotTakenForAFirstStart(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		leader, other := s.start(shop("")), s.start(shop(""))
		other.get(key(1))
		leader.die()
		s.put(1, "new")
		pass(time.Millisecond)
		s.redis.EvictRecord()
		pass(time.Second)
		want(t, "cached", s.cached(key(1)), absent)
	})
}

func TestBrokenStreamResumesWithoutASweep(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		in.get(key(1))
		mend := s.log.Fail("Follow", errAway)
		s.log.Break(errAway)
		pass(3 * time.Second)
		want(t, "following", in.metric("levee_binlog_following"), 0)
		s.put(1, "new")
		mend()
		pass(time.Second)
		want(t, "cached", s.cached(key(1)), absent)
		want(t, "warnings", in.logged("lost the binlog"), 1)
		want(t, "sweeps", in.sweeps(), 0)
	})
}

func TestChangeThatTheLogCannotShowIsSwept(t *testing.T) {
	// Each loss changes row 1 behind the log's back.
	losses := map[string]func(*site, *instance){
		"purged": func(s *site, _ *instance) {
			s.log.Break(errAway)
			pass(time.Millisecond)
			s.put(1, "new")
			s.log.Purge()
		},
		"another server": func(s *site, _ *instance) {
			s.log.Unlogged(func() { s.put(1, "new") })
			s.log.MoveTo("second")
		},
		"switched off for a while": func(s *site, _ *instance) {
			s.log.FailNext("Follow", &backend.FeedError{Reason: "no binlog"})
			s.log.Break(errAway)
			s.log.MoveTo("first, restarted")
			s.log.Unlogged(func() { s.put(1, "new") })
		},
		"reset": func(s *site, _ *instance) {
			s.put(3, "new")
			s.put(3, "newer")
			pass(time.Millisecond)
			s.log.Reset()
			s.put(1, "new")
		},
		"reset while Levee was down": func(s *site, in *instance) {
			s.put(3, "new")
			pass(time.Second)
			in.Close()
			s.put(1, "new")
			s.log.Reset()
			s.start(shop(""))
		},
		"another server while Levee was down": func(s *site, in *instance) {
			in.Close()
			s.log.Unlogged(func() { s.put(1, "new") })
			s.log.MoveTo("second")
			s.start(shop(""))
		},
		"a sweep that was cut short": func(s *site, in *instance) {
			in.cache.Stall("ScanCached")
			s.changeUnmapped(func() { s.put(1, "new") })
			pass(time.Second)
			in.Close()
			s.start(shop(""))
		},
	}
	for name, lose := range losses {
		t.Run(name, func(t *testing.T) {
			runWithLog(t, func(t *testing.T, s *site) {
				in := s.start(shop(""))
				in.mget(key(1), key(2))
				lose(s, in)
				pass(5 * time.Second)
				want(t, "changed key", s.cached(key(1)), absent)
				want(t, "other key", s.cached(key(2)), row(2, "old"))
			})
		})
	}
}

func TestOnlyARequiredLogStopsTheStart(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		s.log.Fail("Follow", &backend.FeedError{Reason: "no right", Fix: "grant it"})
		in := s.start(shop(""))
		pass(5 * time.Minute)
		want(t, "warnings", in.logged("not following the binlog"), 1)
		s.mysql = "binlog: required"
		_, err := s.launch(shop(""))
		wantError(t, err, "mysql.binlog is required, but no right; grant it")
		s.mysql = "binlog: required, max_conns: 2"
		_, err = s.launch(shop(""))
		wantError(t, err, "raise mysql.max_conns to 3")
	})
}

func TestLogIsLeftAloneIfItIsNotWanted(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		s.start(shop("mode: shadow"))
		s.mysql = "binlog: never"
		s.start(shop(""))
		want(t, "streams", s.log.Count("Follow"), 0)
	})
}

func TestLogOfAReadOnlyServerIsNotFollowed(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		mend := s.log.Fail(fake.AnyMethod, backend.ErrReadOnly)
		pass(5 * time.Second)
		want(t, "following", in.metric("levee_binlog_following"), 0)
		mend()
		pass(time.Second)
		want(t, "following once it is writable", in.metric("levee_binlog_following"), 1)
	})
}

func TestLeadThatChangesHandsWithinATransactionGoesBackToItsStart(t *testing.T) {
	for name, fault := range map[string]func(*site, *instance){
		"the leader stops": func(s *site, leader *instance) {
			leader.cache.Stall("Invalidate")
			s.put(1, "new")
			pass(time.Millisecond)
			leader.Close()
		},
		"Redis refuses a delete": func(s *site, leader *instance) {
			leader.cache.FailNext("Invalidate", errAway)
			s.put(1, "new")
		},
	} {
		t.Run(name, func(t *testing.T) {
			runWithLog(t, func(t *testing.T, s *site) {
				leader, other := s.start(shop("")), s.start(shop(""))
				other.mget(keys(1, 3)...)
				s.log.InOneTransaction(func() {
					fault(s, leader)
					pass(2500 * time.Millisecond)
					s.put(2, "new")
				})
				pass(time.Second)
				want(t, "keys", strings.Join(s.redis.Keys(), " "), key(3))
				want(t, "sweeps", leader.sweeps()+other.sweeps(), 0)
			})
		})
	}
}

func TestInstanceWithAnotherDefinitionInvalidatesItsOwnKeys(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		usual, canary := s.start(shop("")), s.start(rule("shop", "v2:{id}", "shop", ""))
		pass(5 * time.Second)
		usual.mget(key(1), key(2))
		canary.mget("v2:1", "v2:2")
		s.put(1, "new")
		pass(time.Millisecond)
		want(t, "keys", strings.Join(s.redis.Keys(), " "), "shop:2 v2:2")
		s.changeUnmapped(func() { s.put(2, "new") })
		pass(time.Second)
		want(t, "keys after a sweep", len(s.redis.Keys()), 0)
	})
}

func TestRuleWithAnIncompleteLogIsSweptInTheBackground(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		s.log.MissChanges("a parent is hidden")
		a, b := s.start(shop("ttl: 10m")), s.start(shop("ttl: 10m"))
		a.mget(key(1), key(2))
		s.log.Unlogged(func() { s.put(1, "new") })
		scan := a.cache.Stall("ScanCached")
		other := b.cache.Stall("ScanCached")
		pass(time.Minute)
		loads := s.db.Count("Load")
		want(t, "a hit during the sweep", b.get(key(2)), row(2, "old"))
		want(t, "its loads", s.db.Count("Load")-loads, 0)
		scan.Release()
		other.Release()
		pass(time.Second)
		want(t, "keys", strings.Join(s.redis.Keys(), " "), key(2))
		pass(5 * time.Minute)
		want(t, "sweeps in six minutes", a.sweeps()+b.sweeps(), 6)

		s.mysql = "binlog: required"
		_, err := s.launch(shop(""))
		wantError(t, err, "required, but it is incomplete for rule shop: a parent is hidden")
	})
}

func TestStatementThatMayHaveFiredATriggerSweepsInTheBackground(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		in.mget(key(1), key(2))
		scans := s.db.Count("Scan")
		s.log.Unlogged(func() {
			s.put(1, "new")
			s.put(50, "new")
		})
		scan := in.cache.Stall("ScanCached")
		s.log.ReportStatement()
		scan.Wait()
		want(t, "hits wait", in.stat("sweep_owed"), "0")
		scan.Release()
		pass(time.Second)
		want(t, "keys", strings.Join(s.redis.Keys(), " "), key(2))
		want(t, "scans of the table", s.db.Count("Scan")-scans, 0)
		want(t, "a new row in a flood", in.mget(keys(50, 30)...)[0], row(50, "new"))
	})
}

func TestLogThatWasNeverSetUpHasNoLagButOneThatWasFollowedHas(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		lagWithoutALog := func() float64 {
			defer s.log.Fail("Follow", &backend.FeedError{Reason: "no right"})()
			in := s.start(shop(""))
			defer in.Close()
			pass(time.Minute)
			return in.metric("levee_binlog_lag_seconds")
		}
		want(t, "at first", lagWithoutALog(), 0)
		s.start(shop("")).Close()
		want(t, "after a restart", lagWithoutALog(), 61)
	})
}

func TestNewLeaderSweepsIfTheFeedCannotRewind(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		s.log.ForbidRewind()
		leader, other := s.start(shop("")), s.start(shop(""))
		other.mget(key(1), key(2))
		streams := s.log.Count("Follow")
		leader.die()
		s.put(1, "new")
		pass(4 * time.Second)
		want(t, "keys", strings.Join(s.redis.Keys(), " "), key(2))
		want(t, "sweeps", other.sweeps(), 1)
		want(t, "new streams", s.log.Count("Follow")-streams, 0)

		s.put(2, "new")
		pass(time.Millisecond)
		want(t, "keys after the next change", len(s.redis.Keys()), 0)
	})
}

func TestFeedThatCannotRewindCostsASweepOnlyIfChangesWereMissed(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		s.log.ForbidRewind()
		s.start(shop(strong)).Close()
		in := s.start(shop(strong))
		want(t, "sweeps after a quiet restart", in.metric("levee_sweeps_total"), 0)
		in.mget(key(1), key(2))
		in.Close()
		s.put(1, "new")

		in, err := s.launch(shop(strong))
		must(t, err)
		want(t, "the first read", in.get(key(1)), row(1, "new"))
		pass(time.Second)
		want(t, "sweeps after a missed change", in.metric("levee_sweeps_total"), 1)
		want(t, "the other key", s.cached(key(2)), row(2, "old"))
	})
}

func TestChangeLateInAGapIsSwept(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		s.start(shop("")).mget(key(1), key(2))
		s.log.FailNext("Follow", errAway)
		s.log.Break(backend.ErrGap)
		pass(750 * time.Millisecond)
		s.put(1, "new")
		pass(5 * time.Second)
		want(t, "keys", strings.Join(s.redis.Keys(), " "), key(2))
	})
}

func TestClaimThatWaitsBehindASlowHeartbeatKeepsTheLead(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		pass(time.Second)
		beat := in.cache.HoldAfter("Beat")
		for range 20 {
			beat.Wait()
			must(t, in.rule().Sweep()) // so that heartbeats without a claim come in between
			pass(700 * time.Millisecond)
			next := in.cache.HoldAfter("Beat")
			beat.Release()
			beat = next
		}
		beat.Release()
		want(t, "failures", in.logged("cannot"), 0)
	})
}

func TestSlowClaimsLeaveTheFollowerTimeToRead(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		in.get(key(1))
		pass(time.Second)
		beat := in.cache.HoldAfter("Beat")
		beat.Wait()
		for n := range 50 {
			s.put(2, fmt.Sprint(n))
		}
		s.put(1, "new")
		for range 3 {
			pass(400 * time.Millisecond)
			next := in.cache.HoldAfter("Beat")
			beat.Release()
			beat = next
			beat.Wait()
		}
		want(t, "the last changed key", s.cached(key(1)), absent)
		beat.Release()
	})
}

func TestFollowerReadsOnWhileAnotherHeartbeatIsUnderWay(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		in.get(key(1))
		pass(5 * time.Second)
		beat := in.cache.HoldAfter("Beat")
		must(t, in.rule().Sweep())
		beat.Wait()
		pass(400 * time.Millisecond) // its claim is due
		s.put(1, "new")
		pass(time.Millisecond)
		want(t, "invalidations", in.metric("levee_invalidations_total"), 1)
		beat.Release()
	})
}
