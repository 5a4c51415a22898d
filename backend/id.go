package backend

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// An ID holds one value per key column, each in its canonical form and within
// its column's limits.
type ID []string

// OnPages returns one ID for each page from 1 to last, with the page number inserted at the given index. If there are no
// pages, it returns the ID itself.
func (id ID) OnPages(place, last int) []ID {
	if last == 0 {
		return []ID{id}
	}
	all := make([]ID, last)
	for i := range all {
		all[i] = slices.Insert(slices.Clone(id), place, strconv.Itoa(i+1))
	}
	return all
}

// Kind is the family of a key column's type.
type Kind int

// The kinds of key column.
const (
	// Integer values are decimal, without a plus sign or leading zeros.
	Integer Kind = iota
	// Text values are UTF-8, and match byte for byte whatever the collation.
	Text
	// Binary values are the column's own bytes.
	Binary
)

// A KeyColumn is the column behind one placeholder.
type KeyColumn struct {
	Name string
	Kind Kind
	// Range is what an Integer column can hold.
	Range Range
	// MaxBytes bounds a Text or Binary value.
	MaxBytes int
	// IsUUID is set for a Text column whose values are all UUIDs.
	IsUUID bool
	// IgnoresCase is set if the database compares the column without regard to case, but the rule does not.
	IgnoresCase bool
}

// Canonical reports whether part is spelt as the column's values are. A key
// with any other spelling does not belong to the rule.
func (c *KeyColumn) Canonical(part []byte) bool {
	switch c.Kind {
	case Integer:
		return IsInteger(part)
	case Text:
		return utf8.Valid(part) && (!c.IsUUID || IsUUID(part))
	default:
		return true
	}
}

// Holds reports whether a canonical value fits the column.
func (c *KeyColumn) Holds(value string) bool {
	if c.Kind == Integer {
		return c.Range.Contains(value)
	}
	return len(value) <= c.MaxBytes
}

// A Range is a span of integers, ends included. They are canonical decimals,
// because no Go integer holds both BIGINT and BIGINT UNSIGNED. The zero Range
// is empty.
type Range struct {
	Min, Max string
}

// Contains reports whether the canonical integer n lies in r.
func (r Range) Contains(n string) bool {
	return r.Min != "" && CompareIntegers(r.Min, n) <= 0 && CompareIntegers(n, r.Max) <= 0
}

// IsUUID reports whether text is a UUID with dashes and in lower case.
func IsUUID(text []byte) bool {
	for i, c := range text {
		isDigit, wantsDash := '0' <= c && c <= '9' || 'a' <= c && c <= 'f', i == 8 || i == 13 || i == 18 || i == 23
		if (wantsDash && c != '-') || (!wantsDash && !isDigit) {
			return false
		}
	}
	return len(text) == 36
}

// IsInteger reports whether text is a canonical integer of any size.
func IsInteger(text []byte) bool {
	digits := text
	if len(digits) > 1 && digits[0] == '-' {
		digits = digits[1:]
	}
	for _, c := range digits {
		if c < '0' || c > '9' {
			return false
		}
	}
	return len(digits) > 0 && (digits[0] != '0' || len(text) == 1)
}

// CompareIntegers orders two canonical integers by value.
func CompareIntegers(a, b string) int {
	magnitude := cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b))
	switch negativeA, negativeB := a[0] == '-', b[0] == '-'; {
	case negativeA && negativeB:
		return -magnitude
	case negativeA:
		return -1
	case negativeB:
		return 1
	default:
		return magnitude
	}
}

// CommonPrefix returns the longest start that all the texts share. texts must not be empty.
func CommonPrefix(texts []string) string {
	common := texts[0]
	for _, text := range texts {
		for !strings.HasPrefix(text, common) {
			common = common[:len(common)-1]
		}
	}
	return common
}
