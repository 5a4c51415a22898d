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
	picksAnyRow := len(d.Rule.Key.Names()) == 0 && !d.Rule.HasManyRows() && (d.Rule.OrderBy != "" || d.Rule.Limit > 0 || d.Rule.Value.Column != "")
	return len(strings.Join(slices.Compact(values), "")) >= enough && !picksAnyRow
}

func (t trial) isBetterThan(other trial) bool {
	switch {
	case t.draft == nil:
		return false
	case other.draft == nil || t.isMatch() != other.isMatch():
		return !other.isMatch()
	}
	return cmp.Or(t.draft.result.same-other.draft.result.same, t.draft.MatchedColumns-other.draft.MatchedColumns) > 0
}

// verdict says why a trial that has a draft is no match.
func (t trial) verdict() verdict {
	d := t.draft
	if !d.isDistinctive() {
		return vaguely(tooLittle)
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
	return d.comesNear(why)
}

func (d *draft) comesNear(why string) verdict {
	return verdict{near, fmt.Sprintf("Table %s comes near, but %s. %s", d.Rule.Table, why, d.flags())}
}

func (d *draft) flags() string { return flags(d.Rule.Table, d.Rule.Key.String()) }

func flags(table, key string) string {
	return fmt.Sprintf("To see a rule: --table %q --key %q", table, key)
}
