package value

import "time"

// A Domain is the set of values that one column can hold. The database provides it.
type Domain interface {
	Nullable() bool
	// IsDate reports whether the column takes text for a date. Some databases
	// store dates that no calendar has, such as 0000-00-00.
	IsDate(text string) bool
	// Fit takes a cell that is not Null and is well formed for the type, and
	// returns it as the database must be sent it. It fails if the column would
	// round, cut or refuse it. An error's text follows the field's name.
	Fit(Cell) (Cell, error)
}

// A Kind says how the database must read a Cell's data.
type Kind int

// The kinds of cell.
const (
	Characters Kind = iota
	Bytes
	// An Instant has At, and Data as its Domain spells that moment.
	Instant
	Null
)

// A Cell is one field of a value, on its way into a column.
type Cell struct {
	Kind Kind
	Data string
	// At is set for an Instant, and for a DateTime that is a point in time.
	At time.Time
	// Shown is how the client spelt it, to compare with Format.Show. It is empty for a field that is left out.
	Shown string
}
