package mysql

import (
	"database/sql/driver"
	"encoding/binary"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"levee/backend"
	"levee/backend/value"
)

// A key is a key column, and how its values travel to and from the server.
type key struct {
	backend.KeyColumn
	// baseType is the column's type without its length or attributes.
	baseType string
	nullable bool
	// param is the SQL that stands for one bound value.
	param string
}

// maxIndexedBytes is the longest value that InnoDB indexes whole.
const maxIndexedBytes = 3072

// newKey reports false for a type that cannot be part of a key. The limits are
// those of the widest type of the column's family, so that widening the column
// under a running Levee hides no row.
func newKey(c column) (key, bool) {
	base, size, _ := strings.Cut(c.sqlType, "(")
	base, _, _ = strings.Cut(base, " ")
	size, _, _ = strings.Cut(size, ")")
	length, _ := strconv.Atoi(size)
	k := key{KeyColumn: backend.KeyColumn{Name: c.name, Kind: backend.Text}, baseType: base, nullable: c.nullable, param: "?"}

	if slices.Contains([]string{"tinyint", "smallint", "mediumint", "int", "bigint"}, base) {
		k.Kind = backend.Integer
		if strings.Contains(c.sqlType, "unsigned") {
			k.Range = backend.Range{Min: "0", Max: strconv.FormatUint(math.MaxUint64, 10)}
		} else {
			k.Range = backend.Range{Min: strconv.FormatInt(math.MinInt64, 10), Max: strconv.FormatInt(math.MaxInt64, 10)}
		}
		return k, true
	}
	switch base {
	case "char", "varchar":
		k.MaxBytes = max(length*utf8.UTFMax, maxIndexedBytes)
	case "enum":
		k.MaxBytes = 255 * utf8.UTFMax
	case "uuid":
		k.MaxBytes = len(uuidShape)
		return k, true
	case "date":
		k.MaxBytes = len(time.DateOnly)
		return k, true
	case "binary", "varbinary":
		k.Kind, k.MaxBytes, k.param = backend.Binary, max(length, maxIndexedBytes), "CAST(? AS BINARY)"
		return k, true
	default:
		return key{}, false
	}
	// A character that the column's set lacks fails a plain comparison, and with
	// it the batch. CONVERT makes it a "?", and that row's key does not match.
	// Without the inner CONVERT, MySQL converts the parameter itself, and fails.
	if charset, _, _ := strings.Cut(c.collation, "_"); charset != "utf8mb4" {
		k.param = "CONVERT(CONVERT(? USING utf8mb4) USING " + quote(charset) + ") COLLATE " + quote(c.collation)
	}
	return k, true
}

const uuidShape = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"

// admits reports whether the server can read value as the column's type. Any
// other value could fail a statement, or make it scan.
func (k *key) admits(value string) bool {
	switch k.baseType {
	case "uuid":
		return uuidShape == strings.Map(func(r rune) rune {
			switch {
			case strings.ContainsRune("0123456789abcdef", r):
				return 'x'
			case r == '-':
				return r
			}
			return '?'
		}, value)
	case "date":
		_, err := time.Parse(time.DateOnly, value)
		return err == nil
	default:
		return k.Canonical([]byte(value)) && k.Holds(value)
	}
}

// arg gives value the column's type, so that the server compares like with like.
func (k *key) arg(value string) driver.Value {
	if k.Kind != backend.Integer {
		return value
	}
	if n, err := strconv.ParseUint(value, 10, 64); err == nil && (k.Range.Min == "0" || n > math.MaxInt64) {
		return n
	}
	n, _ := strconv.ParseInt(value, 10, 64)
	return n
}

// collated reports whether the server may take two different values as equal.
func (k *key) collated() bool { return k.baseType == "char" || k.baseType == "varchar" }

// bytes is SQL for the value as a client spells it, free of any collation.
func (k *key) bytes() string {
	switch k.Kind {
	case backend.Integer:
		return "(" + quote(k.Name) + " + 0)" // drops ZEROFILL
	case backend.Binary:
		return quote(k.Name)
	default:
		return "CAST(CONVERT(" + quote(k.Name) + " USING utf8mb4) AS BINARY)"
	}
}

// appendPart appends a key column's value in its canonical form.
func appendPart(dst []byte, v driver.Value) []byte {
	if text, ok := v.([]byte); ok {
		return append(dst, text...)
	}
	return value.AppendNumber(dst, v)
}

// keys are a rule's key columns, in the order of its placeholders.
type keys []key

// list joins one piece of SQL for each key.
func (ks keys) list(separator string, sql func(*key) string) string {
	pieces := make([]string, len(ks))
	for i := range ks {
		pieces[i] = sql(&ks[i])
	}
	return strings.Join(pieces, separator)
}

func (ks keys) columns() string {
	return ks.list(", ", func(k *key) string { return quote(k.Name) })
}

// distinct is a select list that yields each ID once, keeping case variants apart.
func (ks keys) distinct() string {
	return "DISTINCT " + ks.list(", ", func(k *key) string {
		if k.collated() {
			return k.bytes()
		}
		return quote(k.Name)
	})
}

func (ks keys) admit(id backend.ID) bool {
	for i := range ks {
		if !ks[i].admits(id[i]) {
			return false
		}
	}
	return true
}

// match returns a condition for the IDs at the given positions. It repeats the
// last ID up to one of a few lengths, so that few statements need preparing.
func (ks keys) match(ids []backend.ID, positions []int) (string, []driver.Value) {
	n := 1
	for n < len(positions) {
		n = max(8, 4*n)
	}
	args := make([]driver.Value, 0, n*len(ks))
	for i := range n {
		for j, part := range ids[positions[min(i, len(positions)-1)]] {
			args = append(args, ks[j].arg(part))
		}
	}
	if len(ks) == 1 {
		return quote(ks[0].Name) + " IN (" + ks[0].param + strings.Repeat(", "+ks[0].param, n-1) + ")", args
	}
	// Unlike (a, b) IN (...), this is a set of index lookups on both servers.
	one := ks.list(" AND ", func(k *key) string { return quote(k.Name) + " = " + k.param })
	return one + strings.Repeat(" OR "+one, n-1), args
}

// A matcher finds the requested ID that a returned row has, byte for byte.
type matcher struct {
	positions map[string]int
	buf       []byte
}

func newMatcher(ids []backend.ID, positions []int) *matcher {
	m := &matcher{positions: make(map[string]int, len(positions))}
	for _, position := range positions {
		m.positions[string(m.encode(ids[position]))] = position
	}
	return m
}

func (m *matcher) encode(id backend.ID) []byte {
	m.buf = m.buf[:0]
	for _, part := range id {
		m.buf = append(m.buf, part...)
		m.endPart()
	}
	return m.buf
}

// endPart records where a part ends, so that ("ab", "c") is not ("a", "bc").
func (m *matcher) endPart() { m.buf = binary.BigEndian.AppendUint32(m.buf, uint32(len(m.buf))) }

func (m *matcher) find(parts []driver.Value) (position int, ok bool) {
	m.buf = m.buf[:0]
	for _, part := range parts {
		m.buf = appendPart(m.buf, part)
		m.endPart()
	}
	position, ok = m.positions[string(m.buf)]
	return position, ok
}
