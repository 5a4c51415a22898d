package adopt

import (
	"strings"
	"testing"
)

func TestARuleIsAddedWithoutDisturbingTheFile(t *testing.T) {
	const (
		mysql = "mysql: {dsn: 'a@tcp(h:1)/d'}\n"
		old   = "{name: old, key: 'o:{id}', table: t, columns: [a]}"
		added = "{name: new, key: 'n:{id}', table: t, columns: [a]}"
	)
	// A ^ stands where the rule goes.
	for _, want := range []string{
		mysql + "rules:\n  - " + old + "\n  ^",
		"\ufeff---\n# top\nrules: # mine\n- " + old + "\n\n    # about old\n^\n# about mysql\n" + mysql,
		mysql + "'rules':\n\n  # first\n    - name: old\n      key: 'o:{id}'\n      table: t\n      query: |\n        SELECT 1\n\n        - 1\n    ^...\n",
		"  " + mysql + "  rules: &all\n  - " + old + "\n  ^",
		mysql + "rules:\n  ^# the end\n",
	} {
		before, after, _ := strings.Cut(want, "^")
		for _, end := range []string{"\n", "\r\n", "\r"} {
			saved := strings.NewReplacer("\n", end).Replace
			got, err := withRules("f", []byte(saved(strings.TrimRight(before, " ")+after)), []string{"- " + added}, 1)
			if want := saved(before + "- " + added + "\n" + after); err != nil || string(got) != want {
				t.Errorf("got %q, %v\nwant %q", got, err, want)
			}
		}
	}
	for file, want := range map[string]string{
		strings.TrimSpace(mysql):                    mysql + "rules:\n  - " + added + "\n",
		"rules: [] # none\n" + mysql:                "rules: # none\n  - " + added + "\n" + mysql,
		"mysql:\n  dsn: 'a@tcp(h:1)/d'\n  # last\n": "mysql:\n  dsn: 'a@tcp(h:1)/d'\n  # last\nrules:\n  - " + added + "\n",
		mysql + "rules: [" + old + "]\n":            "",
		"{" + mysql + "}":                           "",
	} {
		got, err := withRules("f", []byte(file), []string{"- " + added}, 1)
		if string(got) != want || (err == nil) != (want != "") {
			t.Errorf("%q became %q, %v", file, got, err)
		}
	}
}

func TestTextStaysTextInAComment(t *testing.T) {
	for _, line := range comment("%s", "a\nmode: serve\r\u2028\u0085b "+strings.Repeat("word ", 50)) {
		if !strings.HasPrefix(line, "# ") || strings.ContainsAny(line, "\r\n\u2028\u0085") {
			t.Errorf("got the line %q", line)
		}
	}
}
