package adopt

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A trial is the result of trying one table as the source of the values under one shape of key.
type trial struct {
	// draft is nil unless the values have something in common with the rows.
	draft *draft
	// values counts the sampled values that should have a row.
	values int
	// obstacle says why this table, or any, could not be tried.
	obstacle string
}

// isMatch reports whether most values agree with the rows, in a way that chance would not explain.
func (t trial) isMatch() bool {
	return t.draft != nil && 2*t.draft.result.same > t.values && t.draft.isDistinctive()
}

// isDistinctive reports whether the values say more than a flag or a small number does, and
// whether the key picks their rows. Any row of a table would fit a fixed key.
func (d *draft) isDistinctive() bool {
	const enough = 8
	var values []string
	for _, s := range d.compared {
		values = append(values, string(s.value))
	}
	slices.Sort(values)
	picksAnyRow := len(d.Rule.Key.Names()) == 0 && !d.Rule.HasManyRows() && (d.Rule.OrderBy != "" || d.Rule.Value.Column != "")
	return len(strings.Join(slices.Compact(values), "")) >= enough && !picksAnyRow
}

func (t trial) isBetterThan(other trial) bool {
	switch {
	case t.draft == nil:
		return other.draft == nil && other.obstacle == ""
	case other.draft == nil || t.isMatch() != other.isMatch():
		return !other.isMatch()
	}
	return cmp.Or(t.draft.result.same-other.draft.result.same, t.draft.MatchedColumns-other.draft.MatchedColumns) > 0
}

// nearMiss starts the reason of a trial whose table gives some of the values.
const nearMiss = "Table "

// reason says why the trial is no match.
func (t trial) reason() string {
	d := t.draft
	if d == nil {
		return cmp.Or(t.obstacle, "No table has rows with these IDs and values.")
	}
	if !d.isDistinctive() {
		return "The values say too little to tell a table by."
	}
	why := fmt.Sprintf("gives %d of %s", d.result.same, count(t.values, "sampled value"))
	switch {
	case d.untested != nil:
		why = "could not be loaded: " + explain(d.untested)
	case d.UnmatchedFields != nil:
		why = fmt.Sprintf("has no column for the fields %.40q", first(10, d.UnmatchedFields))
	case d.Withheld != nil:
		why = fmt.Sprintf("has cached columns that look secret: %.64q", d.Withheld)
	}
	return fmt.Sprintf("%s%s comes near, but %s. %s", nearMiss, d.Rule.Table, why, d.flags())
}

func (d *draft) flags() string {
	return fmt.Sprintf("To see a rule: --table %q --key %q", d.Rule.Table, d.Rule.Key)
}
