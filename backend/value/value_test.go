package value_test

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"levee/backend/value"
	"levee/config"
)

// A domain holds every value, and returns a cell as it came.
type domain struct {
	notNull bool
	refusal error
}

func (d domain) Nullable() bool                       { return !d.notNull }
func (d domain) IsDate(text string) bool              { return strings.Count(text, "-") == 2 }
func (d domain) Fit(c value.Cell) (value.Cell, error) { return c, d.refusal }

func newFormat(settings config.Value) *value.Format {
	return new(value.NewFormat(settings, time.FixedZone("", 8*3600)))
}

func zone(t *testing.T, name string) *time.Location {
	t.Helper()
	location, err := time.LoadLocation(name)
	if err != nil {
		t.Fatal(err)
	}
	return location
}

func build(t *testing.T, f *value.Format, columns []value.Column, many bool, rows ...[]driver.Value) (b value.Builder) {
	t.Helper()
	layout, err := f.NewLayout(columns, value.Shape{Many: many})
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range rows {
		layout.Add(&b, row)
	}
	return b
}

func TestEveryTypeHasOneForm(t *testing.T) {
	for _, test := range []struct {
		of          value.Type
		stored      driver.Value
		json, plain string
	}{
		{value.Number, int64(-7), `-7`, `-7`},
		{value.Number, []byte("00042"), `42`, `42`},
		{value.Number, []byte("000.50"), `0.50`, `0.50`},
		{value.Number, float32(1.2345678), `1.2345678`, `1.2345678`},
		{value.Number, 1e20, `100000000000000000000`, `100000000000000000000`},
		{value.Number, 1e21, `1e+21`, `1e+21`},
		{value.Bits, []byte{1, 2}, `258`, `258`},
		{value.Text, []byte("<茶\u2028\"\\\n\x00"), "\"<茶\u2028" + `\"\\\n\u0000"`, "<茶\u2028\"\\\n\x00"},
		{value.Text, []byte("a\xff"), "\"a\uFFFD\"", "a\xff"},
		{value.Binary, []byte{0xff, 0}, `"/wA="`, "\xff\x00"},
		{value.JSON, []byte(`{"a": [1, "<"]}`), `{"a":[1,"<"]}`, `{"a": [1, "<"]}`},
		{value.JSON, []byte(`{"a"`), `"{\"a\""`, `{"a"`},
		{value.DateTime, []byte("2024-02-29 10:00:00.120"), `"2024-02-29T10:00:00.120+08:00"`, `2024-02-29T10:00:00.120+08:00`},
		{value.DateTime, []byte("2024-00-00 00:00:00"), `"2024-00-00 00:00:00"`, `2024-00-00 00:00:00`},
		{value.Timestamp, []byte("1709172000.50"), `"2024-02-29T10:00:00.50+08:00"`, `2024-02-29T10:00:00.50+08:00`},
		{value.Timestamp, []byte("0000-00-00 00:00:00"), `"0000-00-00 00:00:00"`, `0000-00-00 00:00:00`},
	} {
		for column, want := range map[string]string{"": `{"c":` + test.json + `}`, "C": test.plain} {
			got := build(t, newFormat(config.Value{Column: column}), []value.Column{{Name: "c", Type: test.of}}, false, []driver.Value{test.stored})
			if string(got.Value) != want || !got.Found {
				t.Errorf("%q: got %q, want %q", test.stored, got.Value, want)
			}
		}
	}
}

func TestTimesFollowTheirSettings(t *testing.T) {
	berlin := zone(t, "Europe/Berlin")
	for _, test := range []struct {
		settings     config.Value
		stored, want string
	}{
		{config.Value{Time: config.TimeEpochMS}, "2024-01-01 08:00:00.123456", `1704067200123`},
		{config.Value{Time: config.TimeEpochS, Zone: time.UTC}, "2024-01-01 08:00:00", `1704096000`},
		{config.Value{Time: config.TimeEpochS}, "0000-00-00 00:00:00", `"0000-00-00 00:00:00"`},
		{config.Value{Time: config.TimeSQL}, "2024-01-01 08:00:00.10", `"2024-01-01 08:00:00.10"`},
		{config.Value{Zone: berlin}, "2024-10-27 02:30:00", `"2024-10-27T02:30:00+02:00"`}, // repeated
		{config.Value{Zone: berlin}, "2024-03-31 02:30:00", `"2024-03-31T02:30:00+01:00"`}, // skipped
		{config.Value{Zone: berlin}, "1880-01-01 00:53:28", `"1880-01-01T00:00:00Z"`},      // local mean time
	} {
		if got := newFormat(test.settings).Show(value.Column{Type: value.DateTime}, []byte(test.stored)); got != test.want {
			t.Errorf("%s as %s: got %s, want %s", test.stored, test.settings.Time, got, test.want)
		}
	}
}

func TestRowsOfOneID(t *testing.T) {
	columns := []value.Column{{Name: "logo_URL", Type: value.Text}, {Name: "SHOP_ID", Type: value.Number}}
	full, null := []driver.Value{[]byte(""), int64(1), "not a field"}, []driver.Value{nil, int64(2)}
	plain, camel := newFormat(config.Value{}), newFormat(config.Value{Names: config.NamesCamel, Nulls: config.NullsOmit})
	logo := newFormat(config.Value{Column: "logo_url"})

	for want, got := range map[string]value.Builder{
		`{"logo_URL":null,"SHOP_ID":2}`:            build(t, plain, columns, false, null),
		`[{"shopId":2}]`:                           build(t, camel, columns, true, null),
		`[{"logoUrl":"","shopId":1},{"shopId":2}]`: build(t, camel, columns, true, full, null),
		``: build(t, logo, columns, false, full),
	} {
		if string(got.Value) != want || got.Value == nil || !got.Found {
			t.Errorf("got %+v, want %s", got, want)
		}
	}
	if got := build(t, plain, columns, true); got.Found {
		t.Errorf("no rows gave %s", got.Value)
	}
	if got := build(t, logo, columns, false, null); got.Found || !got.Valueless {
		t.Errorf("NULL under value.column gave %+v", got)
	}
	if got := build(t, plain, columns, false, full, null); got.Found || !errors.Is(got.Err, value.ErrSeveralRows) {
		t.Errorf("two rows gave %+v", got)
	}
	if got := build(t, logo, columns, false, []driver.Value{make([]byte, 64<<20+1), nil}); got.Found || !errors.Is(got.Err, value.ErrTooLarge) {
		t.Errorf("more than 64 MiB gave %v", got.Err)
	}
}

func TestLayoutRefusesColumnsThatDoNotFit(t *testing.T) {
	columns := []value.Column{{Name: "shop_id"}, {Name: "shopId"}}
	const want = "shop_id and shopId are both named shopId in JSON"
	if _, err := newFormat(config.Value{Names: config.NamesCamel}).NewLayout(columns, value.Shape{}); fmt.Sprint(err) != want {
		t.Errorf("got %v, want %s", err, want)
	}
	if _, err := newFormat(config.Value{Column: "name"}).NewLayout(columns, value.Shape{}); !errors.Is(err, value.ErrNoColumn) {
		t.Errorf("got %v", err)
	}
}

func TestMembersComeOutOfTheirEnvelope(t *testing.T) {
	f := newFormat(config.Value{Envelope: config.Envelope{Data: "data", Expires: "until"}})
	var wide []string
	for i := range 4097 {
		wide = append(wide, fmt.Sprintf(`"%d":0`, i))
	}
	for text, want := range map[string]string{
		`{"until": 1, "data": {"b": [1, 2], "a": null}}`: `[{b [1,2]} {a null}]`,
		`{"data":{"a":1,"a":2}}`:                         `field "a" appears twice`,
		`{"data":{},"other":1}`:                          `field "other" is not part of the envelope`,
		`{"until":1}`:                                    `the envelope's field "data" must be a JSON object`,
		`[]`:                                             `the value must be a JSON object`,
		`{} x`:                                           `the value is not JSON`,
		"{\"\xff\":1}":                                   `the value is not JSON: it is not UTF-8`,
		"{" + strings.Join(wide, ",") + "}":              `the value has more fields than a table has columns`,
	} {
		members, err := f.Members([]byte(text))
		got := fmt.Sprintf("%s", members)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%.60s: got %s, want %s", text, got, want)
		}
	}
}

func TestMalformedFieldsSayWhatIsWrong(t *testing.T) {
	for _, test := range []struct {
		of         value.Type
		domain     domain
		time       config.TimeFormat
		json, want string
	}{
		{value.Number, domain{}, "", `"1"`, "must be a number"},
		{value.Number, domain{}, "", `1e1000`, "must be a number"},
		{value.Number, domain{notNull: true}, "", `null`, "cannot be null"},
		{value.Number, domain{refusal: errors.New("is too large")}, "", `1`, "is too large"},
		{value.Text, domain{}, "", `1`, "must be a string"},
		{value.Text, domain{}, "", `"\ud800"`, "has half a surrogate pair"},
		{value.Binary, domain{}, "", `"AA"`, "must be standard base64"},
		{value.DateTime, domain{}, config.TimeRFC3339, `"2024-01-01 00:00:00"`, `must be a time such as "2024-02-29T`},
		{value.DateTime, domain{}, config.TimeSQL, `"2024-01-01T00:00:00Z"`, `must be a time such as "2024-02-29 `},
		{value.Timestamp, domain{}, config.TimeEpochMS, `"1704067200000"`, "must be a whole number of milliseconds"},
		{value.Timestamp, domain{}, config.TimeEpochS, `1.5`, "must be a whole number of seconds"},
	} {
		_, err := newFormat(config.Value{Time: test.time}).ParseField(value.Column{Type: test.of}, test.domain, []byte(test.json))
		if err == nil || !strings.HasPrefix(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %s", test.json, err, test.want)
		}
	}
	for of, want := range map[value.Type]string{value.Text: "is not UTF-8", value.JSON: "is not JSON"} {
		if _, err := newFormat(config.Value{Column: "c"}).ParseField(value.Column{Type: of}, domain{}, []byte("\xff")); fmt.Sprint(err) != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestNullIsADocumentWhereItCannotStandForNULL(t *testing.T) {
	for _, test := range []struct {
		nulls   config.Nulls
		notNull bool
		want    value.Kind
	}{
		{config.NullsKeep, false, value.Null},
		{config.NullsKeep, true, value.Characters},
		{config.NullsOmit, false, value.Characters},
	} {
		cell, err := newFormat(config.Value{Nulls: test.nulls}).ParseField(value.Column{Type: value.JSON}, domain{notNull: test.notNull}, []byte("null"))
		if err != nil || cell.Kind != test.want {
			t.Errorf("%+v: got %+v, %v", test, cell, err)
		}
	}
}
