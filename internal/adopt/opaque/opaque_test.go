package opaque

import (
	"database/sql/driver"
	"fmt"
	"slices"
	"strings"
	"testing"
)

func row(texts ...string) (values []driver.Value) {
	for _, text := range texts {
		values = append(values, []byte(text))
	}
	return values
}

func TestOnlyTextThatTellsRowsApartIsATrace(t *testing.T) {
	for name, test := range map[string]struct {
		// Each has a %d, or none, for the ID.
		value, column string
		found         int
	}{
		"a name":                {"\x80\x05..Shop no. %d..", "Shop no. %d", 6},
		"escaped in JSON":       {`{"n":"\u9f99\u4e95 %d"}`, "龙井 %d", 6},
		"another row's":         {"..Shop no. 1%d..", "Shop no. 2%d", 0},
		"a status of every row": {"..active %d..", "active", 0},
		"the key's own text":    {"..slug-%d..", "SLUG-%d", 0},
		"the ID":                {"..slug-%d..", "slug-%d", 0},
		"a small number":        {"..10%d..", "10%d", 0},
	} {
		var samples []Sample
		for id := range 6 {
			with := func(text string) string { return strings.ReplaceAll(text, "%d", fmt.Sprint(id)) }
			samples = append(samples, Sample{Key: with("k:slug-%d"), ID: with("%d"), Value: []byte(with(test.value)), Rows: [][]driver.Value{row("", with(test.column))}})
		}
		got := Follow(samples)
		if got.Found != test.found || got.IsTelling() != (test.found > 0) || (got.Found > 0 && !slices.Equal(got.Columns, []int{1})) {
			t.Errorf("%s: got %+v, want %d found", name, got, test.found)
		}
	}
}

// The Ruby values are what Marshal.dump and pack give for the entries of each release of Rails.
func TestNullsAreRecognisedAndLoseTheirExpiry(t *testing.T) {
	const rails61 = "\x04\bo: ActiveSupport::Cache::Entry\t:\v@value0:\r@version0:\x10@created_atf"
	for cached, reply := range map[string]string{
		"\x80\x04N.": "\x80\x04N.",
		"N;":         "N;",
		rails61 + "\x131704067200.123:\x10@expires_inf\b3e2":    rails61 + "\x060:\x10@expires_in0",
		"\x00\x04\b[\a0f\x131704067200.123":                     "\x00\x04\b[\x00",
		"\x00\x11\x01;\xDF\a \x80d\xD9A\xFF\xFF\xFF\xFF\x04\b0": "\x00\x11\x01\x00\x00\x00\x00\x00\x00\xF0\xBF\xFF\xFF\xFF\xFF\x04\b0",
	} {
		if null, isKnown := KnownNull([]byte(cached)); !isKnown || null.Reply != reply {
			t.Errorf("%q: got %q, want %q", cached, null.Reply, reply)
		}
	}
	for _, cached := range []string{"\x80\x05]\x94.", "\x80\x05\x89.", "b:0;", "\x00\x11\x01;\xDF\a \x80d\xD9A\xFF\xFF\xFF\xFF\x04\bF", "\x00\x04\b[\aFf\x131704067200.123"} {
		if _, isKnown := KnownNull([]byte(cached)); isKnown {
			t.Errorf("%q is taken for a null", cached)
		}
	}
}

func TestAnUnknownNullMustBeSharedByIDsWithoutARowAlone(t *testing.T) {
	absent := func(id, value string) Sample { return Sample{ID: id, Value: []byte(value)} }
	for name, test := range map[string]struct {
		samples []Sample
		want    bool
	}{
		"two IDs":          {[]Sample{absent("1", "b:0;"), absent("2", "b:0;")}, true},
		"one known":        {[]Sample{absent("1", "N;")}, true},
		"none":             {nil, false},
		"one ID, two keys": {[]Sample{absent("1", "b:0;"), absent("1", "b:0;")}, false},
		"two values":       {[]Sample{absent("1", "N;"), absent("2", "N;"), absent("3", "a:0:{}")}, false},
		"also with a row":  {[]Sample{absent("1", "b:0;"), absent("2", "b:0;"), {ID: "3", Value: []byte("b:0;"), HasRow: true}}, false},
	} {
		if _, isShared := SharedNull(test.samples); isShared != test.want {
			t.Errorf("%s: got %t", name, isShared)
		}
	}
}
