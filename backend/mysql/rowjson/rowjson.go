// Package rowjson turns MySQL rows into cached strings and back. Every column
// type has one form, which docs/values.md describes.
package rowjson

import (
	"bytes"
	"database/sql/driver"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"levee/config"
)

// A Type is a family of column types that share a form.
type Type int

// The types of column.
const (
	Text Type = iota
	Number
	Bits
	Binary
	JSON
	DateTime
	Timestamp
)

// TypeOf classifies a type by the name that the driver gives it.
func TypeOf(name string) Type {
	switch strings.TrimPrefix(name, "UNSIGNED ") {
	case "TINYINT", "SMALLINT", "MEDIUMINT", "INT", "BIGINT", "YEAR", "DECIMAL", "FLOAT", "DOUBLE":
		return Number
	case "CHAR", "VARCHAR", "TINYTEXT", "TEXT", "MEDIUMTEXT", "LONGTEXT", "ENUM", "SET", "DATE", "TIME":
		return Text
	case "BIT":
		return Bits
	case "JSON":
		return JSON
	case "DATETIME":
		return DateTime
	case "TIMESTAMP":
		return Timestamp
	default:
		return Binary
	}
}

// A Column is one column of a result.
type Column struct {
	Name string
	Type Type
}

// A Format writes rows. Their values are those of the driver's binary protocol,
// except that a Timestamp other than zero is the result of UNIX_TIMESTAMP.
type Format struct {
	value config.Value
	zone  *time.Location
}

// New returns the format that value describes, on a server in the given zone.
func New(value config.Value, server *time.Location) Format {
	if value.Zone != nil {
		return Format{value, value.Zone}
	}
	return Format{value, server}
}

// FieldName returns the JSON name of a column.
func (f *Format) FieldName(column string) string {
	if f.value.Names != config.NamesCamel {
		return column
	}
	name := make([]byte, 0, len(column))
	for word := range strings.FieldsFuncSeq(column, func(r rune) bool { return r == '_' }) {
		if word == strings.ToUpper(word) {
			word = strings.ToLower(word)
		}
		initial, size := utf8.DecodeRuneInString(word)
		if len(name) == 0 {
			initial = unicode.ToLower(initial)
		} else {
			initial = unicode.ToUpper(initial)
		}
		name = append(utf8.AppendRune(name, initial), word[size:]...)
	}
	return string(name)
}

// AppendObject appends a row as a JSON object. The columns carry field names.
func (f *Format) AppendObject(dst []byte, fields []Column, row []driver.Value) []byte {
	dst = append(dst, '{')
	start := len(dst)
	for i, field := range fields {
		if row[i] == nil && f.value.Nulls == config.NullsOmit {
			continue
		}
		if len(dst) > start {
			dst = append(dst, ',')
		}
		dst = append(appendString(dst, []byte(field.Name)), ':')
		dst = f.appendJSON(dst, field.Type, row[i])
	}
	return append(dst, '}')
}

func (f *Format) appendJSON(dst []byte, t Type, v driver.Value) []byte {
	if v == nil {
		return append(dst, "null"...)
	}
	raw, _ := v.([]byte)
	switch t {
	case Number, Bits:
		return f.AppendPlain(dst, t, v)
	case Binary:
		return append(base64.StdEncoding.AppendEncode(append(dst, '"'), raw), '"')
	case DateTime, Timestamp:
		var buf [40]byte
		text, isNumber := f.appendTime(buf[:0], t, v)
		if isNumber {
			return append(dst, text...)
		}
		return appendString(dst, text)
	case JSON:
		// MariaDB keeps JSON as text, which can evade its check.
		if out := bytes.NewBuffer(dst); utf8.Valid(raw) && json.Compact(out, raw) == nil {
			return out.Bytes()
		}
	}
	return appendString(dst, raw)
}

// AppendPlain appends a value that is not NULL, without quoting or escaping.
func (f *Format) AppendPlain(dst []byte, t Type, v driver.Value) []byte {
	raw, _ := v.([]byte)
	switch t {
	case Number:
		return AppendNumber(dst, v)
	case Bits:
		var n uint64
		for _, b := range raw {
			n = n<<8 | uint64(b)
		}
		return strconv.AppendUint(dst, n, 10)
	case DateTime, Timestamp:
		dst, _ = f.appendTime(dst, t, v)
		return dst
	default:
		return append(dst, raw...)
	}
}

// AppendNumber appends a Number with all its digits and no ZEROFILL padding.
func AppendNumber(dst []byte, v driver.Value) []byte {
	switch n := v.(type) {
	case int64:
		return strconv.AppendInt(dst, n, 10)
	case float32:
		return appendFloat(dst, float64(n), 32)
	case float64:
		return appendFloat(dst, n, 64)
	}
	digits, _ := v.([]byte)
	for len(digits) > 1 && digits[0] == '0' && digits[1] != '.' {
		digits = digits[1:]
	}
	return append(dst, digits...)
}

func appendFloat(dst []byte, n float64, bits int) []byte {
	if size := math.Abs(n); size != 0 && (size < 1e-6 || size >= 1e21) {
		return strconv.AppendFloat(dst, n, 'e', -1, bits)
	}
	return strconv.AppendFloat(dst, n, 'f', -1, bits)
}

// appendString escapes only what JSON demands. encoding/json cannot: it always
// escapes U+2028 and U+2029.
func appendString(dst, text []byte) []byte {
	if !utf8.Valid(text) {
		text = bytes.ToValidUTF8(text, []byte("\uFFFD"))
	}
	dst = append(dst, '"')
	for _, c := range text {
		switch {
		case c == '"', c == '\\':
			dst = append(dst, '\\', c)
		case c >= ' ':
			dst = append(dst, c)
		case c == '\n':
			dst = append(dst, `\n`...)
		case c == '\r':
			dst = append(dst, `\r`...)
		case c == '\t':
			dst = append(dst, `\t`...)
		default:
			dst = fmt.Appendf(dst, `\u%04x`, c)
		}
	}
	return append(dst, '"')
}
