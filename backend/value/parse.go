package value

import (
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
// a NULL that is omitted or under value.column, it returns "".
func (f *Format) Show(field Column, v driver.Value) string {
	switch {
	case v == nil && (f.settings.Column != "" || f.OmitsNull(field)):
		return ""
	case f.settings.Column != "":
		return string(f.appendText([]byte{'='}, field, v))
	default:
		return string(f.appendField(nil, field, v))
	}
}

// ParseField is the inverse of Show, and takes a field as a value has it. An error's text follows the field's name.
func (f *Format) ParseField(field Column, d Domain, value []byte) (Cell, error) {
	if f.settings.Column != "" {
		cell, err := f.ParseText(field, d, string(value))
		cell.Shown = "=" + string(value) // which keeps an empty string apart from NULL
		return cell, err
	}
	cell, err := f.parseJSON(field, d, value)
	cell.Shown = string(value)
	if cell.Kind == Null && f.OmitsNull(field) {
		cell.Shown = ""
	}
	return cell, err
}

func (f *Format) parseJSON(field Column, d Domain, value json.RawMessage) (_ Cell, err error) {
	text := string(value)
	// In a JSON column, null is the document wherever it cannot stand for NULL.
	isDocument := field.Type == JSON && !field.isTime() && !field.isQuotedText() && (f.OmitsNull(field) || !d.Nullable())
	switch {
	case field.Form.TypeHint != "" && text != "null":
		hint, inner := CutTypeHint(value)
		if hint != field.Form.TypeHint {
			return Cell{}, fmt.Errorf("must be an array of %q and the value", field.Form.TypeHint)
		}
		field.Form.TypeHint = ""
		return f.parseJSON(field, d, inner)
	case field.Form.As == config.AsGoNull:
		return f.parseGoNull(field, d, value)
	case text == "null" && !isDocument:
		return nullIn(d)
	case field.showsBool() && !field.isQuotedText() && text != "true" && text != "false":
		err = errors.New("must be true or false")
	case field.isTime() && !field.isQuotedText():
		// An epoch or an array in quotes keeps its quotes, and so is refused.
		takesNoQuotes := slices.Contains([]config.TimeFormat{config.TimeEpochMS, config.TimeEpochS, config.TimeArray}, f.timeFormatOf(field))
		if inner, err := unquote(value); err == nil && (!takesNoQuotes || sqlTimeShape.MatchString(inner)) {
			text = inner
		}
	case field.isQuotedText(), field.Type == Text:
		text, err = unquote(value)
	case field.Type == Binary:
		text, err = unbase64(value)
	}
	if err != nil {
		return Cell{}, err
	}
	return f.ParseText(field, d, text)
}

func (f *Format) parseGoNull(field Column, d Domain, value json.RawMessage) (Cell, error) {
	inner, _ := goNullOf(field)
	var object map[string]json.RawMessage
	err := json.Unmarshal(value, &object)
	switch valid := string(object["Valid"]); {
	case err == nil && valid == "false":
		return nullIn(d)
	case err != nil || valid != "true" || object[inner.Name] == nil:
		return Cell{}, fmt.Errorf("must be an object with %s and Valid", inner.Name)
	}
	return f.parseJSON(inner, d, object[inner.Name])
}

func nullIn(d Domain) (Cell, error) {
	if !d.Nullable() {
		return Cell{}, errors.New("cannot be null")
	}
	return Cell{Kind: Null}, nil
}

// The exponent is short, so that no number takes long to expand.
var numeral = regexp.MustCompile(`^-?(0|[1-9]\d{0,399})(\.\d{1,400})?([eE][-+]?\d{1,3})?$`)

// ParseText is the inverse of appendText. It checks the form of text, and leaves its size to the column.
func (f *Format) ParseText(field Column, d Domain, text string) (cell Cell, err error) {
	cell.Data = text
	switch {
	case field.isTime():
		cell, err = f.parseTime(field, d, text)
	case field.Form.As.IsUUID():
		return f.parseUUID(field, d, text)
	case field.showsBool() && (text == "true" || text == "false"):
		cell.Data = map[string]string{"true": "1", "false": "0"}[text]
	case field.Type == Binary:
		cell.Kind = Bytes
	case (field.Type == Number || field.Type == Bits) && !numeral.MatchString(text):
		err = errors.New("must be a number")
	case field.Type == JSON && !json.Valid([]byte(text)):
		err = errors.New("is not JSON")
	case !utf8.ValidString(text):
		err = errors.New("is not UTF-8")
	}
	if err != nil {
		return Cell{}, err
	}
	return d.Fit(cell)
}

func (f *Format) parseUUID(field Column, d Domain, text string) (Cell, error) {
	packed := PackUUID(text)
	switch {
	case field.Type != Binary:
		cell, err := f.ParseText(Column{Type: Text}, d, text)
		if err != nil && packed != nil {
			return d.Fit(Cell{Data: fmt.Sprintf("%x", packed)}) // the column has no room for dashes
		}
		return cell, err
	case packed == nil:
		return Cell{}, errors.New("must be a UUID")
	case field.Form.As == config.AsSwappedUUID:
		packed = SwapUUID(packed)
	}
	return d.Fit(Cell{Kind: Bytes, Data: string(packed)})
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

func unbase64(value json.RawMessage) (string, error) {
	text, err := unquote(value)
	if err != nil {
		return "", err
	}
	data, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return "", errors.New("must be standard base64, padded")
	}
	return string(data), nil
}
