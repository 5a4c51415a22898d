package infer

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/value"
	"levee/config"
)

// A parsedSample is a sample whose value has been split into records.
type parsedSample struct {
	Sample

	records []record
	// isArray is set for a string that holds an array of objects. hint is the array's class, if it names one.
	isArray bool
	hint    string
	rows    []*tableRow
}

// A tableRow is one of a sample's Rows. texts has its values as plain text, in which a NULL is empty.
type tableRow struct {
	values Row
	texts  []string
}

// A record is what is cached for one row.
type record struct {
	// fields is nil unless the record is an object or a hash.
	fields      []value.Member
	text, score string
	// hint is the class around the object, if any. hashField is its name in a hash with a field for each row.
	hint, hashField string
	// row is nil unless the record has been paired with one.
	row *tableRow
}

func (s *inference) read(samples []Sample) {
	if s.Rule.Type.IsString() {
		s.findEnvelope(samples)
	}
	plain := make([]formatter, len(s.table.Columns))
	for i, c := range s.table.Columns {
		plain[i], _ = s.table.formatter(c, config.Value{Column: c.Name, Time: config.TimeSQL}, config.Field{})
	}
	for _, sample := range samples {
		text := sample.Value
		if name := s.Rule.Value.Envelope.Data; name != "" {
			text = fieldOf(membersOf(text), name)
		}
		c := parse(s.Rule.Type, text)
		c.Sample = sample
		for _, values := range sample.Rows {
			row := &tableRow{values: values}
			for i, v := range values {
				row.texts = append(row.texts, plain[i](v))
			}
			c.rows = append(c.rows, row)
		}
		s.values = append(s.values, c)
	}
}

func parse(kind config.Type, cachedValue []byte) *parsedSample {
	c := &parsedSample{}
	items := slices.Collect(backend.Items(cachedValue))
	switch kind {
	case config.Hash:
		c.records = []record{{}}
		for pair := range slices.Chunk(items, 2) {
			c.records[0].fields = append(c.records[0].fields, value.Member{Name: string(pair[0]), Value: pair[1]})
		}
	case config.List, config.Set:
		for _, item := range items {
			c.add(item, "")
		}
	case config.ZSet, config.Geo:
		for pair := range slices.Chunk(items, 2) {
			c.add(pair[1], string(pair[0]))
		}
	default:
		c.readString(cachedValue)
	}
	return c
}

func (c *parsedSample) readString(text []byte) {
	hint, inner := cutClass(text)
	var elements []json.RawMessage
	if json.Unmarshal(inner, &elements) != nil || len(elements) == 0 || membersOf(elements[0]) == nil {
		c.add(text, "")
		return
	}
	c.isArray, c.hint = true, hint
	for _, element := range elements {
		c.add(element, "")
	}
}

func (c *parsedSample) add(text []byte, score string) {
	r := newRecord(text)
	r.score = score
	c.records = append(c.records, r)
}

func newRecord(text []byte) record {
	hint, inner := cutClass(text)
	r := record{fields: membersOf(inner), text: string(text)}
	if r.fields != nil {
		r.hint = hint
	}
	return r
}

// firstFields returns those of a value's first record. Every string and every key in Redis has one.
func firstFields(kind config.Type, cachedValue []byte) []value.Member {
	return parse(kind, cachedValue).records[0].fields
}

// membersOf returns nil unless text is an object with fields.
func membersOf(text []byte) []value.Member {
	members, _ := new(value.Format).Members(text)
	return members
}

func fieldOf(members []value.Member, name string) json.RawMessage {
	i := slices.IndexFunc(members, func(m value.Member) bool { return m.Name == name })
	if i < 0 {
		return nil
	}
	return members[i].Value
}

var className = regexp.MustCompile(`^(\[[A-Z]|\w+(\.[\w$]+)+)$`)

// cutClass is value.CutTypeHint for a value that may be any array of two.
func cutClass(text []byte) (hint string, inner []byte) {
	if hint, inner := value.CutTypeHint(text); className.MatchString(hint) {
		return hint, inner
	}
	return "", text
}

// bareValue returns a field's value without its type hint, its sql.Null object and its quotes.
// It returns "" for a NULL.
func bareValue(field []byte) string {
	_, field = cutClass(field)
	if members := membersOf(field); len(members) == 2 && members[1].Name == "Valid" {
		if string(members[1].Value) == "false" {
			return ""
		}
		field = members[0].Value
	}
	var text string
	if json.Unmarshal(field, &text) != nil {
		return string(field)
	}
	return text
}

// FieldNames returns the names in a cached value's first record, and in the objects nested there.
// It leaves out numbers, which in a hash are the IDs of rows.
func FieldNames(kind config.Type, cachedValue []byte) (names []string) {
	for _, field := range firstFields(kind, cachedValue) {
		if strings.Trim(field.Name, "0123456789") != "" {
			names = append(names, field.Name)
		}
		for _, inner := range firstFields(config.String, field.Value) {
			names = append(names, inner.Name)
		}
	}
	return names
}

// CachedTexts returns a column's values in a cached value: the fields of that name, or the plain elements.
func CachedTexts(kind config.Type, cachedValue []byte, column string) (texts []string) {
	for _, r := range parse(kind, cachedValue).records {
		if r.fields == nil {
			texts = append(texts, r.text)
		}
		for _, field := range r.fields {
			if Fold(field.Name) == Fold(column) {
				texts = append(texts, bareValue(field.Value))
			}
		}
	}
	return texts
}
