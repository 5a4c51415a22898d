package coherence

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"levee/backend"
)

func TestRulesWhoseInstancesHaveDifferedAreSwept(t *testing.T) {
	type rules = backend.RuleDigests
	mine := rules{"a": "1", "b": "1"}
	running := func(r rules) backend.RuleSetState { return backend.RuleSetState{Rules: r} }
	stopped := func(r rules) backend.RuleSetState { return backend.RuleSetState{Rules: r, HasStopped: true} }
	for name, test := range map[string]struct {
		sets           []backend.RuleSetState
		isNew, hasFeed bool
		want           string
	}{
		"a second instance":           {[]backend.RuleSetState{running(mine)}, true, false, "[]"},
		"a restart, with the log":     {[]backend.RuleSetState{stopped(mine)}, true, true, "[]"},
		"a restart, without":          {[]backend.RuleSetState{stopped(mine)}, true, false, "[a b]"},
		"one rule has changed":        {[]backend.RuleSetState{running(rules{"a": "1", "b": "0"})}, true, false, "[b]"},
		"a canary comes":              {[]backend.RuleSetState{running(mine), running(rules{"a": "2", "b": "1"})}, false, false, "[]"},
		"a start beside it":           {[]backend.RuleSetState{running(mine), running(rules{"a": "2", "b": "1"})}, true, false, "[a]"},
		"it goes":                     {[]backend.RuleSetState{running(mine), stopped(rules{"a": "2", "b": "1"})}, false, false, "[a]"},
		"one without the rule goes":   {[]backend.RuleSetState{running(mine), stopped(rules{"a": "1"})}, false, false, "[b]"},
		"one with a further rule":     {[]backend.RuleSetState{running(mine), stopped(rules{"a": "1", "b": "1", "c": "1"})}, false, false, "[]"},
		"a third instance's own rule": {[]backend.RuleSetState{running(mine), running(rules{"c": "1"}), stopped(rules{"a": "1", "b": "1", "c": backend.Off})}, false, false, "[c]"},
	} {
		beat := New().NewBeat([]Member{{Name: "a", Definition: "1", HasFeed: test.hasFeed}, {Name: "b", Definition: "1", HasFeed: test.hasFeed}}, nil)
		beat.isNew = test.isNew
		if got := fmt.Sprint(slices.Sorted(maps.Keys(beat.forcedSweeps(test.sets)))); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}
