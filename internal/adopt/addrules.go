package adopt

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"levee/config"
)

// addToFile puts rules after those that a file has, and says so in comments.
func addToFile(path string, rules []proposal) (report []string, err error) {
	if rules == nil {
		return comment("No rule was added to %s.", path), nil
	}
	old, err := config.ReadFile(path)
	if err != nil {
		return nil, err
	}
	grown, err := withRules(path, old, ruleItems(rules), len(rules))
	if err != nil {
		return nil, fmt.Errorf("%s is unchanged: %w", path, err)
	}
	if err := overwrite(path, old, grown); err != nil {
		return nil, err
	}
	for _, d := range rules {
		report = append(report, comment("Added rule %s to %s, for the keys %q. Read its comments there.", d.rule().Name, path, d.rule().Key)...)
	}
	return report, nil
}

// overwrite writes in place, which keeps the file's owner, links and mounts. It writes the added
// length first, so that a full disk loses nothing.
func overwrite(path string, old, grown []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	if _, err := file.WriteAt(grown[len(old):], int64(len(old))); err != nil {
		return errors.Join(err, file.Truncate(int64(len(old))), file.Close())
	}
	_, err = file.WriteAt(grown, 0)
	return errors.Join(err, file.Close())
}

// withRules inserts n list items into a file's text. An encoder would lose its comments and
// its layout, so this goes by indentation, and has the parser confirm the result.
func withRules(name string, old []byte, items []string, n int) ([]byte, error) {
	before, err := config.Parse(name, old)
	if err != nil {
		return nil, err
	}
	body, hasMark := strings.CutPrefix(string(old), "\ufeff")
	grown := insertItems(body, items)
	if hasMark {
		grown = "\ufeff" + grown
	}
	after, err := config.Parse(name, []byte(grown))
	if err != nil || len(after.Rules) != len(before.Rules)+n || !slices.EqualFunc(before.Rules, after.Rules[:len(before.Rules)], sameRule) {
		return nil, errors.New(`rules can only be added to a list that has a line "rules:", and "- " before each item; rewrite it so, or leave out --config and paste the rule`)
	}
	return []byte(grown), nil
}

func sameRule(a, b config.Rule) bool { return reflect.DeepEqual(a, b) }

var (
	lineEnd     = regexp.MustCompile(`\r\n|\r|\n`)
	lineWithEnd = regexp.MustCompile(`[^\r\n]*(\r\n|\r|\n)`)
	// The second group of rulesLine matches an empty list.
	rulesLine = regexp.MustCompile(`^( *["']?rules["']? *:)([ \t]+(?:\[ *\]|null|~))?`)
	// hasNoSetting matches blank lines, comments, and YAML's document markers and directives.
	hasNoSetting = regexp.MustCompile(`^(\s*$|\s*#|---|\.\.\.|%)`)
)

func insertItems(text string, items []string) string {
	end := cmp.Or(lineEnd.FindString(text), "\n")
	if !strings.HasSuffix(text, "\n") && !strings.HasSuffix(text, "\r") {
		text += end
	}
	lines := lineWithEnd.FindAllString(text, -1)
	top, last := -1, -1
	for i, line := range lines {
		if hasNoSetting.MatchString(line) {
			continue
		}
		last = i
		if top < 0 {
			top = depth(line)
		}
	}
	margin := strings.Repeat(" ", max(top, 0))
	start := slices.IndexFunc(lines, func(line string) bool { return depth(line) == top && rulesLine.MatchString(line) })
	if start < 0 {
		start = endOfBlock(lines, last, top)
		lines = slices.Insert(lines, start, margin+"rules:"+end)
	}
	lines[start] = rulesLine.ReplaceAllString(lines[start], "$1")

	place := endOfBlock(lines, start, top)
	margin += "  "
	if i := slices.IndexFunc(lines[start+1:place], func(line string) bool { return !hasNoSetting.MatchString(line) }); i >= 0 {
		margin = strings.Repeat(" ", depth(lines[start+1+i]))
	}
	return strings.Join(lines[:place], "") + strings.Join(indent(margin, items), end) + end + strings.Join(lines[place:], "")
}

// endOfBlock returns the place after the lines that belong to the top-level setting at start.
// A comment at the margin belongs to what follows.
func endOfBlock(lines []string, start, top int) int {
	place := start + 1
	for i := place; i < len(lines); i++ {
		switch line := lines[i]; {
		case strings.TrimSpace(line) == "":
		case depth(line) > top, !hasNoSetting.MatchString(line) && strings.HasPrefix(line[depth(line):], "-"):
			place = i + 1
		case !hasNoSetting.MatchString(line):
			return place
		}
	}
	return place
}

func depth(line string) int { return len(line) - len(strings.TrimLeft(line, " ")) }
