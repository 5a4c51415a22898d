package compare

import (
	"encoding/base64"
	"encoding/json"
	"slices"

	"levee/backend"
	"levee/backend/value"
	"levee/config"
)

// A Format tells a rule's cached rows from the application's own data, under keys
// that have no row to compare with.
type Format struct {
	Type   config.Type
	Value  config.Value
	Many   bool
	Fields []backend.Field
	// HasTextID is set if a part of an ID is text, which a word such as "pending" would fit.
	HasTextID bool
	// AnyText is set if a placeholder takes any text. The pattern user:{name} then
	// matches user:session:f0 too, so a key alone shows nothing.
	AnyText bool
}

// Opaque reports whether a cached row looks like any other value, so that only the record of its fill identifies it.
func (f Format) Opaque() bool { return f.AnyText && (f.Value.Column != "" || !f.Type.IsString()) }

// NeedsRecord reports whether a row can have a value that Fits would reject. A row of NULLs is {}, if those are omitted
// and no field repeats the key.
func (f Format) NeedsRecord() bool {
	namesKey := slices.ContainsFunc(f.Fields, func(field backend.Field) bool { return field.Key >= 0 })
	return f.Opaque() || (f.AnyText && f.Value.Nulls == config.NullsOmit && !namesKey)
}

// Fits reports whether a cached value is, or once was, the row of id. The application may
// have cached it with fields of its own, or the table may have had other columns.
func (f Format) Fits(id backend.ID, cached []byte) bool {
	if f.Value.Column != "" || !f.Type.IsString() {
		return !f.Opaque()
	}
	if name := f.Value.Envelope.Data; name != "" {
		cached = objectIn(cached)[name]
	}
	if f.Value.TypeHint != "" {
		_, cached = value.CutTypeHint(cached)
	}
	var rows []json.RawMessage
	if !f.Many {
		rows = append(rows, cached)
	} else if json.Unmarshal(cached, &rows) != nil {
		return false
	}
	return len(rows) > 0 && !slices.ContainsFunc(rows, func(row json.RawMessage) bool { return !f.fitsRow(id, objectIn(row)) })
}

// objectIn returns nil unless text is a JSON object.
func objectIn(text []byte) (object map[string]json.RawMessage) {
	if json.Unmarshal(text, &object) != nil {
		return nil
	}
	return object
}

func (f Format) fitsRow(id backend.ID, row map[string]json.RawMessage) bool {
	known, namesID, namesOther := 0, false, false
	for _, field := range f.Fields {
		spelt, present := row[field.Name]
		if present {
			known++
		}
		if field.Key >= 0 {
			right := spells(spelt, id[field.Key])
			namesID, namesOther = namesID || right, namesOther || !right
		}
	}
	unknown, omitsNulls := len(row)-known, f.Value.Nulls == config.NullsOmit
	switch {
	case row == nil:
		return false
	case !f.AnyText:
		return known > 0 || (unknown == 0 && omitsNulls)
	case namesOther:
		// The value only contains a row, as a session may hold a copy of its user's.
		return false
	case namesID:
		return known > unknown
	}
	return unknown == 0 && known > 0 && (known == len(f.Fields) || omitsNulls)
}

// spells reports whether a JSON value is one part of an ID.
func spells(field json.RawMessage, part string) bool {
	_, field = value.CutTypeHint(field)
	var text string
	if json.Unmarshal(field, &text) != nil {
		return string(field) == part
	}
	return text == part || text == base64.StdEncoding.EncodeToString([]byte(part))
}
