package guard_test

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"levee/guard"
	"levee/test/fake"
)

// runWithParents is runWithLog for shops whose name is a foreign key. Shop 1 is the child of "a", and the others of "old".
func runWithParents(t *testing.T, test func(*testing.T, *site)) {
	t.Helper()
	runWithLog(t, func(t *testing.T, s *site) {
		s.put(1, "a")
		s.log.AddForeignKey(s.shops, "name")
		test(t, s)
	})
}

func (s *site) deleteParent(name string) {
	s.shops.DeleteParent(name)
	pass(time.Millisecond)
}

// deleteChildlessParents deletes 50 a second, and calls between after each.
func (s *site) deleteChildlessParents(n int, between func()) {
	for i := range n {
		s.shops.DeleteParent("childless " + strconv.Itoa(i))
		pass(20 * time.Millisecond)
		between()
	}
}

// setAndRun is set, with the step that follows a write.
func (in *instance) setAndRun(key, value string) {
	in.set(key, value)
	w := guard.Write{Rule: in.rule(), Key: key, Stores: true}
	w.NoteRun()
	pass(time.Millisecond)
}

func TestCascadeDeletesOnlyTheChildren(t *testing.T) {
	for _, settings := range []string{"", strong} {
		runWithParents(t, func(t *testing.T, s *site) {
			leader, other := s.start(shop(settings)), s.start(shop(settings))
			other.mget(keys(1, 3)...)
			loads := s.db.Count("Load")
			s.deleteChildlessParents(50, func() { other.mget(keys(1, 3)...) })
			want(t, "loads", s.db.Count("Load"), loads)

			s.deleteParent("a")
			want(t, "the child", s.cached(key(1)), absent)
			want(t, "another's child", s.cached(key(2)), row(2, "old"))
			pass(10 * time.Second)
			want(t, "sweeps", leader.sweeps()+other.sweeps(), 0)
		})
	}
}

func TestRuleWithoutParentsUsesNoTags(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		in.get(key(1))
		in.setAndRun(key(2), row(2, "old"))
		pass(10 * time.Minute)
		for _, method := range []string{"Add", "Seal", "NoteChanged", "IsAdopting"} {
			want(t, method, in.cache.Count("Tags."+method), 0)
		}
	})
}

func TestLoadThatACascadeOvertakesIsNotCached(t *testing.T) {
	for _, step := range []string{"Tags.Add", "Fill"} {
		runWithParents(t, func(t *testing.T, s *site) {
			in := s.start(shop(""))
			hold := in.cache.HoldBefore(step)
			read := in.getLater(key(1))
			s.deleteParent("a")
			hold.Release()
			read()
			want(t, "held before "+step, s.cached(key(1)), absent)
		})
	}
}

func TestChildIsNotCachedWhileItsLoggedCascadeIsInvisible(t *testing.T) {
	runWithParents(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		tx := s.db.Begin()
		tx.DeleteParent(s.shops, "a")
		s.log.Report(fake.RowChange{Table: "shop", Parent: "a"})
		pass(time.Minute)
		want(t, "read", in.get(key(1)), row(1, "a"))
		s.log.Unlogged(tx.Commit)
		want(t, "cached", s.cached(key(1)), absent)
	})
}

func TestRowThatCannotBeTaggedIsNotCached(t *testing.T) {
	runWithParents(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		in.cache.FailNext("Tags.Add", errAway)
		want(t, "read", in.get(key(1)), row(1, "a"))
		want(t, "cached", s.cached(key(1)), absent)
	})
}

func TestFirstSweepTagsTheValuesThatItLeaves(t *testing.T) {
	runWithParents(t, func(t *testing.T, s *site) {
		s.redis.Set(key(1), row(1, "a"), time.Hour)
		in := s.start(shop(""))
		want(t, "after the sweep", s.cached(key(1)), row(1, "a"))
		s.deleteParent("a")
		want(t, "after the cascade", s.cached(key(1)), absent)
		pass(10 * time.Second)
		want(t, "sweeps", in.sweeps(), 0)
	})
}

func TestValueThatACascadeOvertakesDuringItsSweepIsDeleted(t *testing.T) {
	runWithParents(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		s.redis.Set(key(1), row(1, "a"), time.Hour)
		hold := in.cache.HoldBefore("Tags.Add")
		s.log.ReportUnmapped("shop", false)
		hold.Wait()
		s.deleteParent("a")
		hold.Release()
		pass(time.Second)
		want(t, "cached", s.cached(key(1)), absent)
	})
}

func TestLostTagsCostSweepsOnlyUntilTheyAreBack(t *testing.T) {
	runWithParents(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		in.mget(keys(1, 3)...)
		s.redis.EvictTags()
		s.deleteParent("a")
		want(t, "the child", in.get(key(1)), absent)
		s.deleteChildlessParents(150, func() {})
		sweeps := in.sweeps()
		s.deleteChildlessParents(150, func() {})
		want(t, "another's child", s.cached(key(2)), row(2, "old"))
		s.deleteParent("old")
		want(t, "after its own cascade", s.cached(key(2)), absent)
		want(t, "further sweeps", in.sweeps(), sweeps)
	})
}

func TestInstanceThatMayNotTagStillCachesAndCascadesSweep(t *testing.T) {
	for _, isLeader := range []bool{true, false} {
		runWithParents(t, func(t *testing.T, s *site) {
			in := s.start(shop(""))
			if !isLeader {
				in = s.start(shop(""))
			}
			in.cache.RefuseTags()
			in.mget(key(1), key(2))
			want(t, "cached", s.cached(key(1)), row(1, "a"))
			s.deleteParent("a")
			pass(5 * time.Second)
			want(t, fmt.Sprint("the child, on the leader: ", isLeader), s.cached(key(1)), absent)
			want(t, "another's child", s.cached(key(2)), row(2, "old"))
			want(t, "is a sweep owed", in.metric("levee_sweep_owed"), 0)
		})
	}
}

func TestClientsValueIsComparedOnceAndThenTagged(t *testing.T) {
	runWithParents(t, func(t *testing.T, s *site) {
		leader, other := s.start(shop("")), s.start(shop(""))
		loads := s.db.Count("Load")
		other.setAndRun(key(1), row(1, "a"))
		other.setAndRun(key(2), row(2, "old"))
		other.setAndRun(key(9), "the application's own")
		want(t, "loads without a cascade", s.db.Count("Load"), loads)

		s.deleteParent("a")
		want(t, "the child", s.cached(key(1)), absent)
		s.deleteChildlessParents(100, func() {})
		want(t, "loads", s.db.Count("Load"), loads+1)
		want(t, "another's child", s.cached(key(2)), row(2, "old"))
		s.deleteParent("old")
		want(t, "after its own cascade", s.cached(key(2)), absent)
		want(t, "no row", s.cached(key(9)), "the application's own")
		want(t, "sweeps", leader.sweeps()+other.sweeps(), 0)
	})
}

func TestClientsValueThatIsListedAfterItsCascadeIsDeleted(t *testing.T) {
	for _, outage := range []time.Duration{0, time.Minute} {
		runWithParents(t, func(t *testing.T, s *site) {
			in := s.start(shop(""))
			s.deleteParent("a")
			pass(time.Second)
			mend := in.cache.Fail("Tags.Add", errAway)
			if outage == 0 {
				mend()
			}
			in.setAndRun(key(1), row(1, "a"))
			pass(outage)
			mend()
			pass(time.Second)
			want(t, fmt.Sprint("after an outage of ", outage), s.cached(key(1)), absent)
		})
	}
}

func TestValueLoadedByAnOlderPlanGoesWithItsParent(t *testing.T) {
	for _, settings := range []string{"", strong} {
		runWithLog(t, func(t *testing.T, s *site) {
			s.put(1, "a")
			in := s.start(shop(settings))
			s.log.AddForeignKey(s.shops, "name")
			pass(20 * time.Second)
			in.get(key(1))
			want(t, "before", s.cached(key(1)), row(1, "a"))
			s.deleteParent("a")
			want(t, "after", s.cached(key(1)), absent)
		})
	}
}

func TestValueLoadedBeforeTheLogWasOpenGoesWithItsParent(t *testing.T) {
	runWithParents(t, func(t *testing.T, s *site) {
		s.start(shop(""))
		mend := s.log.Fail("Follow", errAway)
		s.start(shop("")).get(key(1))
		mend()
		pass(10 * time.Second)
		want(t, "before", s.cached(key(1)), row(1, "a"))
		s.deleteParent("a")
		want(t, "after", s.cached(key(1)), absent)
	})
}

func TestValueWrittenStraightToRedisGoesWithinMinutesOrAtAStop(t *testing.T) {
	for _, restarts := range []bool{false, true} {
		runWithParents(t, func(t *testing.T, s *site) {
			in := s.start(shop(""))
			s.redis.Set(key(1), row(1, "a"), time.Hour)
			s.deleteParent("a")
			if restarts {
				in.Close()
				s.start(shop(""))
			} else {
				pass(5 * time.Minute)
			}
			pass(5 * time.Second)
			want(t, fmt.Sprint("with a restart: ", restarts), s.cached(key(1)), absent)
		})
	}
}

func TestStrongReadSeesACascadeWhoseKeysAnotherInstanceHasDeleted(t *testing.T) {
	runWithParents(t, func(t *testing.T, s *site) {
		s.start(shop(strong))
		slow := s.start(shop(strong))
		slow.get(key(1))
		resume, hold := s.log.Delay(), slow.cache.HoldBefore("Tags.NoteChanged")
		s.deleteParent("a")
		read := slow.getLater(key(1))
		resume()
		pass(time.Millisecond)
		hold.Release()
		want(t, "read", read(), absent)
	})
}

func TestStrongReadSeesACascadeWhileAnotherInstanceRestoresTheTags(t *testing.T) {
	runWithParents(t, func(t *testing.T, s *site) {
		sweeper, slow := s.start(shop(strong)), s.start(shop(strong))
		slow.get(key(1))
		s.redis.EvictTags()
		hold, scan := slow.cache.HoldBefore("Tags.NoteChanged"), sweeper.cache.Stall("ScanCached")
		defer scan.Release()
		s.deleteParent("a")
		scan.Wait()
		hold.Release()
		want(t, "read", slow.get(key(1)), absent)
	})
}
