package config

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/goccy/go-yaml/ast"
	"github.com/hbollon/go-edlib"
)

// A setting is one place in the file, whether or not anything is written there.
// Reading one never fails: it notes the problem and gives the default, so that
// one run reports every mistake.
type setting struct {
	// node has been resolved, and is nil if the setting is left out.
	node ast.Node
	path string
	// line is that of the setting's name or, if it is left out, its section's.
	line     int
	problems *[]problem
	// expected is nil, unless the reading is to show what each path takes.
	expected map[string]expectation
}

// An expectation is what a setting takes. levee.schema.json is made from them.
type expectation struct {
	kind    kind
	choices []string
	least   int
}

type kind int

const (
	aText kind = iota
	aChoice
	aBoolean
	anInteger
	aDuration
	aList
	aSection
)

// expect keeps the first, which is the most specific.
func (s setting) expect(e expectation) {
	if _, isKnown := s.expected[s.path]; s.expected != nil && !isKnown {
		s.expected[s.path] = e
	}
}

// failf keeps only a setting's first problem, from which later ones follow.
func (s setting) failf(format string, args ...any) {
	if len(*s.problems) < maxProblems && !slices.ContainsFunc(*s.problems, func(p problem) bool { return p.path == s.path && p.line == s.line }) {
		*s.problems = append(*s.problems, problem{s.line, s.path, fmt.Sprintf(format, args...)})
	}
}

// list returns the items of a list. The example shows one to the user.
func (s setting) list(example string) []setting {
	s.expect(expectation{kind: aList})
	if !s.is(ast.SequenceType) && !s.empty() {
		s.failf("must be a list, such as %s", example)
	}
	items := make([]setting, len(itemsOf(s.node)))
	for i, item := range itemsOf(s.node) {
		items[i] = setting{item, itemPath(s.path, i), lineOf(item), s.problems, s.expected}
	}
	return items
}

func (s setting) is(t ast.NodeType) bool { return s.node != nil && s.node.Type() == t }

func (s setting) empty() bool {
	return textOf(s.node) == "" && len(itemsOf(s.node)) == 0 && len(pairsOf(s.node)) == 0
}

// A section is a setting that holds others. The names asked of it are its
// schema: close refuses all the rest.
type section struct {
	setting
	known []string
}

func (s setting) section() *section {
	s.expect(expectation{kind: aSection})
	if !s.is(ast.MappingType) && !s.empty() {
		s.failf("must hold settings, one name: value on each line, with a space after the colon")
	}
	return &section{setting: s}
}

func (s *section) get(name string) setting {
	if !slices.Contains(s.known, name) {
		s.known = append(s.known, name)
	}
	child := setting{nil, fieldPath(s.path, name), s.line, s.problems, s.expected}
	if pair := findPair(pairsOf(s.node), name); pair != nil {
		child.node, child.line = pair.Value, lineOf(pair.Key)
	}
	return child
}

// names is for a section whose settings the user names.
func (s *section) names() (names []string) {
	for _, pair := range pairsOf(s.node) {
		names = append(names, textOf(pair.Key))
	}
	return names
}

func (s *section) close() { s.closeAs("unknown setting") }

func (s *section) closeAs(complaint string) {
	for _, pair := range pairsOf(s.node) {
		name := textOf(pair.Key)
		if slices.Contains(s.known, name) {
			continue
		}
		unknown := setting{pair.Value, fieldPath(s.path, name), lineOf(pair.Key), s.problems, nil}
		choices := strings.Join(s.known, ", ")
		switch near, ok := nearest(name, s.known); {
		case ok:
			unknown.failf("%s; did you mean %s?", complaint, near)
		case unknown.is(ast.NullType) || !isName(name):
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

// nearest returns the choice that name is likeliest to be a slip for. A swap of
// two neighbours counts as one slip.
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
