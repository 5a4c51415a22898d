package infer

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"levee/backend/value"
	"levee/config"
)

// inferFields turns the fits of the records' fields into settings.
func (s *inference) inferFields() {
	t := fitter{table: &s.table, pairs: s.pairs(), isPlain: s.Rule.HasFieldPerColumn()}
	fields := fieldsIn(t.pairs)
	fits := s.inBestZone(t, fields, fitter.assign)
	forms := map[int]config.Field{}
	var columns []int
	for i, f := range fields {
		if fit := fits[i]; fit.column >= 0 {
			if fit.agrees() && !s.isKey(fit.column) && len(f.distinct()) > 0 {
				s.MatchedColumns++
			}
			fit.form.Name = f.name
			columns, forms[fit.column] = append(columns, fit.column), fit.form
		} else {
			s.explainUnmatched(f)
		}
	}
	if columns == nil {
		s.Rule.Value.Constants = nil
		for _, c := range s.table.Columns {
			s.Rule.Columns = append(s.Rule.Columns, c.Name)
		}
		return
	}
	s.inferArray()
	s.inferRowHint(t.pairs)
	for _, column := range s.inferNulls(t, fields, fits) {
		if _, isCached := forms[column]; !isCached {
			columns = append(columns, column)
		}
		forms[column] = s.guessForm(t.pairs, column, forms)
		s.Guessed = append(s.Guessed, s.table.Columns[column].Name)
	}
	s.setForms(columns, forms)
}

// fieldsIn returns the records' fields, in the order of the record that has the most.
func fieldsIn(pairs []record) (fields []field) {
	const maxFields = 1000
	seen := map[string]bool{}
	for _, p := range slices.SortedStableFunc(slices.Values(pairs), func(a, b record) int { return len(b.fields) - len(a.fields) }) {
		for _, m := range p.fields {
			if !seen[m.Name] && len(fields) < maxFields {
				seen[m.Name] = true
				fields = append(fields, newField(m.Name, pairs, func(p record) []byte { return fieldOf(p.fields, m.Name) }))
			}
		}
	}
	return fields
}

func (s *inference) explainUnmatched(f field) {
	withheld := slices.IndexFunc(s.table.Withheld, func(column string) bool { return Fold(column) == Fold(f.name) })
	switch {
	case withheld >= 0:
		s.Withheld = append(s.Withheld, s.table.Withheld[withheld])
	case s.isConstant(f) && s.Rule.HasFieldPerColumn():
		quoted, _ := json.Marshal(string(f.values[0]))
		s.Rule.Value.Constants = append(s.Rule.Value.Constants, config.Constant{Name: f.name, JSON: string(quoted)})
	case s.isConstant(f):
		s.Rule.Value.Constants = append(s.Rule.Value.Constants, config.Constant{Name: f.name, JSON: string(f.values[0])})
	default:
		s.UnmatchedFields = append(s.UnmatchedFields, f.name)
	}
}

// isConstant requires several keys to agree, since a field may come from another table. One key is
// enough for a field that names the type. Free text is never a constant: it may be private, and would be printed.
func (s *inference) isConstant(f field) bool {
	const enough, maxLength = 3, 200
	first := string(f.values[0])
	isScalar := !strings.HasPrefix(first, "{") && !strings.HasPrefix(first, "[")
	if slices.ContainsFunc(f.values, func(v []byte) bool { return v == nil || string(v) != first }) ||
		LooksSecret(f.name) || len(first) > maxLength || (!isScalar && len(first) > len("[]")) {
		return false
	}
	if text := f.bareValues[0]; !isLiteral.MatchString(text) && !NamesType(f.name) && !namesFormat.MatchString(Fold(f.name)) {
		return false
	}
	return NamesType(f.name) || first == "null" || len(s.values) >= enough || (len(s.Rule.Key.Names()) == 0 && len(f.values) >= enough)
}

var (
	isLiteral   = regexp.MustCompile(`^(|null|true|false|-?\d{1,3}(\.\d+)?|\[\]|\{\})$`)
	namesFormat = regexp.MustCompile(`^(class|type|kind|object|v|(api|schema)?version)$`)
)

// NamesType reports whether a field is one in which serialisers name a class.
func NamesType(field string) bool {
	return slices.Contains([]string{"@class", "@c", "@type", "_class", "$type", "__type", "__typename"}, field)
}

// isTyped reports whether the values name their class, as Jackson's do.
func (s *inference) isTyped() bool {
	hasRowHint := s.Rule.Value.TypeHint != "" && !s.Rule.Many
	return hasRowHint || slices.ContainsFunc(s.Rule.Value.Constants, func(c config.Constant) bool { return c.Name == "@class" })
}

func (s *inference) inferArray() {
	arrays := filter(s.values, func(c *parsedSample) bool { return c.isArray })
	s.Rule.Many = 2*len(arrays) > len(s.values)
	if s.Rule.Many {
		s.Rule.Value.TypeHint = arrays[0].hint
	}
}

// inferRowHint finds the class that most rows have around them. Under many, type_hint is the array's.
func (s *inference) inferRowHint(pairs []record) {
	if s.Rule.Many {
		return
	}
	votes := map[string]int{}
	for _, p := range pairs {
		votes[p.hint]++
		if 2*votes[p.hint] > len(pairs) {
			s.Rule.Value.TypeHint = p.hint
		}
	}
}

// inferNulls returns the columns that are cached, or may be, but were NULL in every pair.
func (s *inference) inferNulls(t fitter, fields []field, fits []fit) (neverSet []int) {
	kept, omitted := 0, 0
	for i, fit := range fits {
		for n, v := range fields[i].values {
			switch {
			case fit.column < 0 || t.pairs[n].row.values[fit.column] != nil || fit.form.As == config.AsGoNull:
			case v == nil:
				omitted++
			default:
				kept++
			}
		}
	}
	mayOmit := t.isPlain || omitted > kept || (kept == 0 && !s.isTyped())
	for column := range s.table.Columns {
		isCached := slices.ContainsFunc(fits, func(f fit) bool { return f.column == column })
		if !isEverSet(t.pairs, column) && (isCached || (mayOmit && !s.marksDeletion(column))) {
			neverSet = append(neverSet, column)
			if !isCached {
				omitted++
			}
		}
	}
	if omitted > kept && !t.isPlain {
		s.Rule.Value.Nulls = config.NullsOmit
	}
	return neverSet
}

func isEverSet(pairs []record, column int) bool {
	return slices.ContainsFunc(pairs, func(p record) bool { return p.row.values[column] != nil })
}

// guessForm gives a time or a decimal that was always NULL the form of another column of its type.
func (s *inference) guessForm(pairs []record, column int, forms map[int]config.Field) config.Field {
	c, form := s.table.Columns[column], forms[column]
	if !isTime(c) && !c.HasFraction {
		return form
	}
	for other, o := range s.table.Columns {
		model, isCached := forms[other]
		if isCached && o.Type == c.Type && o.HasFraction == c.HasFraction && o.IsDate == c.IsDate && isEverSet(pairs, other) {
			form.Time, form.WallClock, form.TypeHint = model.Time, model.WallClock, model.TypeHint
			if model.As == config.AsString || model.As == config.AsTrimmed {
				form.As = model.As
			}
			return form
		}
	}
	if c.HasFraction && s.isTyped() {
		form.TypeHint = "java.math.BigDecimal"
	}
	return form
}

// setForms makes the commonest spellings the rule's, and leaves the exceptions under fields.
func (s *inference) setForms(columns []int, forms map[int]config.Field) {
	v := &s.Rule.Value
	v.Names = commonest([]config.Names{config.NamesColumn, config.NamesCamel, config.NamesPascal}, columns, func(names config.Names, column int) bool {
		return s.usualName(names, column) == forms[column].Name
	})
	v.Time = commonest(timeForms, columns, func(form config.TimeFormat, column int) bool {
		return forms[column].Time == form && !s.table.Columns[column].IsDate
	})
	v.Fields = map[string]config.Field{}
	for _, column := range columns {
		c, form := s.table.Columns[column], forms[column]
		s.Rule.Columns = append(s.Rule.Columns, c.Name)
		if form.Name == s.usualName(v.Names, column) {
			form.Name = ""
		}
		if form.Time == v.Time && !c.IsDate {
			form.Time = ""
		}
		switch {
		case !s.isUUIDKey(column):
		case form.As == config.AsUUID:
			form.As = ""
		case form.As == "" && c.Type == value.Text:
			form.As = config.AsString // the value has the table's own spelling
		}
		if form != (config.Field{}) {
			v.Fields[strings.ToLower(c.Name)] = form
		}
	}
}

func (s *inference) usualName(names config.Names, column int) string {
	format := value.NewFormat(config.Value{Names: names}, nil)
	return format.FieldName(s.table.Columns[column].Name)
}

// commonest returns the first of the choices that suit the most columns.
func commonest[T any](choices []T, columns []int, suits func(T, int) bool) T {
	votes := func(choice T) int { return count(columns, func(column int) bool { return suits(choice, column) }) }
	return slices.MaxFunc(choices, func(a, b T) int { return votes(a) - votes(b) })
}
