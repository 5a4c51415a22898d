package contract

import (
	"testing"
	"time"

	"levee/backend"
	"levee/config"
)

var forever = backend.FillOptions{Stale: config.Forever, Recorded: true}

func (w *world) due(freshness backend.FillOptions, key string, ahead time.Duration, token string) time.Duration {
	return must(w.a.Due(w.Context(), 0, backend.RefreshQuery{Stale: freshness.Stale, Keys: list(key), Ahead: ahead, Token: token, Lease: long}))[0]
}

// beginRefresh takes the lease of a key that was filled for long. It returns the fill of "new".
func (w *world) beginRefresh(freshness backend.FillOptions, key string) backend.Fill {
	w.Helper()
	f := rowFill(key, w.a.NewToken())
	f.Value = []byte("new")
	want(w, "the wait for "+key, w.due(freshness, key, long, f.Token), 0)
	return f
}

func TestKeyIsDueIfMissingOrNearlyStale(t *testing.T) {
	everywhere(t, func(w *world) {
		w.wantAccepted(refreshed, w.lease("filled"))
		w.cacheAbsence("absent", backend.FillNoRow)
		w.lease("held")
		w.app.Set("mine", "v", long)
		w.fillProvisionally("settling")

		w.wantLeft("a provisional fill", w.due(refreshed, "settling", long, ""), backend.ProvisionalTime)
		w.wantLeft("the TTL", w.app.TTL("filled"), 2*long)
		w.wantLeft("a fresh fill", w.due(refreshed, "filled", long/4, ""), long*3/4)
		w.wantLeft("an absence", w.due(refreshed, "absent", long, ""), long)
		want(w, "a fill that is nearly stale", w.due(refreshed, "filled", long, ""), 0)
		want(w, "a key that is being loaded", w.due(refreshed, "held", 0, ""), 100*time.Millisecond)
		want(w, "a client's value", w.due(refreshed, "mine", long, "") < 0, true)
		want(w, "a missing key", w.due(refreshed, "cold", 0, ""), 0)
		w.wantStatus("cold", backend.Leased)
	})
}

func TestRefreshReplacesOrRemovesLeveesOwnFill(t *testing.T) {
	everywhere(t, func(w *world) {
		w.wantAccepted(refreshed, w.lease("k"))
		f := w.beginRefresh(refreshed, "k")
		want(w, "a second refresh waits", w.due(refreshed, "k", long, w.a.NewToken()) > 0, true)
		w.wantValue("k", "row")
		w.wantAccepted(refreshed, f)
		w.wantValue("k", "new")

		f = w.beginRefresh(refreshed, "k")
		f.Kind = backend.FillNoRow
		w.wantAccepted(refreshed, f)
		w.wantStatus("k", backend.Absent)
	})
}

func TestRefreshSparesAValueThatWasSetPastLevee(t *testing.T) {
	everywhere(t, func(w *world) {
		w.wantAccepted(refreshed, w.lease("k"))
		f := w.beginRefresh(refreshed, "k")
		w.app.Set("k", "mine", long)
		w.wantRefused(refreshed, f)
		w.wantValue("k", "mine")
	})
}

func TestAdoptedValueIsRefreshedUnlessItIsWrittenAgain(t *testing.T) {
	everywhere(t, func(w *world) {
		for _, key := range list("k", "changed", "voided", "overtaken") {
			w.app.Set(key, "old", 0)
		}
		values := list(cached("k", "old"), cached("changed", "older"), cached("missing", "old"), cached("voided", "old"), cached("overtaken", "old"))
		wantList(w, "the adopted keys", must(w.a.Adopt(w.Context(), 0, values)), "k", "voided", "overtaken")
		w.wantValue("k", "old")
		w.wantAccepted(refreshed, w.beginRefresh(refreshed, "k"))
		w.wantValue("k", "new")
		w.wantLeft("the TTL", w.app.TTL("k"), 2*long)

		w.void(backend.KeyWrite{Key: "voided", Stores: true})
		want(w, "a value that is being set is the client's", w.due(refreshed, "voided", long, "") < 0, true)
		want(w, "another value is the client's", w.due(refreshed, "changed", long, "") < 0, true)
		f := w.beginRefresh(refreshed, "overtaken")
		w.app.Set("overtaken", "mine", 0)
		w.wantRefused(refreshed, f)
		w.wantValue("overtaken", "mine")
	})
}

func TestOnlyASureWriteMakesAFillTheClients(t *testing.T) {
	everywhere(t, func(w *world) {
		for _, write := range list(backend.KeyWrite{Key: "set", Stores: true}, backend.KeyWrite{Key: "del", Deletes: true}, backend.KeyWrite{Key: "maybe"}) {
			w.wantAccepted(refreshed, w.lease(write.Key))
			w.void(write)
			want(w, write.Key+" is on record", w.describe(write.Key).Recorded, write.Key == "maybe")
		}
	})
}

func TestValueThatIsStaleForEverIsKnownWithoutItsSideKey(t *testing.T) {
	everywhere(t, func(w *world) {
		for _, key := range list("k", "moved", "replaced") {
			w.wantAccepted(forever, w.lease(key))
			w.app.EvictSideKey(key)
		}
		want(w, "the value lasts for months", w.app.TTL("k") > 360*24*time.Hour, true)
		w.wantAccepted(forever, w.beginRefresh(forever, "k"))

		w.app.Expire("moved", 0)
		w.app.Set("replaced", "mine", long)
		want(w, "a value whose expiry was moved is the client's", w.due(forever, "moved", long, "") < 0, true)
		want(w, "another value is the client's", w.due(forever, "replaced", long, "") < 0, true)
	})
}

func TestRecordOfAFillFollowsItsExpiry(t *testing.T) {
	onOneServer(t, func(w *world) {
		const ttl = time.Second
		freshness, f := backend.FillOptions{Recorded: true}, w.lease("k")
		f.TTL = ttl
		w.wantAccepted(freshness, f)
		w.app.Expire("k", long)
		w.due(freshness, "k", 0, "")
		time.Sleep(ttl + brief)
		want(w, "the wait", w.due(freshness, "k", 0, ""), 0)
	})
}
