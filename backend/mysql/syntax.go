package mysql

import (
	"database/sql/driver"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"levee/backend/mysql/sqltoken"
	"levee/backend/sqlsource"
	"levee/backend/value"
	"levee/config"
)

// This file and key.go make a server an sqlsource.Syntax.

func quote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

func (*serverSettings) Quote(name string) string { return quote(name) }

func (srv *serverSettings) DefaultSchema() string { return srv.database }

func (srv *serverSettings) tokenMode() sqltoken.Mode {
	return sqltoken.Mode{ANSIQuotes: srv.hasMode("ANSI_QUOTES"), NoBackslashEscapes: srv.hasMode("NO_BACKSLASH_ESCAPES")}
}

func (srv *serverSettings) Tokenise(sql string) ([]sqlsource.Token, error) {
	var tokens []sqlsource.Token
	selects := false
	for t := range sqltoken.All(sql, srv.tokenMode()) {
		switch {
		case t.Kind == sqlsource.CodeComment:
			return nil, errors.New("a /*! comment hides SQL; write its contents out")
		case t.Kind == sqlsource.Unclosed && t.Text == "/*":
			return nil, errors.New("a comment is never closed; add */")
		case t.Kind == sqlsource.Unclosed:
			return nil, fmt.Errorf("a %s is never closed", t.Text)
		case selects && slices.Contains([]string{"SQL_CACHE", "SQL_NO_CACHE", "SQL_BUFFER_RESULT", "SQL_CALC_FOUND_ROWS", "HIGH_PRIORITY"}, t.Keyword):
			continue // these change no result, and a derived table refuses them
		}
		selects = selects || t.Keyword == "SELECT"
		tokens = append(tokens, t)
	}
	return standardise(tokens), nil
}

// standardise replaces MySQL's own keywords by those that mean the same to sqlsource.Analyse.
func standardise(tokens []sqlsource.Token) []sqlsource.Token {
	for i := range len(tokens) - 1 {
		switch t, next := &tokens[i], &tokens[i+1]; {
		case t.Keyword == "STRAIGHT_JOIN":
			t.Keyword = "JOIN"
		case t.Keyword == "OJ": // it too may precede a table's name
			t.Keyword = "LATERAL"
		case t.Keyword == "XOR", t.Keyword == "|":
			t.Keyword = "OR"
		case t.Keyword == "LOCK" && next.Keyword == "IN":
			t.Keyword, next.Keyword = "FOR", "SHARE"
		case t.Keyword == ":" && next.Keyword == "=":
			t.Keyword = ":="
		case t.Keyword == "FOR" && (next.Keyword == "ORDER" || next.Keyword == "GROUP"):
			next.Keyword = "" // USE INDEX FOR ORDER BY starts no clause
		}
	}
	return tokens
}

// Inline writes text as hexadecimal digits, so that no key can become SQL.
func (srv *serverSettings) Inline(st sqlsource.Statement) string {
	sql := make([]byte, 0, st.InlineSize())
	for t := range sqltoken.All(st.SQL, srv.tokenMode()) {
		sql = append(sql, t.Space...)
		if t.Keyword == "?" {
			sql, st.Args = appendLiteral(append(sql, ' '), st.Args[0]), st.Args[1:]
		} else {
			sql = append(sql, t.Text...)
		}
	}
	return string(sql)
}

func appendLiteral(sql []byte, v driver.Value) []byte {
	switch v := v.(type) {
	case nil:
		return append(sql, "NULL"...)
	case int64, uint64:
		return fmt.Append(sql, v)
	case string:
		if utf8.ValidString(v) {
			sql = append(sql, "_utf8mb4 "...)
		}
		return append(hex.AppendEncode(append(sql, "X'"...), []byte(v)), '\'')
	}
	panic(fmt.Sprintf("a statement has a value of type %T", v))
}

func (*serverSettings) WithTimeLimit(limit time.Duration, sql string) string {
	hinted := strings.Replace(sql, "SELECT ", fmt.Sprintf("SELECT /*+ MAX_EXECUTION_TIME(%d) */ ", max(1, limit.Milliseconds())), 1)
	return fmt.Sprintf("/*M! SET STATEMENT max_statement_time = %.3f FOR */ %s", max(0.001, limit.Seconds()), hinted)
}

// IndexHint is needed because the optimiser may prefer to scan a small table, or for an ORDER BY with a LIMIT.
func (*serverSettings) IndexHint(rule *config.Rule, ix *sqlsource.Index) string {
	if strings.Contains(strings.ToUpper(rule.Where+rule.OrderBy), "AGAINST") {
		return "" // MATCH needs its own index
	}
	return " FORCE INDEX (" + quote(ix.Name) + ")"
}

func (*serverSettings) AddIndex(table, columns string) string {
	return "ALTER TABLE " + table + " ADD INDEX (" + columns + ")"
}

// Exact covers two types. A FLOAT comes with six digits. A TIMESTAMP comes as a wall-clock
// time, which is ambiguous for an hour when summer time ends.
func (*serverSettings) Exact(c value.Column) string {
	switch {
	case c.IsRounded:
		return "CAST(" + quote(c.Name) + " AS DOUBLE)"
	case c.Type == value.Timestamp:
		return "UNIX_TIMESTAMP(" + quote(c.Name) + ")"
	}
	return ""
}

func (*serverSettings) Checksum(keys sqlsource.Keys) string {
	id := keys[0].Bytes
	if len(keys) > 1 {
		parts := sqlsource.Map(keys, func(k sqlsource.Key) string { return "CAST(" + k.Bytes + " AS BINARY), ','" })
		id = "CONCAT(" + strings.Join(parts, ", ") + ")"
	}
	return "COALESCE(SUM(CRC32(" + id + ")), 0)"
}
