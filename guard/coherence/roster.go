package coherence

import (
	"cmp"
	"maps"

	"levee/backend"
)

// forcedSweeps returns the rules whose values may be stale because instances have come or gone,
// each with the reason. sets is the record's list of the sets of rules that instances have had.
func (b *Beat) forcedSweeps(sets []backend.RuleSetState) map[string]string {
	reasons := map[string]string{}
	running := []backend.RuleDigests{b.message.Rules}
	for _, set := range sets {
		if !set.HasStopped {
			running = append(running, set.Rules)
		}
	}
	// Only the first instance to notice gets to see that a set has stopped, because the record then
	// forgets the set. So that instance requests the sweeps for the rules of all the others too.
	for _, gone := range sets {
		if !gone.HasStopped || maps.Equal(gone.Rules, b.message.Rules) {
			continue
		}
		for _, set := range running {
			for name, definition := range set {
				switch gone.Rules[name] {
				case definition:
				case "", backend.Off:
					reasons[name] = cmp.Or(reasons[name], backend.RolledOut)
				default:
					reasons[name] = "the last instance with other settings has gone"
				}
			}
		}
	}
	for _, member := range b.members {
		var wasRun, isRun, hasRival bool
		for _, set := range sets {
			definition, hasRule := set.Rules[member.Name]
			isSame := definition == member.Definition
			wasRun = wasRun || isSame
			isRun = isRun || (isSame && !set.HasStopped)
			hasRival = hasRival || (hasRule && !isSame && !set.HasStopped)
		}
		switch {
		case !wasRun || (b.isNew && hasRival):
			reasons[member.Name] = "the rule has had other settings"
		case !isRun && member.Definition != backend.Off && !member.HasFeed:
			reasons[member.Name] = reasonOff
		}
	}
	return reasons
}
