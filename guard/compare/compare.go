// Package compare says where a cached value differs from its row, as far as an
// application that parses it could tell.
package compare

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"math/big"
	"regexp"
	"slices"
	"strings"

	"levee/backend/value"
	"levee/config"
)

// Whole is the Field of a Difference between values that are not JSON objects.
const Whole = "(value)"

// A Difference is one field of a cached value. Each side is JSON, or empty if it
// lacks the field. Both are users' data.
type Difference struct {
	Field, Cached, Loaded string
}

// Fields compares a cached value with a row as a Source loads it, without the
// envelope. The order of fields, spacing, the spelling of numbers and times, and the
// envelope's time do not count.
func Fields(format config.Value, cached, row []byte) []Difference {
	var envelope, ours, theirs map[string]json.RawMessage
	if name := format.Envelope.Data; name != "" {
		if json.Unmarshal(cached, &envelope) != nil || envelope[name] == nil {
			return []Difference{{name, "", string(row)}}
		}
		cached = envelope[name]
	}
	if bytes.Equal(cached, row) || (format.Column == "" && Same(cached, row)) {
		return nil
	}
	if format.TypeHint != "" {
		cached, row = cutRowHints(cached, row)
	}
	if format.Column != "" || json.Unmarshal(cached, &theirs) != nil || json.Unmarshal(row, &ours) != nil || theirs == nil || ours == nil {
		return []Difference{{Whole, string(cached), string(row)}}
	}
	all := maps.Clone(ours)
	maps.Copy(all, theirs)
	var differences []Difference
	for _, field := range slices.Sorted(maps.Keys(all)) {
		if !Same(theirs[field], ours[field]) {
			differences = append(differences, Difference{field, string(theirs[field]), string(ours[field])})
		}
	}
	return differences
}

// cutRowHints takes the type hint off two single rows, if they have the same.
func cutRowHints(cached, row []byte) (theirs, ours []byte) {
	theirHint, theirs := value.CutTypeHint(cached)
	ourHint, ours := value.CutTypeHint(row)
	if theirHint != ourHint || !bytes.HasPrefix(ours, []byte("{")) {
		return cached, row
	}
	return theirs, ours
}

// Same reports whether two texts are JSON, and say the same.
func Same(a, b []byte) bool {
	x, okA := parse(a)
	y, okB := parse(b)
	return okA && okB && equal(x, y)
}

func parse(text []byte) (parsed any, ok bool) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	ok = json.Valid(text) && decoder.Decode(&parsed) == nil
	return parsed, ok
}

func equal(a, b any) bool {
	switch x := a.(type) {
	case map[string]any:
		y, ok := b.(map[string]any)
		return ok && maps.EqualFunc(x, y, equal)
	case []any:
		y, ok := b.([]any)
		return ok && slices.EqualFunc(x, y, equal)
	case json.Number:
		y, _ := b.(json.Number)
		// This precision holds any DECIMAL, and a huge exponent costs no more.
		const bits = 256
		m, _, errX := big.ParseFloat(string(x), 10, bits, big.ToNearestEven)
		n, _, errY := big.ParseFloat(string(y), 10, bits, big.ToNearestEven)
		return errX == nil && errY == nil && m.Cmp(n) == 0
	case string:
		y, ok := b.(string)
		return ok && SameText(x, y)
	}
	return a == b
}

// SameText reports whether two texts are equal, or are ISO 8601 for the same time in the
// same zone. Libraries differ in which zeros they write.
func SameText(a, b string) bool {
	return a == b || (isoTime.MatchString(a) && isoTime.MatchString(b) && shortestTime(a) == shortestTime(b))
}

var isoTime = regexp.MustCompile(`^(\d{4}-\d\d-\d\dT\d\d:\d\d)(?:(:\d\d)(\.\d{1,9})?)?(Z|[-+]\d\d:\d\d)?$`)

func shortestTime(text string) string {
	parts := isoTime.FindStringSubmatch(text)
	return parts[1] + cmp.Or(parts[2], ":00") + strings.TrimRight(parts[3], ".0") + strings.Replace(parts[4], "+00:00", "Z", 1)
}
