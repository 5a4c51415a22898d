package value

import (
	"bytes"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"levee/config"
)

// This file has the forms that value.fields can give a column, in both directions.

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

func (f *Format) appendField(dst []byte, field Column, v driver.Value) []byte {
	switch {
	case field.Form.TypeHint != "" && v != nil:
		dst = appendTypeHint(dst, field.Form.TypeHint)
		field.Form.TypeHint = ""
		return append(f.appendField(dst, field, v), ']')
	case field.hasOwnTime():
		format, converted, v := f.ownTime(field, v)
		return format.appendField(dst, converted, v)
	case field.Form.As == config.AsGoNull:
		name, zero := goNullOf(field)
		dst = append(append(append(dst, `{"`...), name...), `":`...)
		if v == nil {
			return append(append(dst, zero...), `,"Valid":false}`...)
		}
		field.Form.As = ""
		if name == "String" {
			field.Form.As = config.AsString
		}
		return append(f.appendField(dst, field, v), `,"Valid":true}`...)
	case v == nil:
	case field.Form.As == config.AsBool, field.Form.As == config.AsTrimmed:
		return f.appendText(dst, field, v)
	case field.Form.As.IsUUID(), field.Form.As == config.AsString && field.Type != Binary:
		return appendString(dst, f.appendText(nil, field, v))
	}
	return f.appendJSON(dst, field.Type, v)
}

// appendText is appendPlain for a field, which is not NULL.
func (f *Format) appendText(dst []byte, field Column, v driver.Value) []byte {
	if field.hasOwnTime() {
		f, field, v = f.ownTime(field, v)
	}
	switch field.Form.As {
	case config.AsBool:
		return strconv.AppendBool(dst, f.number(field.Type, v) != 0)
	case config.AsUUID, config.AsSwappedUUID:
		stored, _ := v.([]byte)
		if field.Type != Binary && len(stored) == uuidSize {
			return append(dst, stored...)
		}
		if field.Form.As == config.AsSwappedUUID {
			stored = UnswapUUID(stored)
		}
		return AppendUUID(dst, stored)
	case config.AsTrimmed:
		number := f.appendPlain(nil, field.Type, v)
		if bytes.Contains(number, []byte(".")) && !bytes.Contains(number, []byte("e")) {
			number = bytes.TrimSuffix(bytes.TrimRight(number, "0"), []byte("."))
		}
		return append(dst, number...)
	}
	return f.appendPlain(dst, field.Type, v)
}

// number returns a value as a float, or NaN if it is no number, as a zero date is not.
func (f *Format) number(t Type, v driver.Value) float64 {
	n, err := strconv.ParseFloat(string(f.appendPlain(nil, t, v)), 64)
	if err != nil {
		return math.NaN()
	}
	return n
}

// goNullOf returns the name of the field in the matching Null type of Go's database/sql, and its zero value.
func goNullOf(field Column) (name, zero string) {
	switch field.Type {
	case Number, Bits:
		if field.HasFraction {
			return "Float64", "0"
		}
		return "Int64", "0"
	case DateTime, Timestamp:
		return "Time", `"0001-01-01T00:00:00Z"`
	default:
		return "String", `""`
	}
}

// ParseField is the inverse of appendField. An error's text follows the field's name.
func (f *Format) ParseField(field Column, d Domain, value json.RawMessage) (cell Cell, err error) {
	switch text := string(value); {
	case field.Form.TypeHint != "" && text != "null":
		cell, err = f.parseHinted(field, d, value)
	case field.hasOwnTime():
		format, converted, _ := f.ownTime(field, nil)
		return format.ParseField(converted, f.ownTimeDomain(field, d), value)
	case field.Form.As == config.AsGoNull:
		cell, err = f.parseGoNull(field, d, value)
	case text == "null" && field.Form.As == config.AsString:
		return f.parseNull(d)
	case text == "null", field.Form.As == "", field.Form.As == config.AsTrimmed, field.Form.As == config.AsJSON, field.Form.As == config.AsString && field.Type == Binary:
		return f.ParseJSON(d, value)
	case field.Form.As == config.AsBool && text != "true" && text != "false":
		err = errors.New("must be true or false")
	case field.Form.As == config.AsBool:
		cell, err = f.parse(d, map[string]string{"true": "1", "false": "0"}[text])
	default:
		text, err = unquote(value)
		if err == nil {
			cell, err = f.ParseText(field, d, text)
		}
	}
	cell.Shown = string(value)
	return cell, err
}

// ParseText is ParsePlain for a field that may be a UUID.
func (f *Format) ParseText(field Column, d Domain, text string) (Cell, error) {
	if !field.Form.As.IsUUID() {
		return f.ParsePlain(d, text)
	}
	packed := PackUUID(text)
	var cell Cell
	var err error
	switch {
	case field.Type != Binary:
		cell, err = f.parse(d, text)
		if err != nil && packed != nil {
			cell, err = f.parse(d, fmt.Sprintf("%x", packed)) // the column has no room for dashes
		}
	case packed == nil:
		return Cell{}, errors.New("must be a UUID")
	case field.Form.As == config.AsSwappedUUID:
		cell, err = f.parse(d, string(SwapUUID(packed)))
	default:
		cell, err = f.parse(d, string(packed))
	}
	cell.Shown = "=" + text
	return cell, err
}

func (f *Format) parseGoNull(field Column, d Domain, value json.RawMessage) (Cell, error) {
	name, _ := goNullOf(field)
	var object map[string]json.RawMessage
	err := json.Unmarshal(value, &object)
	switch valid := string(object["Valid"]); {
	case err == nil && valid == "false":
		return f.parseNull(d)
	case err != nil || valid != "true" || object[name] == nil:
		return Cell{}, fmt.Errorf("must be an object with %s and Valid", name)
	}
	field.Form.As = ""
	if name == "String" {
		field.Form.As = config.AsString
	}
	return f.ParseField(field, d, object[name])
}
