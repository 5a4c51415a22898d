package guard_test

import (
	"testing"
	"time"

	"levee/backend"
	"levee/guard/failure"
	"levee/test/fake"
)

const strong = "consistency: strong"

func TestStrongReadWaitsForTheLog(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		leader, other := s.start(shop(strong)), s.start(shop(strong))
		other.mget(key(1), key(2), key(9))
		leader.die()
		resume := s.log.Delay()
		s.put(1, "new")
		s.shops.Delete("2")
		s.put(9, "new")
		read := later(func() []string { return other.mget(key(1), key(2), key(9)) })
		resume()
		want(t, "read", [3]string(read()), [3]string{row(1, "new"), absent, row(9, "new")})

		loads := s.db.Count("Load")
		want(t, "a hit", other.get(key(1)), row(1, "new"))
		want(t, "its loads", s.db.Count("Load"), loads)
	})
}

func TestReadsShareOnlyABarrierThatWasSentAfterThem(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(strong))
		in.get(key(1))
		question := s.log.HoldAfter("End")
		early := in.getLater(key(1))
		resume := s.log.Delay()
		s.put(1, "new")
		var late []func() string
		for range 50 {
			late = append(late, in.getLater(key(1)))
		}
		question.Release()
		early()
		pass(time.Millisecond)
		resume()
		for _, read := range late {
			want(t, "read", read(), row(1, "new"))
		}
	})
}

func TestBarriersOverlapUntilTheBudgetHasThemShared(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(strong))
		in.get(key(1))
		questions, asked := s.log.Stall("End"), s.log.Count("End")
		var reads []func() string
		for range 50 {
			reads = append(reads, in.getLater(key(1)))
		}
		want(t, "barriers under way", s.log.Count("End")-asked, 5)
		questions.Release()
		for _, read := range reads {
			want(t, "read", read(), row(1, "old"))
		}
		want(t, "barriers", s.log.Count("End")-asked, 6)
	})
}

func TestBarrierWaitsForTheDeletes(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(strong))
		in.get(key(1))
		deletion := in.cache.HoldBefore("Invalidate")
		s.put(1, "new")
		read := in.getLater(key(1))
		deletion.Release()
		want(t, "read", read(), row(1, "new"))
	})
}

func TestStrongReadIsLoadedWhenTheLogCannotVouchForIt(t *testing.T) {
	// After each fault, row 1 has changed and Redis may still have the old one.
	faults := map[string]func(*site, *instance){
		"the log is behind": func(s *site, _ *instance) { s.log.Delay(); s.put(1, "new") },
		"it is far behind":  func(s *site, _ *instance) { s.log.Delay(); s.put(1, "new"); pass(time.Minute) },
		"it is lost": func(s *site, _ *instance) {
			s.log.Fail("Follow", errAway)
			s.log.Break(errAway)
			s.put(1, "new")
		},
		"it is another server's": func(s *site, _ *instance) {
			s.log.Unlogged(func() { s.put(1, "new") })
			s.log.MoveTo("second")
		},
		"it has been reset": func(s *site, _ *instance) {
			s.put(2, "new")
			s.put(3, "new")
			pass(time.Millisecond)
			s.log.Reset()
			s.put(1, "new")
		},
		"it has turned out to be incomplete": func(s *site, _ *instance) {
			s.log.Replicated(func() { s.put(2, "new") })
			pass(10 * time.Second)
			s.log.Replicated(func() { s.put(1, "new") })
		},
		"Redis refuses the delete": func(s *site, in *instance) {
			in.cache.Fail("Invalidate", backend.Refusal("READONLY"))
			s.put(1, "new")
		},
		"Redis has lost the delete": func(s *site, _ *instance) {
			snapshot := s.store.Snapshot()
			s.put(1, "new")
			pass(time.Millisecond)
			s.store.Restore(snapshot)
			s.store.Failover()
		},
		"the change cannot be mapped": func(s *site, in *instance) {
			in.cache.Stall("ScanCached")
			s.changeUnmapped(func() { s.put(1, "new") })
		},
		"nor the key be compared": func(s *site, in *instance) {
			in.cache.Fail("Values", errAway)
			s.changeUnmapped(func() { s.put(1, "new") })
		},
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			runWithLog(t, func(t *testing.T, s *site) {
				in := s.start(shop(strong))
				in.get(key(1))
				fault(s, in)
				want(t, "read", in.get(key(1)), row(1, "new"))
			})
		})
	}
}

func TestStrongReadFailsWithoutTheDatabase(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(strong))
		in.get(key(1))
		s.db.Fail(fake.AnyMethod, errAway)
		s.log.Fail(fake.AnyMethod, errAway)
		want(t, "read", in.get(key(1)), failure.ErrDatabase.Error())
	})
}

func TestNewInstanceTrustsNoKeyUntilEarlierChangesAreDealtWith(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		dead := s.start(shop(strong))
		dead.get(key(1))
		dead.die()
		s.put(1, "new")
		in := s.start(shop(strong))
		want(t, "still cached", s.cached(key(1)), row(1, "old"))
		want(t, "read", in.get(key(1)), row(1, "new"))

		pass(5 * time.Second)
		in.get(key(1))
		in.get(key(1))
		want(t, "hits once it has caught up", in.stat("reads_hit"), "1")
	})
}

func TestLoadUnderWayPlantsNoOldRowForAStrongRead(t *testing.T) {
	for name, change := range map[string]func(*site){
		"logged":   func(s *site) { s.put(1, "new") },
		"unmapped": func(s *site) { s.changeUnmapped(func() { s.put(1, "new") }) },
	} {
		t.Run(name, func(t *testing.T) {
			runWithLog(t, func(t *testing.T, s *site) {
				in := s.start(shop(strong))
				in.cache.Stall("ScanCached")
				load := s.db.HoldAfter("Load")
				early := in.getLater(key(1))
				change(s)
				late := in.getLater(key(1))
				load.Release()
				early()
				want(t, "read", late(), row(1, "new"))
				want(t, "next read", in.get(key(1)), row(1, "new"))
			})
		})
	}
}

func TestStrongRuleNeedsACompleteLog(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		wantRefusal := func(why string) {
			t.Helper()
			_, err := s.launch(shop(strong))
			wantError(t, err, "strong needs a complete binlog, but "+why)
		}
		s.log.FailNext("Follow", &backend.FeedError{Reason: "no right", Fix: "grant it"})
		wantRefusal("no right; grant it")
		s.log.Replicated(func() {})
		wantRefusal("replicated rows are not logged")
		s.mysql = "binlog: never"
		wantRefusal("it is not to be followed")
	})
}

func TestRuleThatTurnsStrongIsSweptOrRefused(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		in.set(key(1), row(1, "planted"))
		must(t, in.Reload(s.config(shop(strong)).Rules))
		pass(time.Second)
		want(t, "read", in.get(key(1)), row(1, "old"))

		s.log.Replicated(func() {})
		wantError(t, in.Reload(s.config(shop(strong+", ttl: 1h")).Rules), "strong needs a complete binlog")
	})
}

func TestStrongRuleWithATextKeyNeedsAPattern(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		s.db.CreateTable("user", fake.Schema{Keys: []backend.KeyColumn{fake.TextKey("name")}})
		_, err := s.launch(rule("user", "user:{name}", "user", strong))
		wantError(t, err, "{name} takes any text")
	})
}
