package binlog

import (
	"encoding/json"
	"testing"
)

func TestPositionIsSavedAsJSON(t *testing.T) {
	const saved = `{"server":"1/db/3306","file":"binlog.000007","created":1700000000,"offset":1234}`
	p, err := ParsePosition([]byte(saved))
	want := Position{Server: "1/db/3306", File: "binlog.000007", Created: 1700000000, Offset: 1234}
	if err != nil || p != want {
		t.Fatalf("read %+v, %v", p, err)
	}
	if text, _ := json.Marshal(p); string(text) != saved {
		t.Errorf("saved as %s", text)
	}
}

func TestPositionsAreOrderedByFileAndThenOffset(t *testing.T) {
	ordered := []Position{{File: "b.999999", Offset: 4}, {File: "b.999999", Offset: 90}, {File: "b.1000000", Offset: 4}}
	for i, p := range ordered {
		for j, q := range ordered {
			if p.Before(q) != (i < j) {
				t.Errorf("%v before %v: %t", p, q, p.Before(q))
			}
		}
	}
}
