package config

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
)

// An escaper prepares a variable's value for its place between two texts.
type escaper func(before, value, after string) string

func verbatim(_, value, _ string) string { return value }

// escapeUserinfo percent-encodes a value that stands for a URL's user or password.
func escapeUserinfo(before, value, after string) string {
	if !strings.Contains(before, "://") || !strings.Contains(after, "@") {
		return value
	}
	return strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
}

// expand replaces each ${NAME} with that environment variable and each $${
// with ${. Any other $ is plain text, and so is whatever a variable holds.
func expand(text string, escape escaper) (string, error) {
	var done string
	for {
		before, after, found := strings.Cut(text, "${")
		done += before
		if !found {
			return done, nil
		}
		if strings.HasSuffix(before, "$") {
			done, text = done+"{", after
			continue
		}
		name, rest, closed := strings.Cut(after, "}")
		if !closed || !isName(name) {
			return "", errors.New("a variable is written ${NAME}, with no default; write $${ for a plain ${")
		}
		value, set := os.LookupEnv(name)
		if !set {
			return "", fmt.Errorf("the environment variable %s is not set; set it, or write the value here", name)
		}
		done, text = done+escape(done, value, rest), rest
	}
}
