package postgres

import (
	"database/sql/driver"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"levee/backend/sqlsource"
	"levee/backend/value"
	"levee/config"
)

// This file and key.go make a dialect an sqlsource.Syntax.

func quote(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// needsNoQuotes matches the usual names of columns and tables, none of which PostgreSQL reserves.
var needsNoQuotes = regexp.MustCompile(`^(id|name|sort|score|price|deleted|[a-z]+(_[a-z]+)+)$`)

func quoteIfNeeded(name string) string {
	first, _, _ := strings.Cut(name, "_")
	if needsNoQuotes.MatchString(name) && !slices.Contains([]string{"current", "session", "system"}, first) {
		return name
	}
	return quote(name)
}

func (*dialect) Quote(name string) string { return quote(name) }

func (d *dialect) DefaultSchema() string { return d.defaultSchema }

func (*dialect) Tokenise(sql string) ([]sqlsource.Token, error) { return tokenise(sql) }

// tokenise folds names without quotes to lower case, as the server does.
func tokenise(sql string) (tokens []sqlsource.Token, err error) {
	previous := ""
	for t := range tokensOf(sql) {
		switch {
		case t.Kind == sqlsource.Unclosed:
			return nil, fmt.Errorf("a %s is never closed", t.Text)
		case t.Keyword == "?":
			return nil, errors.New("a ? has no name; write the key's placeholder, as in :id, or for the operator write jsonb_exists()")
		case t.Kind == sqlsource.Word && t.Text[0] == '$':
			return nil, errors.New("a $ parameter has no name; write the key's placeholder, as in :id")
		case t.Kind == sqlsource.Word:
			t.Text = config.FoldCase(t.Text)
		}
		// These mean the same to sqlsource.Analyse.
		switch {
		case previous == "FOR" && (t.Keyword == "KEY" || t.Keyword == "NO"):
			t.Keyword = "SHARE"
		case previous == "DISTINCT" && t.Keyword == "FROM":
			t.Keyword = "="
		case t.Keyword == "ONLY":
			t.Keyword = "LATERAL"
		case t.Keyword == "FULL":
			t.Keyword = "RIGHT"
		}
		tokens, previous = append(tokens, t), t.Keyword
	}
	return tokens, nil
}

func (*dialect) Inline(st sqlsource.Statement) string { return inline(st) }

// bytesParam stands for one value of any bytes.
const bytesParam = "?::bytea"

// inline writes NULL for each ? that has no value. A literal has no type, so the server reads it as its column's.
func inline(st sqlsource.Statement) string {
	sql, end := make([]byte, 0, st.InlineSize()), 0
	for t := range tokensOf(st.SQL) {
		sql, end = append(sql, t.Space...), end+len(t.Space)+len(t.Text)
		switch {
		case t.Keyword != "?":
			sql = append(sql, t.Text...)
		case len(st.Args) == 0:
			sql = append(sql, " NULL"...)
		default:
			isBytes := strings.HasPrefix(st.SQL[end-1:], bytesParam)
			sql, st.Args = appendLiteral(append(sql, ' '), st.Args[0], isBytes), st.Args[1:]
		}
	}
	return string(sql)
}

var escapeText = strings.NewReplacer(`'`, `''`, `\`, `\\`)

// appendLiteral writes text as E'...', which reads the same under any setting.
func appendLiteral(sql []byte, v driver.Value, isBytes bool) []byte {
	switch v := v.(type) {
	case nil:
		return append(sql, "NULL"...)
	case int64, uint64:
		return fmt.Appendf(sql, "(%d)", v)
	case string:
		if isBytes {
			return append(hex.AppendEncode(append(sql, `E'\\x`...), []byte(v)), '\'')
		}
		return append(append(append(sql, "E'"...), escapeText.Replace(v)...), '\'')
	}
	panic(fmt.Sprintf("a statement has a value of type %T", v))
}

func literal(text string) string { return string(appendLiteral(nil, text, false)) }

func (*dialect) WithTimeLimit(limit time.Duration, sql string) string {
	return fmt.Sprintf("SET LOCAL statement_timeout = %d; %s", max(1, limit.Milliseconds()), sql)
}

func (*dialect) IndexHint(*config.Rule, *sqlsource.Index) string { return "" }

func (*dialect) AddIndex(table, columns string) string {
	return "CREATE INDEX CONCURRENTLY ON " + table + " (" + columns + ")"
}

// Exact has nothing to add, since the text of every type has its whole value.
func (*dialect) Exact(value.Column) string { return "" }
