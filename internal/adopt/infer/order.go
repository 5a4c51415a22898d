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
		n := count(s.values, func(c *parsedSample) bool { return s.fitsOrder(c, o, limit > 0) })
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
	cut := count(s.values, func(c *parsedSample) bool { return len(c.records) == longest && len(s.leftOut(c)) > 0 })
	if cut > 1 || (cut == 1 && (longest%5 == 0 || longest == 3)) {
		return longest
	}
	return 0
}

// leftOut returns the rows that have no record, and are not deleted.
func (s *inference) leftOut(samples ...*parsedSample) (rows []*tableRow) {
	isCached := map[*tableRow]bool{}
	for _, row := range cachedRows(samples...) {
		isCached[row] = true
	}
	for _, c := range samples {
		rows = append(rows, filter(c.rows, func(row *tableRow) bool { return !isCached[row] && (s.Rule.Where == "" || !s.SoftDelete.marks(row)) })...)
	}
	return rows
}

// filters returns the columns that have one value in the cached rows, and others in those left out.
func (s *inference) filters() (names []string) {
	const enough = 3
	kept, left := cachedRows(s.values...), s.leftOut(s.values...)
	if len(kept) < enough || len(left) == 0 {
		return nil
	}
	for column, c := range s.table.Columns {
		isSame := func(row *tableRow) bool { return row.texts[column] == kept[0].texts[column] }
		if count(kept, isSame) == len(kept) && count(left, isSame) == 0 {
			names = append(names, c.Name)
		}
	}
	return names
}

var namesOrder = regexp.MustCompile(`sort|order(s|num|by)?$|position|rank|seq|weight|priority`)

// orders lists the likeliest first. A column that is named for sorting often follows the
// primary key, until someone changes it.
func (s *inference) orders() []order {
	if s.Rule.Value.Field != "" {
		return nil
	}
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
		return slices.ContainsFunc(c.rows, func(row *tableRow) bool { return row.texts[column] != c.rows[0].texts[column] })
	})
}

// fitsOrder reports whether the cached rows are sorted and, under a limit, whether no row that is left out comes before one of them.
func (s *inference) fitsOrder(c *parsedSample, o order, isLimited bool) bool {
	compare := func(a, b *tableRow) int { return s.compareRows(o, a, b) }
	cached := cachedRows(c)
	isSorted := s.Rule.Type == config.ZSet || slices.IsSortedFunc(cached, compare)
	if !isSorted || !isLimited || cached == nil {
		return isSorted && !isLimited
	}
	last := slices.MaxFunc(cached, compare)
	return !slices.ContainsFunc(s.leftOut(c), func(row *tableRow) bool { return compare(row, last) < 0 })
}

func (s *inference) compareRows(o order, a, b *tableRow) int {
	by := func(column int, descends bool) int {
		if column < 0 {
			return 0
		}
		if descends {
			return compareCells(s.table.Columns[column], b.texts[column], a.texts[column])
		}
		return compareCells(s.table.Columns[column], a.texts[column], b.texts[column])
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
