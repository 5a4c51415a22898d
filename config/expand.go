package config

import (
	"bytes"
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

// expand replaces each ${NAME} with that environment variable, each ${file:PATH} with that
// file's text, and each $${ with ${. Any other $ is plain text, and so is whatever a variable holds.
func expand(text string, escape escaper) (string, error) {
	var done strings.Builder
	for {
		before, after, found := strings.Cut(text, "${")
		done.WriteString(before)
		if !found {
			return done.String(), nil
		}
		if strings.HasSuffix(before, "$") {
			done.WriteString("{")
			text = after
			continue
		}
		name, rest, closed := strings.Cut(after, "}")
		if !closed {
			return "", errBadVariable
		}
		value, err := lookUp(name)
		if err != nil {
			return "", err
		}
		done.WriteString(escape(done.String(), value, rest))
		if done.Len() > maxFileSize {
			return "", errTooLarge
		}
		text = rest
	}
}

var errBadVariable = errors.New("a variable is written ${NAME}, with no default, or ${file:PATH}; write $${ for a plain ${")

func lookUp(name string) (string, error) {
	if path, isFile := strings.CutPrefix(name, "file:"); isFile {
		return readSecretFile(path)
	}
	if !isName(name) {
		return "", errBadVariable
	}
	value, set := os.LookupEnv(name)
	if !set {
		return "", fmt.Errorf("the environment variable %s is not set; set it, or write the value here", name)
	}
	return value, nil
}

// readSecretFile leaves out what editors add: a byte order mark, and the last line's end.
func readSecretFile(path string) (string, error) {
	data, err := ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("cannot read a ${file:...}: %w", err)
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return "", fmt.Errorf("%s is UTF-16 or binary; save it as UTF-8", path)
	}
	text := strings.TrimPrefix(string(data), "\ufeff")
	if line, hasEnd := strings.CutSuffix(text, "\n"); hasEnd {
		return strings.TrimSuffix(line, "\r"), nil
	}
	return text, nil
}
