package postgres

import (
	"iter"
	"regexp"
	"strings"

	"levee/backend/sqlsource"
)

// tokensOf splits SQL where the server would, so that nothing in a string or a comment is taken
// for a name or a keyword. It drops any space and comments after the last token.
func tokensOf(sql string) iter.Seq[sqlsource.Token] {
	return func(yield func(sqlsource.Token) bool) {
		for end := 0; ; {
			start := end + spaceSize(sql[end:])
			if start == len(sql) {
				return
			}
			kind, size := firstToken(sql[start:])
			t := sqlsource.Token{Kind: kind, Space: sql[end:start], Text: sql[start : start+size]}
			// After a dot, a reserved word is a name.
			if kind == sqlsource.Symbol || kind == sqlsource.Word && !strings.HasSuffix(sql[:end], ".") {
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
func spaceSize(sql string) (size int) {
	for size < len(sql) {
		switch rest := sql[size:]; {
		case rest[0] <= ' ':
			size++
		case strings.HasPrefix(rest, "--"):
			size += strings.IndexAny(rest+"\n", "\r\n")
		case commentSize(rest) > 0:
			size += commentSize(rest)
		default:
			return size
		}
	}
	return size
}

// commentSize measures a /* comment */, which may hold others. It is 0 unless sql starts with a whole one.
func commentSize(sql string) int {
	for size, depth := 0, 0; size < len(sql); {
		switch rest := sql[size:]; {
		case strings.HasPrefix(rest, "/*"):
			size, depth = size+2, depth+1
		case depth == 0:
			return 0
		case strings.HasPrefix(rest, "*/") && depth == 1:
			return size + 2
		case strings.HasPrefix(rest, "*/"):
			size, depth = size+2, depth-1
		default:
			size++
		}
	}
	return 0
}

var dollarQuote = regexp.MustCompile(`^\$([\pL_][\pL\d_]*)?\$`)

func firstToken(sql string) (kind sqlsource.TokenKind, size int) {
	switch c := sql[0]; {
	case strings.HasPrefix(sql, "/*"):
		return sqlsource.Unclosed, 2
	case strings.HasPrefix(sql, "::"):
		return sqlsource.Symbol, 2
	case c == '"':
		return quoted(sql, 0, sqlsource.QuotedName)
	case c == '\'':
		return quoted(sql, 0, sqlsource.String)
	case c|0x20 == 'e' && strings.HasPrefix(sql[1:], "'"):
		return quoted(sql, 1, sqlsource.String)
	case c == '$' && dollarQuote.MatchString(sql):
		tag := dollarQuote.FindString(sql)
		if end := strings.Index(sql[len(tag):], tag); end >= 0 {
			return sqlsource.String, end + 2*len(tag)
		}
		return sqlsource.Unclosed, len(tag)
	case wordSize(sql) > 0:
		return sqlsource.Word, wordSize(sql)
	case c == ':' && wordSize(sql[1:]) > 0 && sql[1] > '9': // a[1:2] is a slice
		return sqlsource.Placeholder, 1 + wordSize(sql[1:])
	}
	return sqlsource.Symbol, 1
}

// quoted measures a string or a name whose quote is at open. A doubled quote stands for one. A
// backslash escapes only in E'...', where open is 1.
func quoted(sql string, open int, kind sqlsource.TokenKind) (sqlsource.TokenKind, int) {
	quote := sql[open]
	for i := open + 1; i < len(sql); i++ {
		switch {
		case sql[i] == '\\' && open == 1, sql[i] == quote && i+1 < len(sql) && sql[i+1] == quote:
			i++
		case sql[i] == quote:
			return kind, i + 1
		}
	}
	return sqlsource.Unclosed, open + 1
}

func wordSize(sql string) int {
	return len(sql) - len(strings.TrimLeftFunc(sql, func(r rune) bool {
		return r >= 0x80 || r == '_' || r == '$' || '0' <= r && r <= '9' || 'a' <= r|0x20 && r|0x20 <= 'z'
	}))
}
