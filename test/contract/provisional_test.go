package contract

import (
	"testing"
	"time"

	"levee/backend"
)

func (w *world) fillProvisionally(key string) {
	w.Helper()
	w.del(key)
	w.wantLeft("the provisional time", w.wantAccepted(plain, w.lease(key)).Provisional, backend.ProvisionalTime)
}

func (w *world) retract(early bool, keys ...string) []backend.ProvisionalFill {
	return must(w.b.Retract(w.Context(), 0, keys, early))
}

// The application deletes a key, and changes the row only after a miss has read it.
func TestFillSoonAfterADeleteDoesNotLast(t *testing.T) {
	everywhere(t, func(w *world) {
		w.del("absent")
		w.cacheAbsence("absent", backend.FillNoRow)
		w.wantLeft("the absence", w.describe("absent").Absence, backend.ProvisionalTime)
		w.fillProvisionally("row")
		w.wantLeft("the TTL", w.app.TTL("row"), backend.ProvisionalTime)
		w.fillProvisionally("extended")
		w.app.Expire("extended", long)

		remaining := w.retract(false, "extended", "cold")
		want(w, "the fills that remain", len(remaining), 1)
		w.wantLeft("the fill's time", remaining[0].Left, backend.ProvisionalTime)
		w.wantValue("extended", "row")

		time.Sleep(backend.ProvisionalTime + brief)
		w.wantStatus("absent", backend.Leased)
		want(w, "a later fill", w.fill(plain, w.lease("row")), backend.FillResult{Accepted: true})
		wantList(w, "the fills that remain", w.retract(false, "extended", "row"))
		w.wantMissing("extended")
		w.wantLeft("the TTL of the later fill", w.app.TTL("row"), long)
	})
}

func TestOnlyAWriteThatSurelyStoresBeginsNoSettling(t *testing.T) {
	everywhere(t, func(w *world) {
		w.void(backend.KeyWrite{Key: "set", Stores: true})
		w.void(backend.KeyWrite{Key: "maybe"})
		want(w, "settling after a SET", w.describe("set").Provisional, 0)
		w.wantLeft("settling after a write that may do nothing", w.describe("maybe").Provisional, backend.ProvisionalTime)
	})
}

func TestRetractSparesAClientsValue(t *testing.T) {
	everywhere(t, func(w *world) {
		w.fillProvisionally("k")
		w.app.Set("k", "mine", 0)
		wantList(w, "the fills that remain", w.retract(true, "k"))
		w.wantValue("k", "mine")
	})
}

func TestProvisionalFillIsRetractedAfterAWriteThatDidNothing(t *testing.T) {
	everywhere(t, func(w *world) {
		w.fillProvisionally("k")
		w.void(backend.KeyWrite{Key: "k", Stores: true})
		w.retract(true, "k")
		w.wantMissing("k")
	})
}

func TestAnyInstanceTakesEachEndedFillOnce(t *testing.T) {
	everywhere(t, func(w *world) {
		wantList(w, "an empty list", must(w.b.TakeEnded(w.Context(), 0, 2)))
		w.ok(w.a.ListProvisional(w.Context(), 0, []backend.ProvisionalFill{{Key: "later", Left: long}, {Key: "c", Left: brief}, {Key: "b"}, {Key: "a"}}))
		time.Sleep(2 * brief)
		wantList(w, "the first two", must(w.b.TakeEnded(w.Context(), 0, 2)), "a", "b")
		wantList(w, "the rest", must(w.b.TakeEnded(w.Context(), 0, 2)), "c")
		wantList(w, "none", must(w.a.TakeEnded(w.Context(), 0, 2)))
	})
}

func TestFillStaysListedUntilItEnds(t *testing.T) {
	onOneServer(t, func(w *world) {
		const left = 10 * brief
		w.ok(w.a.ListProvisional(w.Context(), 0, list(backend.ProvisionalFill{Key: "k", Left: left})))
		early := must(w.b.TakeEnded(w.Context(), 0, 1))
		time.Sleep(left + brief)
		wantList(w, "the fills", append(early, must(w.b.TakeEnded(w.Context(), 0, 1))...), "k")
	})
}
