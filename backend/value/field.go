package value

import (
	"bytes"
	"database/sql/driver"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"levee/config"
)

// This file has the forms that a column can have in a value, by its type and by value.fields.

// newField returns a column as a row's object has it.
func (f *Format) newField(c Column) (Column, error) {
	field := c
	field.Name, field.Form = f.FieldName(c.Name), f.settings.Fields[strings.ToLower(c.Name)]
	switch {
	case field.Form.Time != "" && c.Type != DateTime && c.Type != Timestamp && !c.IsDate:
		return field, fmt.Errorf("%w: time needs a DATE, DATETIME or TIMESTAMP, and %s is none", ErrField, c.Name)
	case field.Form.WallClock && c.Type != Timestamp:
		return field, fmt.Errorf("%w: wall_clock needs a TIMESTAMP, and %s is none", ErrField, c.Name)
	case field.Form.As.IsUUID() && c.Type != Binary && c.Type != Text:
		field.Form.As = ""
	case field.Form.As == config.AsBool && c.Type != Number && c.Type != Bits:
		return field, fmt.Errorf("%w: as: bool needs a number, and %s is none", ErrField, c.Name)
	case field.Form.As == config.AsTrimmed && !c.HasFraction:
		return field, fmt.Errorf("%w: as: trimmed needs a DECIMAL, and %s is none", ErrField, c.Name)
	case field.Form.As == config.AsJSON && c.Type != Text && c.Type != JSON:
		return field, fmt.Errorf("%w: as: json needs text, and %s is none", ErrField, c.Name)
	case field.Form.As == config.AsJSON:
		field.Type = JSON
	}
	return field, nil
}

// OmitsNull reports whether a field is left out for a NULL.
func (f *Format) OmitsNull(field Column) bool {
	return f.settings.Nulls == config.NullsOmit && field.Form.As != config.AsGoNull
}

// HasUsualForm reports whether no setting under fields changes what a field says.
func (c Column) HasUsualForm() bool { return c.Form.As == "" && c.Form.Time == "" && !c.Form.WallClock }

// showsBool reports whether the field is true or false.
func (c Column) showsBool() bool { return c.IsBool || c.Form.As == config.AsBool }

// isQuotedText reports whether as turns a field into a JSON string of its plain text.
func (c Column) isQuotedText() bool {
	return c.Form.As.IsUUID() || (c.Form.As == config.AsString && c.Type != Binary)
}

// appendField appends a field as JSON.
func (f *Format) appendField(dst []byte, field Column, v driver.Value) []byte {
	raw, _ := v.([]byte)
	switch {
	case field.Form.TypeHint != "" && v != nil:
		dst = appendTypeHint(dst, field.Form.TypeHint)
		field.Form.TypeHint = ""
		return append(f.appendField(dst, field, v), ']')
	case field.Form.As == config.AsGoNull:
		inner, zero := goNullOf(field)
		dst = append(append(append(dst, `{"`...), inner.Name...), `":`...)
		if v == nil {
			return append(append(dst, zero...), `,"Valid":false}`...)
		}
		return append(f.appendField(dst, inner, v), `,"Valid":true}`...)
	case v == nil:
		return append(dst, "null"...)
	case field.isQuotedText():
		return AppendString(dst, f.appendText(nil, field, v))
	case field.isTime():
		var buf [40]byte
		text, isJSON := f.appendTime(buf[:0], field, v)
		if isJSON {
			return append(dst, text...)
		}
		return AppendString(dst, text)
	case field.Type == Number && !isWord(v), field.Type == Bits:
		return f.appendText(dst, field, v)
	case field.Type == Binary:
		return append(base64.StdEncoding.AppendEncode(append(dst, '"'), raw), '"')
	case field.Type == JSON:
		// A database that keeps JSON as text may hold some that is not JSON.
		if out := bytes.NewBuffer(dst); utf8.Valid(raw) && json.Compact(out, raw) == nil {
			return out.Bytes()
		}
	}
	return AppendString(dst, raw)
}

// appendText appends a field without quoting or escaping.
func (f *Format) appendText(dst []byte, field Column, v driver.Value) []byte {
	raw, _ := v.([]byte)
	switch as := field.Form.As; {
	case field.isTime():
		dst, _ = f.appendTime(dst, field, v)
		return dst
	case field.showsBool():
		return strconv.AppendBool(dst, f.number(field, v) != 0)
	case as.IsUUID() && field.Type != Binary && len(raw) == uuidSize: // text of that length is no packed UUID
	case as == config.AsUUID:
		return AppendUUID(dst, raw)
	case as == config.AsSwappedUUID:
		return AppendUUID(dst, UnswapUUID(raw))
	case as == config.AsTrimmed:
		number := AppendNumber(nil, v)
		if bytes.Contains(number, []byte(".")) && !bytes.Contains(number, []byte("e")) {
			number = bytes.TrimSuffix(bytes.TrimRight(number, "0"), []byte("."))
		}
		return append(dst, number...)
	case field.Type == Number:
		return AppendNumber(dst, v)
	case field.Type == Bits:
		var n uint64
		for _, b := range raw {
			n = n<<8 | uint64(b)
		}
		return strconv.AppendUint(dst, n, 10)
	}
	return append(dst, raw...)
}

// number returns a field as a float, or NaN if it is no number, as NULL and a zero date are not.
// A time is a number of milliseconds, unless its format is epoch_s.
func (f *Format) number(field Column, v driver.Value) float64 {
	field.Form.As, field.IsBool = "", false
	if field.isTime() && f.timeFormatOf(field) != config.TimeEpochS {
		field.Form.Time = config.TimeEpochMS
	}
	n, err := strconv.ParseFloat(string(f.appendText(nil, field, v)), 64)
	if err != nil || v == nil {
		return math.NaN()
	}
	return n
}

// goNullOf returns the field that holds the value in the matching Null type of Go's database/sql, and its zero value.
func goNullOf(field Column) (inner Column, zero string) {
	inner = field
	inner.Form.As = ""
	switch {
	case field.isTime():
		inner.Name, zero = "Time", `"0001-01-01T00:00:00Z"`
	case field.IsBool:
		inner.Name, zero = "Bool", "false"
	case field.HasFraction:
		inner.Name, zero = "Float64", "0"
	case field.Type == Number, field.Type == Bits:
		inner.Name, zero = "Int64", "0"
	default:
		inner.Name, inner.Form.As, zero = "String", config.AsString, `""`
	}
	return inner, zero
}
