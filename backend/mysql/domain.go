package mysql

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"levee/backend/catalog"
	"levee/backend/sqlsource"
	"levee/backend/sqlwrite"
	"levee/backend/value"
)

// typeOf classifies a type by the name that the driver gives it.
func typeOf(name string) value.Type {
	switch strings.TrimPrefix(name, "UNSIGNED ") {
	case "TINYINT", "SMALLINT", "MEDIUMINT", "INT", "BIGINT", "YEAR", "DECIMAL", "FLOAT", "DOUBLE":
		return value.Number
	case "CHAR", "VARCHAR", "TINYTEXT", "TEXT", "MEDIUMTEXT", "LONGTEXT", "ENUM", "SET", "DATE", "TIME":
		return value.Text
	case "BIT":
		return value.Bits
	case "JSON":
		return value.JSON
	case "DATETIME":
		return value.DateTime
	case "TIMESTAMP":
		return value.Timestamp
	default:
		return value.Binary
	}
}

// A domain is the set of values that a column can hold. It implements sqlwrite.Domain.
type domain struct {
	server    *serverSettings
	column    sqlsource.Column
	valueType value.Type

	columnType
	charset string
	// labels belong to an ENUM or a SET.
	labels []string
}

var quotedLabel = regexp.MustCompile(`(?s)'(?:[^'\\]|''|\\.)*'`)

func (srv *serverSettings) Domain(t value.Type, c sqlsource.Column) sqlwrite.Domain {
	d := &domain{server: srv, column: c, valueType: t, columnType: parseType(c.SQLType)}
	d.charset, _, _ = strings.Cut(c.Collation, "_")
	for _, label := range quotedLabel.FindAllString(d.arguments, -1) {
		unescape := strings.NewReplacer(`''`, `'`, `\\`, `\`, `\n`, "\n", `\r`, "\r", `\0`, "\x00")
		d.labels = append(d.labels, asDescribed(unescape.Replace(label[1:len(label)-1])))
	}
	return d
}

func (d *domain) Nullable() bool { return d.column.Nullable }

func (d *domain) Fit(cell value.Cell) (value.Cell, error) {
	var err error
	switch d.valueType {
	case value.Number:
		cell.Data, err = d.number(cell.Data)
	case value.Bits:
		cell.Kind = value.Bytes
		cell.Data, err = d.number(cell.Data)
	case value.Binary:
		err = d.checkLength(len(cell.Data), len(cell.Data))
	case value.DateTime:
		err = d.checkDateTime(cell)
	case value.Timestamp:
		cell.Data, err = d.timestamp(cell)
	default:
		err = d.checkText(cell.Data)
	}
	return cell, err
}

// asDescribed spells a label as SHOW COLUMNS does, which answers in utf8mb3.
func asDescribed(label string) string {
	return strings.Map(func(r rune) rune {
		if r > 0xffff {
			return '?'
		}
		return r
	}, label)
}

func (d *domain) IsLossless() bool {
	switch d.base {
	case "tinyint", "smallint", "mediumint", "int", "bigint", "decimal", "year", "bit", "set", "time":
		return true
	case "float", "double":
		return d.size == 0
	case "char", "varchar":
		return strings.HasPrefix(d.charset, "utf8")
	}
	return false
}

func (d *domain) Alters(text string) bool {
	return d.base == "char" && strings.HasSuffix(text, " ") || d.base == "binary" && len(text) != d.size ||
		d.base == "enum" && !slices.Contains(d.labels, asDescribed(text))
}

func (d *domain) errorFor(why string) error { return fmt.Errorf("%s for %s", why, d.column.SQLType) }

// number returns a numeral in the spelling that the server stores exactly.
func (d *domain) number(text string) (string, error) {
	if d.base == "float" || d.base == "double" {
		return d.float(text)
	}
	exact, _ := new(big.Rat).SetString(text)
	scaled := new(big.Rat).Mul(exact, new(big.Rat).SetInt(powerOfTen(d.scale)))
	if !scaled.IsInt() {
		return "", d.errorFor("has too many decimal places")
	}
	n := scaled.Num()
	if !d.holds(n) {
		return "", d.errorFor("is out of range")
	}
	switch d.base {
	case "bit":
		return string(n.FillBytes(make([]byte, (d.size+7)/8))), nil
	case "year":
		return fmt.Sprintf("%04d", n), nil // "0" would be the year 2000
	}
	return exact.FloatString(d.scale), nil
}

func powerOfTen(n int) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil) }

var integerBits = map[string]int{"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32}

// holds reports whether the column holds n units of its last decimal place.
func (d *domain) holds(n *big.Int) bool {
	if n.Sign() < 0 && (d.unsigned || d.base == "bit") {
		return false
	}
	switch d.base {
	case "decimal":
		return n.CmpAbs(powerOfTen(d.size)) < 0
	case "year":
		return n.Sign() == 0 || n.IsInt64() && n.Int64() >= 1901 && n.Int64() <= 2155
	case "bit":
		return n.BitLen() <= d.size
	}
	bits := cmp.Or(integerBits[d.base], 64)
	if n.Sign() < 0 {
		n = new(big.Int).Not(n)
	}
	return n.BitLen() < bits || d.unsigned && n.BitLen() == bits
}

func (d *domain) float(text string) (string, error) {
	bits, epsilon := 64, 0x1p-51
	if d.base == "float" {
		bits, epsilon = 32, 0x1p-22
	}
	n, err := strconv.ParseFloat(text, bits)
	mantissa, _, _ := strings.Cut(strings.ToLower(text), "e")
	vanishes := n == 0 && strings.ContainsAny(mantissa, "123456789")
	if err != nil || vanishes || n < 0 && d.unsigned || d.size > 0 && math.Abs(n) > math.Pow10(d.size-d.scale) {
		return "", d.errorFor("is out of range")
	}
	if scaled := n * math.Pow10(d.scale); d.size > 0 && math.Abs(scaled-math.Round(scaled)) > math.Abs(scaled)*epsilon {
		return "", d.errorFor("has too many decimal places")
	}
	return strconv.FormatFloat(n, 'g', -1, 64), nil
}

// maxBytes has the types whose limit is not declared, and is below what Levee writes.
var maxBytes = map[string]int{"tinytext": 1<<8 - 1, "tinyblob": 1<<8 - 1, "text": 1<<16 - 1, "blob": 1<<16 - 1, "mediumtext": 1<<24 - 1, "mediumblob": 1<<24 - 1}

// checkLength takes a string's length in characters, and the fewest bytes that it needs in the column.
func (d *domain) checkLength(characters, bytes int) error {
	isDeclared := families[d.base] == catalog.Text || families[d.base] == catalog.Bytes
	if (isDeclared && characters > d.size) || bytes > cmp.Or(maxBytes[d.base], math.MaxInt) {
		return d.errorFor("is too long")
	}
	return nil
}

func (d *domain) checkText(text string) error {
	unknown := func(label string) bool { return !slices.Contains(d.labels, asDescribed(label)) }
	switch d.base {
	case "enum", "set":
		labels := []string{text}
		if d.base == "set" {
			labels = strings.Split(text, ",")
		}
		// An ENUM can hold "" without having that label, so only the row can tell.
		if text != "" && slices.ContainsFunc(labels, unknown) {
			return d.errorFor("has an unknown label")
		}
		return nil
	case "date":
		if !d.IsDate(text) {
			return errors.New(`must be a date such as "2024-02-29"`)
		}
		return nil
	case "time":
		if !durationShape.MatchString(text) {
			return errors.New(`must be a time from "-838:59:59" to "838:59:59"`)
		}
		return d.checkFraction(text)
	}
	last := utf8.MaxRune
	switch d.charset {
	case "ascii":
		last = 0x7f
	case "utf8", "utf8mb3", "ucs2", "latin1":
		last = 0xffff
	}
	if strings.ContainsFunc(text, func(r rune) bool { return r > last }) {
		return fmt.Errorf("has a character that %s lacks", d.charset)
	}
	characters := utf8.RuneCountInString(text)
	if strings.HasPrefix(d.charset, "utf8") {
		return d.checkLength(characters, len(text))
	}
	return d.checkLength(characters, characters)
}

var (
	dateShape     = regexp.MustCompile(`^\d{4}-(0\d|1[0-2])-([0-2]\d|3[01])$`)
	durationShape = regexp.MustCompile(`^-?(\d\d|[1-7]\d\d|8[0-2]\d|83[0-8]):[0-5]\d:[0-5]\d(\.\d+)?$`)
)

// IsDate accepts zero and partly zero dates too, and 30 February if the server stores that.
func (d *domain) IsDate(text string) bool {
	return dateShape.MatchString(text) && (isCalendarDate(text) || d.server.hasMode("ALLOW_INVALID_DATES") || strings.Contains(text, "-00"))
}

func (d *domain) checkDateTime(cell value.Cell) error {
	if year := cell.At.Year(); year < 0 || year > 9999 {
		return d.errorFor("is out of range")
	}
	return d.checkFraction(cell.Data)
}

// timestamp returns an instant's seconds since 1970. The only other thing that
// a TIMESTAMP holds is the zero time.
func (d *domain) timestamp(cell value.Cell) (string, error) {
	switch at := cell.At; {
	case cell.Kind == value.Instant && at.Unix() >= 1 && at.Unix() <= int64(d.server.lastSecond):
		return fmt.Sprintf("%d.%06d", at.Unix(), at.Nanosecond()/1000), d.checkFraction(at.Format("05.999999999"))
	case cell.Kind != value.Instant && strings.Trim(cell.Data, "0-:. ") == "":
		return cell.Data, d.checkFraction(cell.Data)
	}
	return "", d.errorFor("is out of range")
}

// checkFraction takes a time that ends with its seconds.
func (d *domain) checkFraction(text string) error {
	if _, fraction, _ := strings.Cut(text, "."); len(strings.TrimRight(fraction, "0")) > d.size {
		return d.errorFor("has too many fractional digits")
	}
	return nil
}
