package opaque

import (
	"bytes"
	"database/sql/driver"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A Sample is a cached value, and the rows that have the ID in its key.
type Sample struct {
	Key, ID string
	Value   []byte
	HasRow  bool
	// Rows may be empty although HasRow is set, if they were not read.
	Rows [][]driver.Value
}

// A Trace is what a table's rows have left in some cached values.
type Trace struct {
	// Found counts the values that hold text of their own rows. Hidden counts the others that are compressed.
	Found, Hidden int
	// Columns has the places of the columns whose text was found, in order.
	Columns []int
	// textBytes is the length of all the different texts that were found.
	textBytes int
}

// IsTelling reports whether enough text was found to rule out chance.
func (t Trace) IsTelling() bool {
	const enough = 8
	return t.textBytes >= enough
}

// Only the start of a long value is searched, and for the start of a long text.
const maxValueBytes, maxTextBytes = 256 << 10, 200

// Follow looks in each value for the text of its rows. It ignores text that the key has too, and text that is in
// the values of many IDs: a status, or a word of a class's name, would be found whatever the table.
func Follow(samples []Sample) (t Trace) {
	counted := map[string]bool{}
	for _, s := range samples {
		found := s.ownTexts(samples)
		for column, text := range found {
			t.Columns = append(t.Columns, column)
			if !counted[text] {
				counted[text] = true
				t.textBytes += len(text)
			}
		}
		switch {
		case len(found) > 0:
			t.Found++
		case IsCompressed(s.Value):
			t.Hidden++
		}
	}
	slices.Sort(t.Columns)
	t.Columns = slices.Compact(t.Columns)
	return t
}

// ownTexts returns a text for each column that has left one in the value.
func (s Sample) ownTexts(all []Sample) map[int]string {
	found := map[int]string{}
	for _, row := range s.Rows {
		for column, v := range row {
			text := textOf(v)
			if found[column] == "" && holds(s.Value, text) && !containsFold(s.Key, text) && isRare(text, all) {
				found[column] = text
			}
		}
	}
	return found
}

// isRare reports whether a text is in the values of one ID, or of at most a third of them.
func isRare(text string, samples []Sample) bool {
	ids, holders := map[string]bool{}, map[string]bool{}
	for _, s := range samples {
		ids[s.ID] = true
		if holds(s.Value, text) {
			holders[s.ID] = true
		}
	}
	return len(holders) <= max(1, len(ids)/3)
}

// CountRows counts the rows that have left a text in a value which no other of the rows has.
func CountRows(value []byte, rows [][]driver.Value) (n int) {
	uses := map[string]int{}
	for _, row := range rows {
		for _, v := range row {
			uses[textOf(v)]++
		}
	}
	for _, row := range rows {
		if slices.ContainsFunc(row, func(v driver.Value) bool { return uses[textOf(v)] == 1 && holds(value, textOf(v)) }) {
			n++
		}
	}
	return n
}

// CellText returns "" for a column's value that is neither text nor an integer.
func CellText(v driver.Value) string {
	switch v := v.(type) {
	case []byte:
		return string(v)
	case int64, uint64:
		return fmt.Sprint(v)
	}
	return ""
}

// textOf returns "" for a column's value that is so short that any cached value may hold it.
func textOf(v driver.Value) string {
	const minLength, minDigits = 3, 5
	text := CellText(v)
	isNumber := strings.Trim(text, "-.0123456789") == ""
	if len(text) < minLength || (isNumber && len(text) < minDigits) {
		return ""
	}
	return text[:min(len(text), maxTextBytes)]
}

// holds also finds a text in which JSON has escaped all but ASCII, as PHP and Python do.
func holds(value []byte, text string) bool {
	value = value[:min(len(value), maxValueBytes)]
	if text == "" {
		return false
	}
	escaped := strconv.QuoteToASCII(text)
	escaped = escaped[1 : len(escaped)-1]
	return bytes.Contains(value, []byte(text)) || (escaped != text && bytes.Contains(value, []byte(escaped)))
}

func containsFold(text, part string) bool {
	return strings.Contains(strings.ToLower(text), strings.ToLower(part))
}
