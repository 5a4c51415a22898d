package config

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hbollon/go-edlib"
)

// A setting is one place in the file, whether or not anything is written there.
// Reading one never fails: it notes the problem and gives the default, so that
// one run reports every mistake.
type setting struct {
	// node is null if the setting is left out.
	node node
	path string
	// line is where the setting's name is or, if the setting is left out, where its section starts.
	line     int
	problems *[]problem
}

// failf keeps only a setting's first problem, from which later ones follow.
func (s setting) failf(format string, args ...any) {
	if len(*s.problems) < maxProblems && !slices.ContainsFunc(*s.problems, func(p problem) bool { return p.path == s.path && p.line == s.line }) {
		*s.problems = append(*s.problems, problem{s.line, s.path, fmt.Sprintf(format, args...)})
	}
}

// list returns the items of a list. The example shows one to the user.
func (s setting) list(example string) []setting {
	if !s.is(listNode) && !s.empty() {
		s.failf("must be a list, such as %s", example)
	}
	items := make([]setting, len(s.node.items))
	for i, item := range s.node.items {
		items[i] = setting{item, itemPath(s.path, i), item.line, s.problems}
	}
	return items
}

func (s setting) is(kind nodeKind) bool { return s.node.kind == kind }

func (s setting) empty() bool {
	return s.node.text == "" && len(s.node.items) == 0 && len(s.node.entries) == 0
}

// A section is a setting that holds other settings. It remembers the names that
// get was called with, and close reports any other name in the file as unknown.
type section struct {
	setting
	known []string
}

func (s setting) section() *section {
	if !s.is(mappingNode) && !s.empty() {
		s.failf("must hold settings, one name: value on each line, with a space after the colon")
	}
	return &section{setting: s}
}

func (s *section) get(name string) setting {
	if !slices.Contains(s.known, name) {
		s.known = append(s.known, name)
	}
	child := setting{node{}, fieldPath(s.path, name), s.line, s.problems}
	if i := slices.IndexFunc(s.node.entries, func(e entry) bool { return e.name == name }); i >= 0 {
		child.node, child.line = s.node.entries[i].value, s.node.entries[i].line
	}
	return child
}

// names is for a section whose settings the user names.
func (s *section) names() (names []string) {
	for _, e := range s.node.entries {
		names = append(names, e.name)
	}
	return names
}

func (s *section) close() { s.closeAs("unknown setting") }

func (s *section) closeAs(complaint string) {
	for _, e := range s.node.entries {
		if slices.Contains(s.known, e.name) {
			continue
		}
		unknown := setting{e.value, fieldPath(s.path, e.name), e.line, s.problems}
		choices := strings.Join(s.known, ", ")
		switch near, ok := nearest(e.name, s.known); {
		case ok:
			unknown.failf("%s; did you mean %s?", complaint, near)
		case unknown.is(nullNode) || !isName(e.name):
			// This may be the part of an unquoted password that follows a comma.
			unknown.path = s.path
			unknown.failf("%s; use %s; %s", complaint, choices, quoteAdvice)
		default:
			unknown.failf("%s; remove it, or use one of %s", complaint, choices)
		}
	}
}

func isName(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-.", r)
	})
}

// nearest returns the choice that name is most likely a typo of. A swap of two
// neighbouring letters counts as one mistake.
func nearest(name string, choices []string) (best string, ok bool) {
	name = strings.ToLower(name)
	limit := 2 + utf8.RuneCountInString(name)/4
	for _, choice := range choices {
		if d := edlib.OSADamerauLevenshteinDistance(name, strings.ToLower(choice)); d < limit {
			best, limit = choice, d
		}
	}
	return best, best != ""
}
