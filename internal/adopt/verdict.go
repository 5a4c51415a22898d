package adopt

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/catalog"
	"levee/internal/adopt/infer"
	"levee/internal/adopt/opaque"
)

// A verdict says why some keys of a shape may have no rule.
type verdict struct {
	rank   rank
	reason string
}

// A rank says how much a verdict tells.
type rank int

const (
	untried rank = iota
	// vague names no table that is likely to have the rows, and near does.
	vague
	near
	// settled means that the table has been found, so there is nothing more to try.
	settled
)

func vaguely(format string, args ...any) verdict { return verdict{vague, fmt.Sprintf(format, args...)} }

const tooLittle = "The values say too little to tell a table by."

// A search is what became of the tables that were tried for one shape.
type search struct {
	// withRows has the tried tables in which some of the IDs have a row.
	tried, withRows []string
	untried         int
	// failure says why the first table that could not be tried could not.
	failure string
	// lacksScore is set if a table gives the members of sorted sets, and not their scores.
	lacksScore bool
}

func (s *search) add(table string, hasRows bool, err error) {
	switch {
	case errors.Is(err, infer.ErrNoScore):
		s.lacksScore = true
	case err != nil && s.failure == "":
		s.failure = fmt.Sprintf("Table %s could not be tried: %s.", table, explain(err))
		return
	case err != nil:
		return
	}
	if !slices.Contains(s.tried, table) {
		s.tried = append(s.tried, table)
	}
	if hasRows && !slices.Contains(s.withRows, table) {
		s.withRows = append(s.withRows, table)
	}
}

var paddedNumber = regexp.MustCompile(`^0\d+$`)

// whyNoTable explains a search that has found nothing. It claims no more than was looked at.
func (v *discovery) whyNoTable(ctx context.Context, s *shapeSample, looked search) verdict {
	if why := whyOwnKeys(s.values); why != "" {
		return vaguely("%s, which are no cache.", why)
	}
	related := v.relatedTables(s)
	if missing, isFound := v.findUnindexed(ctx, s, related); isFound {
		return missing
	}
	var sentences []string
	switch form := formOf(s.kind, s.values); {
	case form == "":
		sentences = []string{looked.summary(s)}
	case s.kind.IsString():
		sentences = []string{looked.summary(s), fmt.Sprintf("The values are %s.", form)}
	default:
		return vaguely("%s", cannotWrite(s.kind, form))
	}
	if looked.untried > 0 {
		sentences = append(sentences, fmt.Sprintf("Only the %d likeliest of %d choices of table and columns were tried.", maxCandidates, maxCandidates+looked.untried))
	}
	if looked.failure != "" {
		sentences = append(sentences, looked.failure)
	}
	if len(related) > 0 && related[0].Indexes == nil {
		sentences = append(sentences, fmt.Sprintf("Table %s has a name in common with them, but is a view or has no index.", related[0].Name))
	} else if len(related) > 0 && v.firstRows[related[0].Name].mayHaveMore() && len(s.shape.slots) == 1 {
		sentences = append(sentences, fmt.Sprintf("The columns of %s that have no index were only searched in its first %d rows.", related[0].Name, maxFirstRows))
	}
	return vaguely("%s", strings.Join(sentences, " "))
}

func (s search) summary(of *shapeSample) string {
	list := func(tables []string) string { return strings.Join(first(maxCandidates, tables), ", ") }
	hasIDs := len(of.shape.slots) > 0
	switch {
	case slices.ContainsFunc(of.shape.keys[0].id, paddedNumber.MatchString):
		return "The IDs have leading zeros, and a rule's key has an integer only as the database spells it."
	case s.lacksScore:
		return fmt.Sprintf("No column gives the scores of the sorted sets. Tried: %s.", list(s.withRows))
	case s.withRows != nil && hasIDs:
		return fmt.Sprintf("These tables have rows with the IDs, but the values were not found in them: %s.", list(s.withRows))
	case s.withRows != nil:
		return fmt.Sprintf("The key has no ID, and the value was not found in these tables: %s.", list(s.withRows))
	case s.tried != nil:
		return fmt.Sprintf("No indexed column of these tables has the IDs: %s.", list(s.tried))
	case s.failure != "":
		return "No table could be tried."
	case hasIDs:
		return "No table was tried: none has both an index that the IDs fit and a name in common with the keys or the values."
	}
	return "The key has no ID, and names no table."
}

// relatedTables returns the few tables that have the most names in common with a shape.
func (v *discovery) relatedTables(s *shapeSample) []catalog.Table {
	const enough = 3
	names := newNames(s.shape, fieldsWithin(v.tables, s.values[0].value))
	related := filter(v.tables, func(t catalog.Table) bool { return names.score(t) > 0 })
	slices.SortStableFunc(related, func(a, b catalog.Table) int { return names.score(b) - names.score(a) })
	return first(enough, related)
}

// maxFirstRows bounds what is read of a table without a key.
const maxFirstRows = 1000

// A tableStart has the first rows of a table.
type tableStart struct {
	columns []string
	rows    [][]driver.Value
	isCut   bool
}

func (t *tableStart) mayHaveMore() bool { return t != nil && t.isCut }

// startOf returns nil if the table cannot be read.
func (v *discovery) startOf(ctx context.Context, table string) *tableStart {
	if start, isRead := v.firstRows[table]; isRead {
		return start
	}
	v.firstRows[table] = nil
	d, err := v.begin(ctx, table, "all", false)
	if err != nil {
		return nil
	}
	rows, isCut, err := d.source.ReadRows(ctx, backend.Unlimited{}, catalog.RowRequest{ID: backend.ID{}, MaxRows: maxFirstRows, MaxBytes: maxRowBytes})
	if err == nil {
		v.firstRows[table] = &tableStart{d.Rule.Columns, rows, isCut}
	}
	return v.firstRows[table]
}

// findUnindexed looks for the IDs in the columns that no trial could use, since they lead no index.
func (v *discovery) findUnindexed(ctx context.Context, s *shapeSample, tables []catalog.Table) (missing verdict, isFound bool) {
	for _, t := range tables {
		if len(s.shape.slots) != 1 || t.Indexes == nil {
			continue
		}
		start := v.startOf(ctx, t.Name)
		if start == nil {
			continue
		}
		for place, column := range start.columns {
			leadsIndex := slices.ContainsFunc(t.Indexes, func(index []string) bool { return index[0] == column })
			if !leadsIndex && canHold(t.Column(column), s.shape.slots[0]) && start.hasIDs(place, s) {
				return verdict{near, fmt.Sprintf("Column %s of table %s has the IDs, but no index starts with it. Add one, and run this again. %s",
					column, t.Name, flags(t.Name, s.shape.pattern([]string{column})))}, true
			}
		}
	}
	return verdict{}, false
}

// hasIDs reports whether a column has a shape's IDs. Many columns have small numbers, so those count only if
// the values hold the text of the rows.
func (t *tableStart) hasIDs(column int, s *shapeSample) bool {
	rowsByID := map[string][][]driver.Value{}
	for _, row := range t.rows {
		id := opaque.CellText(row[column])
		rowsByID[id] = append(rowsByID[id], row)
	}
	var matched []opaque.Sample
	for _, value := range s.values {
		if rows := rowsByID[value.id[0]]; rows != nil {
			matched = append(matched, opaque.Sample{Key: value.key, ID: value.id[0], Value: value.value, Rows: rows})
		}
	}
	if len(matched) == 0 || (!t.isCut && 2*len(matched) <= len(s.values)) {
		return false
	}
	return s.shape.slots[0] != numberSlot || 2*opaque.Follow(matched).Found > len(matched)
}
