package infer

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/value"
	"levee/config"
)

// An order is a column to sort by. The table's own order breaks ties.
type order struct {
	// column is -1 for none.
	column                   int
	descends, tiesDescendToo bool
}

// inferOrder looks for the order in which the cached rows come first.
func (s *inference) inferOrder() {
	if !s.table.Many || len(s.values) == 0 {
		return
	}
	s.Filters = s.filters()
	limit := s.commonLimit()
	if !s.Rule.HasManyRows() {
		limit, s.Rule.Limit = 1, 1
	}
	var best []order
	most := 0
	for _, o := range s.orders() {
		n := 0
		for _, c := range s.values {
			if s.isInOrder(c, o) && (limit == 0 || s.comesFirst(c, o)) {
				n++
			}
		}
		if n > most {
			best, most = nil, n
		}
		if n == most && !slices.ContainsFunc(best, func(b order) bool { return b.column == o.column }) {
			best = append(best, o)
		}
	}
	if 2*most <= len(s.values) || (limit == 0 && s.Rule.Type == config.ZSet) {
		return
	}
	s.Rule.OrderBy, s.Rule.Limit = s.spellOrder(best[0]), limit
	for _, o := range best[1:] {
		if s.Rule.OrderBy != "" && o.column >= 0 {
			s.OtherOrders = append(s.OtherOrders, s.spellOrder(o))
		}
	}
}

// commonLimit returns the length at which the values leave out rows, or 0. A single such value may
// just be out of date, so it counts only if its length is a round number.
func (s *inference) commonLimit() int {
	longest := len(slices.MaxFunc(s.values, func(a, b *parsedSample) int { return len(a.records) - len(b.records) }).records)
	cut := 0
	for _, c := range s.values {
		if len(c.records) == longest && len(s.leftOut(c)) > 0 {
			cut++
		}
	}
	if cut > 1 || (cut == 1 && (longest%5 == 0 || longest == 3)) {
		return longest
	}
	return 0
}

// leftOut returns the rows that have no record, and are not deleted.
func (s *inference) leftOut(c *parsedSample) (rows []int) {
	isCached := map[int]bool{}
	for _, r := range c.records {
		isCached[r.row] = true
	}
	for row := range c.Rows {
		if !isCached[row] && !s.SoftDelete.hides(c, row) {
			rows = append(rows, row)
		}
	}
	return rows
}

// filters returns the columns that have one value in the cached rows, and others in those left out.
func (s *inference) filters() (names []string) {
	const enough = 3
	kept, left := [][]string{}, [][]string{}
	for _, c := range s.values {
		for _, r := range c.records {
			if r.row >= 0 {
				kept = append(kept, c.texts[r.row])
			}
		}
		for _, row := range s.leftOut(c) {
			left = append(left, c.texts[row])
		}
	}
	if len(kept) < enough || len(left) == 0 {
		return nil
	}
	for column, c := range s.table.Columns {
		isSame := func(texts []string) bool { return texts[column] == kept[0][column] }
		if !slices.ContainsFunc(kept, func(texts []string) bool { return !isSame(texts) }) && !slices.ContainsFunc(left, isSame) {
			names = append(names, c.Name)
		}
	}
	return names
}

var namesOrder = regexp.MustCompile(`sort|order(s|num|by)?$|position|rank|seq|weight|priority`)

// orders lists the likeliest first. A column that is named for sorting often follows the
// primary key, until someone changes it.
func (s *inference) orders() []order {
	switch s.Rule.Type {
	case config.Set, config.Geo:
		return nil
	case config.ZSet:
		score := s.table.column(s.Rule.Value.Score)
		return []order{{column: score, descends: true}, {column: score}}
	}
	var named, others []order
	for column, c := range s.table.Columns {
		both := []order{{column: column}, {column: column, descends: true}, {column: column, descends: true, tiesDescendToo: true}}
		switch {
		case !s.varies(column) || c.Type == value.JSON:
		case namesOrder.MatchString(Fold(c.Name)):
			named = append(named, both...)
		default:
			others = append(others, both...)
		}
	}
	return slices.Concat(named, []order{{column: -1}}, others)
}

func (s *inference) varies(column int) bool {
	return slices.ContainsFunc(s.values, func(c *parsedSample) bool {
		return slices.ContainsFunc(c.texts, func(texts []string) bool { return texts[column] != c.texts[0][column] })
	})
}

func (s *inference) isInOrder(c *parsedSample, o order) bool {
	paired := slices.DeleteFunc(slices.Clone(c.records), func(r record) bool { return r.row < 0 })
	return s.Rule.Type == config.ZSet || slices.IsSortedFunc(paired, func(a, b record) int { return s.compareRows(c, o, a.row, b.row) })
}

// comesFirst reports whether no row that is left out comes before a cached one.
func (s *inference) comesFirst(c *parsedSample, o order) bool {
	last := -1
	for _, r := range c.records {
		if r.row >= 0 && (last < 0 || s.compareRows(c, o, r.row, last) > 0) {
			last = r.row
		}
	}
	return last >= 0 && !slices.ContainsFunc(s.leftOut(c), func(row int) bool { return s.compareRows(c, o, row, last) < 0 })
}

func (s *inference) compareRows(c *parsedSample, o order, a, b int) int {
	by := func(column int, descends bool) int {
		if column < 0 {
			return 0
		}
		if descends {
			return compareCells(s.table.Columns[column], c.texts[b][column], c.texts[a][column])
		}
		return compareCells(s.table.Columns[column], c.texts[a][column], c.texts[b][column])
	}
	result := by(o.column, o.descends)
	for _, name := range s.table.Order {
		if result == 0 && s.Rule.Type != config.ZSet {
			result = by(s.table.column(name), o.tiesDescendToo)
		}
	}
	return result
}

// compareCells puts NULL first. For text it only comes near the column's collation.
func compareCells(c value.Column, a, b string) int {
	switch {
	case a == "" || b == "" || c.Type == value.Binary:
		return strings.Compare(a, b)
	case !isNumber(c):
		return strings.Compare(strings.ToLower(a), strings.ToLower(b))
	case backend.IsInteger([]byte(a)) && backend.IsInteger([]byte(b)):
		return backend.CompareIntegers(a, b)
	}
	return cmp.Compare(parseFloat(a), parseFloat(b))
}

func (s *inference) spellOrder(o order) string {
	if o.column < 0 {
		return ""
	}
	sql := s.table.Quote(s.table.Columns[o.column].Name)
	if o.descends {
		sql += " DESC"
	}
	for _, name := range s.table.Order {
		if o.tiesDescendToo {
			sql += ", " + s.table.Quote(name) + " DESC"
		}
	}
	return sql
}
