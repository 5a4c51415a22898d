package value

import (
	"bytes"
	"database/sql/driver"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"levee/config"
)

// Show returns a stored value as a read spells it. Where a read has nothing, for
// a NULL that is omitted or under value.column, it returns what Omitted shows.
func (f *Format) Show(field Column, v driver.Value) string {
	switch {
	case v == nil && (f.settings.Column != "" || f.OmitsNull(field)):
		return Omitted().Shown
	case f.settings.Column != "":
		return string(f.appendText([]byte{'='}, field, v))
	default:
		return string(f.appendField(nil, field, v))
	}
}

// A Member is one field of a JSON object.
type Member struct {
	Name  string
	Value json.RawMessage
}

// Members returns the fields of the row in a value, taking off any envelope and constants.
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
	members, err := splitObject("the value", compact.Bytes())
	envelope := f.settings.Envelope
	if err != nil || envelope.Data == "" {
		return members, err
	}
	var row json.RawMessage
	for _, m := range members {
		if m.Name == envelope.Data {
			row = m.Value
		} else if m.Name != envelope.Expires || m.Name == "" {
			return nil, fmt.Errorf("field %.64q is not part of the envelope; put the row in %q", m.Name, envelope.Data)
		}
	}
	return splitObject(fmt.Sprintf("the envelope's field %q", envelope.Data), row)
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

// ParseJSON is the inverse of a field of appendObject. An error's text follows
// the field's name.
func (f *Format) ParseJSON(d Domain, value json.RawMessage) (Cell, error) {
	omits := f.settings.Nulls == config.NullsOmit
	text := string(value)
	// In a JSON column, null is the document wherever it cannot stand for NULL.
	if isDocument := d.Type() == JSON && (omits || !d.Nullable()); text == "null" && !isDocument {
		return f.parseNull(d)
	}

	var err error
	switch d.Type() {
	case Text:
		text, err = unquote(value)
	case Binary:
		text, err = unquote(value)
		if err == nil {
			text, err = unbase64(text)
		}
	case DateTime, Timestamp:
		// An epoch in quotes keeps its quotes, and so is refused.
		if inner, err := unquote(value); err == nil && (f.timeIsQuoted() || sqlTimeShape.MatchString(inner)) {
			text = inner
		}
	}
	if err != nil {
		return Cell{}, err
	}
	cell, err := f.parse(d, text)
	cell.Shown = string(value)
	return cell, err
}

func (f *Format) parseNull(d Domain) (Cell, error) {
	switch {
	case !d.Nullable():
		return Cell{}, errors.New("cannot be null")
	case f.settings.Nulls == config.NullsOmit:
		return Omitted(), nil
	}
	return Cell{Kind: Null, Shown: "null"}, nil
}

// ParsePlain is the inverse of appendPlain.
func (f *Format) ParsePlain(d Domain, text string) (Cell, error) {
	if d.Type() == JSON && !json.Valid([]byte(text)) {
		return Cell{}, errors.New("is not JSON")
	}
	cell, err := f.parse(d, text)
	cell.Shown = "=" + text // which keeps an empty string apart from NULL
	return cell, err
}

// The exponent is short, so that no number takes long to expand.
var numeral = regexp.MustCompile(`^-?(0|[1-9]\d{0,399})(\.\d{1,400})?([eE][-+]?\d{1,3})?$`)

// parse checks the form of text, and leaves its size to the column.
func (f *Format) parse(d Domain, text string) (Cell, error) {
	switch d.Type() {
	case Number, Bits:
		if !numeral.MatchString(text) {
			return Cell{}, errors.New("must be a number")
		}
	case Binary:
		return d.Fit(Cell{Kind: Bytes, Data: text})
	case DateTime, Timestamp:
		cell, err := f.parseTime(d, text)
		if err != nil {
			return Cell{}, err
		}
		return d.Fit(cell)
	default:
		if !utf8.ValidString(text) {
			return Cell{}, errors.New("is not UTF-8")
		}
	}
	return d.Fit(Cell{Data: text})
}

func unquote(value json.RawMessage) (string, error) {
	var text string
	if json.Unmarshal(value, &text) != nil {
		return "", errors.New("must be a string")
	}
	// encoding/json turns half a surrogate pair into U+FFFD silently.
	if n := strings.Count(text, "\uFFFD"); n > 0 {
		if raw := strings.ToLower(string(value)); n > strings.Count(raw, "\uFFFD")+strings.Count(raw, `\ufffd`) {
			return "", errors.New("has half a surrogate pair")
		}
	}
	return text, nil
}

func unbase64(text string) (string, error) {
	data, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return "", errors.New("must be standard base64, padded")
	}
	return string(data), nil
}
