// Package sqltoken splits SQL where MySQL and MariaDB would, so that nothing in
// a string or a comment is taken for a name or a keyword. It accepts any bytes,
// and reads no further than its caller does.
package sqltoken

import (
	"iter"
	"strings"

	"levee/backend/sqlsource"
)

// A Mode is the parts of sql_mode that decide where a token ends.
type Mode struct {
	ANSIQuotes, NoBackslashEscapes bool
}

// All yields the tokens of sql. A CodeComment is /*! or /*M! with any version, and its */ is two symbols.
// It drops any space and comments after the last.
func All(sql string, mode Mode) iter.Seq[sqlsource.Token] {
	return func(yield func(sqlsource.Token) bool) {
		for end := 0; ; {
			start := end + spaceSize(sql[end:])
			if start == len(sql) {
				return
			}
			kind, size := mode.first(sql[start:])
			t := sqlsource.Token{Kind: kind, Space: sql[end:start], Text: sql[start : start+size]}
			// Directly after a dot, a reserved word is a name.
			if kind == sqlsource.Symbol || kind == sqlsource.Word && !strings.HasSuffix(sql[:start], ".") {
				t.Keyword = strings.ToUpper(t.Text)
			}
			if !yield(t) {
				return
			}
			end = start + size
		}
	}
}

// spaceSize measures the white space and comments that sql starts with.
func spaceSize(sql string) int {
	for size := 0; size < len(sql); {
		switch rest := sql[size:]; {
		case rest[0] <= ' ':
			size++
		case rest[0] == '#', strings.HasPrefix(rest, "--") && (len(rest) == 2 || rest[2] <= ' '):
			line, _, _ := strings.Cut(rest, "\n")
			size += len(line)
		case strings.HasPrefix(rest, "/*") && !isCodeComment(rest):
			comment, _, closed := strings.Cut(rest[2:], "*/")
			if !closed {
				return size
			}
			size += len(comment) + len("/**/")
		default:
			return size
		}
	}
	return len(sql)
}

func isCodeComment(sql string) bool {
	return strings.HasPrefix(sql, "/*!") || strings.HasPrefix(sql, "/*M!")
}

// first measures the token that sql starts with.
func (m Mode) first(sql string) (kind sqlsource.TokenKind, size int) {
	switch c := sql[0]; {
	case isCodeComment(sql):
		_, rest, _ := strings.Cut(sql, "!")
		return sqlsource.CodeComment, len(sql) - len(strings.TrimLeft(rest, "0123456789"))
	case strings.HasPrefix(sql, "/*"):
		return sqlsource.Unclosed, len("/*")
	case c == '`', c == '"' && m.ANSIQuotes:
		return quoted(sql, sqlsource.QuotedName, false)
	case c == '\'', c == '"':
		return quoted(sql, sqlsource.String, !m.NoBackslashEscapes)
	case isWordByte(c):
		return sqlsource.Word, wordSize(sql)
	case c == ':' && wordSize(sql[1:]) > 0:
		return sqlsource.Placeholder, 1 + wordSize(sql[1:])
	case c == '@' && wordSize(sql[1:]) > 0:
		return sqlsource.Variable, 1 + wordSize(sql[1:])
	}
	return sqlsource.Symbol, 1
}

// quoted measures a string or a name, in which a doubled quote stands for one.
func quoted(sql string, kind sqlsource.TokenKind, backslashEscapes bool) (sqlsource.TokenKind, int) {
	quote := sql[0]
	for i := 1; i < len(sql); i++ {
		switch {
		case sql[i] == '\\' && backslashEscapes, sql[i] == quote && i+1 < len(sql) && sql[i+1] == quote:
			i++
		case sql[i] == quote:
			return kind, i + 1
		}
	}
	return sqlsource.Unclosed, 1
}

func wordSize(sql string) int {
	size := 0
	for size < len(sql) && isWordByte(sql[size]) {
		size++
	}
	return size
}

func isWordByte(c byte) bool {
	return c >= 0x80 || c == '_' || c == '$' || c >= '0' && c <= '9' || c|0x20 >= 'a' && c|0x20 <= 'z'
}
