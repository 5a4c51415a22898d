package guard

import (
	"slices"
	"sort"
	"strings"
)

// prefixes finds the rules whose keys start as a given key does, by a binary search. It is sorted,
// and begins with the empty prefix.
type prefixes []prefix

type prefix struct {
	text string
	// rules has those whose prefix is text or a start of it, in the order of the file.
	rules []*Rule
	// shorter is the index of the longest other prefix that text starts with.
	shorter int
}

func newPrefixes(rules []*Rule) (all prefixes) {
	texts := []string{""}
	for _, r := range rules {
		texts = append(texts, r.config.Key.Prefix())
	}
	slices.Sort(texts)
	for i, text := range slices.Compact(texts) {
		isOther := func(r *Rule) bool { return !strings.HasPrefix(text, r.config.Key.Prefix()) }
		all = append(all, prefix{text, slices.Clone(slices.DeleteFunc(slices.Clone(rules), isOther)), all.longest(i-1, []byte(text))})
	}
	return all
}

func (ps prefixes) find(key []byte) []*Rule {
	after := sort.Search(len(ps), func(i int) bool { return ps[i].text > string(key) })
	return ps[ps.longest(after-1, key)].rules
}

// longest returns the index of key's longest prefix, given that of the last prefix that does not sort after key.
func (ps prefixes) longest(i int, key []byte) int {
	for i > 0 && ps[i].text != string(key[:min(len(key), len(ps[i].text))]) {
		i = ps[i].shorter
	}
	return i
}
