package sweep

import (
	"maps"

	"levee/backend"
)

// findBreaks returns, by rule, why values may be old although nobody has asked for a sweep. It
// goes by the sets of rules that instances have had. isNew is set if this instance has just begun
// to run with mine, and catchesUp says whether a rule's log makes up for a time without instances.
func findBreaks(sets []backend.RuleSetState, mine backend.RuleSet, isNew bool, catchesUp func(rule string) bool) map[string]string {
	breaks := map[string]string{}
	for rule, definition := range mine {
		var wasRun, isRun, hasRival bool
		for _, set := range sets {
			other, has := set.Rules[rule]
			wasRun = wasRun || other == definition
			isRun = isRun || (other == definition && !set.HasStopped)
			hasRival = hasRival || (has && other != definition && !set.HasStopped)
		}
		switch {
		case !wasRun || (isNew && hasRival):
			breaks[rule] = "the rule has had other settings"
		case !isRun && definition != backend.Off && !catchesUp(rule):
			breaks[rule] = "the rule has been off"
		}
	}
	running := []backend.RuleSet{mine}
	for _, set := range sets {
		if !set.HasStopped {
			running = append(running, set.Rules)
		}
	}
	for _, gone := range sets {
		if gone.HasStopped && !maps.Equal(gone.Rules, mine) {
			noteGone(breaks, gone.Rules, running)
		}
	}
	return breaks
}

// noteGone adds the rules that the stopped instances have had otherwise, or have lacked. It does
// so for all that still run, because only one instance gets to see that a set has stopped.
func noteGone(breaks map[string]string, gone backend.RuleSet, running []backend.RuleSet) {
	for _, set := range running {
		for rule, definition := range set {
			if gone[rule] != definition && breaks[rule] == "" {
				breaks[rule] = "the last instance with other settings, or without the rule, has gone"
			}
		}
	}
}
