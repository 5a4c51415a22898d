package guard_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"levee/backend"
	"levee/config"
	"levee/guard"
	"levee/guard/failure"
	"levee/test/fake"
)

const through, behind = "write: through", "write: behind"

func TestWriteThroughChangesTheRowAndEndsTheCachedOne(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(through + ", ids: {id: {max: 100}}"))
		want(t, "writes rows", in.TakesOverWrites(), true)
		in.get(key(1))
		must(t, in.write(key(1), row(1, "new")))
		want(t, "read", in.get(key(1)), row(1, "new"))
		wantError(t, in.write(key(1), row(1, "bad")), "a bad name")
		wantError(t, in.write(key(101), row(101, "new")), "no row of rule shop")
		wantError(t, in.rule().Loader.Write(t.Context(), make([]guard.Set, backend.MaxWrite+1)), "split it")
		s.db.FailNext("Commit", errAway)
		wantError(t, in.write(key(1), row(1, "lost")), "may not have been written: "+failure.ErrDatabase.Error())
		want(t, "stored", s.stored(1), row(1, "new"))
	})
}

func TestWriteThroughCommitsNothingBesideAnOldCachedRow(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(through))
		in.get(key(1))
		in.die()
		wantError(t, in.write(key(1), row(1, "new")), errAway.Error())
		want(t, "stored", s.stored(1), s.cached(key(1)))
	})
}

func TestValueIsNotRefusedByAnOutdatedSchema(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		// The column has grown, which only a load shows.
		s.db.CreateTable("note", fake.Schema{Check: func(backend.ID, string) error {
			if s.db.Count("Load") == 0 {
				return errors.New("too long")
			}
			return nil
		}})
		in := s.start(rule("note", "note:{id}", "note", through))
		must(t, in.write("note:1", "long"))
	})
}

func TestWriteBehindReachesTheRow(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(behind))
		mend := s.db.Fail("Apply", errAway)
		must(t, in.write(key(1), row(1, "new")))
		pass(2 * time.Second)
		want(t, "backlog", in.stat("backlog_writes"), "1")
		mend()
		s.db.DropLedgers()
		pass(3 * time.Second)
		want(t, "stored", s.stored(1), row(1, "new"))
		want(t, "backlog", in.stat("backlog_writes"), "0")
	})
}

func TestMissGetsTheWriteThatHasYetToReachItsRow(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(behind))
		s.db.Stall("Apply")
		must(t, in.write(key(1), row(1, "new")))
		in.del(key(1))
		want(t, "written key", in.get(key(1)), row(1, "new"))
		want(t, "other key", in.get(key(2)), row(2, "old"))
		in.cache.FailNext("Pending", errAway)
		want(t, "without Redis", in.get(key(1)), errAway.Error())
	})
}

func TestSnapshotOfRedisDoesNotUndoNewerRows(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(behind))
		must(t, in.write(key(1), row(1, "first")))
		snapshot := s.store.Snapshot()
		pass(time.Second)
		must(t, in.write(key(1), row(1, "second")))
		pass(time.Second)
		in.Close()
		s.store.Restore(snapshot)
		in = s.start(shop(behind))
		pass(3 * time.Second)
		want(t, "stored", s.stored(1), row(1, "second"))
		want(t, "read", in.get(key(1)), row(1, "second"))
	})
}

func TestFrozenDrainerDoesNotUndoItsSuccessorsWrite(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		frozen := s.start(shop(behind))
		snapshot := s.store.Snapshot()
		settle := s.db.HoldBefore("Apply")
		must(t, frozen.write(key(1), row(1, "first")))
		settle.Wait()
		s.store.Restore(snapshot)
		must(t, s.start(shop(behind)).write(key(1), row(1, "second")))
		// Only the successor is left to take that write.
		pass(time.Second)
		settle.Release()
		pass(time.Second)
		want(t, "stored", s.stored(1), row(1, "second"))
	})
}

// startOrders has two rules that write behind. An item needs the order of its ID.
func startOrders(s *site) (in *instance, orders, items *fake.Table) {
	orders = s.db.CreateTable("orders", fake.Schema{})
	items = s.db.CreateTable("item", fake.Schema{Constraint: func(id backend.ID, _ string) error {
		if _, found := orders.Get(id...); !found {
			return fake.ForeignKeyError{Tables: []string{"item", "orders"}}
		}
		return nil
	}})
	return s.start(rule("item", "item:{id}", "item", behind), rule("orders", "orders:{id}", "orders", behind), shop(behind)), orders, items
}

func TestWriteWaitsForTheEarlierOneThatItsForeignKeyNeeds(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in, orders, items := startOrders(s)
		tx := s.db.Begin()
		tx.Lock(orders, "0")
		for id := range 10 {
			must(t, in.write(fmt.Sprint("orders:", id), "order"))
			must(t, in.write(fmt.Sprint("item:", id), "item"))
		}
		must(t, in.write("item:99", "an item of no order"))
		pass(10 * time.Second)
		want(t, "warnings", in.logged("held up by a foreign key"), 1)
		tx.Rollback()
		pass(time.Second)
		for id := range 10 {
			_, found := items.Get(fmt.Sprint(id))
			want(t, fmt.Sprint("item ", id), found, true)
		}
		want(t, "dead letters", in.stat("dead_letters"), "1")
	})
}

func TestStalledBacklogOfAnotherTableHoldsNoWriteUpForLong(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in, _, _ := startOrders(s)
		defer s.lockFirstRow("locked").Rollback()
		must(t, in.write(key(1), row(1, "new")))
		must(t, in.write("item:99", "an item of no order"))
		pass(6 * time.Second)
		want(t, "dead letters", in.stat("dead_letters"), "1")
	})
}

// startWithLetter has the database reject a write of note:1, and no other.
func startWithLetter(s *site) (in *instance, notes *fake.Table, letters []guard.DeadLetter) {
	var rejected atomic.Bool
	notes = s.db.CreateTable("note", fake.Schema{Constraint: func(backend.ID, string) error {
		if rejected.Swap(true) {
			return nil
		}
		return errors.New("not yet")
	}})
	in = s.start(rule("note", "note:{id}", "note", behind))
	must(s.t, in.write("note:1", "first"))
	pass(time.Second)
	letters, err := in.rule().DeadLetters(s.t.Context(), "-", 10)
	must(s.t, err)
	want(s.t, "letters", len(letters), 1)
	return in, notes, letters
}

func (in *instance) retry(letters []guard.DeadLetter) string {
	queued, superseded, err := in.rule().Loader.Backlog.Retry(in.site.t.Context(), letters, 10)
	return fmt.Sprintf("%d queued, %d superseded, %v", queued, superseded, err)
}

func TestDeadLetterCanBeRetried(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in, notes, letters := startWithLetter(s)
		want(t, "reason", letters[0].Reason, "not yet")
		want(t, "retry", in.retry(letters), "1 queued, 0 superseded, <nil>")
		pass(time.Second)
		stored, _ := notes.Get("1")
		want(t, "stored", stored, "first")
	})
}

func TestRetryDoesNotOverwriteALaterWrite(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in, notes, letters := startWithLetter(s)
		must(t, in.write("note:1", "second"))
		want(t, "while that waits", in.retry(letters), "0 queued, 1 superseded, <nil>")
		pass(time.Second)
		want(t, "once it is settled", in.retry(letters), "0 queued, 1 superseded, <nil>")
		must(t, in.rule().Loader.Backlog.Discard(t.Context(), letters[0]))
		pass(time.Second)
		stored, _ := notes.Get("1")
		want(t, "stored", stored, "second")
		want(t, "dead letters", in.stat("dead_letters"), "0")
	})
}

func TestRetrySeesALaterWriteThatIsSettledMeanwhile(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in, _, letters := startWithLetter(s)
		settle, question := s.db.HoldBefore("Apply"), s.db.HoldAfter("Retryable")
		must(t, in.write("note:1", "second"))
		retry := later(func() string { return in.retry(letters) })
		settle.Release()
		pass(200 * time.Millisecond)
		question.Release()
		want(t, "retry", retry(), "0 queued, 1 superseded, <nil>")
	})
}

func TestLetterOfAnEarlierReleaseIsSupersededToo(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		for range 250 {
			s.redis.AddUntrackedLetter("shop", key(2), row(2, "first"), "a reason")
		}
		s.redis.AddUntrackedLetter("shop", key(1), row(1, "first"), "a reason")
		in := s.start(shop(behind))
		must(t, in.write(key(1), row(1, "second")))
		pass(time.Second)
		letters, err := in.rule().DeadLetters(t.Context(), "-", 300)
		must(t, err)
		want(t, "retry", in.retry(letters[250:]), "0 queued, 1 superseded, <nil>")
	})
}

func TestIdleRuleClaimsItsBacklogAgainAfterAFlush(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(behind))
		pass(time.Minute)
		takes := in.cache.Count("Take")
		pass(time.Minute)
		want(t, "takes while idle", in.cache.Count("Take"), takes)
		s.store.FlushAll()
		pass(backend.BacklogKeptTime)
		other := s.store.Instance().Backlog(backend.BacklogID{Rule: "shop"}, config.Identity{Definition: "other", Target: "store"})
		want(t, "another target's write", other.Append(t.Context(), backend.AppendOptions{Limit: 9}, []backend.BacklogEntry{{Key: "k"}}), backend.ErrOtherTarget)
	})
}

func TestNoWriteIsQueuedWhereRedisMayEvictIt(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(behind))
		s.store.SetEvictionPolicy("allkeys-lru")
		pass(5 * time.Second)
		wantError(t, in.write(key(1), row(1, "new")), "change maxmemory-policy from allkeys-lru")
		s.store.SetEvictionPolicy("")
		_, err := s.launch(shop(behind))
		wantError(t, err, "rule shop: write: behind needs to know")
		s.store.SetEvictionPolicy("volatile-lru")
		pass(time.Second)
		must(t, in.write(key(1), row(1, "new")))
	})
}

func TestEveryRuleThatRefusesWritesSaysSo(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(behind), rule("store", "store:{id}", "shop", behind))
		s.store.SetEvictionPolicy("allkeys-lru")
		pass(11 * time.Second)
		for _, r := range in.Rules() {
			refuses := func(c backend.Condition) bool { return strings.Contains(c.Why, "refusing writes") }
			want(t, "trouble of rule "+r.Name(), slices.ContainsFunc(r.Troubles(), refuses), true)
		}
	})
}

func TestFlushDropsNoQueuedWrite(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(behind))
		must(t, in.write(key(1), row(1, "new")))
		wantError(t, in.Flush(t.Context(), 1, "flushall", ""), "would drop 1 writes")
		wantError(t, in.Flush(t.Context(), 0, "flushdb", ""), "would drop 1 writes")
		must(t, in.Flush(t.Context(), 1, "flushdb", ""))
		pass(time.Second)
		must(t, in.Flush(t.Context(), 0, "flushall", ""))
	})
}
