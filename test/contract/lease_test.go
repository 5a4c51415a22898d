package contract

import (
	"fmt"
	"testing"
	"time"

	"levee/backend"
)

func TestOneLoadAtATimeHoldsALease(t *testing.T) {
	everywhere(t, func(w *world) {
		f := w.lease("k")
		w.wantStatus("k", backend.Held)
		w.wantLeft("the lease", w.describe("k").Lease, long)
		w.wantRefused(plain, rowFill("k", w.a.NewToken()))
		w.wantStatus("k", backend.Held)

		want(w, "the fill", w.fill(plain, f), backend.FillResult{Accepted: true})
		w.wantLeft("the TTL", w.app.TTL("k"), long)
		got := w.claim(w.b, w.b.NewToken(), backend.LeaseRequest{Key: "k", Mode: backend.ToFill})
		want(w, "the next claim", got, backend.LeaseResult{Status: backend.Present, Value: []byte("row")})

		w.app.Del("k")
		w.wantRefused(plain, f)
	})
}

func TestLeaseOfADeadLoaderEnds(t *testing.T) {
	everywhere(t, func(w *world) {
		token := w.a.NewToken()
		must(w.a.Lease(w.Context(), 0, token, brief, list(backend.LeaseRequest{Key: "k", Mode: backend.ToFill})))
		time.Sleep(2 * brief)
		w.wantStatus("k", backend.Leased)
		w.wantRefused(plain, rowFill("k", token))
	})
}

func TestClaimToServeTakesNoLeaseAndIgnoresTheValue(t *testing.T) {
	everywhere(t, func(w *world) {
		w.app.Set("present", "v", 0)
		w.app.SetOtherType("hash")
		w.cacheAbsence("absent", backend.FillNoRow)
		w.lease("held")
		for key, status := range map[string]backend.LeaseStatus{
			"cold": backend.Unleased, "present": backend.Unleased, "held": backend.Unleased, "absent": backend.Absent, "hash": backend.NotString,
		} {
			want(w, key, w.claim(w.b, w.b.NewToken(), backend.LeaseRequest{Key: key, Mode: backend.ToServe}), backend.LeaseResult{Status: status})
		}
		w.wantStatus("cold", backend.Leased)
		w.wantStatus("hash", backend.NotString)
	})
}

func TestAnyBytesAreAValue(t *testing.T) {
	everywhere(t, func(w *world) {
		for i, value := range list("", "0", "\x00\xff\r\n") {
			f := w.lease(fmt.Sprint("{tag}\xff}", i))
			f.Value = []byte(value)
			w.wantAccepted(plain, f)
			got := w.claim(w.b, w.b.NewToken(), backend.LeaseRequest{Key: f.Key, Mode: backend.ToFill})
			want(w, "the claim", got, backend.LeaseResult{Status: backend.Present, Value: []byte(value)})
		}
	})
}

func TestResultsOfALargeBatchKeepTheirPlaces(t *testing.T) {
	everywhere(t, func(w *world) {
		var claims []backend.LeaseRequest
		var fills []backend.Fill
		token := w.a.NewToken()
		for i := range 300 {
			key := fmt.Sprint("k", i)
			claims, fills = append(claims, backend.LeaseRequest{Key: key, Mode: backend.ToFill}), append(fills, rowFill(key, token))
			if i%7 == 0 {
				w.app.Set(key, key, 0)
			}
		}
		leases, results := must(w.a.Lease(w.Context(), 0, token, long, claims)), must(w.a.Fill(w.Context(), 0, plain, fills))
		for i, claim := range claims {
			wanted := backend.LeaseResult{Status: backend.Leased}
			if i%7 == 0 {
				wanted = backend.LeaseResult{Status: backend.Present, Value: []byte(claim.Key)}
			}
			want(w, claim.Key, leases[i], wanted)
			want(w, claim.Key, results[i].Accepted, i%7 != 0)
		}
		wantList(w, "no claims", must(w.a.Lease(w.Context(), 0, token, long, nil)))
	})
}

func TestDatabasesAreApart(t *testing.T) {
	onOneServer(t, func(w *world) {
		w.lease("k")
		token := w.a.NewToken()
		want(w, "the status", must(w.a.Lease(w.Context(), 3, token, long, list(backend.LeaseRequest{Key: "k", Mode: backend.ToFill})))[0].Status, backend.Leased)
		must(w.a.Fill(w.Context(), 3, plain, list(rowFill("k", token))))
		w.wantLeft("the TTL in database 3", w.client(3).TTL("k"), long)
		w.wantMissing("k")
	})
}

func TestFillThatAWriteOvertookIsRefused(t *testing.T) {
	everywhere(t, func(w *world) {
		for _, write := range list(backend.KeyWrite{Key: "del", Deletes: true}, backend.KeyWrite{Key: "set", Stores: true}, backend.KeyWrite{Key: "maybe"}) {
			f := w.lease(write.Key)
			w.void(write)
			w.wantRefused(plain, f)
			w.wantStatus(write.Key, backend.Leased)
			w.wantRefused(plain, f)
			w.wantMissing(write.Key)
		}
	})
}

func TestFillWhoseLeaseWasLostIsRefused(t *testing.T) {
	everywhere(t, func(w *world) {
		evicted := w.lease("evicted")
		w.app.EvictSideKey("evicted")
		w.wantRefused(plain, evicted)

		flushed := w.lease("flushed")
		w.app.Flush()
		w.wantRefused(plain, flushed)
	})
}

// awaitReconnection outlasts the calls that still meet a connection which was dropped.
func (w *world) awaitReconnection(c backend.Cache, key string) {
	w.Helper()
	for deadline := time.Now().Add(slack); ; time.Sleep(time.Millisecond) {
		_, err := c.Recorded(w.Context(), 0, list(cached(key, "")))
		if err == nil || time.Now().After(deadline) {
			w.ok(err)
			return
		}
	}
}

func TestLeaseThatAFailoverBroughtBackCannotFill(t *testing.T) {
	everywhere(t, func(w *world) {
		f := w.lease("k")
		restore := w.snapshot()
		w.del("k")
		restore()
		w.failover()
		w.awaitReconnection(w.a, "k")
		w.wantRefused(plain, f)
		w.wantAccepted(plain, w.lease("k"))
	})
}

func TestDropSpoilsTheLeasesOfItsOwnInstance(t *testing.T) {
	everywhere(t, func(w *world) {
		kept, spoilt := w.lease("kept"), w.lease("spoilt")
		w.b.Drop()
		w.wantAccepted(plain, kept)
		w.a.Drop()
		w.awaitReconnection(w.a, "spoilt")
		w.wantRefused(plain, spoilt)
	})
}

func TestFillNeverOverwritesAClientsValue(t *testing.T) {
	everywhere(t, func(w *world) {
		row, absence, other := w.lease("row"), w.lease("absence"), w.lease("other")
		absence.Kind = backend.FillNoRow
		w.app.Set("row", "mine", 0)
		w.app.Set("absence", "mine", 0)
		w.app.SetOtherType("other")
		for _, f := range list(row, absence, other) {
			w.wantRefused(refreshed, f)
			want(w, "the TTL of "+f.Key, w.app.TTL(f.Key), persistent)
		}
	})
}

func TestFillOfNothingOnlyEndsTheLease(t *testing.T) {
	everywhere(t, func(w *world) {
		f := w.lease("k")
		f.Kind = backend.FillNothing
		w.wantRefused(plain, f)
		w.wantStatus("k", backend.Leased)
	})
}

func TestAbsenceIsCachedUntilItEndsOrTheKeyIsWritten(t *testing.T) {
	everywhere(t, func(w *world) {
		w.cacheAbsence("k", backend.FillNoRow)
		w.wantMissing("k")
		w.wantStatus("k", backend.Absent)
		w.wantLeft("the absence", w.describe("k").Absence, long)
		w.void(backend.KeyWrite{Key: "k", Stores: true})

		f := w.lease("k")
		f.Kind, f.TTL = backend.FillNoRow, brief
		w.wantAccepted(plain, f)
		time.Sleep(2 * brief)
		w.wantStatus("k", backend.Leased)
	})
}

func TestFoundIDOverrulesOnlyAnAbsenceForLackOfIt(t *testing.T) {
	everywhere(t, func(w *world) {
		w.cacheAbsence("lacking", backend.FillNoRow)
		w.cacheAbsence("valueless", backend.FillNoValue)
		for key, status := range map[string]backend.LeaseStatus{"lacking": backend.Leased, "valueless": backend.Valueless} {
			want(w, key, w.claim(w.a, w.a.NewToken(), backend.LeaseRequest{Key: key, Mode: backend.ToFill, Found: true}).Status, status)
		}
		w.wantStatus("lacking", backend.Held)
	})
}

func TestFailedCallsSayWhatIsSafe(t *testing.T) {
	onOneServer(t, func(w *world) {
		ctx := w.Context()
		w.refuseWrites()
		fills, err := w.a.Fill(ctx, 0, plain, list(rowFill("k", "token")))
		want(w, "Fill fails", err != nil, true)
		wantList(w, "the fills", fills, backend.FillResult{Provisional: backend.ProvisionalTime})

		failed, err := w.a.Void(ctx, 0, list(backend.KeyWrite{Key: "j"}, backend.KeyWrite{Key: "k"}))
		want(w, "Void fails", err != nil, true)
		wantList(w, "the keys that may have failed", failed, true, true)

		remaining, err := w.a.Retract(ctx, 0, list("k"), true)
		want(w, "Retract fails", err != nil, true)
		wantList(w, "the fills that remain", remaining, backend.ProvisionalFill{Key: "k"})

		leases, err := w.a.Lease(ctx, 0, "token", long, list(backend.LeaseRequest{Key: "k", Mode: backend.ToFill}))
		want(w, "Lease fails", err != nil, true)
		wantList(w, "the leases", leases)
	})
}

func TestOneLeaseCanBeToldFromTheNext(t *testing.T) {
	everywhere(t, func(w *world) {
		heldUntil := func() int64 {
			return w.claim(w.b, "b", backend.LeaseRequest{Key: "k", Mode: backend.ToFill}).HeldUntil
		}
		fill := w.lease("k")
		first := heldUntil()
		time.Sleep(2 * time.Millisecond)
		want(w, "the same lease", heldUntil(), first)
		fill.Kind = backend.FillNothing
		w.wantRefused(plain, fill)
		w.lease("k")
		want(w, "the next is later", heldUntil() > first, true)
	})
}
