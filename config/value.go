package config

import (
	"bytes"
	"encoding/json"
	"strings"
	"time"
)

// Value says how rows become what is cached.
type Value struct {
	Column string
	// Field names the column that gives each row its field in a hash. Without it, a hash is one row.
	Field string
	// Score, or Lon and Lat, name the columns that give a member its score in a sorted set.
	Score, Lon, Lat string
	// Constants come first in each row. The keys of Fields are column names in lower case.
	Constants []Constant
	Fields    map[string]Field
	Names     Names
	Nulls     Nulls
	Time      TimeFormat
	// Zone is the zone of DATETIME columns, or nil for the server's.
	Zone     *time.Location
	Envelope Envelope
	// TypeHint stands before a row, as in ["com.example.Shop",{...}]. Under many it stands before
	// the array instead, as in ["java.util.ArrayList",[...]].
	TypeHint string
}

// A Constant is a field that is the same in every row.
type Constant struct{ Name, JSON string }

// A Field gives one column another name or form. Any part may be empty.
type Field struct {
	Name string
	As   As
	// Time overrides the rule's format. With it, a date is written as its midnight.
	Time TimeFormat
	// WallClock reads a TIMESTAMP as the DATETIME that the server's clocks showed.
	WallClock bool
	// TypeHint stands before the value, as in ["java.math.BigDecimal",1.50].
	TypeHint string
}

// As overrides the JSON form that a column's type has by default.
type As string

// The values of as. A key of format: uuid implies AsUUID. Only format: uuid_swapped gives AsSwappedUUID.
const (
	AsBool    As = "bool"
	AsString  As = "string"
	AsJSON    As = "json"
	AsGoNull  As = "go_null"
	AsTrimmed As = "trimmed"
	AsUUID    As = "uuid"

	AsSwappedUUID As = "uuid_swapped"
)

// IsUUID reports whether the form is dashed text in lower case.
func (as As) IsUUID() bool { return as == AsUUID || as == AsSwappedUUID }

// An Envelope names the fields of an object that wraps the row. There is none
// when Data is empty, and Expires is optional.
type Envelope struct {
	Data    string
	Expires string
}

// Names is the spelling of JSON field names.
type Names string

// The values of value.names.
const (
	NamesColumn Names = "column"
	NamesCamel  Names = "camel"
	NamesPascal Names = "pascal"
)

// Nulls says whether NULL columns appear in JSON.
type Nulls string

// The values of value.nulls.
const (
	NullsKeep Nulls = "keep"
	NullsOmit Nulls = "omit"
)

// TimeFormat is the JSON form of points in time.
type TimeFormat string

// The values of value.time.
const (
	TimeRFC3339  TimeFormat = "rfc3339"
	TimeSQL      TimeFormat = "sql"
	TimeISOLocal TimeFormat = "iso_local"
	TimeISOUTC   TimeFormat = "iso_utc"
	TimeEpochMS  TimeFormat = "epoch_ms"
	TimeEpochS   TimeFormat = "epoch_s"
	TimeArray    TimeFormat = "array"
)

var timeFormats = []TimeFormat{TimeRFC3339, TimeSQL, TimeEpochMS, TimeEpochS, TimeISOLocal, TimeISOUTC, TimeArray}

func readValue(s *section) Value {
	v := Value{
		Column:    s.get("column").string(),
		Field:     s.get("field").string(),
		Score:     s.get("score").string(),
		Lon:       s.get("lon").string(),
		Lat:       s.get("lat").string(),
		Constants: readConstants(s.get("constants")),
		Fields:    readFields(s.get("fields")),
		Names:     oneOf(s.get("names"), NamesColumn, NamesCamel, NamesPascal),
		Nulls:     oneOf(s.get("nulls"), NullsKeep, NullsOmit),
		Time:      oneOf(s.get("time"), timeFormats...),
		Zone:      read(s.get("zone"), nil, parseZone),
		Envelope:  readEnvelope(s.get("envelope").section()),
		TypeHint:  s.get("type_hint").string(),
	}
	switch {
	case v.Column == "*":
		s.get("column").failf(`must name one column; for all of them as JSON, remove it and write columns: "*"`)
	case v.Column != "" && v.Envelope != Envelope{}:
		s.get("envelope").failf("cannot stand beside value.column, which is not JSON; keep one")
	case v.Column != "" && v.TypeHint != "":
		s.get("type_hint").failf("cannot stand beside value.column, which is not JSON; keep one")
	case v.Column != "" && (v.Constants != nil || v.Fields != nil):
		s.get("column").failf("has no fields, so it cannot stand beside constants or fields; keep one")
	}
	return v
}

func readEnvelope(s *section) Envelope {
	e := Envelope{Data: s.get("data").string(), Expires: s.get("expires").string()}
	switch {
	case e.Expires == "":
	case e.Data == "":
		s.get("data").failf("missing; name the field that holds the row, as in data: data")
	case e.Data == e.Expires:
		s.get("expires").failf("names the same field as data; rename one")
	}
	return e
}

func readConstants(s setting) (constants []Constant) {
	for _, c := range s.entries() {
		constants = append(constants, Constant{c.name, string(appendJSON(nil, c))})
	}
	return constants
}

// appendJSON writes a scalar as a string, unless it is unquoted and valid JSON, as 1 and true are.
func appendJSON(dst []byte, s setting) []byte {
	switch {
	case s.is(mappingNode):
		dst = append(dst, '{')
		for _, field := range s.items() {
			dst = append(appendJSON(append(appendQuoted(dst, field.name), ':'), field), ',')
		}
		return append(bytes.TrimSuffix(dst, []byte(",")), '}')
	case s.is(listNode):
		dst = append(dst, '[')
		for _, item := range s.items() {
			dst = append(appendJSON(dst, item), ',')
		}
		return append(bytes.TrimSuffix(dst, []byte(",")), ']')
	case !s.is(scalarNode):
		return append(dst, "null"...)
	case s.isLiteral && json.Valid([]byte(s.text)):
		return append(dst, s.text...)
	}
	return appendQuoted(dst, s.string())
}

func appendQuoted(dst []byte, text string) []byte {
	out := bytes.NewBuffer(dst)
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n"))
}

func readFields(s setting) (fields map[string]Field) {
	for _, field := range s.entries() {
		if fields == nil {
			fields = map[string]Field{}
		}
		if _, seen := fields[strings.ToLower(field.name)]; seen {
			field.failf("is listed twice; keep one")
		}
		fields[strings.ToLower(field.name)] = readField(field.section())
	}
	return fields
}

func readField(s *section) Field {
	return Field{
		Name:      s.get("name").string(),
		WallClock: s.get("wall_clock").bool(false),
		TypeHint:  s.get("type_hint").string(),
		As:        oneOf(s.get("as"), "", AsBool, AsString, AsJSON, AsGoNull, AsUUID, AsTrimmed),
		Time:      oneOf(s.get("time"), append([]TimeFormat{""}, timeFormats...)...),
	}
}
