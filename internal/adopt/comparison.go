package adopt

import (
	"encoding/json"
	"fmt"
	"slices"

	"levee/backend"
	"levee/backend/value"
	"levee/config"
	"levee/guard/compare"
	"levee/internal/adopt/infer"
)

// A comparison says how cached values differ from what a rule loads for their keys.
type comparison struct {
	// same counts the values that do not differ.
	same int
	// keysBy maps the description of each difference to the keys that have it.
	keysBy map[string][]sample
}

func compareSamples(rule *config.Rule, samples []sample) comparison {
	c := comparison{keysBy: map[string][]sample{}}
	for _, s := range samples {
		found := disagreements(rule, s.value, s.row)
		for _, what := range found {
			c.keysBy[what] = append(c.keysBy[what], s)
		}
		if found == nil {
			c.same++
		}
	}
	return c
}

// disagreements says how a cached value differs from the loaded one, without quoting either.
func disagreements(rule *config.Rule, cached []byte, row backend.Row) (found []string) {
	fields := compare.Row(rule, cached, row)
	switch {
	case fields == nil:
		return nil
	case !row.Found:
		return []string{"there is no row, and the value is not absent.reply"}
	case compare.IsMarker(rule, cached):
		return []string{"there is a row, but it is cached as absent"}
	case rule.Value.Field != "":
		return []string{"the hash has other fields, or they have other contents"}
	case rule.Type == config.Hash:
		for _, name := range fields {
			found = append(found, fmt.Sprintf("field %.64q has other contents, or is missing", name))
		}
		return found
	case !rule.Type.IsString():
		return elementDisagreements(rule, slices.Collect(backend.Items(cached)), slices.Collect(backend.Items(row.Value)))
	}
	return describeDifferences(rule, differences(rule.Value, cached, row.Value))
}

func elementDisagreements(rule *config.Rule, theirs, ours [][]byte) []string {
	switch {
	case len(theirs) > len(ours):
		return []string{"the cache has more elements"}
	case len(theirs) < len(ours):
		return []string{"the cache has fewer elements"}
	case rule.Type == config.List && rule.Value.Column == "":
		return describeDifferences(rule, pairwise(theirs, ours))
	case rule.Type == config.List:
		return []string{"the elements differ, or their order"}
	}
	return []string{"the members differ, if only in their spelling or score"}
}

func describeDifferences(rule *config.Rule, differences []compare.Difference) (found []string) {
	for _, d := range differences {
		what := fmt.Sprintf("field %.64q", d.Field)
		if d.Field == compare.Whole {
			what = "the value"
		}
		switch theirs, ours := infer.KindOf(d.Cached), infer.KindOf(d.Loaded); {
		case theirs == ours || rule.Value.Column != "":
			what += " has other contents"
		default:
			what += " is " + theirs + " in the cache, and " + ours + " from Levee"
		}
		if !slices.Contains(found, what) {
			found = append(found, what)
		}
	}
	return found
}

// differences goes row by row through arrays of the same length.
func differences(format config.Value, cached, row []byte) []compare.Difference {
	all := compare.Fields(format, cached, row)
	if len(all) != 1 || all[0].Field != compare.Whole || format.Column != "" {
		return all
	}
	if theirs, ours := rowsIn([]byte(all[0].Cached)), rowsIn(row); len(theirs) == len(ours) {
		if within := pairwise(theirs, ours); within != nil {
			return within
		}
	}
	return all
}

func rowsIn(array []byte) (rows []json.RawMessage) {
	_, array = value.CutTypeHint(array)
	_ = json.Unmarshal(array, &rows) // what is no array has none
	return rows
}

func pairwise[T ~[]byte](theirs, ours []T) (differences []compare.Difference) {
	for i := range ours {
		differences = append(differences, compare.Fields(config.Value{}, theirs[i], ours[i])...)
	}
	return differences
}
