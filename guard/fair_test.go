package guard_test

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"levee/backend"
	"levee/guard/failure"
	"levee/test/fake"
)

// addReports adds the table report, whose rows 1 to 1,000 are "v".
func (s *site) addReports(schema fake.Schema) string {
	reports := s.db.CreateTable("report", schema)
	for id := 1; id <= 1000; id++ {
		reports.Put("v", strconv.Itoa(id))
	}
	return rule("report", "report:{id}", "report", "")
}

func reports(first, n int) (all []string) {
	for i := range n {
		all = append(all, fmt.Sprint("report:", first+i))
	}
	return all
}

// slowUpTo makes the IDs up to last too slow to load.
func slowUpTo(last int) func(backend.ID) time.Duration {
	return func(id backend.ID) time.Duration {
		if n, _ := strconv.Atoi(id[0]); n <= last {
			return time.Hour
		}
		return time.Millisecond
	}
}

// repeat has a client do one thing over and over, until the test ends.
func repeat(t *testing.T, step func()) {
	var client sync.WaitGroup
	t.Cleanup(client.Wait)
	client.Go(func() {
		for t.Context().Err() == nil {
			step()
			time.Sleep(time.Millisecond)
		}
	})
}

// wantQuickly reads a key that is not cached, for ten seconds.
func (in *instance) wantQuickly(key, value string) {
	in.site.t.Helper()
	for range 100 {
		pass(100 * time.Millisecond)
		in.site.redis.Del(key)
		began := time.Now()
		if got := in.get(key); got != value || time.Since(began) > 50*time.Millisecond {
			in.site.t.Fatalf("%s: got %s after %v", key, got, time.Since(began))
		}
	}
}

func TestSlowIDsFailNoQuickRead(t *testing.T) {
	for _, c := range []struct {
		name         string
		clients, ids int
		// warmUp is the time that Levee gets to learn which IDs are slow.
		warmUp time.Duration
	}{{"one MGET of six", 1, 6, 0}, {"one of hundreds", 1, 500, 0}, {"three such", 3, 100, 0}, {"many clients", 30, 1, 10 * time.Second}} {
		t.Run(c.name, func(t *testing.T) {
			run(t, func(t *testing.T, s *site) {
				in := s.start(s.addReports(fake.Schema{MaxLoad: 1, LoadTime: slowUpTo(500)}))
				for client := range c.clients {
					keys := append(reports(600, 20), reports(1+client*c.ids, c.ids)...)
					repeat(t, func() { want(t, "slow read", in.mget(keys...)[20], failure.ErrTimeout.Error()) })
				}
				pass(c.warmUp)
				in.wantQuickly("report:1000", "v")
				want(t, "breaker", in.logged("keeps failing"), 0)
			})
		})
	}
}

func TestSlowIDDoesNotFailItsBatchForGood(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(s.addReports(fake.Schema{LoadTime: slowUpTo(1)}))
		want(t, "at first", in.mget(reports(1, 10)...)[9], failure.ErrTimeout.Error())
		pass(time.Second)
		want(t, "then", strings.Join(in.mget(reports(1, 10)...)[1:], ""), "vvvvvvvvv")
	})
}

func TestLoadsOfOneRequestRunSideBySide(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(s.addReports(fake.Schema{MaxLoad: 1, LoadTime: func(backend.ID) time.Duration { return 10 * time.Millisecond }}))
		began := time.Now()
		in.mget(reports(1, 100)...)
		if took := time.Since(began); took > 200*time.Millisecond {
			t.Errorf("took %v", took)
		}
	})
}

func TestSlowRulesDelayNoOther(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		s.addReports(fake.Schema{MaxLoad: 1, LoadTime: func(backend.ID) time.Duration { return 800 * time.Millisecond }})
		rules := []string{shop("")}
		for _, name := range []string{"a", "b", "c"} {
			rules = append(rules, rule(name, name+":{id}", "report", ""))
		}
		in := s.start(rules...)
		for client := range 90 {
			slowKey := fmt.Sprintf("%c:%d", 'a'+client/30, client+1)
			repeat(t, func() {
				in.get(slowKey)
				s.redis.Del(slowKey)
			})
		}
		in.wantQuickly(key(1), row(1, "old"))
	})
}

func TestWritesThatWaitForLocksStarveNoOtherRow(t *testing.T) {
	for name, rows := range map[string]int{"one row": 1, "forty rows": 40} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, s *site) {
				in, tx := s.start(shop(through)), s.db.Begin()
				for writer := range 40 {
					id := 100 + writer%rows
					tx.Lock(s.shops, strconv.Itoa(id))
					repeat(t, func() {
						if in.write(key(id), row(id, "new")) == nil {
							t.Error("a locked row was written")
						}
					})
				}
				in.wantQuickly(key(1), row(1, "old"))

				brief := s.lockFirstRow("theirs")
				time.AfterFunc(30*time.Millisecond, brief.Commit)
				began := time.Now()
				must(t, in.write(key(1), row(1, "new")))
				if took := time.Since(began); took > 300*time.Millisecond {
					t.Errorf("the write took %v", took)
				}
			})
		})
	}
}

func TestDrainerWaitsForALockWithNoOtherInItsHands(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in, tx := s.start(shop(behind)), s.db.Begin()
		tx.Lock(s.shops, "60")
		for id := 1; id <= 100; id++ {
			must(t, in.write(key(id), row(id, "new")))
		}
		pass(time.Second)
		want(t, "the row before the locked one", s.stored(59), row(59, "new"))

		began := time.Now()
		s.put(1, "theirs")
		s.put(61, "theirs")
		want(t, "the application's wait", time.Since(began), 0)
		tx.Rollback()
		pass(time.Second)
		want(t, "the last row", s.stored(100), row(100, "new"))
	})
}

func TestInstanceThatKeepsRetakingALeaseStarvesNoOther(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		report := s.addReports(fake.Schema{LoadTime: func(backend.ID) time.Duration { return 5 * time.Millisecond }})
		busy, other := s.start(report), s.start(report)
		s.db.Begin().Lock(s.db.Table("report"), "1")
		for range 3 {
			repeat(t, func() { busy.get("report:1") })
			pass(time.Millisecond)
		}
		other.wantQuickly("report:1", "v")
	})
}

func TestLargeValuesAreLoadedAFewAtATimeAndFailNoPipeline(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		const size = 1 << 20
		value := strings.Repeat("x", size)
		large := s.db.CreateTable("report", fake.Schema{MayBeLarge: true, LoadTime: func(backend.ID) time.Duration { return 100 * time.Millisecond }})
		for id := 1; id <= 150; id++ {
			large.Put(value, strconv.Itoa(id))
		}
		s.mysql = "max_conns: 8"
		large.Put("small", "200")
		in := s.start(rule("report", "report:{id}", "report", ""))
		want(t, "a small value, which says nothing of the others", in.get("report:200"), "small")
		for i, got := range in.mget(reports(1, 150)...) {
			if got != value {
				t.Fatalf("read %d: %.100s", i, got)
			}
		}
		if loads := s.db.Count("Load"); loads < 150/8 {
			t.Errorf("%d loads", loads)
		}
	})
}
