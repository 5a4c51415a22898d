package mysql

import (
	"database/sql/driver"
	"encoding/binary"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"levee/backend"
	"levee/backend/value"
	"levee/config"
)

// A key is a key column, and how its values travel to and from the server.
type key struct {
	backend.KeyColumn
	// baseType is the column's type without its length or attributes.
	baseType string
	nullable bool
	// param is the SQL that stands for one bound value.
	param string
	uuid  uuidColumn
	// folds is set for a key that matches by collation.
	folds bool
}

// maxIndexedBytes is the longest value that InnoDB indexes whole.
const maxIndexedBytes = 3072

// newKey reports false for a type that cannot be part of a key. The limits are
// those of the widest type of the column's family, so that widening the column
// under a running Levee hides no row.
func newKey(c column) (key, bool) {
	base, _, _ := strings.Cut(c.sqlType, "(")
	base, _, _ = strings.Cut(base, " ")
	length := lengthOf(c)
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

// lengthOf returns the number in a type such as char(32), or 0.
func lengthOf(c column) int {
	_, size, _ := strings.Cut(c.sqlType, "(")
	size, _, _ = strings.Cut(size, ")")
	length, _ := strconv.Atoi(size)
	return length
}

// foldsASCII matches the collations under which the case of ASCII letters never matters. It
// does in Turkish, and in languages where a pair such as ch is one letter.
var foldsASCII = regexp.MustCompile(`_(general|unicode(_520)?|(0900|uca1400)(_nopad)?_a[is]|swedish|chinese|japanese|korean)(_nopad)?_ci$`)

// spellAs applies the settings under ids. Its error says what is wrong with them.
func (k *key) spellAs(check config.IDCheck, c column) (err error) {
	switch {
	case k.Kind != backend.Integer && check.Min+check.Max != "":
		return fmt.Errorf("min and max need an integer column, and %s is %s; use pattern", c.name, c.sqlType)
	case check.Collated && (!k.collated() || !strings.HasSuffix(c.collation, "_ci")):
		return fmt.Errorf("match: collation needs text that ignores case, and %s does not; remove it", c.name)
	case check.Collated && !foldsASCII.MatchString(c.collation):
		return fmt.Errorf("match: collation does not know the rules of %s; remove it, or give the column a collation such as utf8mb4_unicode_ci", c.collation)
	case check.Format != "":
		k.uuid, err = newUUIDColumn(check.Format, k, c)
	}
	if k.uuid.isPacked {
		k.Kind, k.MaxBytes = backend.Text, len(uuidShape)
	}
	k.IsUUID, k.folds = check.Format != "", check.Collated && check.Format == ""
	k.IgnoresCase = k.collated() && strings.HasSuffix(c.collation, "_ci") && !check.Collated && !k.IsUUID
	return err
}

// admits reports whether the server can read value as the column's type. Any
// other value could fail a statement, or make it scan.
func (k *key) admits(value string) bool {
	switch k.baseType {
	case "uuid":
		return backend.IsUUID([]byte(value))
	case "date":
		_, err := time.Parse(time.DateOnly, value)
		return err == nil
	default:
		return k.Canonical([]byte(value)) && k.Holds(value)
	}
}

// arg gives value the column's type, so that the server compares like with like.
func (k *key) arg(value string) driver.Value {
	if k.uuid.isPacked {
		return k.uuid.spellings(value)[0]
	}
	if k.Kind != backend.Integer {
		return value
	}
	if n, err := strconv.ParseUint(value, 10, 64); err == nil && (k.Range.Min == "0" || n > math.MaxInt64) {
		return n
	}
	n, _ := strconv.ParseInt(value, 10, 64)
	return n
}

// args is arg for each spelling that the column may have of value.
func (k *key) args(value string) (args []driver.Value) {
	if !k.uuid.isText() {
		return []driver.Value{k.arg(value)}
	}
	for _, spelling := range k.uuid.spellings(value) {
		args = append(args, spelling)
	}
	return args
}

// hasOneSpelling reports whether arg is all that args gives.
func (k *key) hasOneSpelling() bool { return len(k.args("")) == 1 }

// in returns a condition that the column has one of args.
func (k *key) in(args []driver.Value) condition {
	return condition{quote(k.Name) + " IN (" + k.param + strings.Repeat(", "+k.param, len(args)-1) + ")", args}
}

// collated reports whether the server may take two different values as equal.
func (k *key) collated() bool { return k.baseType == "char" || k.baseType == "varchar" }

// bytes is SQL for the value as a client spells it, free of any collation.
func (k *key) bytes() string {
	switch {
	case k.uuid.isPacked:
		return k.uuid.packedSQL(quote(k.Name))
	case k.Kind == backend.Integer:
		return "(" + quote(k.Name) + " + 0)" // drops ZEROFILL
	case k.Kind == backend.Binary:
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

// appendPart appends a value of the column as a key that is cached spells it.
func (k *key) appendPart(dst []byte, v driver.Value) []byte {
	text, _ := v.([]byte)
	switch {
	case k.uuid.format != "":
		return k.uuid.appendID(dst, text)
	case k.folds:
		return append(dst, config.FoldCase(string(text))...)
	}
	return appendPart(dst, v)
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

// match is matchOnce for a prepared statement. It repeats the last ID up to one of a few
// lengths, so that few statements need preparing.
func (ks keys) match(ids []backend.ID, positions []int) (string, []driver.Value) {
	n := 1
	for n < len(positions) {
		n = max(8, 4*n)
	}
	return ks.matchOnce(ids, slices.Concat(positions, slices.Repeat(positions[len(positions)-1:], n-len(positions))))
}

// matchOnce returns a condition for the IDs at the given positions.
func (ks keys) matchOnce(ids []backend.ID, positions []int) (string, []driver.Value) {
	args := make([]driver.Value, 0, len(positions)*len(ks))
	if len(ks) == 1 {
		for _, i := range positions {
			args = append(args, ks[0].args(ids[i][0])...)
		}
		return ks[0].in(args).sql, args
	}
	// Unlike (a, b) IN (...), this is a set of index lookups on both servers.
	terms := make([]string, len(positions))
	for n, i := range positions {
		term := ks.equal(ids[i])
		terms[n], args = term.sql, append(args, term.args...)
	}
	return "(" + strings.Join(terms, " OR ") + ")", args
}

// equal returns a condition for one ID, by the columns' collations.
func (ks keys) equal(id backend.ID) condition {
	all := condition{sql: "TRUE"}
	for n, k := range ks {
		if args := k.args(id[n]); len(args) > 1 {
			all = all.and(k.in(args))
		} else {
			all = all.and(condition{quote(k.Name) + " = " + k.param, args})
		}
	}
	return all
}

// equalExactly leaves out the rows that spell the ID otherwise, unless the key takes those.
func (ks keys) equalExactly(id backend.ID) condition {
	all := ks.equal(id)
	for n, k := range ks {
		switch {
		case k.collated() && !k.folds && !k.IsUUID:
			all = all.and(condition{k.bytes() + " = CAST(? AS BINARY)", []driver.Value{id[n]}})
		case k.folds && k.param != "?":
			// A character that the column's set lacks has become a question mark.
			all = all.and(condition{"CAST(CONVERT(" + k.param + " USING utf8mb4) AS BINARY) = CAST(? AS BINARY)", []driver.Value{id[n], id[n]}})
		}
	}
	return all
}

func (ks keys) fold() bool { return slices.ContainsFunc(ks, func(k key) bool { return k.folds }) }

// A matcher finds the requested ID that a returned row has, byte for byte.
type matcher struct {
	keys      keys
	positions map[string]int
	buf       []byte
}

func (ks keys) newMatcher(ids []backend.ID, positions []int) *matcher {
	m := &matcher{keys: ks, positions: make(map[string]int, len(positions))}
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
	for n, part := range parts {
		m.buf = m.keys[n].appendPart(m.buf, part)
		m.endPart()
	}
	position, ok = m.positions[string(m.buf)]
	return position, ok
}
