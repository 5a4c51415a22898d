package contract

import (
	"crypto/sha1"
	"fmt"
	"testing"
	"time"

	"levee/backend"
)

var waitsLong = backend.MissOptions{Wait: 20 * time.Second, Ahead: 2 * long}

func (w *world) trackMiss(opts backend.MissOptions, miss backend.ClientMiss) backend.MissResult {
	miss.Key = "k"
	return must(w.a.TrackMisses(w.Context(), 0, opts, list(miss)))[0]
}

// miss gives nil to n readers of k.
func (w *world) miss(n int) {
	w.Helper()
	for range n {
		want(w, "the miss", w.trackMiss(waitsLong, backend.ClientMiss{Mode: backend.CannotWait}), backend.MissResult{})
	}
}

func clientSet(value string, condition backend.SetCondition) backend.ClientSet {
	return backend.ClientSet{Key: "k", Digest: fmt.Sprintf("%x", sha1.Sum([]byte(value))), Condition: condition}
}

// answer SETs k through instance b, and checks what becomes of the value.
func (w *world) answer(value string, wanted backend.SetOutcome) {
	w.Helper()
	w.app.Set("k", value, long)
	want(w, "the SET of "+value, must(w.b.ReviewSets(w.Context(), 0, list(clientSet(value, backend.Always))))[0].Outcome, wanted)
	if wanted == backend.SetDropped {
		w.wantMissing("k")
	} else {
		w.wantValue("k", value)
	}
}

// change is a change that is no longer recent.
func (w *world) change() { w.ok(w.b.Invalidate(w.Context(), 0, list("k"))) }

func (w *world) wantMisses(unanswered, overtaken int) {
	w.Helper()
	got, gotOvertaken, err := w.a.CountMisses(w.Context(), 0, "k")
	w.ok(err)
	want(w, "the unanswered and the overtaken misses", list(got, gotOvertaken), list(unanswered, overtaken))
}

func TestReadersWaitForTheFirstMissOfAnotherConnection(t *testing.T) {
	everywhere(t, func(w *world) {
		mustWait := func(opts backend.MissOptions, mode backend.MissMode, connection string) bool {
			return w.trackMiss(opts, backend.ClientMiss{Mode: mode, Connection: connection}).MustWait
		}
		want(w, "a look before", mustWait(waitsLong, backend.OnlyLooks, ""), false)
		want(w, "the first", mustWait(waitsLong, backend.MayWait, "a"), false)
		want(w, "a look", mustWait(waitsLong, backend.OnlyLooks, ""), true)
		want(w, "another connection", mustWait(waitsLong, backend.MayWait, "b"), true)
		want(w, "the same connection", mustWait(waitsLong, backend.MayWait, "a"), false)
		time.Sleep(2 * brief)
		want(w, "after the wait", mustWait(backend.MissOptions{Wait: brief}, backend.MayWait, "b"), false)
		w.wantMisses(3, 0)

		w.answer("v", backend.SetStored)
		want(w, "after the SET", string(w.trackMiss(waitsLong, backend.ClientMiss{Mode: backend.MayWait}).Value), "v")
		w.wantMisses(2, 0)
	})
}

func TestNoSetIsStoredWhileAnOvertakenMissIsUnanswered(t *testing.T) {
	everywhere(t, func(w *world) {
		w.miss(2)
		w.change()
		w.miss(1)
		w.wantMisses(3, 2)
		w.answer("new", backend.SetDropped)
		w.answer("old", backend.SetDropped)
		w.miss(1)
		w.answer("old", backend.SetDropped)
		w.answer("new", backend.SetDropped)
		w.wantMisses(0, 0)
		w.miss(1)
		w.answer("new", backend.SetStored)
	})
}

func TestValueIsStoredOnceMoreSetsAgreeThanCouldBeOld(t *testing.T) {
	everywhere(t, func(w *world) {
		w.miss(1)
		w.change()
		w.miss(1)
		w.answer("new", backend.SetDropped)
		w.miss(1)
		w.answer("new", backend.SetStored)
		w.answer("old", backend.SetDropped)
	})
}

func TestValueFromJustAfterAChangeIsProvisionalOrDropped(t *testing.T) {
	everywhere(t, func(w *world) {
		w.void(backend.KeyWrite{Key: "k", Recent: long / 2})
		w.miss(1)
		w.answer("lagging", backend.SetProvisional)
		w.wantLeft("the TTL", w.app.TTL("k"), long/2)
		w.app.Expire("k", 0)
		must(w.a.Retract(w.Context(), 0, list("k"), true))
		w.wantMissing("k")

		w.miss(1)
		w.void(backend.KeyWrite{Key: "k", Recent: time.Millisecond})
		w.answer("overtaken", backend.SetDropped)
		time.Sleep(brief)
		w.trackMiss(waitsLong, backend.ClientMiss{Mode: backend.CannotWait, Recent: brief})
		time.Sleep(2 * brief)
		w.answer("lagging and slow", backend.SetDropped)
	})
}

func TestScreeningDropsOnlyWhatNeedNotBeSent(t *testing.T) {
	everywhere(t, func(w *world) {
		screen := func(set backend.ClientSet) backend.SetOutcome {
			return must(w.a.ScreenSets(w.Context(), 0, list(set)))[0].Outcome
		}
		w.miss(1)
		want(w, "before the change", screen(clientSet("v", backend.Always)), backend.SetStored)
		w.change()
		queued := clientSet("v", backend.Always)
		queued.MustBeSent = true
		want(w, "within MULTI", screen(queued), backend.SetRelayed)
		want(w, "the need to screen", must(w.a.NeedScreening(w.Context(), 0, list(queued, clientSet("v", backend.Always)))), list(false, true))
		w.wantMisses(1, 1)
		want(w, "after the change", screen(clientSet("v", backend.IfMissing)), backend.SetDropped)
		w.wantMisses(0, 0)
	})
}

func TestLockIsLeftAloneAndAValueGetsJitter(t *testing.T) {
	everywhere(t, func(w *world) {
		w.app.Set("k", "token", long)
		set := clientSet("token", backend.IfMissing)
		set.Jitter = 0.5
		want(w, "the lock", must(w.a.ReviewSets(w.Context(), 0, list(set)))[0], backend.SetResult{})
		w.wantLeft("its TTL", w.app.TTL("k"), long)
		set.Condition = backend.Always
		must(w.a.ReviewSets(w.Context(), 0, list(set)))
		w.wantLeft("the value's TTL", must(w.a.TTLs(w.Context(), 0, list("k")))[0], long*3/2)
	})
}

func TestOneReaderRefreshesAValueThatIsDue(t *testing.T) {
	everywhere(t, func(w *world) {
		refresh := backend.ClientMiss{Mode: backend.MayRefresh}
		w.app.Set("k", "v", long)
		want(w, "too early", string(w.trackMiss(backend.MissOptions{Ahead: slack}, refresh).Value), "v")
		want(w, "the first", w.trackMiss(waitsLong, refresh), backend.MissResult{})
		want(w, "the second", string(w.trackMiss(waitsLong, refresh).Value), "v")
		own, anothers, queued := clientSet("new", backend.IfMissing), clientSet("new", backend.IfMissing), clientSet("new", backend.IfMissing)
		anothers.Connection, queued.MustBeSent = "another", true
		want(w, "the need to screen", must(w.a.NeedScreening(w.Context(), 0, list(own, anothers, queued))), list(true, false, false))
		must(w.a.ScreenSets(w.Context(), 0, list(anothers, queued)))
		w.wantValue("k", "v")
		must(w.a.ScreenSets(w.Context(), 0, list(own)))
		w.wantMissing("k")
	})
}

func TestLoadTakesTheLeaseFromClients(t *testing.T) {
	everywhere(t, func(w *world) {
		w.miss(1)
		w.wantStatus("k", backend.Leased)
		w.wantMisses(1, 1)
	})
}

func TestGraceSparesOnlyARulesFirstStart(t *testing.T) {
	everywhere(t, func(w *world) {
		off := backend.SweepReport{Rule: "shop", Forced: "it has been off", Grace: long}
		w.reportAs(w.a, backend.Off, long, backend.SweepReport{Rule: "shop"})
		want(w, "at the first start", w.reportAs(w.a, "1", long, off).Owed(), backend.NoSweep)
		want(w, "within the grace", w.reportAs(w.a, "1", long, off).Owed(), backend.NoSweep)
		w.reportAs(w.a, backend.Off, long, backend.SweepReport{Rule: "shop"})
		want(w, "at the second start", w.reportAs(w.a, "1", long, off).Owed(), backend.UrgentSweep)
	})
}

func TestApplicationsOwnUpdateDoesNotLetAnOvertakenSetPass(t *testing.T) {
	for _, updateComesFirst := range list(true, false) {
		t.Run(fmt.Sprint(updateComesFirst), func(t *testing.T) {
			everywhere(t, func(w *world) {
				w.trackMiss(waitsLong, backend.ClientMiss{Mode: backend.MayWait, Connection: "slow"})
				if updateComesFirst {
					w.answer("new", backend.SetStored)
					w.change()
				} else {
					w.change()
					w.answer("new", backend.SetDropped)
				}
				w.miss(1)
				w.answer("new", backend.SetStored)

				late := clientSet("old", backend.Always)
				late.Connection = "slow"
				want(w, "the slow SET", must(w.a.ScreenSets(w.Context(), 0, list(late)))[0].Outcome, backend.SetDropped)
				want(w, "that connection's next", must(w.a.ScreenSets(w.Context(), 0, list(late)))[0].Outcome, backend.SetStored)
			})
		})
	}
}

func TestReadInATransactionIsCountedAlthoughTheKeyHasAValue(t *testing.T) {
	everywhere(t, func(w *world) {
		w.app.Set("k", "later", long)
		want(w, "the miss", w.trackMiss(waitsLong, backend.ClientMiss{Mode: backend.KeepsNil}), backend.MissResult{})
		w.wantMisses(1, 0)
	})
}

func TestAbandonedMissesMakeValuesProvisionalInsteadOfDropped(t *testing.T) {
	everywhere(t, func(w *world) {
		w.miss(3)
		w.change()
		for _, outcome := range list(backend.SetDropped, backend.SetDropped, backend.SetDropped, backend.SetStored) {
			w.miss(1)
			w.answer("second", outcome)
		}
		w.change()
		w.miss(1)
		w.answer("third", backend.SetProvisional)
		w.answer("without a newer miss", backend.SetDropped)
	})
}
