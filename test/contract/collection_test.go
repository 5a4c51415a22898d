package contract

import (
	"testing"

	"levee/backend"
	"levee/config"
)

func TestEveryTypeIsFilledReadAndInvalidatedAsItsOwn(t *testing.T) {
	everywhere(t, func(w *world) {
		strings, value := w.a, backend.AppendItem(backend.AppendItem(nil, []byte("1")), []byte("a:\x00\xff"))
		for _, kind := range []config.Type{config.Hash, config.List, config.ZSet} {
			w.a, w.b = strings.Holding(kind), strings.Holding(kind)
			fill := w.lease("k")
			fill.Value = value
			w.wantAccepted(refreshed, fill)
			w.wantLeft("the TTL", w.app.TTL("k"), 2*long)
			w.wantStatus("k", backend.NotString)
			w.app.Set("text", "the application's own", 0)
			wantList(w, "the values", must(w.a.Values(w.Context(), 0, "", list("k", "text"))), backend.CachedValue{Key: "k", Value: value})
			want(w, "the description", w.describe("k").Value, value)

			w.ok(strings.Invalidate(w.Context(), 0, list("k")))
			w.wantStatus("k", backend.NotString)
			w.ok(w.a.Invalidate(w.Context(), 0, list("k", "text")))
			w.wantMissing("k")
			w.wantValue("text", "the application's own")
		}
	})
}

func TestProvisionalCollectionIsRetractedByAnyRule(t *testing.T) {
	everywhere(t, func(w *world) {
		w.a = w.a.Holding(config.Set)
		w.del("k")
		fill := w.lease("k")
		fill.Value = backend.AppendItem(nil, []byte("old"))
		w.wantAccepted(plain, fill)
		w.app.Expire("k", long)
		wantList(w, "what remains", must(w.b.Retract(w.Context(), 0, list("k"), true)))
		w.wantMissing("k")
	})
}

func TestRereadTellsWhichKeysWereMissing(t *testing.T) {
	everywhere(t, func(w *world) {
		w.a = w.a.Holding(config.Set)
		fill := w.lease("{s}there")
		fill.Value = backend.AppendItem(nil, []byte("a"))
		w.wantAccepted(plain, fill)
		read := &backend.CollectionReread{Args: [][]byte{[]byte("SUNION"), nil, nil, nil, nil}, Keys: []backend.RereadKey{
			{Place: 1, Name: "{s}there"}, {Place: 2, Name: "{s}missing"}, {Place: 3, Name: "{s}absent", IsGiven: true},
			{Place: 4, Name: "{s}copied", IsGiven: true, Type: config.Set, Value: fill.Value},
		}}
		w.a.Reread(w.Context(), list(read))
		w.ok(read.Err)
		for i, k := range read.Keys {
			want(w, k.Name+" is missing", k.Missing, i == 1)
		}
		w.wantMissing("{s}copied")
	})
}

func TestLeaseThatComesTwiceFillsOnce(t *testing.T) {
	everywhere(t, func(w *world) {
		w.a = w.a.Holding(config.List)
		fill := w.lease("k")
		fill.Value = backend.AppendItem(nil, []byte("a"))
		must(w.a.Fill(w.Context(), 0, plain, list(fill, fill)))
		want(w, "the list", w.describe("k").Value, fill.Value)
	})
}
