package wire

import (
	"bytes"
	"encoding/hex"
	"strings"
)

const (
	errUnbalanced ProtocolError = "unbalanced quotes in request"

	// Redis skips any of spaces between words, but only wordEnds end one.
	spaces   = " \t\n\v\f\r"
	wordEnds = " \t\n\r"
)

// SplitInline returns the arguments of an Inline request, by Redis's rules
// for quotes and escapes. They do not alias line.
func SplitInline(line []byte) ([][]byte, error) {
	var args [][]byte
	for {
		line = bytes.TrimLeft(line, spaces)
		if len(line) == 0 {
			return args, nil
		}
		end := bytes.IndexAny(line, wordEnds+`"'`)
		if end < 0 {
			end = len(line)
		}
		arg := append([]byte{}, line[:end]...)
		line = line[end:]
		if len(line) > 0 && (line[0] == '"' || line[0] == '\'') {
			var closed bool
			arg, line, closed = appendQuoted(arg, line)
			if !closed || (len(line) > 0 && strings.IndexByte(spaces, line[0]) < 0) {
				return nil, errUnbalanced
			}
		}
		args = append(args, arg)
	}
}

// appendQuoted appends the quoted text that starts line, and returns the rest.
func appendQuoted(arg, line []byte) (_, rest []byte, closed bool) {
	quote := line[0]
	for rest = line[1:]; len(rest) > 0; {
		c, size := rest[0], 1
		switch escaped := c == '\\' && len(rest) > 1; {
		case c == quote:
			return arg, rest[1:], true
		case escaped && quote == '"':
			c, size = unescape(rest)
		case escaped && rest[1] == '\'':
			c, size = '\'', 2
		}
		arg, rest = append(arg, c), rest[size:]
	}
	return nil, nil, false
}

func unescape(text []byte) (c byte, size int) {
	if len(text) >= 4 && text[1] == 'x' {
		var decoded [1]byte
		if _, err := hex.Decode(decoded[:], text[2:4]); err == nil {
			return decoded[0], 4
		}
	}
	if i := strings.IndexByte("nrtba", text[1]); i >= 0 {
		return "\n\r\t\b\a"[i], 2
	}
	return text[1], 2
}
