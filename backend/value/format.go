// Package value turns rows into cached values and back, for any database. Every
// type of column has one form, which docs/values.md describes, and a value that
// is read and written back unchanged stands for the same row.
//
// A database sorts its columns into Types. To read, it hands rows to a Layout.
// To write, it gives each column a Domain, which says what that column can hold.
package value

import (
	"bytes"
	"cmp"
	"database/sql/driver"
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

// The types of column. A row holds nil for NULL, and otherwise a []byte unless
// the type says more.
const (
	// Text is UTF-8. It includes dates without a time, and times without a date.
	Text Type = iota
	// A Number is an int64, a float32, a float64 or its decimal digits. It may also be a word, as NaN and Infinity are.
	Number
	// Bits are a big-endian number of up to eight bytes.
	Bits
	Binary
	JSON
	// A DateTime is a wall-clock time with no zone: "2024-02-29 10:00:00.120".
	DateTime
	// A Timestamp is a Number of seconds since 1970, or else text that is no point in time.
	Timestamp
)

// A Column is one column of a result.
type Column struct {
	Name string
	Type Type
	// HasFraction is set for a Number that need not be whole.
	HasFraction bool
	// IsRounded is set for a Number whose text has fewer digits than its value.
	IsRounded bool
	// IsBool is set for a Number that is 1 for true and 0 for false.
	IsBool bool
	// IsDate is set for Text that is a date without a time.
	IsDate bool
	// Form is set only in a Layout's Fields.
	Form config.Field
}

// A Format is the spelling of one rule's values.
type Format struct {
	settings config.Value
	// zone is the time zone of DateTimes. It is the server's, unless the settings name another.
	zone, server *time.Location
}

// NewFormat returns the format that settings describe, on a server in the given zone.
func NewFormat(settings config.Value, server *time.Location) Format {
	return Format{settings: settings, zone: cmp.Or(settings.Zone, server), server: server}
}

// FieldName returns the JSON name of a column.
func (f *Format) FieldName(column string) string {
	if name := f.settings.Fields[strings.ToLower(column)].Name; name != "" {
		return name
	}
	if f.settings.Names != config.NamesCamel && f.settings.Names != config.NamesPascal {
		return column
	}
	name := make([]byte, 0, len(column))
	for word := range strings.FieldsFuncSeq(column, func(r rune) bool { return r == '_' }) {
		if word == strings.ToUpper(word) {
			word = strings.ToLower(word)
		}
		initial, size := utf8.DecodeRuneInString(word)
		if len(name) == 0 && f.settings.Names == config.NamesCamel {
			initial = unicode.ToLower(initial)
		} else {
			initial = unicode.ToUpper(initial)
		}
		name = append(utf8.AppendRune(name, initial), word[size:]...)
	}
	return string(name)
}

// appendObject appends a row as a JSON object. The columns carry field names.
func (f *Format) appendObject(dst []byte, fields []Column, row []driver.Value) []byte {
	dst = append(dst, '{')
	for _, c := range f.settings.Constants {
		dst = append(append(AppendString(dst, []byte(c.Name)), ':'), c.JSON...)
		dst = append(dst, ',')
	}
	for i, field := range fields {
		if row[i] == nil && f.OmitsNull(field) {
			continue
		}
		dst = append(AppendString(dst, []byte(field.Name)), ':')
		dst = append(f.appendField(dst, field, row[i]), ',')
	}
	return append(bytes.TrimSuffix(dst, []byte(",")), '}')
}

// AppendNumber appends a Number with all its digits and no leading zeros.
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

// isWord reports whether a Number or a Timestamp is text that is no number.
func isWord(v driver.Value) bool {
	text, _ := v.([]byte)
	return len(text) > 0 && (text[len(text)-1] > '9' || bytes.IndexByte(text, ':') >= 0)
}

func appendFloat(dst []byte, n float64, bits int) []byte {
	if size := math.Abs(n); size != 0 && (size < 1e-6 || size >= 1e21) {
		return strconv.AppendFloat(dst, n, 'e', -1, bits)
	}
	return strconv.AppendFloat(dst, n, 'f', -1, bits)
}

// AppendString escapes only what JSON demands. encoding/json cannot: it always
// escapes U+2028 and U+2029.
func AppendString(dst, text []byte) []byte {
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
