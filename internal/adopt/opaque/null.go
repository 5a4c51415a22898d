package opaque

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
)

// A Null is what an application caches for "no such row".
type Null struct {
	// Name says whose it is, as a phrase.
	Name string
	// Reply is the value that stands for it. Unlike the cached one, it holds no expiry.
	Reply string
}

// Rails keeps the expiry within an entry, and takes an expired one for a miss. These never expire.
const (
	rails71Nil = "\x00\x11\x01" + "\x00\x00\x00\x00\x00\x00\xf0\xbf" + rails71NilEnd
	rails70Nil = "\x00\x04\x08[\x00"
	rails61Nil = rails61NilStart + "\x060:\x10@expires_in0"

	rails71NilEnd   = "\xff\xff\xff\xff\x04\x080"
	rails61NilStart = "\x04\x08o: ActiveSupport::Cache::Entry\t:\x0b@value0:\r@version0:\x10@created_atf"
)

var rails70ExpiringNil = regexp.MustCompile(`(?s)^\x00\x04\x08\[\x070f.[\d.e]+$`)

// KnownNull recognises the null of a framework or a serialiser.
func KnownNull(value []byte) (null Null, isKnown bool) {
	const railsNil = "Rails's nil entry"
	text := string(value[:min(len(value), maxNullLength)])
	switch {
	case len(value) > maxNullLength:
	case slices.Contains([]string{"\x80\x02N.", "\x80\x03N.", "\x80\x04N.", "\x80\x05N."}, text):
		return Null{"Python's pickled None", text}, true
	case strings.Contains(text, "org.springframework.cache.support.NullValue"):
		return Null{"Spring's NullValue", text}, true
	case text == "\xac\xed\x00\x05p":
		return Null{"Java's serialised null", text}, true
	case text == "":
		return Null{"an empty string", text}, true
	case text == "null":
		return Null{"JSON's null", text}, true
	case text == "N;":
		return Null{"PHP's serialised null", text}, true
	case text == "\x04\x080":
		return Null{"Ruby's nil", text}, true
	case len(value) == len(rails71Nil) && hasPrefix(value, "\x00\x11\x01") && bytes.HasSuffix(value, []byte(rails71NilEnd)):
		return Null{railsNil, rails71Nil}, true
	case text == rails70Nil, rails70ExpiringNil.MatchString(text):
		return Null{railsNil, rails70Nil}, true
	case hasPrefix(value, rails61NilStart):
		return Null{railsNil, rails61Nil}, true
	}
	return Null{}, false
}

// maxNullLength is more than any null takes.
const maxNullLength = 256

// SharedNull returns the one value that the samples without a row have. That must be a known null, or be
// cached for several IDs and for none that has a row: otherwise it may be the copy of a deleted row.
func SharedNull(samples []Sample) (null Null, isShared bool) {
	ids := map[string]bool{}
	for _, s := range samples {
		if s.HasRow {
			continue
		}
		own, isKnown := KnownNull(s.Value)
		if !isKnown {
			own = Null{Reply: string(s.Value)}
		}
		if len(s.Value) > maxNullLength || (len(ids) > 0 && own != null) {
			return Null{}, false
		}
		null, ids[s.ID] = own, true
	}
	if null.Name != "" {
		return null, true
	}
	standsForRow := slices.ContainsFunc(samples, func(s Sample) bool { return s.HasRow && string(s.Value) == null.Reply })
	if len(ids) < 2 || standsForRow {
		return Null{}, false
	}
	null.Name = "one and the same value"
	return null, true
}
