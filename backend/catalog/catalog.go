// Package catalog states what levee init and levee check need to know of a database, in
// terms that suit any kind. Nothing here is used while Levee serves.
package catalog

import (
	"context"
	"database/sql/driver"
	"strings"
	"time"

	"levee/backend"
	"levee/backend/value"
	"levee/config"
)

// A Catalog describes a database's tables.
type Catalog interface {
	// Tables lists the tables and views, in the order of their names.
	Tables(ctx context.Context, budget backend.Budget) ([]Table, error)
	// TableOf describes a rule's table. A *backend.RuleError means that the rule's key does not fit it.
	TableOf(ctx context.Context, budget backend.Budget, rule config.Rule) (Table, error)
	// ForeignKeys lists those from and to a table, as far as both ends are among the Tables.
	ForeignKeys(ctx context.Context, budget backend.Budget, table string) ([]ForeignKey, error)
	// Inspect is backend.Database.Bind, with a source that can tell more about the rule.
	Inspect(ctx context.Context, budget backend.Budget, rule config.Rule) (Source, error)
}

// A Table is the outline of a table or view.
type Table struct {
	Name    string
	Columns []Column
	// Indexes has the column names of each index, the primary key first. Only Tables sets it.
	Indexes [][]string
	// Many is set if several rows can share the rule's key. Only TableOf sets it.
	Many bool
	// Quote spells a column's name for a rule's SQL, and SQLName is the table's own there. Only TableOf sets them.
	Quote   func(column string) string
	SQLName string
}

// Column ignores the case of name. It returns the zero Column if the table has no such column.
func (t *Table) Column(name string) Column {
	for _, c := range t.Columns {
		if strings.EqualFold(c.Name, name) {
			return c
		}
	}
	return Column{}
}

// ColumnNames returns the names in the table's order.
func (t *Table) ColumnNames() (names []string) {
	for _, c := range t.Columns {
		names = append(names, c.Name)
	}
	return names
}

// A ForeignKey ties the Columns of a Table to those of its Parent.
type ForeignKey struct {
	Table, Parent          string
	Columns, ParentColumns []string
}

// A Column is described only as far as it takes to tell which IDs it can hold.
type Column struct {
	Name string
	Type Type
	// Length is the declared length of Text, or of Bytes that have a fixed length. Otherwise it is 0.
	Length int
}

// IsBinaryUUID reports whether the column is just the size for a UUID in bytes.
func (c Column) IsBinaryUUID() bool { return c.Type == Bytes && c.Length == 16 }

// A Type is a family of column types.
type Type int

// The types. Other stands for all that are unlikely to be part of a key.
const (
	Other Type = iota
	Integer
	Text
	Bytes
	UUID
	Enum
	Date
)

// A Source is a bound rule that can show how it reads its table.
type Source interface {
	backend.Source

	// PlanLoad asks the optimiser how it would load id.
	PlanLoad(ctx context.Context, budget backend.Budget, id backend.ID) (LoadPlan, error)
	// RowLayout describes the results of ReadRows.
	RowLayout() RowLayout
	// ReadRows returns the first rows of an ID as the table has them, before they become a value.
	// The rule must have no query. isCut is set if there may be more rows.
	ReadRows(ctx context.Context, budget backend.Budget, request RowRequest) (rows [][]driver.Value, isCut bool, err error)
	// ProgressTable names the table in which a rule that writes behind records its
	// progress, and reports whether that existed when the rule was bound.
	ProgressTable() (name string, exists bool)
}

// A LoadPlan is how the server would run a load.
type LoadPlan struct {
	// AddIndex is the statement that gives the key an index, if it has none.
	AddIndex string
	// Scanned names the tables that are read whole.
	Scanned []string
}

// A RowLayout describes the rows of a rule.
type RowLayout struct {
	Columns []value.Column
	// Nullable has an entry for each of the Columns.
	Nullable []bool
	// Order names the columns by which the rows are sorted.
	Order []string
	// Zone is the server's time zone.
	Zone *time.Location
}

// A RowRequest selects rows for ReadRows.
type RowRequest struct {
	ID backend.ID
	// Among, unless it is empty, lists the values that the first column of RowLayout.Order may have.
	Among []string
	// Reading stops at MaxRows, or with the row that reaches MaxBytes.
	MaxRows, MaxBytes int
}
