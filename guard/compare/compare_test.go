package compare_test

import (
	"testing"

	"levee/config"
	"levee/guard/compare"
)

func TestTimesAreTheSameOnlyIfNothingButZerosDiffers(t *testing.T) {
	for _, test := range []struct {
		a, b string
		want bool
	}{
		{"2024-01-01T08:00", "2024-01-01T08:00:00.000", true},
		{"2024-01-01T08:00:10.120+00:00", "2024-01-01T08:00:10.12Z", true},
		{"2024-01-01T08:00:10", "2024-01-01T08:00:01", false},
		{"2024-01-01T08:00:00.01", "2024-01-01T08:00:00.1", false},
		{"2024-01-01T08:00:00", "2024-01-01T08:00:00Z", false},
		{"2024-01-01T08:00:00+08:00", "2024-01-01T00:00:00Z", false},
		{"1.50", "1.5", false},
	} {
		if got := compare.Same([]byte(`["`+test.a+`"]`), []byte(`["`+test.b+`"]`)); got != test.want {
			t.Errorf("%s and %s: got %t", test.a, test.b, got)
		}
	}
}

func TestRowsWithATypeHintAreComparedFieldByField(t *testing.T) {
	const row = `["a.B",{"id":1,"name":"tea"}]`
	for cached, want := range map[string]string{
		`[ "a.B", {"name":"tea","id":1} ]`: "",
		`["a.B",{"id":1,"name":"rice"}]`:   "name",
		`["a.C",{"id":1,"name":"tea"}]`:    compare.Whole,
		`{"id":1,"name":"tea"}`:            compare.Whole,
	} {
		got := ""
		for _, d := range compare.Fields(config.Value{TypeHint: "a.B"}, []byte(cached), []byte(row)) {
			got += d.Field
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", cached, got, want)
		}
	}
}
