package admin

import (
	"testing"

	"levee/guard"
)

func TestExplainCommandKeepsAKeyOneHarmlessArgument(t *testing.T) {
	for key, want := range map[string]string{
		"shop:7": `shop:7`, "": `""`, "a b\n": `"a\x20b\x0a"`, `$("x")`: `"\x24\x28\x22x\x22\x29"`, "é\xff:": `"\xc3\xa9\xff:"`,
	} {
		if got := explainCommand(guard.HotKey{Key: key}); got != "LEVEE.EXPLAIN "+want {
			t.Errorf("%q gives %s, want %s", key, got, want)
		}
	}
}
