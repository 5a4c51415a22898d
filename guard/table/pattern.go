package table

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"levee/backend"
)

// patternPages is the most pages of a table's IDs that SuggestPattern reads.
const patternPages = 10

// SuggestPattern returns a regular expression that one part of the table's first IDs fits, or "" if there are none.
func SuggestPattern(ctx context.Context, ticket backend.Budget, scanner backend.IDScanner, place int) string {
	var values []string
	var after backend.ID
	for range patternPages {
		page, err := scanner.Scan(ctx, ticket, after)
		if err == nil {
			err = page.Visit(ctx, ticket, func(parts [][]byte) { values = append(values, string(parts[place])) })
		}
		after = page.Next
		if err != nil || after == nil {
			break
		}
	}
	return patternOf(values)
}

// patternOf returns a regular expression that all the values fit. It errs towards too wide, since a row whose ID does
// not fit is hidden.
func patternOf(values []string) string {
	if len(values) == 0 {
		return ""
	}
	allFit := func(pattern string) bool {
		fits := regexp.MustCompile("^(?:" + pattern + ")$").MatchString
		return !slices.ContainsFunc(values, func(v string) bool { return !fits(v) })
	}
	prefix := regexp.MustCompile(`^[A-Za-z_-]*`).FindString(backend.CommonPrefix(values))
	n := len(values[0])
	candidates := []string{"[0-9]+"}
	if n >= 16 && n <= 128 {
		candidates = append(candidates, fmt.Sprintf("[0-9a-f]{%d}", n), fmt.Sprintf("[0-9A-Za-z_-]{%d}", n))
	}
	candidates = append(candidates, prefix+"[0-9]+")
	if strings.HasSuffix(prefix, "_") || strings.HasSuffix(prefix, "-") {
		candidates = append(candidates, prefix+"[0-9A-Za-z]+")
	}
	for _, pattern := range append(candidates, "[0-9A-Z_-]+", "[^:@]+@[^:@]+", "[^:]+") {
		if allFit(pattern) {
			return pattern
		}
	}
	return ""
}
