package mysql

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"levee/backend/mysql/sqltoken"
)

func (srv *server) tokenMode() sqltoken.Mode {
	return sqltoken.Mode{ANSIQuotes: srv.hasMode("ANSI_QUOTES"), NoBackslashEscapes: srv.hasMode("NO_BACKSLASH_ESCAPES")}
}

// tokenise refuses text of which Levee cannot tell what the server would run.
func tokenise(sql string, srv *server) ([]sqltoken.Token, error) {
	var tokens []sqltoken.Token
	for t := range sqltoken.All(sql, srv.tokenMode()) {
		switch {
		case t.Kind == sqltoken.CodeComment:
			return nil, errors.New("a /*! comment hides SQL; write its contents out")
		case t.Kind == sqltoken.Unclosed && t.Text == "/*":
			return nil, errors.New("a comment is never closed; add */")
		case t.Kind == sqltoken.Unclosed:
			return nil, fmt.Errorf("a %s is never closed", t.Text)
		}
		tokens = append(tokens, t)
	}
	return tokens, nil
}

// A query is a rule's own SELECT, with a ? for each placeholder.
type query struct {
	text string
	// params has the number of the placeholder behind each bound value.
	params []int
	// isOrderedOnly is set if the outermost SELECT has an ORDER BY, and no LIMIT.
	isOrderedOnly bool
	// standsAlone is set if the query may give another result inside a statement: it has an
	// inner ORDER BY that the server would drop, or selects a placeholder, whose type is a guess.
	standsAlone bool
}

// parseQuery checks that sql is one SELECT that uses every placeholder.
func parseQuery(sql string, names []string, ks keys, srv *server) (*query, error) {
	tokens, err := tokenise(sql, srv)
	if err != nil {
		return nil, err
	}
	if n := len(tokens); n > 0 && tokens[n-1].Keyword() == ";" {
		tokens = tokens[:n-1]
	}
	if len(tokens) == 0 || !slices.Contains([]string{"SELECT", "WITH", "("}, tokens[0].Keyword()) {
		return nil, errNotOneSelect
	}

	// A level is the text inside one pair of parentheses, or outside all.
	type level struct{ selects, ordered, limited, inList bool }
	levels := []level{{}}
	q := &query{}
	var text strings.Builder
	for i, t := range tokens {
		next := ""
		if i+1 < len(tokens) {
			next = tokens[i+1].Keyword()
		}
		if err := checkWord(t.Keyword(), next); err != nil {
			return nil, err
		}
		top := &levels[len(levels)-1]
		switch t.Keyword() {
		case "SQL_CACHE", "SQL_NO_CACHE", "SQL_BUFFER_RESULT", "SQL_CALC_FOUND_ROWS", "HIGH_PRIORITY":
			continue // these change no result, and a derived table refuses them
		case "(":
			levels = append(levels, level{inList: top.inList})
		case ")":
			if len(levels) == 1 {
				return nil, errUnbalanced
			}
			q.standsAlone = q.standsAlone || (top.selects && top.ordered && !top.limited)
			levels = levels[:len(levels)-1]
		case "SELECT":
			top.selects, top.inList = true, true
		case "FROM":
			top.inList = top.inList && !top.selects
		case "ORDER":
			top.ordered = top.ordered || next == "BY"
		case "LIMIT", "FETCH":
			top.limited = true
		}
		if t.Kind == sqltoken.Placeholder {
			name := t.Text[1:]
			n := slices.Index(names, name)
			if n < 0 {
				return nil, fmt.Errorf(":%s is not in the key; %s", name, suggest(name, "placeholders", names))
			}
			q.standsAlone = q.standsAlone || levels[len(levels)-1].inList
			q.params, t.Text = append(q.params, n), " "+ks[n].param
		}
		text.WriteString(t.Space + t.Text)
	}
	if len(levels) > 1 {
		return nil, errUnbalanced
	}
	q.text, q.isOrderedOnly = text.String(), levels[0].ordered && !levels[0].limited
	for n, name := range names {
		if !slices.Contains(q.params, n) {
			return nil, fmt.Errorf("{%[1]s} of the key is not used; add a condition such as WHERE %[1]s = :%[1]s", name)
		}
	}
	return q, nil
}

var (
	errNotOneSelect = errors.New("it must be a single SELECT that changes nothing")
	errUnbalanced   = errors.New("its parentheses do not pair up")
)

// checkWord refuses what writes or locks, and what would hide a table from the binlog's follower.
func checkWord(word, next string) error {
	switch {
	case word == "FOR" && (next == "UPDATE" || next == "SHARE"), word == "LOCK" && next == "IN":
		return errors.New("it has a locking clause; take that out, because a load must not hold up the application")
	case word == ";", word == "INTO", word == "UPDATE", word == "DELETE", word == ":" && next == "=":
		return errNotOneSelect
	case word == "?":
		return errors.New("a ? has no name; write the key's placeholder, as in :id")
	case word == "TABLE":
		return errors.New("it has TABLE, which Levee cannot follow; write SELECT * FROM in its place")
	}
	return nil
}

// with selects the query's own columns and some extra ones, from a derived table.
func (q *query) with(extra []string) string {
	if len(extra) == 0 {
		return q.text
	}
	text := q.text
	if q.isOrderedOnly {
		text += " LIMIT " + noLimit // without one, a derived table loses its order
	}
	return "SELECT q.*, " + strings.Join(extra, ", ") + " FROM (" + text + ") q"
}
