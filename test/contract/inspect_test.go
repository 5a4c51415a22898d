package contract

import (
	"errors"
	"testing"
	"time"

	"levee/backend"
	"levee/bloomidx/bf"
)

func TestDescribeTellsWhatAKeyHolds(t *testing.T) {
	everywhere(t, func(w *world) {
		w.app.Set("empty", "", 0)
		w.app.SetOtherType("hash")
		for key, wanted := range map[string]backend.KeyState{
			"cold": {TTL: missing}, "empty": {Value: []byte{}, TTL: persistent, Exists: true}, "hash": {TTL: persistent, Exists: true},
		} {
			got := w.describe(key)
			got.Fresh = 0 // it means nothing unless Recorded is set
			want(w, key, got, wanted)
		}
		w.wantAccepted(refreshed, w.lease("filled"))
		state := w.describe("filled")
		want(w, "the value", string(state.Value), "row")
		want(w, "on record", state.Recorded, true)
		w.wantLeft("the TTL", state.TTL, 2*long)
		w.wantLeft("the fresh time", state.Fresh, long)
	})
}

func TestSnapshotsHaveStringsAndTheirExpiry(t *testing.T) {
	everywhere(t, func(w *world) {
		w.app.Set("expiring", "v", long)
		w.app.Set("empty", "", 0)
		w.app.SetOtherType("hash")
		got := must(w.a.Snapshots(w.Context(), 0, list("expiring", "empty", "hash", "cold")))
		want(w, "the value", string(got[0].Value), "v")
		w.wantLeft("the expiry", time.Until(time.UnixMilli(int64(got[0].Expires))), long)
		wantList(w, "the others", got[1:], backend.Snapshot{Value: []byte{}, Expires: -1}, backend.Snapshot{}, backend.Snapshot{})
	})
}

func TestEvictionPolicyIsNamed(t *testing.T) {
	onOneServer(t, func(w *world) {
		want(w, "the default", must(w.a.EvictionPolicy(w.Context())), "noeviction")
		w.setEvictionPolicy("allkeys-lru")
		want(w, "the policy", must(w.a.EvictionPolicy(w.Context())), "allkeys-lru")
	})
}

func (w *world) testFilter(key string) (backend.SharedFilterResult, error) {
	return w.a.TestFilter(w.Context(), 0, key, bf.Options{ErrorRate: 1e-6, Capacity: 100, Expansion: 2}, list([]byte("1"), []byte("2")))
}

func TestFilterKeepsItsIdentityUntilItIsLost(t *testing.T) {
	everywhere(t, func(w *world) {
		first := must(w.testFilter("filter"))
		want(w, "a new filter", first, backend.SharedFilterResult{Identity: first.Identity, Has: list(false, false)})
		w.app.AddToFilter("filter", "2")
		w.app.AddToFilter("filter", "2")
		want(w, "the filter", must(w.testFilter("filter")), backend.SharedFilterResult{Identity: first.Identity, Count: 1, Has: list(false, true)})

		w.app.Flush()
		w.app.AddToFilter("filter", "1")
		want(w, "the identity has changed", must(w.testFilter("filter")).Identity != first.Identity, true)
	})
}

func TestKeyThatIsNoFilterIsRefused(t *testing.T) {
	everywhere(t, func(w *world) {
		w.app.Set("string", "v", 0)
		w.app.SetOtherType("hash")
		for _, key := range list("string", "hash") {
			_, err := w.testFilter(key)
			_, isRefusal := errors.AsType[backend.Refusal](err)
			want(w, key+" is refused", isRefusal, true)
		}
		w.wantValue("string", "v")
	})
}
