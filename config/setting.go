package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/hbollon/go-edlib"
)

// A setting is one place in the file, whether or not anything is written there.
// Reading one never fails: it notes the problem and gives the default, so that
// one run reports every mistake.
type setting struct {
	// node is null if the setting is left out, and has the line where its section starts.
	node
	path     string
	document *document
}

func (s setting) failf(format string, args ...any) {
	s.document.fail(s.line, s.path, fmt.Sprintf(format, args...))
}

func (s setting) is(kind nodeKind) bool { return s.kind == kind }

func (s setting) empty() bool { return s.text == "" && len(s.children) == 0 }

// items returns what a list or a mapping holds.
func (s setting) items() (items []setting) {
	for i, child := range s.children {
		path := itemPath(s.path, i)
		if s.is(mappingNode) {
			path = fieldPath(s.path, child.name)
		}
		items = append(items, setting{child, path, s.document})
	}
	return items
}

// list returns the items of a list. The example shows one to the user.
func (s setting) list(example string) []setting {
	if !s.is(listNode) && !s.empty() {
		s.failf("must be a list, such as %s", example)
		return nil
	}
	return s.items()
}

// entries is for a mapping whose settings the user names.
func (s setting) entries() []setting {
	if !s.is(mappingNode) && !s.empty() {
		s.failf("must hold settings, one name: value on each line, with a space after the colon")
		return nil
	}
	return s.items()
}

// A section is a setting that holds other settings. It remembers the names that
// get was called with, and any other name in the file is a mistake.
type section struct {
	setting
	written []setting
	known   []string
	// complaint is what the user is told of such a name.
	complaint string
}

func (s setting) section() *section {
	read := &section{setting: s, written: s.entries(), complaint: "unknown setting"}
	s.document.sections = append(s.document.sections, read)
	return read
}

func (s *section) get(name string) setting {
	if !slices.Contains(s.known, name) {
		s.known = append(s.known, name)
	}
	if i := slices.IndexFunc(s.written, func(w setting) bool { return w.name == name }); i >= 0 {
		return s.written[i]
	}
	return setting{node{line: s.line}, fieldPath(s.path, name), s.document}
}

func (s *section) refuseUnknown() {
	for _, w := range s.written {
		if slices.Contains(s.known, w.name) {
			continue
		}
		choices := strings.Join(s.known, ", ")
		switch near, ok := nearest(w.name, s.known); {
		case ok:
			w.failf("%s; did you mean %s?", s.complaint, near)
		case w.is(nullNode) || !isName(w.name):
			// This may be the part of an unquoted password that follows a comma.
			w.path = s.path
			w.failf("%s; use %s; %s", s.complaint, choices, quoteAdvice)
		default:
			w.failf("%s; remove it, or use one of %s", s.complaint, choices)
		}
	}
}

var isName = regexp.MustCompile(`^[\pL\p{Nd}_.-]+$`).MatchString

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
