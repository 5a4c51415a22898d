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
func setting[T ~string](name string, value T) []string { return rawSetting(name, plain(string(value))) }

// rawSetting is setting for a value whose ${variables} are to be read.
func rawSetting(name, value string) []string {
	if value == "" {
		return nil
	}
	return []string{name + ": " + mapKey(value)}
}

// plain keeps text from being read as a variable.
func plain(text string) string { return strings.ReplaceAll(text, "${", "$${") }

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

// spellDuration leaves out the units of which there are none, as in 1d or 5h30m.
func spellDuration(d time.Duration) (text string) {
	for i, unit := range []time.Duration{24 * time.Hour, time.Hour, time.Minute, time.Second} {
		if d >= unit {
			text += fmt.Sprintf("%d%c", d/unit, "dhms"[i])
		}
		d %= unit
	}
	return text
}

func document(lines []string) []byte { return []byte(strings.Join(lines, "\n") + "\n") }
