package sqltoken

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"levee/backend/sqlsource"
)

func TestTokensEndWhereTheServerEndsThem(t *testing.T) {
	names := map[sqlsource.TokenKind]string{
		sqlsource.Word: "word", sqlsource.QuotedName: "name", sqlsource.String: "string", sqlsource.Placeholder: "placeholder",
		sqlsource.Variable: "variable", sqlsource.CodeComment: "code", sqlsource.Unclosed: "unclosed",
	}
	for _, test := range []struct {
		mode      Mode
		sql, want string
	}{
		{Mode{}, " \t# only a comment", ""},
		{Mode{}, "a_$1.店铺(\xb5)", "word<a_$1> <.> word<店铺> <(> word<\xb5> <)>"},
		{Mode{}, "@n:=:id+@@x", "variable<@n> <:> <=> placeholder<:id> <+> <@> variable<@x>"},
		{Mode{}, "a/* ' */b# '\nc-- '\nd--\ne--", "word<a> word<b> word<c> word<d> word<e>"},
		{Mode{}, "1--1", "word<1> <-> <-> word<1>"},
		{Mode{}, "/*/ a */ /*+ b */c", "word<c>"},
		{Mode{}, "/*!40000 a*/ /*M!b", "code</*!40000> word<a> <*> </> code</*M!> word<b>"},
		{Mode{}, `'a''#' "\"" '\\' ''`, `string<'a''#'> string<"\""> string<'\\'> string<''>`},
		{Mode{}, "`a``\\` b", "name<`a``\\`> word<b>"},
		{Mode{ANSIQuotes: true}, `"a""\" '\''`, `name<"a""\"> string<'\''>`},
		{Mode{NoBackslashEscapes: true}, `'a\' b`, `string<'a\'> word<b>`},
		{Mode{}, `'a\' b`, `unclosed<'> word<a> <\> unclosed<'> word<b>`},
		{Mode{}, "/* a", "unclosed</*> word<a>"},
	} {
		var got []string
		for token := range All(test.sql, test.mode) {
			got = append(got, names[token.Kind]+"<"+token.Text+">")
		}
		if got := strings.Join(got, " "); got != test.want {
			t.Errorf("%s\ngot  %s\nwant %s", test.sql, got, test.want)
		}
	}
}

func TestQuotedAndQualifiedWordsAreNoKeywords(t *testing.T) {
	var got []string
	for token := range All("select t.update, `for` 'into' @table", Mode{}) {
		got = append(got, token.Keyword)
	}
	if want := []string{"SELECT", "T", ".", "", ",", "", "", ""}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTokensAddUpToAnyInput(t *testing.T) {
	pieces := strings.Split("'|\"|`|\\|/*|*/|/*!|/*M|--|#|\n| |:|@|.|a|1|\xff|\x00", "|")
	for seed := range uint64(5000) {
		r := rand.New(rand.NewPCG(seed, 0))
		var sql, joined string
		for range r.IntN(12) {
			sql += pieces[r.IntN(len(pieces))]
		}
		sql += "\n;" // so that no comment is the last thing
		for token := range All(sql, Mode{ANSIQuotes: seed&1 != 0, NoBackslashEscapes: seed&2 != 0}) {
			joined += token.Space + token.Text
		}
		if joined != sql {
			t.Fatalf("seed %d: %q became %q", seed, sql, joined)
		}
	}
}
