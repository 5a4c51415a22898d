package config

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// A setting is one place in the file, whether or not anything is written there.
// Reading one never fails: it notes the problem and gives the default, so that
// one run reports every mistake.
type setting struct {
	*node
	path string
	// line is that of the setting's name or, if it is left out, its section's.
	line     int
	problems *[]problem
}

// failf keeps only a setting's first problem, from which later ones follow.
func (s setting) failf(format string, args ...any) {
	if !slices.ContainsFunc(*s.problems, func(p problem) bool { return p.path == s.path && p.line == s.line }) {
		*s.problems = append(*s.problems, problem{s.line, s.path, fmt.Sprintf(format, args...)})
	}
}

// list returns the items of a list. The example shows one to the user.
func (s setting) list(example string) []setting {
	if s.kind != list && !s.empty() {
		s.failf("must be a list, such as %s", example)
	}
	items := make([]setting, len(s.items))
	for i, item := range s.items {
		items[i] = setting{item, itemPath(s.path, i), item.line, s.problems}
	}
	return items
}

func (s setting) empty() bool { return s.text == "" && len(s.items) == 0 && len(s.fields) == 0 }

// A section is a setting that holds others. The names asked of it are its
// schema: close refuses all the rest.
type section struct {
	setting
	known []string
}

func (s setting) section() *section {
	if s.kind != mapping && !s.empty() {
		s.failf("must hold settings, one name: value on each line, with a space after the colon")
	}
	return &section{setting: s}
}

func (s *section) get(name string) setting {
	if !slices.Contains(s.known, name) {
		s.known = append(s.known, name)
	}
	child := setting{&node{}, fieldPath(s.path, name), s.line, s.problems}
	if i := indexOf(s.fields, name); i >= 0 {
		child.node, child.line = s.fields[i].value, s.fields[i].line
	}
	return child
}

func (s *section) close() { s.closeAs("unknown setting") }

func (s *section) closeAs(complaint string) {
	for _, f := range s.fields {
		if slices.Contains(s.known, f.name) {
			continue
		}
		unknown := setting{f.value, fieldPath(s.path, f.name), f.line, s.problems}
		choices := strings.Join(s.known, ", ")
		switch near, ok := nearest(f.name, s.known); {
		case ok:
			unknown.failf("%s; did you mean %s?", complaint, near)
		case f.value.kind == null || !isName(f.name):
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

// nearest returns the choice that name is likeliest to be a slip for.
func nearest(name string, choices []string) (best string, ok bool) {
	name = strings.ToLower(name)
	limit := 2 + len(name)/4
	for _, choice := range choices {
		if d := editDistance(name, strings.ToLower(choice)); d < limit {
			best, limit = choice, d
		}
	}
	return best, best != ""
}

// editDistance counts insertions, deletions, changes and swaps of neighbours.
func editDistance(a, b string) int {
	var older, previous []int
	for i := range len(a) + 1 {
		row := make([]int, len(b)+1)
		for j := range row {
			switch {
			case i == 0 || j == 0:
				row[j] = i + j
			case a[i-1] == b[j-1]:
				row[j] = previous[j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				row[j] = 1 + min(older[j-2], previous[j], row[j-1])
			default:
				row[j] = 1 + min(previous[j-1], previous[j], row[j-1])
			}
		}
		older, previous = previous, row
	}
	return previous[len(b)]
}
