package sqlsource

import (
	"slices"
	"strings"

	"levee/backend/catalog"
)

// A TableName names a table or a view.
type TableName struct{ Schema, Name string }

// ParseTableName reads "schema.name" or "name".
func ParseTableName(text, defaultSchema string) TableName {
	if schema, name, ok := strings.Cut(text, "."); ok {
		return TableName{schema, name}
	}
	return TableName{defaultSchema, text}
}

// Is ignores case, as some servers do.
func (t TableName) Is(other TableName) bool {
	return strings.EqualFold(t.Name, other.Name) && strings.EqualFold(t.Schema, other.Schema)
}

// Quoted returns the name as SQL.
func (t TableName) Quoted(quote func(string) string) string {
	return quote(t.Schema) + "." + quote(t.Name)
}

// A Table is the schema of a rule's table or view.
type Table struct {
	TableName
	Columns Columns
	// Indexes has the primary key first.
	Indexes []Index
	IsView  bool
}

// A Column is one column of a table.
type Column struct {
	Name string
	// SQLType and Collation are as the server spells them, such as "int(10) unsigned".
	SQLType, Collation  string
	Nullable, Generated bool
	// IsJSONText is set for a text column that is constrained to hold JSON.
	IsJSONText bool
	// IsLong is set if the type allows values of megabytes.
	IsLong bool
	// AutoUpdated is set if an UPDATE that does not assign the column sets it to the current time.
	AutoUpdated bool
}

// Columns are a table's columns, in its order.
type Columns []Column

// Find looks a column up by its name, in any case. If several differ only in case, it prefers the very name.
func (cs Columns) Find(name string) (Column, bool) {
	i := slices.IndexFunc(cs, func(c Column) bool { return c.Name == name })
	if i < 0 {
		i = slices.IndexFunc(cs, func(c Column) bool { return strings.EqualFold(c.Name, name) })
	}
	if i < 0 {
		return Column{}, false
	}
	return cs[i], true
}

func (cs Columns) names() []string { return Map(cs, func(c Column) string { return c.Name }) }

func (cs Columns) hasAll(names []string) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return catalog.IndexFold(cs.names(), name) < 0 })
}

// An Index is one index of a table.
type Index struct {
	Name string
	// Columns has an empty name for an expression.
	Columns []string
	Unique  bool
	// Usable is set for a B-tree that the optimiser may choose.
	Usable, IsFulltext bool
}

// leadingIn counts the index's leading columns that are among names.
func (ix *Index) leadingIn(names []string) int {
	n := 0
	for n < len(ix.Columns) && slices.Contains(names, ix.Columns[n]) {
		n++
	}
	return n
}

// isUnique reports whether the named columns contain a unique index.
func (t *Table) isUnique(names []string) bool {
	return slices.ContainsFunc(t.Indexes, func(ix Index) bool { return ix.Unique && ix.leadingIn(names) == len(ix.Columns) })
}

// servingIndex returns the index that best finds rows by the named columns, or nil. Such an
// index starts with all of them, or is unique and has no other columns. An index whose next
// column is sortedBy is preferred.
func (t *Table) servingIndex(names []string, sortedBy string) *Index {
	var best *Index
	bestScore := 0
	for i := range t.Indexes {
		ix := &t.Indexes[i]
		n := ix.leadingIn(names)
		if !ix.Usable || n < len(names) && (!ix.Unique || n < len(ix.Columns)) {
			continue
		}
		score := 4 * n
		if n < len(ix.Columns) && strings.EqualFold(ix.Columns[n], sortedBy) {
			score += 2
		}
		if ix.Columns[0] == names[0] {
			score++
		}
		if score > bestScore {
			best, bestScore = ix, score
		}
	}
	return best
}

// RowOrder lists the columns of the primary key, or else of the first unique index.
func (t *Table) RowOrder() []string {
	for _, ix := range t.Indexes {
		if ix.Unique && !slices.Contains(ix.Columns, "") {
			return ix.Columns
		}
	}
	return nil
}
