package compare

import (
	"strings"
	"testing"

	"levee/backend"
	"levee/config"
)

func TestCollectionsDifferOnlyAsAReaderCouldTell(t *testing.T) {
	encode := func(items string) (value []byte) {
		for _, item := range strings.Fields(items) {
			value = backend.AppendItem(value, []byte(item))
		}
		return value
	}
	for _, test := range []struct {
		kind                 config.Type
		cached, loaded, want string
	}{
		{config.Hash, "a 1 b 2", "b 2 a 1", ""},
		{config.Hash, "a 1 b 2", "a 2 c 2", "a b c"},
		{config.List, `{"a":1,"b":2}`, `{"b":2,"a":1}`, ""},
		{config.List, "a b", "b a", Whole},
		{config.Set, "a b", "b a b", ""},
		{config.Set, "a b", "a", Whole},
		{config.ZSet, "0.1 a", "5 a 0.10000000000000001 a", ""},
		{config.ZSet, "1 a", "2 a", Whole},
	} {
		got := Row(&config.Rule{Type: test.kind}, encode(test.cached), backend.Row{Found: true, Value: encode(test.loaded)})
		if strings.Join(got, " ") != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

func TestHashOfRowsDiffersWithoutNamingAField(t *testing.T) {
	rule := &config.Rule{Type: config.Hash, Value: config.Value{Field: "login"}}
	hash := func(field, row string) []byte {
		return backend.AppendItem(backend.AppendItem(nil, []byte(field)), []byte(row))
	}
	loaded := backend.Row{Found: true, Value: hash("ada", `{"a":1,"b":2}`)}
	for _, test := range []struct{ field, row, want string }{
		{"ada", `{"b":2, "a":1.0}`, ""},
		{"ada", `{"a":1,"b":3}`, Whole},
		{"bo", `{"a":1,"b":2}`, Whole},
	} {
		if got := Row(rule, hash(test.field, test.row), loaded); strings.Join(got, " ") != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}
