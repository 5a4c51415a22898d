package mysql

import (
	"slices"
	"strings"
	"testing"

	"levee/backend"
	"levee/backend/sqlsource"
	"levee/config"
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
		{"", "SELECT :id lock in share mode", "it has a locking clause"},
		{"", "SELECT @n := :id", "it must be a single SELECT"},
		{"", "SELECT :di", ":di is not in the key; did you mean id?"},
	} {
		var q *sqlsource.Query
		facts, err := sqlsource.RuleFacts(&serverSettings{sqlMode: []string{test.mode}}, &config.Rule{Query: test.sql})
		if err == nil {
			q, err = facts.Query([]string{"id"}, sqlsource.Keys{{Param: "?"}}, &sqlsource.Options{})
		}
		switch {
		case err != nil && !strings.Contains(err.Error(), test.want):
			t.Errorf("%s: got %v, want %s", test.sql, err, test.want)
		case err == nil && q.Text != test.want:
			t.Errorf("%s: got %s, want %s", test.sql, q.Text, test.want)
		}
	}
}

func TestOnlyNilIsWrittenAsNull(t *testing.T) {
	srv := &serverSettings{}
	got := srv.Inline(sqlsource.SQL("?,?,?,?,?", nil, int64(-1), uint64(1<<63), "'", "\xff"))
	if want := " NULL, -1, 9223372036854775808, _utf8mb4 X'27', X'ff'"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	defer func() { _ = recover() }()
	t.Errorf("a value of an unknown type became %s", srv.Inline(sqlsource.SQL("?", 1.5)))
}

// The server names a column without an alias after its text, which has the value.
func TestALookupMaySelectALongValue(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (code VARCHAR(200) PRIMARY KEY)")
	p := f.bind("{code}", config.Rule{}).(*source).Plan()
	code := strings.Repeat("é", 200)
	for _, keys := range []string{"SELECT :code", "SELECT LOWER(:code)", "SELECT :code UNION SELECT code FROM t WHERE code = :code"} {
		l, err := sqlsource.NewLookup(p.Dialect, p.Rule, config.Dependency{Keys: keys}, p.Table.Columns)
		f.must(err)
		ids, err := l.On(f.db.DB)(slices.Repeat(backend.ID{code}, len(l.Columns)))(t.Context(), f)
		if err != nil || len(ids) != 1 || ids[0][0] != code {
			t.Errorf("%s: got %q, %v", keys, ids, err)
		}
	}
}
