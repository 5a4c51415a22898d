package infer_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"levee/backend/catalog"
	"levee/backend/value"
	"levee/config"
	"levee/guard/compare"
	"levee/internal/adopt/infer"
)

var shops = infer.Table{RowLayout: catalog.RowLayout{
	Columns: []value.Column{
		{Name: "id", Type: value.Number}, {Name: "shop_name", Type: value.Text}, {Name: "is_open", Type: value.Number},
		{Name: "price", Type: value.Number, HasFraction: true}, {Name: "opened", Type: value.Text, IsDate: true},
		{Name: "created_at", Type: value.DateTime}, {Name: "updated_at", Type: value.Timestamp}, {Name: "tags", Type: value.Text},
	},
	Nullable: []bool{false, true, false, true, true, true, true, true},
	Order:    []string{"id"},
	Zone:     time.UTC,
}, Quote: func(column string) string { return column }}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func randomShop(r *rand.Rand, id int) infer.Row {
	at := func() time.Time { return time.Unix(1.6e9+r.Int64N(1e8), 0).UTC() }
	row := infer.Row{
		int64(id), fmt.Appendf(nil, "shop %d", r.Int()), r.Int64N(2), fmt.Appendf(nil, "%d.%02d", r.IntN(999), r.IntN(100)),
		[]byte(at().Format(time.DateOnly)), []byte(at().Format(time.DateTime)), fmt.Append(nil, at().Unix()), fmt.Appendf(nil, `[%d]`, r.Int()),
	}
	for i := range row {
		if shops.Nullable[i] && r.IntN(4) == 0 {
			row[i] = nil
		}
	}
	return row
}

func randomFormat(r *rand.Rand) config.Value {
	times := []config.TimeFormat{config.TimeRFC3339, config.TimeSQL, config.TimeISOLocal, config.TimeISOUTC, config.TimeEpochMS, config.TimeEpochS, config.TimeArray}
	return config.Value{
		Names: pick(r, config.NamesColumn, config.NamesCamel, config.NamesPascal), Nulls: pick(r, config.NullsKeep, config.NullsOmit),
		Time: pick(r, times...), Zone: pick(r, nil, time.FixedZone("", 8*3600), time.FixedZone("", -3*3600-1800)),
		Constants: pick(r, nil, []config.Constant{{Name: "@class", JSON: `"a.Shop"`}, {Name: "version", JSON: "2"}}),
		Fields: map[string]config.Field{
			"id":         pick(r, config.Field{}, config.Field{As: config.AsString}, config.Field{TypeHint: "java.lang.Long"}),
			"shop_name":  pick(r, config.Field{}, config.Field{Name: "title"}, config.Field{As: config.AsGoNull}),
			"is_open":    pick(r, config.Field{}, config.Field{Name: "open", As: config.AsBool}),
			"price":      pick(r, config.Field{}, config.Field{As: config.AsString}, config.Field{As: config.AsGoNull}, config.Field{TypeHint: "java.math.BigDecimal"}),
			"opened":     pick(r, config.Field{}, config.Field{Time: pick(r, times...)}),
			"created_at": pick(r, config.Field{}, config.Field{Time: pick(r, times...)}, config.Field{Time: config.TimeEpochMS, TypeHint: "java.util.Date"}),
			"updated_at": {WallClock: r.IntN(2) == 0},
			"tags":       pick(r, config.Field{}, config.Field{As: config.AsJSON}),
		},
	}
}

// cache returns the named columns of a row, as settings spell them.
func cache(t *testing.T, settings config.Value, names []string, row infer.Row) []byte {
	t.Helper()
	var columns []value.Column
	var cells infer.Row
	for i, c := range shops.Columns {
		if names == nil || slices.Contains(names, c.Name) {
			columns, cells = append(columns, c), append(cells, row[i])
		}
	}
	format := value.NewFormat(settings, shops.Zone)
	layout, err := format.NewLayout(columns, value.Shape{})
	if err != nil {
		t.Fatal(err)
	}
	var b value.Builder
	layout.Add(&b, cells)
	return b.Value
}

func inferShops(t *testing.T, samples []infer.Sample) infer.Finding {
	t.Helper()
	base, err := config.ParseRule("test", []byte(`{name: shop, key: "shop:{id}", table: shop, columns: "*"}`))
	if err != nil {
		t.Fatal(err)
	}
	found, err := infer.Rule(base, shops, samples)
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func TestAnyFormatIsInferredSoThatUnseenRowsAgree(t *testing.T) {
	for seed := range uint64(60) {
		r := rand.New(rand.NewPCG(seed, 0))
		format := randomFormat(r)
		var samples []infer.Sample
		for id := range 15 {
			row := randomShop(r, id)
			samples = append(samples, infer.Sample{Value: cache(t, format, nil, row), Rows: []infer.Row{row}})
		}
		samples[0].Rows[0] = randomShop(r, 0) // out of date

		rule := inferShops(t, samples).Rule
		for id := range 10 {
			row := randomShop(r, id)
			if theirs, ours := cache(t, format, nil, row), cache(t, rule.Value, rule.Columns, row); !compare.Same(theirs, ours) {
				t.Errorf("seed %d: the application caches\n%s, and the rule gives\n%s", seed, theirs, ours)
				break
			}
		}
	}
}

func TestAFieldThatOneKeyHasIsNoConstant(t *testing.T) {
	row := randomShop(rand.New(rand.NewPCG(1, 0)), 1)
	found := inferShops(t, []infer.Sample{{Value: []byte(`{"@class":"a.Shop","id":1,"owner":"Ada"}`), Rows: []infer.Row{row}}})
	if got := fmt.Sprint(found.Rule.Value.Constants, found.UnmatchedFields, found.MatchedColumns); got != `[{@class "a.Shop"}] [owner] 0` {
		t.Errorf("got %s", got)
	}
}

func TestWhatMayBePrivateIsNoConstant(t *testing.T) {
	var samples []infer.Sample
	for id := range 5 {
		cached := fmt.Appendf(nil, `{"id":%d,"object":"shop","liked":false,"tenant":"sk_live_1","phone":13800138000}`, id)
		samples = append(samples, infer.Sample{Value: cached, Rows: []infer.Row{randomShop(rand.New(rand.NewPCG(1, 0)), id)}})
	}
	found := inferShops(t, samples)
	if got := fmt.Sprint(found.Rule.Value.Constants, found.UnmatchedFields); got != `[{object "shop"} {liked false}] [tenant phone]` {
		t.Errorf("got %s", got)
	}
}
