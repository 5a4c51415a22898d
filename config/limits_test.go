package config

import (
	"fmt"
	"strings"
	"testing"
)

func nestedAliases(form string) string {
	text := "x0: &a0 {k: v}\n"
	for i := 1; i <= 40; i++ {
		text += fmt.Sprintf("x%d: &a%[1]d "+form+"\n", i, i-1)
	}
	return text + `mysql: {dsn: "u@tcp(h)/d"}
rules: [{name: a, key: "a:{id}", table: t, columns: "*", value: {constants: {c: *a40}}}]`
}

func TestFileBeyondALimitIsRefusedByName(t *testing.T) {
	for name, test := range map[string]struct{ text, want string }{
		"nested aliases":     {nestedAliases("[*a%[2]d, *a%[2]d]"), "limit of 16 MiB"},
		"aliases in maps":    {nestedAliases("{a: *a%[2]d, b: *a%[2]d}"), "limit of 16 MiB"},
		"brackets":           {"a: " + strings.Repeat("[", 200_000), "limit of 64"},
		"braces":             {strings.Repeat("{a: ", 200_000), "limit of 64"},
		"dashes":             {strings.Repeat("- ", 200_000), "limit of 64"},
		"question marks":     {strings.Repeat("? ", 200_000), "limit of 64"},
		"anchors":            {"a: " + strings.Repeat("&a ", 200_000) + "b", "limit of 64"},
		"a long list":        {"rules: [" + strings.Repeat("a,", 400_000) + "]", "limit of 100,000"},
		"an endless secret":  {`redis: {url: "${file:/dev/zero}"}`, "limit of 1 MiB"},
		"an endless CA":      {`redis: {url: "rediss://h", tls: {ca: /dev/zero}}`, "limit of 1 MiB"},
		"a value that grows": {`redis: {url: "` + strings.Repeat("${file:limits_test.go}", 2000) + `"}`, "limit of 1 MiB"},
	} {
		if _, err := Parse("test.yaml", []byte(test.text)); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %.200v, want %q", name, err, test.want)
		}
	}
	if _, err := Load("/dev/zero"); err == nil || !strings.Contains(err.Error(), "limit of 1 MiB") {
		t.Errorf("an endless file: got %v", err)
	}
}
