package access

import (
	"strings"
	"testing"

	"levee/config"
)

func TestOneKeyStandsForAllOnlyIfEverySelectorThatMayHaveItHasAll(t *testing.T) {
	keys, err := config.ParsePattern("shop:{id}:card")
	if err != nil {
		t.Fatal(err)
	}
	type verdict struct{ reads, writes bool }
	for patterns, want := range map[string]verdict{
		"~*": {true, true}, "~shop:*": {true, true}, "~sh*card": {true, true}, "%R~shop:*": {true, false}, "%W~shop:*": {},
		"": {}, "~shop:1*": {}, "~shop:?*": {}, "~shop:*:cart": {}, "~shop:levee::card": {}, `~shop:\*`: {},
		"~other:* | ~shop:*": {true, true}, "~shop:* | ~shop:1*": {true, true}, "~shop:* | %W~shop:l*": {true, true},
		"~shop:* | ~shop:l*": {}, "~shop:* | ~shop:[^0-9]*": {}, "~shop:* | ~shop:levee::car[dx": {}, "%R~shop:* ~shop:l*": {true, false},
	} {
		var selectors []selector
		for _, s := range strings.Split(patterns, "|") {
			selectors = append(selectors, strings.Fields(s))
		}
		const probe = "shop:levee::card"
		if got := (verdict{provesAll(selectors, probe, keys, false), provesAll(selectors, probe, keys, true)}); got != want {
			t.Errorf("%q: got %+v, want %+v", patterns, got, want)
		}
	}
}
