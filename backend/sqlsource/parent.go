package sqlsource

import (
	"database/sql/driver"
	"fmt"
	"slices"
	"strings"

	"levee/backend"
	"levee/config"
)

// maxParents is the most parent rows by which one value is tagged.
const maxParents = 256

// A ParentKey is the columns of a foreign key whose cascades the log does not show. It gives a parent
// row the same tag, whether that comes from a child's load or from the parent's change in the log.
//
// A Collated column's collation must tell printable ASCII apart by all but case and trailing spaces.
type ParentKey Keys

// Tag takes a value for each column, spelt as in an ID. It reports false if the server might take
// a value with another tag as equal.
func (pk ParentKey) Tag(values backend.ID) (string, bool) {
	var tag []byte
	for n, k := range pk {
		text := values[n]
		if k.Collated {
			if strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
				return "", false
			}
			text = config.FoldCase(strings.TrimRight(text, " "))
		}
		tag = fmt.Appendf(tag, "%q=%q", k.Name, text)
	}
	return string(tag), true
}

// ParentKeys are all the foreign keys by which a rule's values are tagged.
type ParentKeys []ParentKey

// Scheme returns a backend.Row's TagScheme.
func (pks ParentKeys) Scheme() string {
	if len(pks) == 0 {
		return ""
	}
	return config.Digest(Map(pks, func(pk ParentKey) string {
		return fmt.Sprint(Map(pk, func(k Key) string { return fmt.Sprint(k.Quoted, k.Kind, k.Collated) }))
	})...)
}

// columns returns the quoted names of all their columns.
func (pks ParentKeys) columns() (names []string) {
	for _, pk := range pks {
		for _, k := range pk {
			names = append(names, k.Quoted)
		}
	}
	return names
}

// appendTags adds the tags of one row's parents to those of its value. row ends with pks.columns.
// isLate is set if the value is older than the row, so that a NULL may come from a cascade since.
func (pks ParentKeys) appendTags(tags []string, row []driver.Value, isLate bool) []string {
	for _, pk := range slices.Backward(pks) {
		cells := row[len(row)-len(pk):]
		row = row[:len(row)-len(pk)]
		if isLate && slices.Contains(cells, nil) {
			return []string{backend.UnknownParent}
		}
		// A row with a NULL in the foreign key has no parent.
		if slices.Contains(cells, nil) || slices.Equal(tags, []string{backend.UnknownParent}) {
			continue
		}
		values := make(backend.ID, len(pk))
		for n := range pk {
			values[n] = string(pk[n].AppendPart(nil, cells[n]))
		}
		tag, isCertain := pk.Tag(values)
		switch {
		case slices.Contains(tags, tag):
		case !isCertain || len(tags) == maxParents:
			tags = []string{backend.UnknownParent}
		default:
			tags = append(tags, tag)
		}
	}
	return tags
}
