package value_test

import (
	"database/sql/driver"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"levee/backend/value"
	"levee/config"
)

// A sample is a stored value, and the cell that would store it again.
type sample struct {
	of     value.Type
	stored driver.Value
	want   value.Cell
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func randomText(r *rand.Rand) string {
	text := make([]rune, r.IntN(8))
	for i := range text {
		text[i] = pick(r, r.Int32N(0x80), r.Int32N(0xd800), '"', '\\', '\u2028', '\uFFFD', '😀')
	}
	return string(text)
}

// randomTime has no more digits than the form shows. Half of the times are close
// to a change of the zone's offset.
func randomTime(r *rand.Rand, s config.Value) time.Time {
	at := time.Unix(r.Int64N(math.MaxInt32)+86400, 0).In(s.Zone)
	if _, change := at.ZoneBounds(); !change.IsZero() && r.IntN(2) == 0 {
		at = change.Add(time.Duration(r.IntN(14400)-7200) * time.Second)
	}
	switch s.Time {
	case config.TimeEpochS:
		return at
	case config.TimeEpochMS, config.TimeISOUTC:
		return at.Add(time.Duration(r.IntN(1e3)) * time.Millisecond)
	}
	return at.Add(time.Duration(r.IntN(1e6)) * time.Microsecond)
}

func randomSample(r *rand.Rand, s config.Value) sample {
	switch r.IntN(9) {
	case 0:
		n := int64(r.Uint64()) >> r.IntN(64)
		return sample{value.Number, n, value.Cell{Data: strconv.FormatInt(n, 10)}}
	case 1:
		digits := fmt.Sprintf("%d.%010d", r.Uint64()>>r.IntN(64), r.IntN(1e9))
		return sample{value.Number, []byte(pick(r, "", "000") + digits), value.Cell{Data: digits}}
	case 2:
		n := r.Uint64() >> r.IntN(64)
		return sample{value.Bits, binary.BigEndian.AppendUint64(nil, n), value.Cell{Data: strconv.FormatUint(n, 10)}}
	case 3:
		data := binary.BigEndian.AppendUint64(nil, r.Uint64())[:r.IntN(9)]
		return sample{value.Binary, data, value.Cell{Kind: value.Bytes, Data: string(data)}}
	case 4:
		document, _ := json.Marshal(map[string]any{randomText(r): []any{r.Int(), nil, randomText(r)}})
		return sample{value.JSON, document, value.Cell{Data: string(document)}}
	case 5:
		at := randomTime(r, s)
		return sample{value.DateTime, []byte(at.Format("2006-01-02 15:04:05.000000")), value.Cell{Data: at.Format("2006-01-02 15:04:05.999999")}}
	case 6:
		at := randomTime(r, s)
		stored := fmt.Appendf(nil, "%d.%06d", at.Unix(), at.Nanosecond()/1000)
		// The SQL form has no offset, so it stands for the first of two equal readings.
		if earlier := at.Add(-time.Hour); (s.Time == config.TimeSQL || s.Time == config.TimeISOLocal || s.Time == config.TimeArray) && earlier.Format(time.DateTime) == at.Format(time.DateTime) {
			at = earlier
		}
		return sample{value.Timestamp, stored, value.Cell{Kind: value.Instant, At: at}}
	case 7:
		const zero = "0000-00-00 00:00:00"
		return sample{pick(r, value.DateTime, value.Timestamp), []byte(zero), value.Cell{Data: zero}}
	}
	text := randomText(r)
	return sample{value.Text, []byte(text), value.Cell{Data: text}}
}

func (s sample) isStoredBy(cell value.Cell) bool {
	switch {
	case cell.Kind != s.want.Kind:
		return false
	case cell.Kind == value.Instant:
		return cell.At.Equal(s.want.At)
	case s.of == value.DateTime:
		return cell.Data == s.want.Data || cell.Data == string(s.stored.([]byte))
	}
	return cell.Data == s.want.Data
}

func TestAValueThatIsWrittenBackStandsForTheSameRow(t *testing.T) {
	zones := []*time.Location{time.UTC, time.FixedZone("", -12600), zone(t, "Europe/Berlin"), zone(t, "America/New_York")}
	for seed := range uint64(2000) {
		r := rand.New(rand.NewPCG(seed, 0))
		settings := config.Value{
			Names: pick(r, config.NamesColumn, config.NamesCamel, config.NamesPascal),
			Nulls: pick(r, config.NullsKeep, config.NullsOmit),
			Time:  pick(r, config.TimeRFC3339, config.TimeSQL, config.TimeEpochMS, config.TimeEpochS, config.TimeISOLocal, config.TimeISOUTC, config.TimeArray),
			Zone:  pick(r, zones...),
		}
		var (
			samples []sample
			columns []value.Column
			row     []driver.Value
		)
		for i := range 1 + r.IntN(8) {
			s := randomSample(r, settings)
			if i > 0 && r.IntN(5) == 0 {
				s = sample{of: value.Text, want: value.Cell{Kind: value.Null}}
			}
			samples = append(samples, s)
			columns = append(columns, value.Column{Name: fmt.Sprint("the_column_", i), Type: s.of})
			row = append(row, s.stored)
		}
		check := func(f *value.Format, s sample, cell value.Cell, err error) {
			t.Helper()
			if err != nil || !s.isStoredBy(cell) || cell.Shown != f.Show(value.Column{Type: s.of}, s.stored) {
				t.Fatalf("seed %d: %q came back as %+v, %v", seed, s.stored, cell, err)
			}
		}

		f := newFormat(settings)
		members, err := f.Members(build(t, f, columns, false, row).Value)
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		for i, s := range samples {
			at := slices.IndexFunc(members, func(m value.Member) bool { return m.Name == f.FieldName(columns[i].Name) })
			if at < 0 {
				check(f, s, value.Cell{Kind: value.Null}, nil)
				continue
			}
			cell, err := f.ParseField(columns[i], domain{}, members[at].Value)
			check(f, s, cell, err)
		}

		settings.Column = columns[0].Name
		f = newFormat(settings)
		cell, err := f.ParseField(columns[0], domain{}, build(t, f, columns, false, row).Value)
		check(f, samples[0], cell, err)
	}
}
