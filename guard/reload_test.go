package guard_test

import (
	"fmt"
	"testing"
	"time"

	"levee/backend"
	"levee/guard/failure"
	"levee/test/fake"
)

func (in *instance) reload(rules ...string) error { return in.Reload(in.site.config(rules...).Rules) }

func TestWrongRuleStopsTheStart(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		_, err := s.launch(rule("shop", "shop:{id}", "nowhere", ""))
		wantError(t, err, "there is no table nowhere")
		s.db.CreateTable("user", fake.Schema{Keys: []backend.KeyColumn{fake.TextKey("name")}})
		_, err = s.launch(rule("user", "user:{name}", "user", ""), rule("cart", "user:cart:{id}", "shop", ""))
		wantError(t, err, "overlaps rule user")
		s.db.FailNext("Prepare", &backend.RuleError{Rule: "shop", Setting: "write", Problem: "create the table"})
		_, err = s.launch(shop(behind))
		wantError(t, err, "create the table")
	})
}

func TestDatabaseThatIsAwayDoesNotStopTheStart(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		mend := s.db.Fail(fake.AnyMethod, errAway)
		in := s.start(shop(through))
		want(t, "read", in.get(key(1)), failure.ErrDatabase.Error())
		want(t, "write", in.write(key(1), row(1, "new")), failure.ErrDatabase)
		mend()
		pass(time.Second)
		want(t, "read once it answers", in.get(key(1)), row(1, "old"))
		want(t, "following", in.metric("levee_binlog_following"), 1)
	})
}

func TestStopDoesNotWaitForASilentRedisForGood(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		in.cache.Stall(fake.AnyMethod)
		started := time.Now()
		in.Close()
		if took := time.Since(started); took > 2*time.Second {
			t.Errorf("it took %v", took)
		}
	})
}

func TestReloadKeepsTheRulesThatAreTheSame(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		kept, reloads := in.rule(), in.Reloads()
		must(t, in.reload(shop("")))
		want(t, "reloads after no change", in.Reloads(), reloads)
		wantError(t, in.reload(rule("other", "other:{id}", "nowhere", "")), "no table")
		must(t, in.reload(shop(""), rule("other", "other:{id}", "shop", ""), rule("off", "off:{id}", "shop", "mode: bypass")))
		want(t, "first rule", in.rule(), kept)
		want(t, "rules", len(in.Rules()), 2)
		in.mget(key(1), "other:1")
		s.put(1, "new")
		pass(time.Second)
		want(t, "keys that the log has left", len(s.redis.Keys()), 0)
	})
}

func TestReloadIsRefusedWithoutARequiredLog(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		s.mysql = "binlog: required"
		in := s.start(shop("mode: shadow"))
		s.log.Fail(fake.AnyMethod, &backend.FeedError{Reason: "no right", Fix: "grant it"})
		wantError(t, in.reload(shop("")), "mysql.binlog is required")
	})
}

func TestRemovedRuleFillsNothing(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(through))
		load := s.db.HoldAfter("Load")
		early := in.getLater(key(1))
		must(t, in.reload())
		s.put(1, "new")
		in.del(key(1))
		load.Release()
		want(t, "read under way", early(), row(1, "old"))
		want(t, "cached", s.cached(key(1)), absent)
		want(t, "warnings", in.logged("no longer reaches the database"), 1)
	})
}

func TestReloadLeavesNoBacklogWithoutADrainer(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(behind))
		settle := s.db.Stall("Apply")
		must(t, in.write(key(1), row(1, "new")))
		wantError(t, in.reload(shop("")), "still has 1 writes")
		must(t, in.write(key(2), row(2, "new")))
		must(t, in.reload(shop(behind+", ttl: 1h")))
		settle.Release()
		pass(5 * time.Second)
		want(t, "stored", s.stored(2), row(2, "new"))
	})
}

func TestNoWriteIsQueuedOnceAReloadHasCountedTheBacklog(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(behind))
		count := in.cache.HoldAfter("Poll")
		reload := later(func() error { return in.reload(shop("")) })
		wantError(t, in.write(key(1), row(1, "new")), "being reloaded")
		count.Release()
		must(t, reload())
	})
}

func TestReloadScansOnlyTheTablesOfChangedRulesAndMissesNoInsert(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		scans, resume := in.stat("statements_scan"), s.log.Delay()
		s.put(7, "new")
		must(t, in.reload(shop(""), rule("other", "other:{id}", "shop", "")))
		resume()
		pass(time.Minute)
		want(t, "the kept rule's scans", in.stat("statements_scan"), scans)
		want(t, "indexes that rely on the log", in.metric("levee_index_followed"), 2)
		want(t, "the new row, in a flood", in.mget(append(keys(100, 20), key(7))...)[20], row(7, "new"))
	})
}

func TestReloadLeavesNoOpenBreakerOnShow(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		mend := s.db.Fail("Load", errAway)
		for range 5 {
			in.get(key(1))
		}
		want(t, "open", in.stat("breaker_open"), "1")
		mend()
		must(t, in.reload(shop("ttl: 1h")))
		want(t, "open after the reload", in.stat("breaker_open"), "0")
	})
}

func TestEachDatabaseHasItsOwnBudgetAndTrouble(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		s.crm.CreateTable("shop", fake.Schema{Fields: []string{"name"}}).Put(row(1, "crm"), "1")
		crm := rule("crm", "crm:{id}", "shop", "database: crm, index: {enabled: false}")
		in := s.start(shop(""), crm)
		want(t, "read", in.get("crm:1"), row(1, "crm"))

		s.crm.Stall(fake.AnyMethod)
		for id := range 100 {
			in.getLater(fmt.Sprint("crm:", id+2))
		}
		began := time.Now()
		want(t, "the other's read", in.get(key(1)), row(1, "old"))
		must(t, in.Reload(s.config(shop("ttl: 1h"), crm).Rules))
		want(t, "the wait", time.Since(began), 0)
		pass(time.Minute)
	})
}

func TestRuleThatBecomesAShadowOwesNoSweep(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		scan := in.cache.Stall("ScanCached")
		defer scan.Release()
		must(t, in.rule().Sweep())
		must(t, in.Reload(s.config(shop(shadow)).Rules))
		pass(time.Second)
		want(t, "owed", in.metric("levee_sweep_owed"), 0)
	})
}
