package guard

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"levee/config"
)

func TestPrefixesFindJustTheRulesThatAKeyStartsLike(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		word := func() (text string) {
			for range random.IntN(6) {
				text += string("ab:"[random.IntN(3)])
			}
			return text
		}
		var rules []*Rule
		for range random.IntN(12) {
			key, _ := config.ParsePattern(word() + "{id}")
			rules = append(rules, &Rule{ruleBase: &ruleBase{config: config.Rule{Key: key}}})
		}
		all := newPrefixes(rules)
		for range 50 {
			key := word()
			want := slices.DeleteFunc(slices.Clone(rules), func(r *Rule) bool { return !strings.HasPrefix(key, r.config.Key.Prefix()) })
			if got := all.find([]byte(key)); !slices.Equal(got, want) {
				t.Fatalf("seed %d: %q finds %d rules, want %d", seed, key, len(got), len(want))
			}
		}
	}
}
