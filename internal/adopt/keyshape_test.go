package adopt

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"levee/config"
)

func numbered(format string, n int) (keys []string) {
	for i := range n {
		keys = append(keys, fmt.Sprintf(format, i+1))
	}
	return keys
}

func shapesOf(keys []string) []keyShape {
	var samples []sample
	for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
		samples = append(samples, sample{key: key})
	}
	return groupKeys(samples)
}

func spell(shapes []keyShape) string {
	var all []string
	for _, s := range shapes {
		all = append(all, s.String())
	}
	return strings.Join(all, " ")
}

func TestKeysAreGroupedByWhatVariesInThem(t *testing.T) {
	var names []string
	for c := 'a'; c <= 'z'; c++ {
		names = append(names, fmt.Sprintf("user:%c:order:7", c))
	}
	for _, test := range []struct {
		keys           []string
		want, narrower string
	}{
		{slices.Concat(numbered("cache:shop:%d", 3), numbered("cache:user:%d", 2)), "cache:shop:* cache:user:*", ""},
		{slices.Concat(numbered("shop::%d", 2), []string{"shop::1", "shop::1:tags"}), "shop::* shop::*:tags", ""},
		{[]string{"u:{7}:profile", "u:{8}:profile"}, "u:{*}:profile", ""},
		{[]string{"a:00112233-4455-6677-8899-aabbccddeeff"}, "a:*", ""},
		{[]string{"user:ada:profile", "user:bo:profile"}, "user:*:profile", "user:ada:profile user:bo:profile"},
		{[]string{"session:9f3c1e7b:data"}, "session:*:data", ""},
		{[]string{"session:9f3c1e72"}, "session:*", ""},
		{[]string{"reset:qwHJkzPLmn:7"}, "reset:*:*", ""},
		{[]string{"rate:10.1.2.3:7", "rate:10.1.5.4:7"}, "rate:*:*", ""},
		{numbered("getUserDTOById::%d", 2), "getUserDTOById::*", ""},
		{names, "user:*:order:*", ""},
		{slices.Concat(numbered("cache:shop_%d", 30), []string{"cache:types"}), "cache:*", "cache:shop_* cache:types"},
		{numbered("v:2:shop:%d", 2), "v:*:shop:*", "v:2:shop:*"},
		{numbered(":1:shop:%d", 2), ":1:shop:*", ""},
		{[]string{"page:7:en", "page:7:pt-BR", "page:8:en"}, "page:*:*", "page:*:en page:*:pt-BR"},
		{numbered("shop%d", 2), "*", "shop*"},
	} {
		shapes := shapesOf(test.keys)
		if got, narrower := spell(shapes), spell(shapes[0].narrower()); got != test.want || narrower != test.narrower {
			t.Errorf("%.60q: got %q and then %q, want %q and %q", test.keys, got, narrower, test.want, test.narrower)
		}
	}
}

func TestEveryKeyHasOneShapeWhosePatternGivesItBack(t *testing.T) {
	pieces := []string{"a", "bc", "7", "-1", "08", "x_1", ":", ":", "::", "{", "}", "#", "é", "a@b", "1234567"}
	for seed := range uint64(200) {
		r, want := rand.New(rand.NewPCG(seed, 0)), map[string]bool{}
		var keys []string
		for range r.IntN(200) {
			key := ""
			for range 1 + r.IntN(6) {
				key += pieces[r.IntN(len(pieces))]
			}
			keys, want[key] = append(keys, key), true
		}
		for _, shape := range shapesOf(keys) {
			for _, s := range append(shape.narrower(), shape) {
				pattern, err := config.ParsePattern(s.pattern(numbered("c%d", len(s.slots))))
				for _, k := range s.keys {
					var parts [][]byte
					for _, part := range k.id {
						parts = append(parts, []byte(part))
					}
					if err != nil || string(pattern.AppendKey(nil, parts)) != k.key {
						t.Fatalf("seed %d: %q is not %s with %q: %v", seed, k.key, s, k.id, err)
					}
				}
			}
			for _, k := range shape.keys {
				if !want[k.key] {
					t.Fatalf("seed %d: %q has two shapes", seed, k.key)
				}
				delete(want, k.key)
			}
		}
		if len(want) > 0 {
			t.Fatalf("seed %d: %v have no shape", seed, want)
		}
	}
}
