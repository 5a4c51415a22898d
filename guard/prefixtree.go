package guard

import "slices"

// A prefixTree finds the rules whose keys start as a given key does, in a time that does not
// grow with their number.
type prefixTree struct {
	// text is the part of the prefix that follows the text of the nodes above.
	text string
	// rules has those whose prefix ends here or above, in the order of the file.
	rules []*Rule
	// firsts has the first byte of each child's text.
	firsts   []byte
	children []*prefixTree
}

func newPrefixTree(rules []*Rule) *prefixTree {
	root := &prefixTree{}
	for _, r := range rules {
		root.add(r.config.Key.Prefix(), r)
	}
	return root
}

// add inserts a rule, given what is left of its prefix after t's text.
func (t *prefixTree) add(rest string, r *Rule) {
	if rest == "" {
		t.addBelow(r)
		return
	}
	i := slices.Index(t.firsts, rest[0])
	if i < 0 {
		i, t.firsts, t.children = len(t.firsts), append(t.firsts, rest[0]), append(t.children, &prefixTree{text: rest, rules: slices.Clone(t.rules)})
	}
	child, shared := t.children[i], 0
	for shared < min(len(rest), len(child.text)) && rest[shared] == child.text[shared] {
		shared++
	}
	if shared < len(child.text) {
		t.children[i] = &prefixTree{text: rest[:shared], rules: slices.Clone(t.rules), firsts: []byte{child.text[shared]}, children: []*prefixTree{child}}
		child.text = child.text[shared:]
	}
	t.children[i].add(rest[shared:], r)
}

func (t *prefixTree) addBelow(r *Rule) {
	t.rules = append(t.rules, r)
	for _, child := range t.children {
		child.addBelow(r)
	}
}

func (t *prefixTree) find(key []byte) []*Rule {
	for len(key) > 0 {
		i := slices.Index(t.firsts, key[0]) // for a few bytes, quicker than a call of IndexByte
		if i < 0 {
			break
		}
		child := t.children[i]
		if len(key) < len(child.text) || string(key[:len(child.text)]) != child.text {
			break
		}
		t, key = child, key[len(child.text):]
	}
	return t.rules
}
