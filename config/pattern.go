package config

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// MaxPlaceholders is the most columns that a key can have.
const MaxPlaceholders = 8

// A Pattern is a key template such as "cache:order:{shop_id}:{number}".
type Pattern struct {
	text  string
	names []string
	// literals holds the text before, between and after the placeholders.
	literals [][]byte
}

// ParsePattern reads a template, in which {{ and }} stand for braces.
func ParsePattern(text string) (Pattern, error) {
	if text == "" {
		return Pattern{}, errors.New("a key cannot be empty")
	}
	p := Pattern{text: text}
	var literal []byte
	for rest := text; rest != ""; {
		switch {
		case strings.HasPrefix(rest, "{{"), strings.HasPrefix(rest, "}}"):
			literal, rest = append(literal, rest[0]), rest[2:]
		case rest[0] == '}':
			return Pattern{}, errors.New("a } closes nothing; write }} for a brace")
		case rest[0] == '{':
			name, after, closed := strings.Cut(rest[1:], "}")
			switch {
			case !closed || name == "" || strings.Contains(name, "{"):
				return Pattern{}, errors.New("a { must open a column name, as in {id}; write {{ for a brace")
			case slices.Contains(p.names, name):
				return Pattern{}, fmt.Errorf("{%s} appears twice; keep one", name)
			case len(p.names) > 0 && len(literal) == 0:
				return Pattern{}, fmt.Errorf("nothing separates {%s} from the placeholder before it; add a separator such as a colon", name)
			}
			p.names, p.literals = append(p.names, name), append(p.literals, literal)
			literal, rest = nil, after
		default:
			literal, rest = append(literal, rest[0]), rest[1:]
		}
	}
	if len(p.names) > MaxPlaceholders {
		return Pattern{}, fmt.Errorf("a key can have at most %d placeholders", MaxPlaceholders)
	}
	p.literals = append(p.literals, literal)
	return p, nil
}

func (p Pattern) String() string { return p.text }

// Names returns the placeholders in order. The caller must not change them.
func (p Pattern) Names() []string { return p.names }

// Prefix returns the text before the first placeholder.
func (p Pattern) Prefix() string { return string(p.literals[0]) }

// Suffix returns the text after the last placeholder.
func (p Pattern) Suffix() string {
	if len(p.names) == 0 {
		return ""
	}
	return string(p.literals[len(p.names)])
}

// Split appends each placeholder's part of key to parts. A part is never
// empty. It ends where the text after its placeholder first occurs, and the
// last one takes all that is left.
func (p *Pattern) Split(key []byte, parts [][]byte) ([][]byte, bool) {
	last := len(p.names)
	rest, ok := bytes.CutPrefix(key, p.literals[0])
	if !ok || last == 0 {
		return parts, ok && len(rest) == 0
	}
	rest, ok = bytes.CutSuffix(rest, p.literals[last])
	if !ok {
		return nil, false
	}
	for _, separator := range p.literals[1:last] {
		if len(rest) == 0 {
			return nil, false
		}
		// The search skips one byte, so that "-1-2" splits at its second dash.
		end := bytes.Index(rest[1:], separator) + 1
		if end == 0 {
			return nil, false
		}
		parts, rest = append(parts, rest[:end]), rest[end+len(separator):]
	}
	return append(parts, rest), len(rest) > 0
}

// IsAmbiguous reports whether a key of the pattern could also be split elsewhere, because a part holds a separator.
func (p *Pattern) IsAmbiguous(key []byte) bool {
	parts, _ := p.Split(key, nil)
	for i := 1; i < len(parts); i++ {
		if slices.ContainsFunc(parts, func(part []byte) bool { return bytes.Contains(part, p.literals[i]) }) {
			return true
		}
	}
	return false
}

// AppendKey appends the key that has the given parts.
func (p *Pattern) AppendKey(dst []byte, parts [][]byte) []byte {
	for i, part := range parts {
		dst = append(append(dst, p.literals[i]...), part...)
	}
	return append(dst, p.literals[len(parts)]...)
}
