package binlog

import (
	"slices"
	"strings"
	"unicode/utf8"

	"levee/backend/mysql/sqltoken"
	"levee/backend/sqlsource"
)

// A statement says what a logged SQL statement may have changed.
type statement struct {
	verb string
	// defines is set for DDL, and definesCode for the DDL of a stored routine or a view.
	defines, definesCode bool
	// mayRunCode is set if it may have changed other tables too, by a trigger, a function or a view.
	mayRunCode bool
	// tables has every name that may be a changed table's.
	tables []Table
	// schema names a database all of whose tables may have changed. anything is set if any table may have.
	schema   string
	anything bool
}

func (s statement) changes(t Table) bool {
	mayBe := func(named Table) bool {
		return mayBeSameName(named.Schema, t.Schema) && mayBeSameName(named.Name, t.Name)
	}
	return s.anything || mayBeSameName(s.schema, t.Schema) || slices.ContainsFunc(s.tables, mayBe)
}

// mayBeSameName allows for a logged name that is in another character set than UTF-8.
func mayBeSameName(logged, name string) bool {
	return strings.EqualFold(logged, name) || (!isASCII(logged) && !isASCII(name))
}

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf })
}

// words are a statement's names, keywords and dots.
type words []sqlsource.Token

// maxInsertHead is more tokens than can precede the end of an INSERT's table name.
const maxInsertHead = 256

// split reads only the head of an INSERT: that names the table, and megabytes of
// values can follow.
func split(sql string) words {
	var all words
	tokens, inserts := 0, false
	for t := range sqltoken.All(sql, sqltoken.Mode{}) {
		if t.MayBeName() || t.Text == "." {
			all = append(all, t)
			inserts = inserts || len(all) == 1 && all.index("INSERT", "REPLACE") == 0
		}
		tokens++
		if inserts && (t.Text == "(" || t.Text == "=" || tokens >= maxInsertHead) {
			break
		}
	}
	return all
}

// index returns the place of the first of the keywords, or len(w).
func (w words) index(keywords ...string) int {
	for i, word := range w {
		if slices.Contains(keywords, word.Keyword) {
			return i
		}
	}
	return len(w)
}

// skip drops the keywords from the start.
func (w words) skip(keywords ...string) words {
	for len(w) > 0 && w[:1].index(keywords...) == 0 {
		w = w[1:]
	}
	return w
}

// names reads every word as a table's name.
func (w words) names(schema string) []Table {
	var tables []Table
	for len(w) > 0 {
		var table Table
		table, w = sqlsource.TableAt(w, schema)
		tables = append(tables, table)
	}
	return tables
}

// name reads the table's name that w starts with.
func (w words) name(schema string) []Table {
	names := w.names(schema)
	return names[:min(1, len(names))]
}

// namesAnotherTable reports whether an ALTER TABLE may change a second table.
func (w words) namesAnotherTable() bool {
	for i := range len(w) - 1 {
		if w[i:i+1].index("RENAME", "EXCHANGE", "CONVERT") == 0 && w[i+1:i+2].index("COLUMN", "INDEX", "KEY") > 0 {
			return true
		}
	}
	return false
}

// startsWith reports whether the first words are the keywords.
func (w words) startsWith(keywords ...string) bool {
	return len(w) >= len(keywords) && slices.EqualFunc(w[:len(keywords)], keywords, func(t sqlsource.Token, keyword string) bool { return t.Keyword == keyword })
}

// parseStatement errs towards naming too many tables. It is exact for the
// statements that mention a table without changing it, such as the CREATE TABLE
// ... LIKE with which a migration tool starts.
func parseStatement(sql, schema string) statement {
	w := split(sql)
	if w.startsWith("SET", "STATEMENT") {
		w = w[min(w.index("FOR")+1, len(w)):]
	}
	// MariaDB runs the statement that it analyses.
	if at := w.index("UPDATE", "DELETE", "INSERT", "REPLACE", "SELECT"); w.startsWith("ANALYZE") && at < min(len(w), w.index("TABLE", "TABLES")) {
		w = w[at:]
	}
	if len(w) == 0 {
		return statement{}
	}
	s, rest := statement{verb: w[0].Keyword}, w[1:]
	switch s.verb {
	case "BEGIN", "COMMIT", "ROLLBACK", "SAVEPOINT", "RELEASE", "XA", "GRANT", "REVOKE", "FLUSH", "ANALYZE", "OPTIMIZE":
	case "SELECT", "DO", "CALL":
		// A stored function has changed tables that are not named.
		s.anything = true
	case "INSERT", "REPLACE":
		s.tables = rest.skip("LOW_PRIORITY", "DELAYED", "HIGH_PRIORITY", "IGNORE", "INTO").name(schema)
	case "UPDATE":
		s.tables = rest[:rest.index("SET")].names(schema)
	case "DELETE":
		s.tables = rest[:rest.index("WHERE")].names(schema)
	case "CREATE", "ALTER", "DROP":
		s.defines = true
		s.parseDefinition(rest, schema)
	default:
		s.defines, s.tables = s.verb != "WITH", rest.names(schema)
	}
	s.mayRunCode = s.mayRunCode || (!s.defines && len(s.tables) > 0)
	// In GBK, Big5 and Shift JIS, half a character can look like a quote or a backslash.
	read := sql
	if s.verb == "INSERT" || s.verb == "REPLACE" {
		read = ""
		for _, word := range w {
			read += word.Text + " "
		}
	}
	if (s.tables != nil || s.schema != "") && !utf8.ValidString(read) {
		s.anything = true
	}
	return s
}

func (s *statement) parseDefinition(w words, schema string) {
	at := w.index("TABLE", "TABLES", "VIEW", "DATABASE", "SCHEMA",
		"INDEX", "TRIGGER", "PROCEDURE", "FUNCTION", "PACKAGE", "EVENT", "USER", "ROLE", "TEMPORARY")
	if at == len(w) {
		return
	}
	kind, rest := w[at].Keyword, w[at+1:].skip("IF", "NOT", "EXISTS")
	s.definesCode = slices.Contains([]string{"FUNCTION", "PROCEDURE", "PACKAGE", "VIEW"}, kind)
	s.mayRunCode = kind == "TABLE" && rest.index("SELECT") < len(rest)
	switch {
	case len(rest) == 0:
	case kind == "DATABASE" || kind == "SCHEMA":
		if s.verb == "DROP" || w.index("REPLACE") < at {
			s.schema = rest[0].Name()
		}
	case kind != "TABLE" && kind != "TABLES" && kind != "VIEW":
	case s.verb == "DROP" || (s.verb == "ALTER" && rest.namesAnotherTable()):
		s.tables = rest.names(schema)
	default:
		s.tables = rest.name(schema)
	}
}
