package guard_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"levee/backend"
	"levee/test/fake"
)

// changeUnmapped makes changes as a statement would that the log cannot map.
func (s *site) changeUnmapped(change func()) {
	s.log.Unlogged(change)
	s.log.ReportUnmapped("shop", false)
}

func TestSweepDeletesWrongRowsAndKeepsRightOnes(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop("absent: {reply: none}"))
		in.mget(keys(1, 3)...)
		s.redis.Set(key(8), "none", 0)
		s.redis.Set(key(9), "none", 0)
		s.changeUnmapped(func() {
			s.put(1, "new")
			s.shops.Delete("2")
			s.put(9, "new")
		})
		pass(time.Second)
		want(t, "keys", strings.Join(s.redis.Keys(), " "), "shop:3 shop:8")
		want(t, "sweeps", in.sweeps(), 1)
	})
}

func TestSweepSparesTheApplicationsOwnKeys(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		users := s.db.CreateTable("user", fake.Schema{Keys: []backend.KeyColumn{fake.TextKey("name")}, Fields: []string{"age"}})
		users.Put(`{"name":"ann","age":30}`, "ann")
		in := s.start(rule("user", "user:{name}", "user", ""))
		in.get("user:ann")
		s.redis.SetOtherType("user:ann:cart")
		s.redis.SetOtherType("user:queue")
		s.redis.Set("user:session:f0", `{"name":"ann","age":30}`, 0)
		users.Truncate()
		pass(time.Second)
		want(t, "keys", strings.Join(s.redis.Keys(), " "), "user:ann:cart user:queue user:session:f0")
	})
}

func TestSweepTellsPlainValuesApartByTheirRecord(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		users := s.db.CreateTable("user", fake.Schema{Keys: []backend.KeyColumn{fake.TextKey("name")}, Fields: []string{"age"}})
		users.Put("30", "ann")
		in := s.start(rule("age", "age:{name}", "user", "value: {column: age}"))
		in.get("age:ann")
		s.redis.Set("age:limit", "18", 0)
		users.Truncate()
		pass(time.Second)
		want(t, "keys", strings.Join(s.redis.Keys(), " "), "age:limit")
		want(t, "warnings", in.logged("a sweep left values"), 1)
	})
}

func TestSweepLeavesAValueThatWasReplacedMeanwhile(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		in.get(key(1))
		comparison := s.db.HoldAfter("Load")
		s.changeUnmapped(func() { s.shops.Delete("1") })
		comparison.Wait()
		in.set(key(1), "the application's own")
		comparison.Release()
		pass(time.Second)
		want(t, "cached", s.cached(key(1)), "the application's own")
	})
}

func TestLoadUnderWayDoesNotOutlastASweep(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		load := s.db.HoldAfter("Load")
		early := in.getLater(key(1))
		s.changeUnmapped(func() { s.put(1, "new") })
		pass(time.Second)
		load.Release()
		early()
		want(t, "read", in.get(key(1)), row(1, "new"))
	})
}

func TestSweepTakesNoLockedRowForProof(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		s.start(shop("")).get(key(1))
		tx := s.lockFirstRow("new")
		s.log.ReportUnmapped("shop", false)
		pass(time.Second)
		s.log.Unlogged(tx.Commit)
		want(t, "cached", s.cached(key(1)), absent)
	})
}

func TestRequestDuringASweepIsStillOwedAfterIt(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		in.get(key(1))
		comparison := s.db.HoldAfter("Load")
		s.log.ReportUnmapped("shop", false)
		comparison.Wait()
		s.changeUnmapped(func() { s.put(1, "new") })
		pass(time.Millisecond)
		comparison.Release()
		pass(time.Millisecond)
		in.Close()
		s.start(shop(""))
		pass(3 * time.Second)
		want(t, "cached", s.cached(key(1)), absent)
	})
}

func TestSweepWaitsForADatabaseThatIsAwayButNotForOneRow(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		in.mget(key(1), key(2))
		mend := s.db.Fail(fake.AnyMethod, errAway)
		s.log.ReportUnmapped("shop", false)
		pass(time.Minute)
		want(t, "keys while it is away", len(s.redis.Keys()), 2)
		s.shops.FailRow(errors.New("too large"), "1")
		mend()
		pass(20 * time.Second)
		want(t, "keys afterwards", strings.Join(s.redis.Keys(), " "), key(2))
		s.db.Fail("Load", backend.ErrStatement)
		s.log.ReportUnmapped("shop", false)
		pass(time.Second)
		want(t, "keys once no row loads", len(s.redis.Keys()), 0)
	})
}

func TestSweepIsNotRepeatedIfItsReportFails(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		scan := in.cache.Stall("ScanCached")
		must(t, in.rule().Sweep())
		scan.Wait()
		mend := in.cache.Fail("Beat", errAway)
		scan.Release()
		pass(time.Second)
		mend()
		pass(10 * time.Second)
		want(t, "sweeps", in.sweeps(), 1)
		want(t, "owed", in.stat("sweep_owed"), "0")
	})
}
