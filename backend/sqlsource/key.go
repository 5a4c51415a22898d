package sqlsource

import (
	"database/sql/driver"
	"encoding/binary"
	"math"
	"slices"
	"strconv"
	"strings"

	"levee/backend"
	"levee/backend/value"
	"levee/config"
)

// UUIDLength is that of a UUID's text, with dashes.
const UUIDLength = 36

// A Key is a key column, and the SQL by which its values are compared and read.
type Key struct {
	backend.KeyColumn
	Nullable bool
	UUID     UUIDColumn
	// Collated is set if the server may take two different values as equal. Folds is set if
	// the rule wants that, by match: collation.
	Collated, Folds bool
	// IsValid, unless it is nil, reports whether text is a value of the column's type.
	IsValid func(text string) bool

	// Quoted is the column's name, and Param stands for one bound value.
	Quoted, Param string
	// Bytes is the value as a client spells it, free of any collation.
	Bytes string
	// Exactly, unless it is nil, returns a condition that drops the rows which = matches in error.
	Exactly func(part string) Statement
	// Ordinal is set for a column that sorts by a number, as an enum does. It selects that number.
	Ordinal string
}

// Admits reports whether the server can read text as the column's type. Any other
// value could fail a statement, or make it scan.
func (k *Key) Admits(text string) bool {
	if k.IsValid != nil {
		return k.IsValid(text)
	}
	return k.Canonical([]byte(text)) && k.Holds(text)
}

// arg gives text the column's type, so that the server compares like with like.
func (k *Key) arg(text string) driver.Value {
	if k.UUID.IsPacked {
		return k.UUID.spellings(text)[0]
	}
	if k.Kind != backend.Integer {
		return text
	}
	if n, err := strconv.ParseUint(text, 10, 64); err == nil && (k.Range.Min == "0" || n > math.MaxInt64) {
		return n
	}
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

// args is arg for each spelling that the column may have of text.
func (k *Key) args(text string) []driver.Value {
	if !k.UUID.isText() {
		return []driver.Value{k.arg(text)}
	}
	return Map(k.UUID.spellings(text), func(spelling string) driver.Value { return spelling })
}

func (k *Key) hasOneSpelling() bool { return !k.UUID.IsShort && !k.UUID.MindsCase }

// in returns a condition that the column has one of args.
func (k *Key) in(args []driver.Value) Statement {
	return Statement{k.Quoted + " IN (" + k.Param + strings.Repeat(", "+k.Param, len(args)-1) + ")", args}
}

// appendText appends a key column's value as the server spells it.
func appendText(dst []byte, v driver.Value) []byte {
	if text, ok := v.([]byte); ok {
		return append(dst, text...)
	}
	return value.AppendNumber(dst, v)
}

// AppendPart appends a value of the column as a cached key spells it.
func (k *Key) AppendPart(dst []byte, v driver.Value) []byte {
	text, _ := v.([]byte)
	switch {
	case k.UUID.Format != "":
		return value.AppendIDPart(dst, text, k.UUID.Format)
	case k.Kind == backend.Integer:
		return value.AppendNumber(dst, v) // without ZEROFILL
	case k.Folds:
		return append(dst, config.FoldCase(string(text))...)
	}
	return appendText(dst, v)
}

// A UUIDColumn says how a column holds the UUIDs that keys spell with dashes, in lower case.
// The zero value is for any other column.
type UUIDColumn struct {
	Format config.IDFormat
	// IsPacked is set for 16 bytes. Otherwise the column has text. IsShort is set if the text has no
	// room for dashes, and MindsCase if the column's collation tells upper from lower case.
	IsPacked, IsShort, MindsCase bool
}

func (u UUIDColumn) isText() bool { return u.Format != "" && !u.IsPacked }

// spellings returns each value that the column may have for an ID. Their number is fixed.
// A short column may be widened, and given dashes, while Levee runs.
func (u UUIDColumn) spellings(id string) []string {
	all := []string{id}
	switch {
	case u.Format == config.SwappedUUID:
		return []string{string(value.SwapUUID(value.PackUUID(id)))}
	case u.IsPacked:
		return []string{string(value.PackUUID(id))}
	case u.IsShort:
		all = append(all, strings.ReplaceAll(id, "-", ""))
	}
	if u.MindsCase {
		all = append(all, Map(all, strings.ToUpper)...)
	}
	return all
}

// As returns the form that the column has in a value.
func (u UUIDColumn) As() config.As {
	if u.Format == config.SwappedUUID {
		return config.AsSwappedUUID
	}
	return config.AsUUID
}

// Keys are a rule's key columns, in the order of its placeholders.
type Keys []Key

func (ks Keys) at(places []int) Keys { return Map(places, func(n int) Key { return ks[n] }) }

func (ks Keys) fold() bool { return slices.ContainsFunc(ks, func(k Key) bool { return k.Folds }) }

// Columns lists the quoted names.
func (ks Keys) Columns() string {
	return strings.Join(Map(ks, func(k Key) string { return k.Quoted }), ", ")
}

// distinct is a select list that yields each ID once, keeping case variants apart.
func (ks Keys) distinct() string {
	return "DISTINCT " + strings.Join(Map(ks, func(k Key) string {
		if k.Collated {
			return k.Bytes
		}
		return k.Quoted
	}), ", ")
}

// Admit reports whether a row can have id.
func (ks Keys) Admit(id backend.ID) bool {
	for i := range ks {
		if !ks[i].Admits(id[i]) {
			return false
		}
	}
	return true
}

// admitted returns the positions of the IDs that can have a row.
func (ks Keys) admitted(ids []backend.ID) []int {
	positions := make([]int, 0, len(ids))
	for i, id := range ids {
		if ks.Admit(id) {
			positions = append(positions, i)
		}
	}
	return positions
}

// Match returns a condition for the rows of some IDs.
func (ks Keys) Match(ids []backend.ID) Statement {
	if len(ks) != 1 {
		return or(Map(ids, ks.Equal)...) // unlike (a, b) IN (...), this is always a set of index lookups
	}
	args := make([]driver.Value, 0, len(ids))
	for _, id := range ids {
		args = append(args, ks[0].args(id[0])...)
	}
	return ks[0].in(args)
}

// Equal returns a condition for one ID, by the columns' collations.
func (ks Keys) Equal(id backend.ID) Statement {
	terms := make([]Statement, len(ks))
	for n, k := range ks {
		if k.hasOneSpelling() {
			terms[n] = SQL(k.Quoted+" = "+k.Param, k.arg(id[n]))
		} else {
			terms[n] = k.in(k.args(id[n]))
		}
	}
	return and(terms...)
}

// equalExactly leaves out the rows that spell the ID otherwise, unless the key folds.
func (ks Keys) equalExactly(id backend.ID) Statement {
	terms := []Statement{ks.Equal(id)}
	for n, k := range ks {
		if k.Exactly != nil {
			terms = append(terms, k.Exactly(id[n]))
		}
	}
	return and(terms...)
}

// A Matcher finds which of some IDs a returned row has, byte for byte.
type Matcher struct {
	keys      Keys
	positions map[string]int
	buf       []byte
}

// NewMatcher returns a Matcher that knows no ID yet.
func (ks Keys) NewMatcher() *Matcher { return &Matcher{keys: ks, positions: map[string]int{}} }

// Add gives id a position, unless it has one. It returns the position that id now has.
func (m *Matcher) Add(id backend.ID, position int) int {
	m.buf = m.buf[:0]
	for _, part := range id {
		m.buf = append(m.buf, part...)
		m.endPart()
	}
	if first, isKnown := m.positions[string(m.buf)]; isKnown {
		return first
	}
	m.positions[string(m.buf)] = position
	return position
}

// endPart records where a part ends, so that ("ab", "c") is not ("a", "bc").
func (m *Matcher) endPart() { m.buf = binary.BigEndian.AppendUint32(m.buf, uint32(len(m.buf))) }

// Find takes a row that ends with the key's columns, and returns the position of its ID.
func (m *Matcher) Find(row []driver.Value) (position int, ok bool) {
	m.buf = m.buf[:0]
	for n, part := range row[len(row)-len(m.keys):] {
		m.buf = m.keys[n].AppendPart(m.buf, part)
		m.endPart()
	}
	position, ok = m.positions[string(m.buf)]
	return position, ok
}
