package compare

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"

	"levee/backend"
	"levee/config"
)

// ForeignFormFix says what to do about values in a form that Levee cannot write.
const ForeignFormFix = "have the application cache JSON first, and delete those keys or let them expire"

var (
	serialisations = []struct{ start, name string }{
		{"\xac\xed\x00\x05", "in Java's serialisation"}, {"\x80\x04\x95", "Python pickles"}, {"\x80\x05\x95", "Python pickles"},
		{"\x04\x08", "in Ruby's Marshal format"}, {"\x1f\x8b", "compressed with gzip"},
	}
	phpSerialised = regexp.MustCompile(`^(a:\d+:\{|[Os]:\d+:")`)
)

// Serialisation names a well-known one other than JSON, as a phrase that follows "values are", or is empty.
func Serialisation(value []byte) string {
	for _, s := range serialisations {
		if bytes.HasPrefix(value, []byte(s.start)) {
			return s.name
		}
	}
	if phpSerialised.Match(value) {
		return "in PHP's serialisation"
	}
	return ""
}

// Forms finds out whether an application caches a rule's rows in a form that the rule cannot write. One
// value in a well-known serialisation shows that. Of any other form that is not JSON, it takes most.
type Forms struct {
	familiar, notJSON int
	// serialisation and example are those of the most telling value so far.
	serialisation, example string
}

// AddIfFamiliar counts a string that the rule could have written, and reports whether it is one.
func (f *Forms) AddIfFamiliar(rule *config.Rule, value []byte) bool {
	isText := rule.Value.Column != "" && !rule.Many && rule.Value.Envelope.Data == ""
	is := IsMarker(rule, value) || (Serialisation(value) == "" && (isText || len(value) == 0 || json.Valid(value)))
	if is {
		f.familiar++
	}
	return is
}

// Add takes any other. Without a row it may be the application's own data, and a column may hold anything.
func (f *Forms) Add(v backend.CachedValue, row backend.Row) {
	switch name := Serialisation(v.Value); {
	case !row.Found || f.serialisation != "":
	case name == "":
		f.notJSON, f.example = f.notJSON+1, v.Key
	case name != Serialisation(row.Value):
		f.serialisation, f.example = name, v.Key
	}
}

// Problem is empty unless the values show a foreign form.
func (f *Forms) Problem() string {
	form := f.serialisation
	if form == "" && f.notJSON > f.familiar {
		form = "not JSON"
	}
	if form == "" {
		return ""
	}
	return fmt.Sprintf("cached rows, such as %q, are %s, so the application could not read what Levee would serve", f.example, form)
}
