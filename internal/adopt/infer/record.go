package infer

import (
	"encoding/json"
	"regexp"
	"slices"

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
	// texts has each of Rows as plain text, in which a NULL is empty.
	texts [][]string
}

// A record is what is cached for one row.
type record struct {
	// fields is nil unless the record is an object or a hash.
	fields      []value.Member
	text, score string
	// row is its place in the sample's Rows, or -1.
	row int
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
		c := parseSample(s.Rule.Type, s.Rule.Value.Envelope, sample)
		for _, row := range sample.Rows {
			texts := make([]string, len(row))
			for i, v := range row {
				texts[i] = plain[i](v)
			}
			c.texts = append(c.texts, texts)
		}
		s.values = append(s.values, c)
	}
}

func parseSample(kind config.Type, envelope config.Envelope, sample Sample) *parsedSample {
	c := &parsedSample{Sample: sample}
	items := slices.Collect(backend.Items(sample.Value))
	switch kind {
	case config.Hash:
		r := record{row: -1}
		for pair := range slices.Chunk(items, 2) {
			r.fields = append(r.fields, value.Member{Name: string(pair[0]), Value: pair[1]})
		}
		c.records = []record{r}
	case config.List, config.Set:
		for _, item := range items {
			c.records = append(c.records, newRecord(item, ""))
		}
	case config.ZSet, config.Geo:
		for pair := range slices.Chunk(items, 2) {
			c.records = append(c.records, newRecord(pair[1], string(pair[0])))
		}
	default:
		c.readString(envelope)
	}
	return c
}

func (c *parsedSample) readString(envelope config.Envelope) {
	text := c.Value
	if envelope.Data != "" {
		text = fieldOf(membersOf(text), envelope.Data)
	}
	hint, inner := cutClass(text)
	var elements []json.RawMessage
	if json.Unmarshal(inner, &elements) != nil || len(elements) == 0 || membersOf(elements[0]) == nil {
		c.records = []record{newRecord(text, "")}
		return
	}
	c.isArray, c.hint = true, hint
	for _, element := range elements {
		c.records = append(c.records, newRecord(element, ""))
	}
}

func newRecord(text []byte, score string) record {
	return record{fields: membersOf(text), text: string(text), score: score, row: -1}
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
func FieldNames(kind config.Type, cachedValue []byte) (names []string) {
	records := parseSample(kind, config.Envelope{}, Sample{Value: cachedValue}).records
	for _, r := range records[:min(len(records), 1)] {
		for _, field := range r.fields {
			names = append(names, field.Name)
			for _, inner := range parseSample(config.String, config.Envelope{}, Sample{Value: field.Value}).records[0].fields {
				names = append(names, inner.Name)
			}
		}
	}
	return names
}

// CachedTexts returns a column's values in a cached value: the fields of that name, or the plain elements.
func CachedTexts(kind config.Type, cachedValue []byte, column string) (texts []string) {
	for _, r := range parseSample(kind, config.Envelope{}, Sample{Value: cachedValue}).records {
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
