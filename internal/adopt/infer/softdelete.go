package infer

import (
	"regexp"
	"slices"
	"strings"

	"levee/backend/value"
)

// A SoftDelete is a column that seems to mark deleted rows. It becomes the rule's where only if the
// cached values confirm it, since a wrong where would hide rows.
type SoftDelete struct {
	// Where selects the rows that are not deleted, or is empty if there is no such column.
	Where string
	// Cached counts the cached rows that it would hide.
	Cached int

	column int
	// live is what a flag holds in the rows that are not deleted.
	live string
}

var namesDeletion = regexp.MustCompile(`^(is|gmt)?(del|deleted?|removed)(at|on|time|date|flag|mark|state|status)?$`)

func (s *inference) marksDeletion(column int) bool {
	c := s.table.Columns[column]
	canSayNo := isNumber(c) || (c.Type == value.Text && !c.IsDate) || (isTime(c) && s.table.Nullable[column])
	return canSayNo && namesDeletion.MatchString(Fold(c.Name))
}

func (s *inference) inferSoftDelete() {
	d := &s.SoftDelete
	for column, c := range s.table.Columns {
		// Beside a flag, a time only says when that was set.
		if s.marksDeletion(column) && (d.Where == "" || !isTime(c)) {
			d.column, d.live = column, s.liveText(column)
			d.Where = s.liveCondition(column, d.live)
		}
	}
	if d.Where == "" {
		return
	}
	cached := cachedRows(s.values...)
	d.Cached = count(cached, d.marks)
	if d.Cached == 0 && cached != nil {
		s.Rule.Where = d.Where
	}
}

func (s *inference) liveText(column int) string {
	for _, c := range s.values {
		for _, row := range c.rows {
			if text := row.texts[column]; slices.Contains([]string{"n", "no", "f", "false"}, strings.ToLower(text)) {
				return text
			}
		}
	}
	return "0"
}

func (s *inference) liveCondition(column int, zero string) string {
	c := s.table.Columns[column]
	if c.Type == value.Text {
		zero = "'" + zero + "'"
	}
	switch name := s.table.Quote(c.Name); {
	case isTime(c):
		return name + " IS NULL"
	case s.table.Nullable[column]:
		return "COALESCE(" + name + ", " + zero + ") = " + zero
	default:
		return name + " = " + zero
	}
}

func (d SoftDelete) marks(row *tableRow) bool {
	return row.values[d.column] != nil && row.texts[d.column] != d.live
}
