package config

import (
	"slices"
	"strconv"
)

// MaxPages bounds the keys that one changed row deletes.
const MaxPages = 1000

// KeyColumns returns the placeholders other than the page number.
func (r *Rule) KeyColumns() []string {
	return slices.DeleteFunc(slices.Clone(r.Key.names), func(name string) bool { return name == r.Page })
}

// PagePlace returns the page's place among the placeholders, or -1.
func (r *Rule) PagePlace() int { return slices.Index(r.Key.names, r.Page) }

// Pages returns the number of the last page, or 0 if the rule has none.
func (r *Rule) Pages() int {
	n, _ := strconv.Atoi(r.IDs[r.Page].Max)
	return n
}

// IgnoresCase reports whether a placeholder matches by collation.
func (r *Rule) IgnoresCase() bool {
	for _, check := range r.IDs {
		if check.Collated {
			return true
		}
	}
	return false
}

// FoldCase puts ASCII letters in lower case. Collations disagree about all other letters.
func FoldCase(text string) string {
	folded := []byte(text)
	for i, c := range folded {
		if 'A' <= c && c <= 'Z' {
			folded[i] += 'a' - 'A'
		}
	}
	return string(folded)
}

// CacheKey returns the Redis key that holds the value of one of the rule's keys. Under
// match: collation, keys that differ only in case share it.
func (r *Rule) CacheKey(key string) string {
	if !r.IgnoresCase() {
		return key
	}
	parts, ok := r.Key.Split([]byte(key), nil)
	if !ok {
		return key
	}
	for i, name := range r.Key.names {
		if r.IDs[name].Collated {
			parts[i] = []byte(FoldCase(string(parts[i])))
		}
	}
	return string(r.Key.AppendKey(nil, parts))
}

// IndexKey returns the entry for a key in the index. Every page of a list uses the entry of page 1.
func (r *Rule) IndexKey(key string) string {
	key = r.CacheKey(key)
	if r.Page == "" {
		return key
	}
	parts, ok := r.Key.Split([]byte(key), nil)
	if !ok {
		return key
	}
	parts[r.PagePlace()] = []byte("1")
	return string(r.Key.AppendKey(nil, parts))
}
