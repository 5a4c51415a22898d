package infer

import (
	"cmp"
	"database/sql/driver"
	"slices"
	"strings"
	"time"

	"levee/backend/value"
	"levee/config"
	"levee/guard/compare"
)

// A field is one name in the records. It has a value for each pair, which is nil if the pair lacks the field.
type field struct {
	name   string
	values [][]byte
	// hint is the class that a value names. bareValues has the bareValue of each value.
	hint       string
	bareValues []string
}

func newField(name string, pairs []record, valueIn func(record) []byte) field {
	f := field{name: name}
	for _, p := range pairs {
		v := valueIn(p)
		hint, _ := cutClass(v)
		f.values, f.bareValues, f.hint = append(f.values, v), append(f.bareValues, bareValue(v)), cmp.Or(f.hint, hint)
	}
	return f
}

// distinct returns the field's values other than NULL, each once.
func (f field) distinct() []string {
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(f.bareValues))), func(text string) bool { return text == "" })
}

// A fit is a way to get a field from a column.
type fit struct {
	column int
	form   config.Field
	// pairs counts the pairs that have the field. The column gives an equal value for same of them,
	// and even the same bytes for exact of them. For alike of the rest, it gives the same kind of JSON.
	pairs, same, exact, alike int
}

// noFit is the fit of a field that no column gives.
var noFit = fit{column: -1}

// agrees allows for a few values that are out of date.
func (f fit) agrees() bool { return f.same > 0 && 5*f.same >= 4*f.pairs }

// trimsBetter matters because 12.5 and 12.50 are different numbers to Java's BigDecimal.
func (f fit) trimsBetter(other fit) bool {
	return f.form.As == config.AsTrimmed && f.same >= other.same && f.exact > other.exact
}

// A formatter gives a column's value as it would be cached.
type formatter func(driver.Value) string

// formatter reports false if the form does not suit the column. Under settings with a Column,
// it gives plain text in place of JSON.
func (t *Table) formatter(c value.Column, settings config.Value, form config.Field) (formatter, bool) {
	settings.Fields = map[string]config.Field{strings.ToLower(c.Name): form}
	format := value.NewFormat(settings, t.Zone)
	layout, err := format.NewLayout([]value.Column{c}, value.Shape{})
	return func(v driver.Value) string { return strings.TrimPrefix(format.Show(layout.Fields[0], v), "=") }, err == nil
}

// A fitter finds the column and the form that reproduce a cached field.
type fitter struct {
	table *Table
	pairs []record
	// isPlain is set for fields that are text, as a hash's are, and not JSON.
	isPlain bool
	// zone is nil for the server's.
	zone *time.Location
}

// best returns the first of the forms that come nearest.
func (t fitter) best(f field, column int) fit {
	best := noFit
	for _, form := range t.forms(f, column) {
		next, ok := t.try(f, column, form)
		if ok && (best.column < 0 || cmp.Or(next.same-best.same, next.alike-best.alike) > 0 || next.trimsBetter(best)) {
			best = next
		}
	}
	return best
}

// forms lists the forms worth a try, the simplest first. A time's form is read off its spelling,
// so that it is right even if no value is.
func (t fitter) forms(f field, column int) (forms []config.Field) {
	c := t.table.Columns[column]
	times := []config.Field{{}}
	switch spelling := t.timeForm(f, column); {
	case spelling != "" && c.Type == value.Timestamp:
		times = []config.Field{{Time: spelling}, {Time: spelling, WallClock: true}}
	case spelling != "":
		times = []config.Field{{Time: spelling}}
	case c.IsDate:
		times = append(times, config.Field{Time: config.TimeRFC3339}) // for a sql.NullTime that is never valid
	}
	for _, form := range times {
		for _, form.TypeHint = range slices.Compact([]string{"", f.hint}) {
			for _, form.As = range []config.As{"", config.AsBool, config.AsString, config.AsJSON, config.AsUUID, config.AsGoNull, config.AsTrimmed} {
				forms = append(forms, form)
			}
		}
	}
	return forms
}

func (t fitter) try(f field, column int, form config.Field) (fit, bool) {
	c, settings := t.table.Columns[column], config.Value{Zone: t.zone}
	if t.isPlain {
		settings.Column = c.Name
	}
	spell, ok := t.table.formatter(c, settings, form)
	result := fit{column: column, form: form}
	for i, theirs := range f.values {
		if theirs == nil || !ok {
			continue
		}
		result.pairs++
		switch ours := spell(t.pairs[i].row.values[column]); {
		case ours == string(theirs):
			result.same, result.exact = result.same+1, result.exact+1
		case compare.SameText(ours, string(theirs)), KindOf(ours) == KindOf(string(theirs)) && compare.Same([]byte(ours), theirs):
			result.same++
		case KindOf(ours) == KindOf(string(theirs)):
			result.alike++
		}
	}
	return result, ok
}

// KindOf names the type of a JSON value.
func KindOf(text string) string {
	switch {
	case text == "":
		return "missing"
	case text == "null":
		return "null"
	case text == "true" || text == "false":
		return "a boolean"
	case text[0] == '"':
		return "a string"
	case text[0] == '{':
		return "an object"
	case text[0] == '[':
		return "an array"
	case strings.Trim(text, "+-.0123456789eE") == "":
		return "a number"
	}
	return "not JSON"
}

// assign gives each field a column of its own, or noFit. The column with the field's name wins,
// unless it never has the field's value and another column does.
func (t fitter) assign(fields []field) []fit {
	fits, named := slices.Repeat([]fit{noFit}, len(fields)), slices.Repeat([]fit{noFit}, len(fields))
	isFree := func(column int) bool {
		return !slices.ContainsFunc(fits, func(f fit) bool { return f.column == column })
	}
	for i, f := range fields {
		if column := t.table.columnNamedLike(f.name); column >= 0 && isFree(column) {
			named[i] = t.best(f, column)
		}
		if named[i].same > 0 {
			fits[i] = named[i]
		}
	}
	for i, f := range fields {
		if fits[i].column < 0 {
			fits[i] = t.byValue(f, isFree)
		}
	}
	for i := range fields {
		if fits[i].column < 0 && isFree(named[i].column) {
			fits[i] = named[i]
		}
	}
	return fits
}

// byValue finds the column of a renamed field. Flags and small numbers agree by chance, so
// those need a related name, or variety.
func (t fitter) byValue(f field, isFree func(column int) bool) fit {
	const distinctiveLength, distinctivePairs = 4, 5
	distinct := f.distinct()
	isFlag := slices.Contains(distinct, "true") || slices.Contains(distinct, "false")
	isDistinctive := (len(distinct) > 1 && len(t.pairs) >= distinctivePairs) || (!isFlag && len(strings.Join(distinct, "")) >= distinctiveLength)
	best := noFit
	for column, c := range t.table.Columns {
		isRelated := strings.Contains(Fold(c.Name), Fold(f.name)) || strings.Contains(Fold(f.name), Fold(c.Name))
		if !isFree(column) || (!isRelated && !isDistinctive) {
			continue
		}
		if next := t.best(f, column); next.agrees() && (next.same > best.same || (next.same == best.same && isRelated)) {
			best = next
		}
	}
	return best
}
