package table

import (
	"strings"
	"testing"
)

func TestSuggestedPatternFitsTheValuesAndLittleElse(t *testing.T) {
	for values, want := range map[string]string{
		"1 20 300":                          "[0-9]+",
		"u1001 u1002":                       "u[0-9]+",
		"cus_a1B cus_zz9":                   "cus_[0-9A-Za-z]+",
		"0123456789abcdef a123456789abcdef": "[0-9a-f]{16}",
		"AB-1 CD-22":                        "[0-9A-Z_-]+",
		"a@b.c d@e.f":                       "[^:@]+@[^:@]+",
		"alice bob":                         "[^:]+",
		"a:b c":                             "",
		"":                                  "",
	} {
		if got := patternOf(strings.Fields(values)); got != want {
			t.Errorf("%s: got %q, want %q", values, got, want)
		}
	}
}
