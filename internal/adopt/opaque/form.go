// Package opaque draws conclusions from cached values that Levee cannot read, such as pickles and Java
// objects. It only searches their bytes: it never deserialises or decompresses one, and talks to no server.
package opaque

import (
	"bytes"
	"encoding/json"
	"regexp"
	"slices"

	"levee/guard/compare"
)

// railsHeader is the length of what precedes a value since Rails 7.1: a signature, a type, the expiry, and the version's length.
const railsHeader = 2 + 1 + 8 + 4

// compressionMagic has the first bytes of gzip, zlib at each level, Zstandard, LZ4, Snappy, xz, bzip2, and Rails 7.0's zlib.
var compressionMagic = []string{
	"\x1f\x8b\x08", "\x78\x01", "\x78\x5e", "\x78\x9c", "\x78\xda", "\x28\xb5\x2f\xfd", "\x04\x22\x4d\x18",
	"\xff\x06\x00\x00sNaPpY", "\xfd7zXZ\x00", "BZh91AY&SY", "\x01\x78\x9c",
}

// IsCompressed reports whether a value starts as a well-known compressor's output does.
func IsCompressed(value []byte) bool {
	const railsCompressedFlag = 0x80
	if isRailsEntry(value) {
		return value[2]&railsCompressedFlag != 0
	}
	return slices.ContainsFunc(compressionMagic, func(magic string) bool { return hasPrefix(value, magic) })
}

func isRailsEntry(value []byte) bool {
	return len(value) >= railsHeader && hasPrefix(value, "\x00\x11")
}

func hasPrefix(value []byte, prefix string) bool { return bytes.HasPrefix(value, []byte(prefix)) }

// fastjsonNotation matches what fastjson2 adds to JSON under WriteClassName: 1L, 2.5D, Set[...] and the like.
var fastjsonNotation = regexp.MustCompile(`[:,\[]\s*(-?[\d.]+[LSBFD]\s*[,}\]]|Set\[)`)

// Form names a value's form, as a phrase that follows "values are". It is empty for JSON and plain text.
func Form(value []byte) string {
	switch name := compare.Serialisation(value); {
	case name != "":
		return name
	case IsCompressed(value):
		return "compressed"
	case isRailsEntry(value), hasPrefix(value, "\x00\x04\x08"):
		return "Rails cache entries"
	case hasPrefix(value, "\x80\x02"), hasPrefix(value, "\x80\x03"):
		return "Python pickles"
	case !compare.IsText(value):
		return "in a binary form"
	case (hasPrefix(value, "{") || hasPrefix(value, "[")) && !json.Valid(value) && fastjsonNotation.Match(value):
		return "in fastjson2's own notation, with numbers such as 1L"
	}
	return ""
}
