package adopt

import (
	"cmp"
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

// maxCandidates bounds the trials for one shape.
const maxCandidates = 12

// candidates returns the tables that may have a shape's rows, the likeliest first. Their key columns lead an index, so
// that a trial reads no whole table. fields has the names in the cached values. Unless it is empty, a candidate must
// share a name with the fields or with the key.
func candidates(tables []catalog.Table, shape keyShape, slots []slotKind, fields []string) (found []candidate) {
	const keyNamesColumn = 2
	names := newNames(shape, fields)
	for _, t := range tables {
		score := names.score(t)
		for _, columns := range keyColumns(t, slots) {
			c := candidate{t.Name, columns, score}
			if slices.ContainsFunc(columns, func(column string) bool { return strings.Contains(names.key, stem(column)) }) {
				c.score += keyNamesColumn
			}
			if c.score > 0 || fields == nil {
				found = append(found, c)
			}
		}
	}
	slices.SortStableFunc(found, func(a, b candidate) int { return b.score - a.score })
	return found
}

// names has the folded words of some keys, and of the fields in their values.
type names struct {
	key     string
	isField map[string]bool
}

func newNames(shape keyShape, fields []string) names {
	n := names{infer.Fold(ownPart(shape.String())), map[string]bool{}}
	for _, field := range fields {
		n.isField[infer.Fold(field)] = true
	}
	return n
}

// distinctiveLength is the least length of a name that would not be within other words by chance.
const distinctiveLength = 4

// score says how much a table's names have in common with these.
func (n names) score(t catalog.Table) (score int) {
	const keyNamesTable, keyNamesModel = 4, 2
	for _, column := range t.Columns {
		name := infer.Fold(column.Name)
		if n.isField[name] || (len(n.isField) == 0 && len(name) >= distinctiveLength && strings.Contains(n.key, name)) {
			score++
		}
	}
	switch {
	case strings.Contains(n.key, stem(t.Name)):
		score += keyNamesTable
	case mentions(n.key, t.Name):
		score += keyNamesModel
	}
	return score
}

// fieldsWithin returns the names of columns that are somewhere in a value's bytes, or nil.
func fieldsWithin(tables []catalog.Table, value []byte) (fields []string) {
	const maxBytes = 16 << 10
	text := infer.Fold(string(first(maxBytes, value)))
	for _, t := range tables {
		for _, column := range t.Columns {
			if name := infer.Fold(column.Name); len(name) >= distinctiveLength && strings.Contains(text, name) {
				fields = append(fields, name)
			}
		}
	}
	return fields
}

// frameworkPrefix matches what Django and Laravel put before every key. Its words name no table.
var frameworkPrefix = regexp.MustCompile(`^(:\d+:|[\w-]*?[_-]database[_-]([\w-]*?[_-]cache[_-]?:?)?|laravel[_-]cache[_-]?:?)`)

// ownPart returns the part of a key, or of a pattern, that the application has chosen.
func ownPart(key string) string { return key[len(frameworkPrefix.FindString(key)):] }

// mentions reports whether text has a table's name, or the name without the app or module that it starts with.
func mentions(text, table string) bool {
	text = infer.Fold(text)
	return strings.Contains(text, stem(table)) || (len(model(table)) >= distinctiveLength && strings.Contains(text, model(table)))
}

// model returns the stem of a table's name without its first word: user for auth_user.
func model(table string) string {
	_, rest, _ := strings.Cut(withoutSchema(table), "_")
	return stem(cmp.Or(rest, table))
}

var affixes = regexp.MustCompile(`^(?i:(?:t|tb|tbl|sys)_)?(.{2,}?)(?i:_id|ies|s|y)?$`)

// stem returns what a key that is named after a table or a column would contain.
func stem(name string) string { return infer.Fold(affixes.ReplaceAllString(withoutSchema(name), "$1")) }

func withoutSchema(table string) string {
	return strings.Trim(table[strings.LastIndexByte(table, '.')+1:], `"`)
}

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
