package adopt

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// This file tells what the parts of a key are that no column has.

var (
	// locale has the commonest languages, but none whose code is a usual word in keys, such as id or no.
	locale = regexp.MustCompile(`^(ar|bg|bn|ca|cs|da|de|el|en|es|et|fa|fi|fr|he|hi|hr|hu|it|ja|ko|lt|lv|nb|nl|pl|pt|ro|ru|sk|sl|sr|sv|th|tr|uk|ur|vi|zh)` + region + `$`)
	isDate = regexp.MustCompile(`^` + datePattern + `$`)
)

const (
	region      = `([-_][A-Za-z0-9]{2,4}){0,2}`
	datePattern = `[0-9]{4}-[0-9]{2}-[0-9]{2}`
)

func isLocale(text string) bool { return locale.MatchString(text) && !strings.HasSuffix(text, "_id") }

// A freePart is a kind of text that picks one of a row's several keys.
type freePart struct {
	name, pattern string
	fits          func(string) bool
}

var (
	freeParts = []freePart{
		{"locale", `[a-z]{2}` + region, isLocale},
		{"date", datePattern, isDate.MatchString},
		{"number", `[0-9]+`, regexp.MustCompile(`^[0-9]+$`).MatchString},
	}
	hexadecimal = regexp.MustCompile(`^[0-9a-f]{16,}$`)
)

// evidentPart returns the kind that all the texts have. A few rare languages among common ones are still locales.
func evidentPart(texts []string) (part freePart, isEvident bool) {
	for _, part := range freeParts {
		whole := regexp.MustCompile(`^(?:` + part.pattern + `)$`)
		if 2*len(filter(texts, part.fits)) > len(texts) && len(filter(texts, whole.MatchString)) == len(texts) {
			return part, true
		}
	}
	return freePart{}, false
}

// freePattern returns the narrowest pattern that is evident from the texts of a free placeholder.
func freePattern(texts []string) string {
	if part, isEvident := evidentPart(texts); isEvident {
		return part.pattern
	}
	isHash := func(text string) bool { return hexadecimal.MatchString(text) && len(text) == len(texts[0]) }
	if len(texts) > 0 && len(filter(texts, isHash)) == len(texts) {
		return fmt.Sprintf("[0-9a-f]{%d}", len(texts[0]))
	}
	return segmentPattern(texts)
}

// segmentPattern excludes the separators that none of the texts has, so that no longer key of the application's fits.
func segmentPattern(texts []string) string {
	excluded := ""
	for _, separator := range []string{":", "/", "#", "|"} {
		if !slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, separator) }) {
			excluded += separator
		}
	}
	if excluded == "" {
		return ".+"
	}
	return "[^" + excluded + "]+"
}
