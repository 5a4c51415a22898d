package mysql

import (
	"strings"
	"testing"
)

func TestQueryIsOneSelectWithItsPlaceholdersBound(t *testing.T) {
	for _, test := range []struct{ mode, sql, want string }{
		{"", "SELECT t.update FROM t WHERE id=:id; -- done", "SELECT t.update FROM t WHERE id= ?"},
		{"", "SELECT (SELECT 1) /* :no */, ':no)''' WHERE id=:id", "SELECT (SELECT 1) /* :no */, ':no)''' WHERE id= ?"},
		{"", "(SELECT :id) UNION (SELECT 2)", "(SELECT  ?) UNION (SELECT 2)"},
		{"ANSI_QUOTES", `SELECT "a\",:id`, `SELECT "a\", ?`},
		{"NO_BACKSLASH_ESCAPES", `SELECT 'a\',:id`, `SELECT 'a\', ?`},
		{"", `SELECT 'a\',:id`, "a ' is never closed"},
		{"", "SELECT :id /* a", "a comment is never closed"},
		{"", "SELECT :id /*! FOR UPDATE */", "a /*! comment hides SQL"},
		{"", "SELECT :id for update", "it has a locking clause"},
		{"", "SELECT @n := :id", "it must be a single SELECT"},
		{"", "SELECT :di", ":di is not in the key; did you mean id?"},
	} {
		q, err := parseQuery(test.sql, []string{"id"}, keys{{param: "?"}}, &server{sqlMode: []string{test.mode}})
		switch {
		case err != nil && !strings.HasPrefix(err.Error(), test.want):
			t.Errorf("%s: got %v, want %s", test.sql, err, test.want)
		case err == nil && q.text != test.want:
			t.Errorf("%s: got %s, want %s", test.sql, q.text, test.want)
		}
	}
}
