package adopt

import (
	"context"
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"levee/backend"
	"levee/config"
	"levee/guard/compare"
)

type object map[string]json.RawMessage

// objectsIn returns the rows in a value: one object, or an array of them.
func objectsIn(value []byte) (rows []object, many bool) {
	var one object
	if json.Unmarshal(value, &one) == nil && one != nil {
		return []object{one}, false
	}
	if json.Unmarshal(value, &rows) != nil {
		return nil, false
	}
	return rows, len(rows) > 0
}

// unwrap returns what a value has in its envelope.
func unwrap(envelope config.Envelope, value []byte) []byte {
	var outer object
	if envelope.Data == "" || json.Unmarshal(value, &outer) != nil {
		return value
	}
	return outer[envelope.Data]
}

// A formatTrial loads the rows of samples in candidate formats.
type formatTrial struct {
	db      backend.Database
	samples []sample
}

func (t formatTrial) load(ctx context.Context, rule config.Rule) ([]backend.Row, error) {
	source, err := t.db.Bind(ctx, unlimited{}, rule)
	if err != nil {
		return nil, err
	}
	return loadRows(ctx, source, t.samples)
}

// best returns the first of the formats that leave the fewest fields different,
// and how many samples it gives in full.
func (t formatTrial) best(ctx context.Context, rule config.Rule, formats []config.Value) (best config.Value, matched int, err error) {
	fewest := math.MaxInt
	for _, rule.Value = range formats {
		rows, err := t.load(ctx, rule)
		if err != nil {
			return best, 0, err
		}
		var different, same int
		for i, s := range t.samples {
			n := len(differences(rule.Value, s.value, rows[i].Value))
			different += n
			if n == 0 {
				same++
			}
		}
		if different < fewest {
			best, matched, fewest = rule.Value, same, different
		}
		if fewest == 0 {
			break
		}
	}
	return best, matched, nil
}

// differences is compare.Fields, which also looks into arrays of equal length.
func differences(format config.Value, cached, row []byte) []compare.Difference {
	all := compare.Fields(format, cached, row)
	var theirs, ours []json.RawMessage
	if all == nil || format.Column != "" || json.Unmarshal(unwrap(format.Envelope, cached), &theirs) != nil ||
		json.Unmarshal(row, &ours) != nil || len(theirs) != len(ours) {
		return all
	}
	var within []compare.Difference
	for i := range ours {
		within = append(within, compare.Fields(config.Value{}, theirs[i], ours[i])...)
	}
	if within == nil {
		return all
	}
	return within
}

// inferFormat reads the layout off the cached values, and settles the rest by trial.
func (d *draft) inferFormat(ctx context.Context, db backend.Database, samples []sample) error {
	t := formatTrial{db, samples}
	d.rule.Value.Envelope = d.findEnvelope(samples)
	var cached []object
	arrays := 0
	for _, s := range samples {
		rows, many := objectsIn(unwrap(d.rule.Value.Envelope, s.value))
		cached = append(cached, rows...)
		if many {
			arrays++
		}
	}
	if d.columnsIn(cached) == 0 {
		return d.inferColumn(ctx, t)
	}
	d.rule.Many = d.rule.Many || 2*arrays > len(samples)

	// These rows have every column, under its own name, and bare clock readings.
	bare := d.rule
	bare.Value.Time, bare.Value.Zone = config.TimeSQL, time.UTC
	rows, err := t.load(ctx, bare)
	if err != nil {
		return err
	}
	var pairs []pair
	for i, s := range samples {
		theirs, _ := objectsIn(unwrap(d.rule.Value.Envelope, s.value))
		ours, _ := objectsIn(rows[i].Value)
		for j := range min(len(theirs), len(ours)) {
			pairs = append(pairs, pairUp(theirs[j], ours[j])...)
		}
	}
	d.inferFields(cached, pairs)
	d.rule.Value, d.matched, err = t.best(ctx, d.rule, timeFormats(d.rule.Value, pairs))
	return err
}

// inferColumn tests whether the values are one column's own bytes.
func (d *draft) inferColumn(ctx context.Context, t formatTrial) error {
	if d.rule.Many {
		return nil
	}
	formats := make([]config.Value, len(d.rule.Columns))
	for i, column := range d.rule.Columns {
		formats[i] = d.rule.Value
		formats[i].Column = column
	}
	format, matched, err := t.best(ctx, d.rule, formats)
	if matched > 0 {
		d.rule.Value, d.matched = format, matched
	}
	return err
}

func (d *draft) isColumn(field string) bool {
	return slices.ContainsFunc(d.columns, func(column string) bool { return fold(column) == fold(field) })
}

// columnsIn returns the most fields of one row that are named after columns.
func (d *draft) columnsIn(rows []object) (most int) {
	for _, row := range rows {
		n := 0
		for field := range row {
			if d.isColumn(field) {
				n++
			}
		}
		most = max(most, n)
	}
	return most
}

// findEnvelope looks for a field that is more like a row than the object around it.
func (d *draft) findEnvelope(samples []sample) (best config.Envelope) {
	const epochMS2001 = 1e12
	votes := map[config.Envelope]int{}
	for _, s := range samples {
		var outer object
		var e config.Envelope
		_ = json.Unmarshal(s.value, &outer) // what is no object has no envelope
		for _, field := range slices.Sorted(maps.Keys(outer)) {
			if inner, _ := objectsIn(outer[field]); d.columnsIn(inner) > d.columnsIn([]object{outer}) {
				e.Data = field
			} else if n, _ := strconv.ParseInt(string(outer[field]), 10, 64); n > epochMS2001 {
				e.Expires = field
			}
		}
		if e.Data == "" {
			e.Expires = ""
		}
		votes[e]++
		if votes[e] > votes[best] {
			best = e
		}
	}
	return best
}

// A pair is a column of one row, and the field that is cached for it, if any.
type pair struct {
	column, field  string
	loaded, cached json.RawMessage
}

func pairUp(cached, loaded object) []pair {
	var pairs []pair
	for _, column := range slices.Sorted(maps.Keys(loaded)) {
		p := pair{column: column, loaded: loaded[column]}
		for field, value := range cached {
			if fold(field) == fold(column) {
				p.field, p.cached = field, value
			}
		}
		pairs = append(pairs, p)
	}
	return pairs
}

// inferFields chooses the columns, the spelling of their names and the fate of NULL.
func (d *draft) inferFields(cached []object, pairs []pair) {
	seen, missed := map[string]bool{}, map[string]bool{}
	for _, p := range pairs {
		seen[p.column] = seen[p.column] || p.cached != nil
		missed[p.column] = missed[p.column] || p.cached == nil && string(p.loaded) != "null"
	}
	keepsNull := slices.ContainsFunc(pairs, func(p pair) bool { return string(p.cached) == "null" })
	// Where nulls are omitted, a column that was NULL in every sample may well be wanted.
	wanted := slices.DeleteFunc(slices.Clone(d.rule.Columns), func(column string) bool { return !seen[column] && (missed[column] || keepsNull) })
	if len(wanted) > 0 {
		d.rule.Columns = wanted
	}
	for _, p := range pairs {
		if p.cached != nil && p.field != p.column {
			d.rule.Value.Names = config.NamesCamel
		}
		if p.cached == nil && string(p.loaded) == "null" && !keepsNull && slices.Contains(wanted, p.column) {
			d.rule.Value.Nulls = config.NullsOmit
		}
	}
	for _, row := range cached {
		for field := range row {
			if !d.isColumn(field) && !slices.Contains(d.strays, field) {
				d.strays = append(d.strays, field)
			}
		}
	}
	slices.Sort(d.strays)
}
