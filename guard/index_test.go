package guard_test

import (
	"slices"
	"testing"
	"time"

	"levee/guard/failure"
	"levee/test/fake"
)

// withFlood reads a key among enough bogus ones for a check to try its cheaper ways.
func (in *instance) withFlood(key string) string {
	in.site.t.Helper()
	replies := in.mget(append(keys(1_000_000, 20), key)...)
	wantAllAbsent(in.site.t, "bogus reads", replies[:20])
	return replies[20]
}

func TestNewRowIsFoundThoughTheIndexLacksIt(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		want(t, "before the insert", in.get(key(7)), absent)
		s.put(7, "new")
		want(t, "alone", in.get(key(7)), row(7, "new"))
		s.put(8, "new")
		want(t, "in a flood", in.withFlood(key(8)), row(8, "new"))
	})
}

func TestRejectionWaitsForACheckThatStartsAfterIt(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		check := s.db.HoldAfter("Exists")
		early := in.getLater(key(7))
		s.put(7, "new")
		late := in.getLater(key(7))
		check.Release()
		want(t, "early read", early(), absent)
		want(t, "late read", late(), row(7, "new"))
	})
}

func TestRowThatIsDeletedAndInsertedAgainIsSeenAtOnce(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		s.shops.Delete("1")
		wantAllAbsent(t, "after the delete", []string{in.get(key(1)), in.get(key(1))})
		want(t, "loads", s.db.Count("Load"), 1)
		s.put(1, "new")
		want(t, "after the insert", in.get(key(1)), row(1, "new"))
	})
}

func TestCachedAbsenceStandsIfTheDatabaseCannotConfirmIt(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		s.shops.Delete("1")
		in.get(key(1))
		mend := s.db.Fail("Exists", errAway)
		want(t, "cached absence", in.get(key(1)), absent)
		want(t, "rejection", in.get(key(9)), failure.ErrDatabase.Error())
		mend()
		s.db.Stall("Exists")
		want(t, "cached absence, while the database is silent", in.get(key(1)), absent)
	})
}

func TestCachedAbsenceStandsThoughSilentChecksHoldTheBudget(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		s.mysql = "max_conns: 4"
		in := s.start(shop(""))
		s.shops.Delete("1")
		in.get(key(1))
		s.db.Stall("Exists")
		var reads []func() string
		for range 100 {
			reads = append(reads, in.getLater(key(1)))
			pass(70 * time.Millisecond)
		}
		for _, read := range reads {
			want(t, "read", read(), absent)
		}
	})
}

func TestCachedAbsenceDoesNotOutlastAWaitForTheBudget(t *testing.T) {
	for name, c := range map[string]struct{ budgetWait, answerWait time.Duration }{
		"no time to ask":    {3 * time.Second, 0},
		"no time to answer": {1900 * time.Millisecond, 200 * time.Millisecond},
	} {
		run(t, func(t *testing.T, s *site) {
			s.mysql = "max_conns: 2"
			in := s.start(shop(""))
			s.shops.Delete("1")
			in.get(key(1))
			s.put(1, "new")

			// A scan for a new maximum takes the only connection for background work.
			scan := s.db.HoldBefore("Scan")
			s.put(9, "new")
			in.get(key(9))
			scan.Wait()
			lookUp := s.db.HoldBefore("Exists")
			read := in.getLater(key(1))
			pass(c.budgetWait)
			scan.Release()
			pass(c.answerWait)
			lookUp.Release()
			want(t, name, read(), failure.ErrTimeout.Error())
		})
	}
}

func TestFloodOutsideTheTablesRangeCostsOneStatement(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		before := s.db.Statements(fake.AnyMethod)
		wantAllAbsent(t, "reads", in.mget(keys(100, 200)...))
		want(t, "checks of the range", s.db.Statements(fake.AnyMethod)-before-s.db.Statements("Load"), 1)
	})
}

func TestFloodBeyondTheLookupLimitIsRefusedAndNotCalledAbsent(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		s.put(1_000_000, "last")
		in := s.start(shop(""))
		if replies := in.mget(keys(100, 11_000)...); !slices.Contains(replies, failure.ErrFlood.Error()) || replies[0] != absent {
			t.Errorf("the replies go from %s to %s", replies[0], replies[len(replies)-1])
		}
	})
}

func TestTailOfTheTableIsScannedAfterANewMaximum(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		s.put(4, "new")
		s.put(5, "new")
		in.get(key(4))
		pass(time.Second)
		want(t, "the index has the other new row", in.rule().Keys.MayHaveItem([]byte("5")), true)
	})
}

func TestIndexAdmitsEverythingUntilABuildSucceeds(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		mend := s.db.Fail("Scan", errAway)
		in := s.start(shop(""))
		want(t, "read", in.get(key(1)), row(1, "old"))
		want(t, "admits a bogus ID", in.rule().Keys.MayHaveItem([]byte("9")), true)
		mend()
		pass(5 * time.Second)
		want(t, "admits it still", in.rule().Keys.MayHaveItem([]byte("9")), false)
		s.put(9, "new")
		must(t, in.rule().Rebuild())
		pass(time.Second)
		want(t, "IDs after a rebuild", in.stat("index_ids"), "4")
	})
}

func TestLogConfirmsAFloodWithOneStatementAndHidesNoRow(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		resume := s.log.Delay()
		s.put(7, "new")
		read := later(func() string { return in.withFlood(key(7)) })
		resume()
		want(t, "read", read(), row(7, "new"))
		want(t, "lookups", s.db.Count("Exists"), 0)
		want(t, "questions to the log", s.log.Count("End"), 1)
	})
}

func TestCheckTurnsToTheTableIfTheLogIsBehind(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		s.log.Delay()
		s.put(7, "new")
		want(t, "read", in.withFlood(key(7)), row(7, "new"))
	})
}

func TestCheckDoesNotRelyOnAnIncompleteLog(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		s.log.MarkIncomplete("shop")
		in := s.start(shop(""))
		s.log.Unlogged(func() { s.put(7, "new") })
		want(t, "read", in.withFlood(key(7)), row(7, "new"))
	})
}

// insertUnmapped inserts a row as a statement would that the log cannot map.
func (s *site) insertUnmapped(id int) {
	s.log.Unlogged(func() { s.put(id, "new") })
	s.log.ReportUnmapped("shop", true)
}

func TestCheckNoticesAGapThatItsOwnWaitHasPassed(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		resume := s.log.Delay()
		s.insertUnmapped(7)
		read := later(func() string { return in.withFlood(key(7)) })
		resume()
		want(t, "read", read(), row(7, "new"))
	})
}

func TestBuildDoesNotMakeUpForAGapThatCameDuringIt(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		scan := s.db.HoldAfter("Scan")
		must(t, in.rule().Rebuild())
		scan.Wait()
		s.insertUnmapped(7)
		pass(time.Millisecond)
		scan.Release()
		pass(time.Millisecond)
		want(t, "read", in.withFlood(key(7)), row(7, "new"))
		pass(time.Second)
		want(t, "followed after another build", in.metric("levee_index_followed"), 1)
	})
}

func TestDeletedIDInAFloodIsNotLoadedAgain(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		s.shops.Delete("1")
		pass(time.Second)
		in.get(key(1))
		// The cached absence reaches the check later than the rejections do.
		everyConnection := s.db.Stall("Exists")
		var reads []func() string
		for _, key := range slices.Concat(keys(100, 8), keys(1, 1), keys(200, 20)) {
			reads = append(reads, in.getLater(key))
		}
		everyConnection.Release()
		for _, read := range reads {
			want(t, "read", read(), absent)
		}
		want(t, "loads", s.db.Count("Load"), 1)
	})
}

func TestRowThatTheLogNeverReportedEndsRelianceOnIt(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		s.log.Unlogged(func() {
			s.put(7, "new")
			s.put(8, "new")
		})
		want(t, "alone", in.get(key(7)), row(7, "new"))
		pass(time.Millisecond)
		want(t, "warnings", in.logged("never reported"), 1)
		want(t, "in a flood", in.withFlood(key(8)), row(8, "new"))
	})
}

const announced = "index: {filter: shops, confirm: false}"

func (s *site) insertAndAnnounce(id string) {
	s.shops.Put("new", id)
	s.redis.AddToFilter("shops", id)
}

func TestSharedFilterConfirmsRejectionsWithoutTheDatabase(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(announced))
		want(t, "seeded by its filter", in.rule().Keys.IsIndexFilter([]byte("shops")), true)
		s.insertAndAnnounce("7")
		want(t, "announced row", in.get(key(7)), "new")
		want(t, "bogus ID", in.get(key(8)), absent)
		want(t, "lookups", s.db.Count("Exists"), 0)
		in.cache.Fail("TestFilter", errAway)
		s.insertAndAnnounce("9")
		want(t, "without the filter", in.get(key(9)), "new")
	})
}

func TestFlushedFilterHidesNoRow(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(announced))
		s.insertAndAnnounce("7")
		s.store.FlushAll()
		s.insertAndAnnounce("8")
		want(t, "read", in.get(key(7)), "new")
		pass(time.Second)
		lookups := s.db.Count("Exists")
		want(t, "bogus ID", in.get(key(9)), absent)
		want(t, "lookups after the next build", s.db.Count("Exists"), lookups)
	})
}

func TestOlderCopyOfTheFilterHidesNoRow(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(announced))
		restore := s.redis.Dump("shops")
		s.insertAndAnnounce("7")
		want(t, "bogus ID", in.get(key(9)), absent)
		restore()
		want(t, "read", in.get(key(7)), "new")
	})
}

func TestRowIsFoundThatOnlyABuildSinceItsRejectionHas(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(announced))
		s.insertAndAnnounce("7")
		s.store.FlushAll()
		test := in.cache.HoldBefore("TestFilter")
		read := in.getLater(key(7))
		must(t, in.rule().Rebuild())
		pass(600 * time.Millisecond)
		test.Release()
		want(t, "read", read(), "new")
	})
}
