package postgres

import (
	"bytes"
	"context"
	"database/sql/driver"
	"encoding/hex"
	"encoding/json"
	"math"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"levee/backend/sqlsource"
	"levee/backend/value"
)

// A resultType says what a type's text is in a value.
type resultType struct {
	column value.Column
	// decode takes the server's text, and may keep it.
	decode func(text []byte) driver.Value
}

var (
	integerType = resultType{value.Column{Type: value.Number}, decodeInteger}
	jsonType    = resultType{value.Column{Type: value.JSON}, asText}

	// scalarTypes has every type that is more than text. A result gives a domain its base type.
	scalarTypes = map[uint32]resultType{
		pgtype.Int2OID: integerType, pgtype.Int4OID: integerType, pgtype.Int8OID: integerType, pgtype.OIDOID: integerType,
		pgtype.JSONOID: jsonType, pgtype.JSONBOID: jsonType,

		pgtype.NumericOID:     {value.Column{Type: value.Number, HasFraction: true}, asText},
		pgtype.Float4OID:      {value.Column{Type: value.Number, HasFraction: true}, floatDecoder(32)},
		pgtype.Float8OID:      {value.Column{Type: value.Number, HasFraction: true}, floatDecoder(64)},
		pgtype.BoolOID:        {value.Column{Type: value.Number, IsBool: true}, decodeBool},
		pgtype.BPCharOID:      {value.Column{}, withoutPadding},
		pgtype.ByteaOID:       {value.Column{Type: value.Binary}, decodeBytes},
		pgtype.DateOID:        {value.Column{IsDate: true}, asText},
		pgtype.TimestampOID:   {value.Column{Type: value.DateTime}, asText},
		pgtype.TimestamptzOID: {value.Column{Type: value.Timestamp}, decodeInstant},
	}
)

// arrayTypes maps an array type to that of its elements.
type arrayTypes map[uint32]uint32

// readArrayTypes leaves out the arrays of composite types, of which every table has one.
func (db *DB) readArrayTypes(ctx context.Context, s *session) error {
	records, err := s.Records(ctx, `SELECT typarray, CASE WHEN typtype = 'd' THEN typbasetype ELSE oid END AS element
		FROM pg_type WHERE typarray <> 0 AND typtype <> 'c' AND typdelim = ','`)
	if err != nil {
		return err
	}
	arrays := arrayTypes{}
	for _, rec := range records {
		arrays[uint32(rec.Number("typarray"))] = uint32(rec.Number("element"))
	}
	db.arrays.Store(&arrays)
	return nil
}

func (db *DB) resultType(oid uint32) resultType {
	if t, isKnown := scalarTypes[oid]; isKnown {
		return t
	}
	if element, isArray := (*db.arrays.Load())[oid]; isArray {
		return resultType{jsonType.column, func(text []byte) driver.Value { return arrayAsJSON(text, scalarTypes[element].column) }}
	}
	return resultType{decode: asText}
}

// decoderOf returns the decode function of a key's column.
func decoderOf(c sqlsource.Column) func([]byte) driver.Value {
	switch parseType(c.SQLType).base {
	case "bytea":
		return decodeBytes
	case "character":
		return withoutPadding
	}
	return asText
}

func asText(text []byte) driver.Value { return text }

func withoutPadding(text []byte) driver.Value { return text[:len(bytes.TrimRight(text, " "))] }

func decodeInteger(text []byte) driver.Value {
	n, _ := strconv.ParseInt(string(text), 10, 64)
	return n
}

func decodeBool(text []byte) driver.Value {
	if text[0] == 't' {
		return int64(1)
	}
	return int64(0)
}

// floatDecoder leaves NaN and the infinities as words.
func floatDecoder(bits int) func([]byte) driver.Value {
	return func(text []byte) driver.Value {
		switch n, _ := strconv.ParseFloat(string(text), bits); {
		case math.IsNaN(n) || math.IsInf(n, 0):
			return text
		case bits == 32:
			return float32(n)
		default:
			return n
		}
	}
}

func decodeBytes(text []byte) driver.Value {
	data, _ := hex.AppendDecode([]byte{}, bytes.TrimPrefix(text, []byte(`\x`)))
	return data
}

// decodeInstant returns the seconds since 1970. It leaves infinity and the years outside 1 to 9999 as they are.
func decodeInstant(text []byte) driver.Value {
	for _, offset := range []string{"-07", "-07:00", "-07:00:00"} {
		if at, err := time.Parse(time.DateTime+offset, string(text)); err == nil {
			return at.AppendFormat(strconv.AppendInt(nil, at.Unix(), 10), ".999999")
		}
	}
	return text
}

// arrayAsJSON turns {1,NULL,"a b"} into nested JSON arrays. Numbers, booleans and JSON keep their
// kind, and any other element is a string of its text.
func arrayAsJSON(text []byte, element value.Column) (out []byte) {
	text = text[bytes.IndexByte(text, '{'):] // bounds such as [0:1]= may come first
	for len(text) > 0 {
		if n := bytes.IndexByte([]byte("{},"), text[0]); n >= 0 {
			out, text = append(out, "[],"[n]), text[1:]
			continue
		}
		isQuoted := text[0] == '"'
		var item []byte
		item, text = cutElement(text)
		switch {
		case !isQuoted && string(item) == "NULL":
			out = append(out, "null"...)
		case element.IsBool:
			out = strconv.AppendBool(out, item[0] == 't')
		case (element.Type == value.Number || element.Type == value.JSON) && json.Valid(item):
			out = append(out, item...)
		default:
			out = value.AppendString(out, item)
		}
	}
	return out
}

// cutElement returns the element that text starts with, without its quotes and escapes.
func cutElement(text []byte) (item, rest []byte) {
	if text[0] != '"' {
		end := bytes.IndexAny(text, ",}")
		return text[:end], text[end:]
	}
	for text = text[1:]; text[0] != '"'; text = text[1:] {
		if text[0] == '\\' {
			text = text[1:]
		}
		item = append(item, text[0])
	}
	return item, text[1:]
}
