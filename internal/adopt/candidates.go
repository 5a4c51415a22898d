package adopt

import (
	"regexp"
	"slices"
	"strings"

	"levee/backend/catalog"
	"levee/internal/adopt/infer"
)

// A candidate is a table that may have the rows of a shape's keys, with a column for each slot.
type candidate struct {
	table   string
	columns []string
	score   int
}

// candidates returns the few likeliest tables. Their key columns lead an index, so that a trial reads
// no whole table. fields has the names in the cached values. Unless it is empty, a candidate must
// share a name with the fields or with the key.
func candidates(tables []catalog.Table, shape keyShape, fields []string) (found []candidate) {
	const maxCandidates, keyNamesTable, keyNamesColumn, distinctiveLength = 12, 4, 2, 4
	words, isField := infer.Fold(shape.String()), map[string]bool{}
	for _, field := range fields {
		isField[infer.Fold(field)] = true
	}
	for _, t := range tables {
		score := 0
		for _, column := range t.Columns {
			if name := infer.Fold(column.Name); isField[name] || (fields == nil && len(name) >= distinctiveLength && strings.Contains(words, name)) {
				score++
			}
		}
		if strings.Contains(words, stem(t.Name)) {
			score += keyNamesTable
		}
		for _, columns := range keyColumns(t, shape.slots) {
			c := candidate{t.Name, columns, score}
			if slices.ContainsFunc(columns, func(column string) bool { return strings.Contains(words, stem(column)) }) {
				c.score += keyNamesColumn
			}
			if c.score > 0 || fields == nil {
				found = append(found, c)
			}
		}
	}
	slices.SortStableFunc(found, func(a, b candidate) int { return b.score - a.score })
	return first(maxCandidates, found)
}

var affixes = regexp.MustCompile(`^(?i:(?:t|tb|tbl|sys)_)?(.{2,}?)(?i:_id|ies|s|y)?$`)

// stem returns what a key that is named after a table or a column would contain.
func stem(name string) string { return infer.Fold(affixes.ReplaceAllString(name, "$1")) }

func keyColumns(t catalog.Table, slots []slotKind) (choices [][]string) {
	for _, index := range t.Indexes {
		if len(index) < len(slots) {
			continue
		}
		forward := index[:len(slots)]
		backward := slices.Clone(forward)
		slices.Reverse(backward)
		for _, columns := range [][]string{forward, backward} {
			fits := slices.EqualFunc(columns, slots, func(column string, slot slotKind) bool { return canHold(t.Column(column), slot) })
			if fits && !slices.ContainsFunc(choices, func(chosen []string) bool { return slices.Equal(chosen, columns) }) {
				choices = append(choices, columns)
			}
		}
	}
	return choices
}

func canHold(column catalog.Column, slot slotKind) bool {
	switch column.Type {
	case catalog.Text:
		return true
	case catalog.Integer:
		return slot == numberSlot
	case catalog.Enum, catalog.Date:
		return slot == textSlot
	}
	return slot == uuidSlot && (column.Type == catalog.UUID || column.IsBinaryUUID())
}
