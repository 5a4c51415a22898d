package contract

import (
	"fmt"
	"testing"
	"time"

	"levee/backend"
)

// A mirror puts what it is told in words.
type mirror struct {
	*world
	backend.Tracker
	events chan string
}

func (w *world) track() *mirror {
	m := &mirror{world: w, events: make(chan string, 100)}
	m.Tracker = w.a.Track(0, m)
	w.Cleanup(m.Close)
	return m
}

func (m *mirror) Fetched(key string, ticket uint64, value []byte, expires time.Time) {
	if value == nil {
		m.events <- fmt.Sprintf("%d: no %s", ticket, key)
	} else {
		m.events <- fmt.Sprintf("%d: %s is %q for %v", ticket, key, value, time.Until(expires).Round(2*slack))
	}
}

func (m *mirror) Invalidate(key string) { m.events <- "invalidate " + key }
func (m *mirror) InvalidateAll()        { m.events <- "invalidate all" }

func (m *mirror) wantNext(wanted string) {
	m.Helper()
	select {
	case got := <-m.events:
		want(m.world, "the next event", got, wanted)
	case <-time.After(10 * time.Second):
		m.Fatalf("never told: %s", wanted)
	}
}

func (m *mirror) wantFetched(key, wanted string) {
	m.Helper()
	m.Fetch(key, 7)
	m.wantNext("7: " + wanted)
}

func TestTrackerFetchesStringsWithTheirExpiry(t *testing.T) {
	everywhere(t, func(w *world) {
		w.app.Set("expiring", "v", 10*time.Minute)
		w.app.Set("empty", "", 0)
		w.app.SetOtherType("hash")
		m := w.track()
		m.wantFetched("expiring", `expiring is "v" for 10m0s`)
		m.wantFetched("empty", `empty is "" for 1h0m0s`)
		m.wantFetched("hash", "no hash")
		m.wantFetched("cold", "no cold")
	})
}

func TestTrackerReportsTheNextChangeOnly(t *testing.T) {
	everywhere(t, func(w *world) {
		m := w.track()
		for _, change := range list(
			func() { w.app.Set("k", "new", 0) },
			func() { w.app.Del("k") },
			func() { w.app.Expire("k", long) },
			func() { w.ok(w.b.Invalidate(w.Context(), 0, list("k"))) },
		) {
			w.app.Set("k", "v", 0)
			m.wantFetched("k", `k is "v" for 1h0m0s`)
			change()
			m.wantNext("invalidate k")
		}
	})
}

func TestTrackerForgetsAllAfterAFlushOrALostConnection(t *testing.T) {
	onOneServer(t, func(w *world) {
		m := w.track()
		for _, lose := range list(w.app.Flush, w.failover) {
			m.wantFetched("k", "no k")
			lose()
			m.wantNext("invalidate all")
		}
	})
}

func TestNotifyTrackingInvalidatesOnlyMissingKeys(t *testing.T) {
	everywhere(t, func(w *world) {
		w.app.Set("{t}present", "v", 0)
		m := w.track()
		m.wantFetched("{t}present", `{t}present is "v" for 1h0m0s`)
		m.wantFetched("{t}cold", "no {t}cold")
		w.ok(w.b.NotifyTracking(w.Context(), 0, list("{t}present", "{t}cold")))
		m.wantNext("invalidate {t}cold")
		w.wantValue("{t}present", "v")
		w.wantMissing("{t}cold")
	})
}
