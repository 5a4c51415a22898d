package compare

import (
	"bytes"
	"maps"
	"slices"
	"strconv"

	"levee/backend"
	"levee/config"
)

// items is Row for a hash or a collection.
func items(rule *config.Rule, cached, loaded []byte) []string {
	theirs, ours := slices.Collect(backend.Items(cached)), slices.Collect(backend.Items(loaded))
	isSameRow := func(a, b []byte) bool { return bytes.Equal(a, b) || (rule.Value.Column == "" && Same(a, b)) }
	var isSame bool
	switch rule.Type {
	case config.Hash:
		if rule.HasFieldPerColumn() {
			return fieldsThatDiffer(theirs, ours)
		}
		// These fields' names are users' data, which is not safe to log.
		isSame = maps.EqualFunc(hashOf(theirs), hashOf(ours), isSameRow)
	case config.List:
		isSame = slices.EqualFunc(theirs, ours, isSameRow)
	default:
		// A member is looked up by its bytes, so its spelling counts.
		isSame = maps.Equal(scores(rule.Type, theirs), scores(rule.Type, ours))
	}
	if isSame {
		return nil
	}
	return []string{Whole}
}

// scores has 0 for each member of a plain set.
func scores(kind config.Type, items [][]byte) map[string]float64 {
	all := make(map[string]float64, len(items))
	if kind == config.Set {
		for _, member := range items {
			all[string(member)] = 0
		}
		return all
	}
	for pair := range slices.Chunk(items, 2) {
		all[string(pair[len(pair)-1])], _ = strconv.ParseFloat(string(pair[0]), 64)
	}
	return all
}

func hashOf(items [][]byte) map[string][]byte {
	all := make(map[string][]byte, len(items)/2)
	for pair := range slices.Chunk(items, 2) {
		all[string(pair[0])] = pair[len(pair)-1]
	}
	return all
}

func fieldsThatDiffer(theirs, ours [][]byte) (names []string) {
	a, b := hashOf(theirs), hashOf(ours)
	all := maps.Clone(a)
	maps.Copy(all, b)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		_, inA := a[name]
		_, inB := b[name]
		if inA != inB || !SameText(string(a[name]), string(b[name])) {
			names = append(names, name)
		}
	}
	return names
}
