package value_test

import (
	"database/sql/driver"
	"strconv"
	"testing"
	"time"

	"levee/backend/value"
	"levee/config"
)

func TestEachFormOfAFieldIsReadBackAsItWasShown(t *testing.T) {
	for _, test := range []struct {
		column value.Column
		as     config.As
		stored driver.Value
		json   string
		data   string
	}{
		{value.Column{Type: value.Number}, config.AsBool, int64(1), `true`, "1"},
		{value.Column{Type: value.Bits}, config.AsBool, []byte{0}, `false`, "0"},
		{value.Column{Type: value.Number}, config.AsBool, nil, `null`, ""},
		{value.Column{Type: value.Number}, config.AsString, []byte("12.50"), `"12.50"`, "12.50"},
		{value.Column{Type: value.Number, HasFraction: true}, config.AsTrimmed, []byte("12.50"), `12.5`, "12.5"},
		{value.Column{Type: value.Number, HasFraction: true}, config.AsTrimmed, []byte("100.00"), `100`, "100"},
		{value.Column{Type: value.Number, HasFraction: true}, config.AsTrimmed, 1.5e30, `1.5e+30`, "1.5e+30"},
		{value.Column{Type: value.JSON}, config.AsString, []byte(`{"a": 1}`), `"{\"a\": 1}"`, `{"a": 1}`},
		{value.Column{Type: value.Text}, config.AsJSON, []byte(`[1]`), `[1]`, `[1]`},
		{value.Column{Type: value.Text}, config.AsGoNull, []byte("a"), `{"String":"a","Valid":true}`, "a"},
		{value.Column{Type: value.Number}, config.AsGoNull, int64(3), `{"Int64":3,"Valid":true}`, "3"},
		{value.Column{Type: value.Number, HasFraction: true}, config.AsGoNull, nil, `{"Float64":0,"Valid":false}`, ""},
		{value.Column{Type: value.DateTime}, config.AsGoNull, nil, `{"Time":"0001-01-01T00:00:00Z","Valid":false}`, ""},
		{value.Column{Type: value.Binary}, config.AsUUID, []byte("0123456789abcdef"), `"30313233-3435-3637-3839-616263646566"`, "0123456789abcdef"},
	} {
		test.column.Name = "C"
		f := newFormat(config.Value{Fields: map[string]config.Field{"c": {As: test.as}}})
		layout, err := f.NewLayout([]value.Column{test.column}, value.Shape{})
		if err != nil {
			t.Fatal(err)
		}
		field := layout.Fields[0]
		cell, err := f.ParseField(field, domain{}, []byte(test.json))
		if shown := f.Show(field, test.stored); shown != test.json || err != nil || cell.Shown != shown || cell.Data != test.data || (cell.Kind == value.Null) != (test.stored == nil) {
			t.Errorf("%s as %s is shown as %s, and read back as %+v, %v", test.stored, test.as, shown, cell, err)
		}
	}
}

func TestTimesAndTypeHintsOfOneFieldAreReadBackAsTheyWereShown(t *testing.T) {
	date := value.Column{Type: value.Text, IsDate: true}
	for _, test := range []struct {
		column value.Column
		form   config.Field
		stored string
		json   string
	}{
		{date, config.Field{Time: config.TimeEpochMS}, "2024-01-01", `1704038400000`},
		{date, config.Field{Time: config.TimeISOUTC}, "2024-01-01", `"2023-12-31T16:00:00.000Z"`},
		{date, config.Field{Time: config.TimeArray}, "2024-01-01", `[2024,1,1]`},
		{value.Column{Type: value.DateTime}, config.Field{Time: config.TimeArray}, "2024-01-01 08:00:00", `[2024,1,1,8,0]`},
		{value.Column{Type: value.DateTime}, config.Field{Time: config.TimeArray}, "2024-01-01 08:00:00.12", `[2024,1,1,8,0,0,120000000]`},
		{value.Column{Type: value.DateTime}, config.Field{Time: config.TimeEpochS, TypeHint: "a.B"}, "2024-01-01 08:00:00", `["a.B",1704067200]`},
		{value.Column{Type: value.Number}, config.Field{TypeHint: "a.B"}, "1.50", `["a.B",1.50]`},
		{value.Column{Type: value.Timestamp}, config.Field{WallClock: true}, "1704067200", `"2024-01-01T00:00:00+08:00"`},
	} {
		test.column.Name = "c"
		f := value.NewFormat(config.Value{Zone: time.FixedZone("", 8*3600), Fields: map[string]config.Field{"c": test.form}}, time.UTC)
		layout, err := f.NewLayout([]value.Column{test.column}, value.Shape{})
		if err != nil {
			t.Fatal(err)
		}
		field := layout.Fields[0]
		cell, err := f.ParseField(field, domain{}, []byte(test.json))
		if cell.Kind == value.Instant {
			cell.Data = strconv.FormatInt(cell.At.Unix(), 10)
		}
		if shown := f.Show(field, []byte(test.stored)); shown != test.json || err != nil || cell.Data != test.stored {
			t.Errorf("%s under %+v is shown as %s, and read back as %+v, %v", test.stored, test.form, shown, cell, err)
		}
	}
}
