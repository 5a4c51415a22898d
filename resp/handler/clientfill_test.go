package handler_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"levee/config"
	"levee/test/fake"
	"levee/test/rig"
)

const nothing = "$-1\r\n"

// startClientFill starts a rule that the application fills, and lets its first start pass.
func startClientFill(r *rig.Rig, settings string) (a, b *rig.Client) {
	r.Log = fake.NewFeed(r.DB)
	r.SeparateUsers()
	r.Start("fill: client, " + settings)
	rig.Pass(time.Minute)
	return r.Connect(), r.Connect()
}

func changeShop(r *rig.Rig) {
	r.Shops.Put(rig.Row(1, "new"), "1")
	rig.Pass(time.Millisecond)
}

func wantWaiting(r *rig.Rig, c *rig.Client, isWaiting bool) {
	r.T.Helper()
	if rig.Pass(100 * time.Millisecond); c.HasReply() == isWaiting {
		r.T.Fatalf("waiting: %v, want %v", !isWaiting, isWaiting)
	}
}

func TestReaderWaitsForAnothersSetUpToFillWait(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		a, b := startClientFill(r, "")
		a.Want("GET shop:1", nothing)
		b.Send("GET shop:1", "GET shop:1")
		wantWaiting(r, b, true)
		a.Want("SET shop:1 v", ok)
		b.WantNext(fake.Bulk("v"), fake.Bulk("v"))

		a.Want("GET shop:2", nothing)
		began := time.Now()
		b.Want("GET shop:2", nothing)
		if took := time.Since(began); took < 450*time.Millisecond || took > 500*time.Millisecond {
			r.T.Errorf("waited for %v, want fill_wait", took)
		}
		c := r.Connect()
		c.Send("GET shop:2")
		wantWaiting(r, c, false)
	})
}

func TestWaitHoldsUpNoOtherCommandOfItsConnection(t *testing.T) {
	for name, commands := range map[string][]string{"before": {"PING", "GET shop:1"}, "after": {"GET shop:1", "PING"}, "another miss": {"MGET shop:1 shop:2"}} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, func(r *rig.Rig) {
				a, b := startClientFill(r, "")
				a.Want("GET shop:1", nothing)
				b.Send(commands...)
				wantWaiting(r, b, false)
			})
		})
	}
	rig.Run(t, func(r *rig.Rig) {
		a, b := startClientFill(r, "")
		a.Want("GET shop:1", nothing)
		b.Send("GET shop:1")
		wantWaiting(r, b, true)
		began := time.Now()
		b.Send("PING")
		b.WantNext(nothing, "+PONG")
		a.Want("GET shop:1", nothing)
		if took := time.Since(began); took != 0 {
			r.T.Errorf("took %v", took)
		}
	})
}

func TestRuleStopsWaitingWhileThatIsInVain(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		a, b := startClientFill(r, "")
		var took []time.Duration
		readTwice := func(id int) {
			a.Want(fmt.Sprint("GET shop:", id), nothing)
			began := time.Now()
			b.Want(fmt.Sprint("GET shop:", id), nothing)
			took = append(took, time.Since(began))
		}
		for id := range 7 {
			readTwice(id)
		}
		if troubles := r.Services.Guard.Rules()[0].Troubles(); len(troubles) != 1 || troubles[0].State != "has stopped waiting" {
			r.T.Errorf("the troubles are %v", troubles)
		}
		rig.Pass(time.Minute)
		readTwice(7)
		readTwice(8)
		if took[4] == 0 || took[5]+took[6] != 0 || took[7] == 0 || took[8] != 0 {
			r.T.Errorf("the waits took %v, want five, and one more after a minute", took)
		}
	})
}

func TestOvertakenSetIsNeverSent(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		a, _ := startClientFill(r, "")
		a.Want("MGET shop:1 shop:2", fake.Array(nothing, nothing))
		changeShop(r)
		rig.Pass(20 * time.Second)
		review := r.Cache.HoldBefore("ReviewSets")
		a.Send("MSET shop:1 old other v shop:2 right")
		review.Wait()
		r.WantCached("shop:1", "")
		review.Release()
		a.WantNext(ok)
		a.Want("MGET other shop:2", fake.Array(fake.Bulk("v"), fake.Bulk("right")))
	})
}

func TestChangeBetweenScreeningAndSetIsCaughtByTheReview(t *testing.T) {
	for _, clientStays := range []bool{true, false} {
		rig.Run(t, func(r *rig.Rig) {
			a, _ := startClientFill(r, "")
			a.Want("GET shop:1", nothing)
			screening := r.Cache.HoldAfter("NeedScreening")
			a.Send("SET shop:1 old")
			screening.Wait()
			changeShop(r)
			screening.Release()
			if !clientStays {
				a.Leave()
			}
			rig.Pass(time.Millisecond)
			r.WantCached("shop:1", "")
		})
	}
}

func TestValueThatCannotBeReviewedIsDeleted(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		a, _ := startClientFill(r, "")
		r.Cache.FailNext("ReviewSets", errors.New("TRYAGAIN"))
		a.Want("SET shop:1 v", ok)
		r.WantCached("shop:1", "")
	})
}

func TestMissesOfDeadWorkersAreForgotten(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		a, b := startClientFill(r, "fill_wait: 0")
		a.Want("GET shop:1", nothing)
		changeShop(r)
		for second := range int(config.MissMemory / time.Second) {
			b.Want("GET shop:1", nothing)
			b.Want(fmt.Sprint("SET shop:1 at", second), ok)
			rig.Pass(time.Second)
		}
		b.Want("GET shop:1", nothing)
		b.Want("SET shop:1 v", ok)
		r.WantCached("shop:1", "v")
	})
}

func TestApplicationThatReadsTwiceStillCachesAKeyThatKeepsChanging(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		a, _ := startClientFill(r, "")
		computations := 0
		for tick := range 1200 {
			if tick%100 == 0 {
				changeShop(r)
			}
			if tick == 600 {
				computations = 0
			}
			if a.Do("GET shop:1") == nothing {
				a.Do("GET shop:1")
				a.Want(fmt.Sprint("SET shop:1 at", tick), ok)
				computations++
			}
			rig.Pass(100 * time.Millisecond)
		}
		if computations > 70 {
			r.T.Errorf("%d of the last minute's 600 reads were computed, want about one a second", computations)
		}
	})
}

func TestBogusIDIsLeftToTheApplicationIfTheDatabaseFails(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		a, _ := startClientFill(r, "absent: {reply: none}")
		a.Want("MGET shop:77 shop:1", fake.Array(fake.Bulk("none"), nothing))
		r.Log.Delay()
		r.Shops.Put(rig.Row(77, "new"), "77")
		a.Want("GET shop:77", nothing)
		r.DB.Fail(fake.AnyMethod, errors.New("down"))
		a.Want("GET shop:78", nothing)
	})
}

func TestSweepDeletesEveryValueAtAPace(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		const values = 5000
		for id := range values {
			r.Keys.Set(fmt.Sprint("shop:", id), "old", 0)
		}
		a, b := startClientFill(r, "")
		if left := len(r.Keys.Keys()); left != values {
			r.T.Fatalf("the first start has left %d values", left)
		}
		b.Want("GET shop:9999", nothing)
		r.Log.ReportUnmapped("shop", false)
		rig.Pass(time.Millisecond)
		a.Want("GET shop:4999", nothing)
		rig.Pass(5 * time.Second)
		if left := len(r.Keys.Keys()); left < values/2 || left > values-500 {
			r.T.Errorf("%d values are left after five seconds", left)
		}
		rig.Pass(10 * time.Second)
		b.Want("SET shop:9999 overtaken", ok)
		if left := r.Keys.Keys(); len(left) != 0 {
			r.T.Errorf("%d values are left", len(left))
		}
	})
}

func TestApplicationThatReadsAfterItsSetCachesFromTheFirstSecondsOn(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		a, _ := startClientFill(r, "max_lag: 0")
		a.Want("GET shop:1", nothing)
		for change := range 12 {
			changeShop(r)
			computations := 0
			for range 100 {
				if a.Do("GET shop:1") == nothing {
					a.Do(fmt.Sprint("SET shop:1 at", change))
					a.Do("GET shop:1")
					computations++
				}
				rig.Pass(25 * time.Millisecond)
			}
			if computations > 10 {
				r.T.Errorf("after change %d, %d of 100 reads were computed", change, computations)
			}
		}
	})
}

func TestRuleStopsWaitingIfMostWaitsAreInVain(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		a, b := startClientFill(r, "")
		began := time.Now()
		for id := range 40 {
			a.Want(fmt.Sprint("GET shop:", id), nothing)
			b.Send(fmt.Sprint("GET shop:", id))
			if id%4 == 3 && id < 10 {
				rig.Pass(time.Millisecond)
				a.Want(fmt.Sprintf("SET shop:%d v", id), ok)
			}
			b.Receive()
		}
		if took := time.Since(began); took > 4*time.Second {
			r.T.Errorf("the reads took %v", took)
		}
	})
}

func TestValueThatCannotBeTaggedLastsASecond(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Key = "shop:{id}:{locale}"
		a, _ := startClientFill(r, "ids: {locale: {free: true}}")
		r.Cache.FailNext("Tags.Add", errors.New("TRYAGAIN"))
		a.Want("SET shop:1:en v", ok)
		r.WantCached("shop:1:en", "v")
		rig.Pass(1100 * time.Millisecond)
		r.WantCached("shop:1:en", "")
	})
}
