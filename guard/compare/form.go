package compare

import (
	"bytes"
	"fmt"
	"regexp"
	"unicode/utf8"

	"levee/backend"
	"levee/config"
)

// ForeignFormFix says what to do about values in a form that Levee cannot write.
const ForeignFormFix = "set fill: client, so that the application goes on writing the values, or have it cache JSON first"

var (
	serialisations = []struct{ start, name string }{
		{"\xac\xed\x00\x05", "in Java's serialisation"}, {"\x80\x04\x95", "Python pickles"}, {"\x80\x05\x95", "Python pickles"},
		{"\x04\x08", "in Ruby's Marshal format"}, {"\x1f\x8b", "compressed with gzip"}, {"<?xml ", "XML"}, {"--- !ruby/", "YAML"},
	}
	phpSerialised = regexp.MustCompile(`^(a:\d+:\{|[Os]:\d+:")`)
)

// Serialisation names the well-known form of a value, other than JSON, as a phrase that follows "values are".
// It is empty for any other form.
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

// SerialisationDetector finds out whether an application caches a rule's rows in a form that the rule cannot write. One
// value in a well-known serialisation is proof. Other binary values are proof only if they are the majority.
type SerialisationDetector struct {
	familiar, binary int
	// serialisation and example are those of the most telling value so far.
	serialisation, example string
}

// AddIfFamiliar counts a string that is plain text, and reports whether it is one.
func (f *SerialisationDetector) AddIfFamiliar(rule *config.Rule, value []byte) bool {
	is := IsMarker(rule, value) || (Serialisation(value) == "" && IsText(value))
	if is {
		f.familiar++
	}
	return is
}

// Add counts any other value. It ignores one without a row, which may be the application's own data, and
// one whose row has the same form, since a column may hold anything.
func (f *SerialisationDetector) Add(v backend.CachedValue, row backend.Row) {
	switch name := Serialisation(v.Value); {
	case !row.Found || f.serialisation != "":
	case name == "" && IsText(row.Value):
		f.binary, f.example = f.binary+1, v.Key
	case name != "" && name != Serialisation(row.Value):
		f.serialisation, f.example = name, v.Key
	}
}

// Problem is empty unless the values show a foreign form.
func (f *SerialisationDetector) Problem() string {
	form := f.serialisation
	if form == "" && f.binary > f.familiar {
		form = "in a binary form"
	}
	if form == "" {
		return ""
	}
	return fmt.Sprintf("cached rows, such as %q, are %s, so the application could not read what Levee would serve", f.example, form)
}

// IsText reports whether a value is UTF-8 without the control characters that binary forms have.
func IsText(value []byte) bool {
	return utf8.Valid(value) && !bytes.ContainsFunc(value, func(r rune) bool { return r < '\t' })
}
