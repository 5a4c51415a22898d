package fake

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"levee/backend"
)

// A Schema describes a Table. Its zero value is a table with the integer key "id".
type Schema struct {
	Keys []backend.KeyColumn
	// Fields names the members of a row's JSON object, beside those of the key.
	Fields []string
	// MaxLoad is the most IDs of one Load, by default 128.
	MaxLoad int
	// MayBeLarge is as in backend.Shape.
	MayBeLarge bool
	// LoadTime, if set, returns how long a row takes to load.
	LoadTime func(id backend.ID) time.Duration
	// PageSize is the most IDs of one Scan, by default 10,000.
	PageSize int

	// Check, if set, returns why a value does not fit. It is given no envelope.
	Check func(id backend.ID, value string) error
	// Constraint, if set, returns why the database rejects a value that fits: a
	// ForeignKeyError or any other. It may read the tables.
	Constraint func(id backend.ID, value string) error
}

// A ForeignKeyError says that a row depends on one that is missing.
type ForeignKeyError struct {
	// Tables are those of the foreign key, or nil if the server does not name them.
	Tables []string
}

func (ForeignKeyError) Error() string { return "a foreign key refers to a row that does not exist" }

// IntegerKey returns a BIGINT column.
func IntegerKey(name string) backend.KeyColumn {
	return backend.KeyColumn{Name: name, Kind: backend.Integer, Range: backend.Range{Min: "-9223372036854775808", Max: "9223372036854775807"}}
}

// TextKey returns a text column of up to 255 bytes.
func TextKey(name string) backend.KeyColumn {
	return backend.KeyColumn{Name: name, Kind: backend.Text, MaxBytes: 255}
}

// A Table has one value per ID, which is what every rule on it loads. Its methods
// are the application's, and those that change a row commit at once.
type Table struct {
	db     *Database
	name   string
	schema Schema

	// The database's mutex guards these. The maps are by rowName.
	rows        map[string]tableRow
	uncommitted map[string]*uncommittedRow
	rowErrors   map[string]error
	warm        []backend.ID
	// foreignKey is nil unless a parent's delete cascades to the table.
	foreignKey *foreignKey
}

type tableRow struct {
	id backend.ID
	// value is nil for a row that has none.
	value []byte
}

// CreateTable adds an empty table.
func (db *Database) CreateTable(name string, schema Schema) *Table {
	if schema.Keys == nil {
		schema.Keys = []backend.KeyColumn{IntegerKey("id")}
	}
	schema.MaxLoad, schema.PageSize = cmp.Or(schema.MaxLoad, 128), cmp.Or(schema.PageSize, 10_000)
	t := &Table{db: db, name: name, schema: schema, rows: map[string]tableRow{}, uncommitted: map[string]*uncommittedRow{}, rowErrors: map[string]error{}}
	db.locked(func() { db.tables[name] = t })
	return t
}

// Table returns one that has been created.
func (db *Database) Table(name string) (t *Table) {
	db.locked(func() { t = db.tables[name] })
	return t
}

// Get returns a row's committed value.
func (t *Table) Get(id ...string) (value string, found bool) {
	var row tableRow
	t.db.locked(func() { row, found = t.rows[t.rowName(id)] })
	return string(row.value), found
}

// Put inserts or updates a row.
func (t *Table) Put(value string, id ...string) {
	tx := t.db.Begin()
	tx.Put(t, value, id...)
	tx.Commit()
}

// PutValueless inserts or updates a row that loads as backend.Row.Valueless.
func (t *Table) PutValueless(id ...string) {
	tx := t.db.Begin()
	tx.PutValueless(t, id...)
	tx.Commit()
}

// Delete deletes a row.
func (t *Table) Delete(id ...string) {
	tx := t.db.Begin()
	tx.Delete(t, id...)
	tx.Commit()
}

// Truncate deletes every committed row. It reports none to OnCommit, and an unmapped change to the Feed.
func (t *Table) Truncate() {
	t.db.locked(func() {
		clear(t.rows)
		if t.db.onTruncate != nil {
			t.db.onTruncate(t.name)
		}
	})
}

// FailRow gives the loads of one row a backend.Row.Err, or none again if err is nil.
func (t *Table) FailRow(err error, id ...string) {
	t.db.locked(func() { t.rowErrors[t.rowName(id)] = err })
}

// SetWarm sets the IDs that a warm query selects. Until then it selects all.
func (t *Table) SetWarm(ids ...backend.ID) {
	t.db.locked(func() { t.warm = append([]backend.ID{}, ids...) })
}

func (t *Table) rowName(id backend.ID) string {
	if len(id) != len(t.schema.Keys) {
		panic(fmt.Sprintf("fake: %q is no ID of the table %s", id, t.name))
	}
	return fmt.Sprintf("%q", id)
}

// compare orders IDs by the columns that both have.
func (t *Table) compare(a, b backend.ID) int {
	for i := range min(len(a), len(b)) {
		order := strings.Compare(a[i], b[i])
		if t.schema.Keys[i].Kind == backend.Integer {
			order = backend.CompareIntegers(a[i], b[i])
		}
		if order != 0 {
			return order
		}
	}
	return 0
}

// ids returns the committed IDs in order, with those of uncommitted inserts if asked.
func (t *Table) ids(withInserts bool) (ids []backend.ID) {
	for _, row := range t.rows {
		ids = append(ids, row.id)
	}
	for name, u := range t.uncommitted {
		if _, committed := t.rows[name]; withInserts && !committed && u.changed && !u.deleted {
			ids = append(ids, u.id)
		}
	}
	slices.SortFunc(ids, t.compare)
	return ids
}
