package value

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"
)

// A Member is one field of a JSON object.
type Member struct {
	Name  string
	Value json.RawMessage
}

// Members returns the fields of the row in a value, taking off any envelope, type hint and constants.
func (f *Format) Members(value []byte) ([]Member, error) {
	members, err := f.unwrap(value)
	for _, c := range f.settings.Constants {
		i := slices.IndexFunc(members, func(m Member) bool { return m.Name == c.Name })
		if i < 0 {
			continue
		}
		if string(members[i].Value) != c.JSON {
			return nil, fmt.Errorf("field %q must be the rule's constant, %s", c.Name, c.JSON)
		}
		members = slices.Delete(members, i, i+1)
	}
	return members, err
}

func (f *Format) unwrap(value []byte) ([]Member, error) {
	if !utf8.Valid(value) {
		return nil, errors.New("the value is not JSON: it is not UTF-8")
	}
	var compact bytes.Buffer
	if err := json.Compact(&compact, value); err != nil {
		return nil, fmt.Errorf("the value is not JSON: %w", err)
	}
	envelope := f.settings.Envelope
	if envelope.Data == "" {
		return f.splitRow("the value", compact.Bytes())
	}
	members, err := splitObject("the value", compact.Bytes())
	if err != nil {
		return nil, err
	}
	var row json.RawMessage
	for _, m := range members {
		if m.Name == envelope.Data {
			row = m.Value
		} else if m.Name != envelope.Expires || m.Name == "" {
			return nil, fmt.Errorf("field %.64q is not part of the envelope; put the row in %q", m.Name, envelope.Data)
		}
	}
	return f.splitRow(fmt.Sprintf("the envelope's field %q", envelope.Data), row)
}

// splitRow is splitObject for a row, which must have the rule's type hint.
func (f *Format) splitRow(what string, compact []byte) ([]Member, error) {
	if f.settings.TypeHint == "" {
		return splitObject(what, compact)
	}
	hint, row := CutTypeHint(compact)
	if hint != f.settings.TypeHint {
		return nil, fmt.Errorf("%s must be an array of %q and the row", what, f.settings.TypeHint)
	}
	return splitObject("the row after the type hint", row)
}

func splitObject(what string, compact []byte) ([]Member, error) {
	// No table has more columns, and a longer list would only use up memory.
	const maxMembers = 4096
	decoder := json.NewDecoder(bytes.NewReader(compact))
	if first, _ := decoder.Token(); first != json.Delim('{') {
		return nil, fmt.Errorf("%s must be a JSON object", what)
	}
	var members []Member
	seen := map[string]bool{}
	for decoder.More() {
		token, err := decoder.Token()
		if err != nil {
			return nil, err
		}
		var m Member
		m.Name, _ = token.(string)
		if seen[m.Name] {
			return nil, fmt.Errorf("field %.64q appears twice", m.Name)
		}
		if err := decoder.Decode(&m.Value); err != nil {
			return nil, err
		}
		members = append(members, m)
		seen[m.Name] = true
		if len(members) > maxMembers {
			return nil, fmt.Errorf("%s has more fields than a table has columns", what)
		}
	}
	return members, nil
}
