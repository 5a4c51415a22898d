package adopt

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// This file writes YAML as lines. An encoder would have no place for the comments.

// setting returns no line for an empty value.
func setting[T ~string](name string, value T) []string {
	if value == "" {
		return nil
	}
	return []string{name + ": " + scalar(string(value))}
}

// section returns no line if it would be empty.
func section(name string, parts ...[]string) []string {
	lines := indent("  ", slices.Concat(parts...))
	if lines == nil {
		return nil
	}
	return append([]string{name + ":"}, lines...)
}

func indent(by string, lines []string) (indented []string) {
	for _, line := range lines {
		indented = append(indented, by+line)
	}
	return indented
}

// listItem makes lines one item of a list. The first line must be a setting, not a comment.
func listItem(lines []string) []string {
	return append([]string{"- " + lines[0]}, indent("  ", lines[1:])...)
}

// comment wraps a text into comment lines. No character in the text can break out of the comment.
func comment(format string, args ...any) []string {
	const width = 90
	lines := []string{"#"}
	for word := range strings.FieldsSeq(printable(fmt.Sprintf(format, args...))) {
		if last := lines[len(lines)-1]; len(last)+len(word) >= width && last != "#" {
			lines = append(lines, "#")
		}
		lines[len(lines)-1] += " " + word
	}
	return lines
}

func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if strconv.IsPrint(r) {
			return r
		}
		return '?'
	}, text)
}

// scalar writes text as a value on one line.
func scalar(text string) string { return mapKey(plain(text)) }

var needsNoQuotes = regexp.MustCompile(`^[A-Za-z]\w*$`)

// mapKey writes text before a colon, where no variable is read.
func mapKey(text string) string {
	if needsNoQuotes.MatchString(text) && !slices.Contains([]string{"null", "true", "false"}, strings.ToLower(text)) {
		return text
	}
	return strconv.Quote(text)
}

func spellDuration(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d%day == 0:
		return fmt.Sprintf("%dd", d/day)
	case d%time.Hour == 0:
		return fmt.Sprintf("%dh", d/time.Hour)
	case d%time.Minute == 0:
		return fmt.Sprintf("%dm", d/time.Minute)
	}
	return fmt.Sprintf("%ds", d/time.Second)
}

func document(lines []string) string { return strings.Join(lines, "\n") + "\n" }
