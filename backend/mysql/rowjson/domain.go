package rowjson

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A Domain is the set of values that a column can hold.
type Domain struct {
	Type     Type
	Nullable bool
	// LastSecond ends the range of a Timestamp.
	LastSecond int64
	// InvalidDates is set if the server stores dates such as 30 February.
	InvalidDates bool

	declared, base, charset string
	unsigned                bool
	// size and scale are the numbers in the type's parentheses, or zero.
	size, scale int
	labels      []string
}

var quotedLabel = regexp.MustCompile(`(?s)'(?:[^'\\]|''|\\.)*'`)

// NewDomain reads a column's type and collation as SHOW FULL COLUMNS has them.
func NewDomain(t Type, sqlType, collation string) Domain {
	d := Domain{Type: t, declared: sqlType}
	d.charset, _, _ = strings.Cut(collation, "_")
	base, sizes, _ := strings.Cut(sqlType, "(")
	d.base, _, _ = strings.Cut(base, " ")
	if d.base == "enum" || d.base == "set" {
		unescape := strings.NewReplacer(`''`, `'`, `\\`, `\`, `\n`, "\n", `\r`, "\r", `\0`, "\x00")
		for _, label := range quotedLabel.FindAllString(sizes, -1) {
			d.labels = append(d.labels, asDescribed(unescape.Replace(label[1:len(label)-1])))
		}
		return d
	}
	sizes, _, _ = strings.Cut(sizes, ")")
	size, scale, _ := strings.Cut(sizes, ",")
	d.size, _ = strconv.Atoi(size)
	d.scale, _ = strconv.Atoi(scale)
	d.unsigned = strings.Contains(sqlType, "unsigned")
	return d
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

// Lossless reports whether storing what a value shows always gives the same value.
func (d *Domain) Lossless() bool {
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

// Alters reports whether the column would pad or trim text that fits it.
func (d *Domain) Alters(text string) bool {
	return d.base == "char" && strings.HasSuffix(text, " ") || d.base == "binary" && len(text) != d.size ||
		d.base == "enum" && !slices.Contains(d.labels, asDescribed(text))
}

func (d *Domain) misfit(why string) error { return fmt.Errorf("%s for %s", why, d.declared) }

// The exponent is short, so that no number takes long to expand.
var numeral = regexp.MustCompile(`^-?(0|[1-9]\d{0,399})(\.\d{1,400})?([eE][-+]?\d{1,3})?$`)

// number returns a Number or Bits in the spelling that the server stores exactly.
func (d *Domain) number(text string) (string, error) {
	if !numeral.MatchString(text) {
		return "", errors.New("must be a number")
	}
	if d.base == "float" || d.base == "double" {
		return d.float(text)
	}
	exact, _ := new(big.Rat).SetString(text)
	scaled := new(big.Rat).Mul(exact, new(big.Rat).SetInt(powerOfTen(d.scale)))
	if !scaled.IsInt() {
		return "", d.misfit("has too many decimal places")
	}
	n := scaled.Num()
	if !d.spans(n) {
		return "", d.misfit("is out of range")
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

// spans reports whether the column holds n units of its last decimal place.
func (d *Domain) spans(n *big.Int) bool {
	if n.Sign() < 0 && (d.unsigned || d.base == "bit") {
		return false
	}
	bits := 64
	switch d.base {
	case "decimal":
		return n.CmpAbs(powerOfTen(d.size)) < 0
	case "year":
		return n.Sign() == 0 || n.IsInt64() && n.Int64() >= 1901 && n.Int64() <= 2155
	case "bit":
		return n.BitLen() <= d.size
	case "tinyint":
		bits = 8
	case "smallint":
		bits = 16
	case "mediumint":
		bits = 24
	case "int":
		bits = 32
	}
	if n.Sign() < 0 {
		n = new(big.Int).Not(n)
	}
	return n.BitLen() < bits || d.unsigned && n.BitLen() == bits
}

func (d *Domain) float(text string) (string, error) {
	bits, epsilon := 64, 0x1p-51
	if d.base == "float" {
		bits, epsilon = 32, 0x1p-22
	}
	n, err := strconv.ParseFloat(text, bits)
	mantissa, _, _ := strings.Cut(strings.ToLower(text), "e")
	vanishes := n == 0 && strings.ContainsAny(mantissa, "123456789")
	if err != nil || vanishes || n < 0 && d.unsigned || d.size > 0 && math.Abs(n) > math.Pow10(d.size-d.scale) {
		return "", d.misfit("is out of range")
	}
	if scaled := n * math.Pow10(d.scale); d.size > 0 && math.Abs(scaled-math.Round(scaled)) > math.Abs(scaled)*epsilon {
		return "", d.misfit("has too many decimal places")
	}
	return strconv.FormatFloat(n, 'g', -1, 64), nil
}

// checkLength takes the least room that a string needs in the column.
func (d *Domain) checkLength(characters, bytes int) error {
	length, limit := bytes, math.MaxInt
	switch d.base {
	case "char", "varchar", "binary", "varbinary":
		length, limit = characters, d.size
	case "tinytext", "tinyblob":
		limit = 1<<8 - 1
	case "text", "blob":
		limit = 1<<16 - 1
	case "mediumtext", "mediumblob":
		limit = 1<<24 - 1
	}
	if length > limit {
		return d.misfit("is too long")
	}
	return nil
}

func (d *Domain) checkText(text string) error {
	if !utf8.ValidString(text) {
		return errors.New("is not UTF-8")
	}
	unknown := func(label string) bool { return !slices.Contains(d.labels, asDescribed(label)) }
	switch d.base {
	case "enum", "set":
		labels := []string{text}
		if d.base == "set" {
			labels = strings.Split(text, ",")
		}
		// An ENUM can hold "" without having that label, so only the row can tell.
		if text != "" && slices.ContainsFunc(labels, unknown) {
			return d.misfit("has an unknown label")
		}
		return nil
	case "date":
		if !d.isDate(text) {
			return errors.New(`must be a date such as "2024-02-29"`)
		}
		return nil
	case "time":
		return d.checkDuration(text)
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
