package config

import (
	"slices"
	"strconv"
)

// MaxPages bounds the keys that one changed row deletes.
const MaxPages = 1000

// KeyColumns returns the placeholders that name a column: all but the page number and the free ones.
func (r *Rule) KeyColumns() []string {
	return slices.DeleteFunc(slices.Clone(r.Key.names), func(name string) bool { return name == r.Page || r.IDs[name].Free })
}

// IDNames returns the placeholders that make up an ID, which are those that are not free.
func (r *Rule) IDNames() []string {
	return slices.DeleteFunc(slices.Clone(r.Key.names), func(name string) bool { return r.IDs[name].Free })
}

// HasFreePlaceholder reports whether one row may have any number of keys.
func (r *Rule) HasFreePlaceholder() bool {
	return slices.ContainsFunc(r.Key.names, func(name string) bool { return r.IDs[name].Free })
}

// anyValue stands for every value of a free placeholder.
var anyValue = []byte("*")

// SplitID appends to parts those of a key that make up its ID. It reports false if the key does not fit the
// rule's key. Under fill: client it must also fit each placeholder's pattern, or else it is another cache's.
func (r *Rule) SplitID(key []byte, parts [][]byte) ([][]byte, bool) {
	parts, ok := r.Key.Split(key, parts)
	if !ok || !r.FilledByClient() {
		return parts, ok
	}
	id := parts[:0]
	for i, name := range r.Key.names {
		check := r.IDs[name]
		if check.Pattern != nil && !check.Pattern.MatchString(string(parts[i])) {
			return nil, false
		}
		if !check.Free {
			id = append(id, parts[i])
		}
	}
	return id, true
}

// AppendKey is the reverse of SplitID. It gives each free placeholder the value *.
func (r *Rule) AppendKey(dst []byte, id [][]byte) []byte {
	if len(id) == len(r.Key.names) {
		return r.Key.AppendKey(dst, id)
	}
	parts := make([][]byte, len(r.Key.names))
	for i, name := range r.Key.names {
		parts[i] = anyValue
		if !r.IDs[name].Free {
			parts[i], id = id[0], id[1:]
		}
	}
	return r.Key.AppendKey(dst, parts)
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

// SharesSpellings reports whether keys that differ only in case share one value in Redis.
func (r *Rule) SharesSpellings() bool { return r.IgnoresCase() && !r.FilledByClient() }

// HasUnknownKeys reports whether a row's ID does not spell out all its keys.
func (r *Rule) HasUnknownKeys() bool {
	return r.FilledByClient() && (r.HasFreePlaceholder() || r.IgnoresCase())
}

// CacheKey returns the Redis key that holds the value of one of the rule's keys.
func (r *Rule) CacheKey(key string) string {
	if !r.SharesSpellings() {
		return key
	}
	return r.respell(key, "")
}

// RowKey returns one key for all the keys of the same rows: it is in lower case under match: collation,
// on page 1, and has * for each free placeholder.
func (r *Rule) RowKey(key string) string {
	if r.Page == "" && !r.IgnoresCase() && !r.HasUnknownKeys() {
		return key
	}
	return r.respell(key, "1")
}

// respell leaves the page number alone if page is empty.
func (r *Rule) respell(key, page string) string {
	parts, ok := r.Key.Split([]byte(key), nil)
	if !ok {
		return key
	}
	for i, name := range r.Key.names {
		switch check := r.IDs[name]; {
		case check.Free:
			parts[i] = anyValue
		case check.Collated:
			parts[i] = []byte(FoldCase(string(parts[i])))
		case name == r.Page && page != "":
			parts[i] = []byte(page)
		}
	}
	return string(r.Key.AppendKey(nil, parts))
}
