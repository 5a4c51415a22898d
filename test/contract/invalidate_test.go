package contract

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"levee/backend"
)

func TestInvalidateEndsValuesLeasesAndAbsences(t *testing.T) {
	everywhere(t, func(w *world) {
		w.app.Set("value", "old", 0)
		w.app.SetOtherType("hash")
		w.cacheAbsence("absent", backend.FillNoValue)
		f := w.lease("loading")
		w.ok(w.b.Invalidate(w.Context(), 0, list("value", "hash", "absent", "loading", "cold")))

		w.wantRefused(plain, f)
		w.wantStatus("absent", backend.Leased)
		w.wantStatus("hash", backend.NotString)
		want(w, "the next fill", w.fill(plain, w.lease("value")), backend.FillResult{Accepted: true})
	})
}

func TestInvalidateLetsSettlingGoOn(t *testing.T) {
	everywhere(t, func(w *world) {
		w.del("k")
		w.ok(w.b.Invalidate(w.Context(), 0, list("k")))
		w.wantLeft("the provisional time", w.fill(plain, w.lease("k")).Provisional, backend.ProvisionalTime)
	})
}

func TestReleaseEndsLeasesAndAbsencesAndKeepsValues(t *testing.T) {
	everywhere(t, func(w *world) {
		w.wantAccepted(refreshed, w.lease("value"))
		w.cacheAbsence("absent", backend.FillNoRow)
		f := w.beginRefresh(refreshed, "value")
		w.ok(w.b.Release(w.Context(), 0, list("value", "absent", "cold")))

		w.wantRefused(refreshed, f)
		w.wantValue("value", "row")
		want(w, "the fill is on record", w.describe("value").Recorded, true)
		w.wantStatus("absent", backend.Leased)
	})
}

type scanner func(ctx context.Context, db int, prefix string, visit backend.VisitKeys) error

func (w *world) scan(scan scanner, prefix string) (keys []string) {
	w.Helper()
	w.ok(scan(w.Context(), 0, prefix, func(page []string, _ time.Duration) error {
		keys = append(keys, page...)
		return nil
	}))
	slices.Sort(keys)
	return slices.Compact(keys)
}

// leasesIn scans for the keys that have a lease or a cached absence.
func leasesIn(cache backend.Cache) scanner {
	return func(ctx context.Context, db int, prefix string, visit backend.VisitKeys) error {
		return cache.ScanCached(ctx, db, prefix, func(_, leased []string, took time.Duration) error { return visit(leased, took) })
	}
}

// keysIn scans for the others that ScanCached finds.
func keysIn(cache backend.Cache) scanner {
	return func(ctx context.Context, db int, prefix string, visit backend.VisitKeys) error {
		return cache.ScanCached(ctx, db, prefix, func(keys, _ []string, took time.Duration) error { return visit(keys, took) })
	}
}

func TestScansTakeTheirPrefixLiterally(t *testing.T) {
	everywhere(t, func(w *world) {
		w.app.Set("a*[:1", "v", 0)
		w.app.SetOtherType("a*[:2")
		w.app.Set("ab[:3", "v", 0)
		w.lease("a*[:{4}")
		w.cacheAbsence("a*[:5", backend.FillNoRow)
		w.lease("ab[:6")
		w.wantAccepted(plain, w.lease("a*[:7"))
		w.app.Set("xa*[:8", "v", 0)
		w.lease("xa*[:9")
		wantList(w, "the keys beside the leases", w.scan(keysIn(w.a), "a*[:"), "a*[:1", "a*[:2", "a*[:7")
		wantList(w, "the keys", w.scan(w.a.ScanKeys, "a*[:"), "a*[:1", "a*[:2", "a*[:7")
		wantList(w, "the keys with a lease or an absence", w.scan(leasesIn(w.a), "a*[:"), "a*[:5", "a*[:{4}")

		stop := errors.New("stop")
		want(w, "the error", w.a.ScanKeys(w.Context(), 0, "a", func([]string, time.Duration) error { return stop }), stop)
	})
}

func TestScanHasEveryPage(t *testing.T) {
	everywhere(t, func(w *world) {
		claims := make([]backend.LeaseRequest, 3500)
		for i := range claims {
			claims[i] = backend.LeaseRequest{Key: fmt.Sprint("k", i), Mode: backend.ToFill}
		}
		must(w.a.Lease(w.Context(), 0, w.a.NewToken(), long, claims))
		want(w, "the number of keys", len(w.scan(leasesIn(w.a), "k")), len(claims))
	})
}

func TestRemoveSparesAKeyThatWasWrittenSinceItWasRead(t *testing.T) {
	everywhere(t, func(w *world) {
		for _, key := range list("same", "written", "retyped") {
			w.app.Set(key, "old", 0)
		}
		w.app.Set("empty", "", 0)
		w.app.SetOtherType("hash")
		values := must(w.a.Values(w.Context(), 0, "", list("same", "cold", "written", "hash", "retyped", "empty")))
		wantList(w, "the strings", values, cached("same", "old"), cached("written", "old"), cached("retyped", "old"), cached("empty", ""))

		w.app.Set("written", "new", 0)
		w.app.SetOtherType("retyped")
		wantList(w, "the removed keys", must(w.a.Remove(w.Context(), 0, "", values)), "same", "empty")
		w.wantMissing("same")
		w.wantValue("written", "new")
	})
}

func TestRecordTellsFillsFromOtherValues(t *testing.T) {
	everywhere(t, func(w *world) {
		w.wantAccepted(recorded, w.lease("recorded"))
		w.wantAccepted(plain, w.lease("plain"))
		w.fillProvisionally("provisional")
		values := list(cached("recorded", "row"), cached("provisional", "row"), cached("recorded", "other"), cached("plain", "row"), cached("cold", ""))
		wantList(w, "on record", must(w.b.Recorded(w.Context(), 0, values)), true, true, false, false, false)
	})
}
