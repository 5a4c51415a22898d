package value

import (
	"cmp"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strings"

	"levee/backend"
	"levee/config"
)

// maxSize bounds the size of a cached value.
const maxSize = 64 << 20

// The reasons why an ID's rows make no value.
var (
	ErrTooLarge    = errors.New("the value is larger than 64 MiB; cache fewer columns or rows")
	ErrTooManyRows = errors.New("the key has more rows than the rule's max_rows")
	ErrSeveralRows = errors.New("several rows match the key; set many: true, or select only one")
)

// Some of the reasons why a result does not fit the settings.
var (
	ErrNoColumn = errors.New("is not in the result")
	ErrField    = errors.New("a form under fields does not fit")
)

// A Shape is how a key's rows make up its value.
type Shape struct {
	Type config.Type
	// Many makes a string an array of rows. MaxRows is 0 for no limit.
	Many    bool
	MaxRows int
	// Hidden is how many of the last columns only give a member its score or its field in a hash, and are left out of its JSON.
	Hidden int
}

// A Layout turns the rows of one result into values.
type Layout struct {
	// Fields has the result's columns, under their JSON names.
	Fields []Column

	format *Format
	shape  Shape
	// These are the places of the fields in value.column, field, score, lon and lat, or -1.
	only, hashField, score, lon, lat int
	// These stand around the rows of an array.
	arrayStart, arrayEnd string
	// These stand around each row's object, and are empty unless it has a type hint.
	rowStart, rowEnd string
}

// NewLayout returns the layout of a result.
func (f *Format) NewLayout(columns []Column, shape Shape) (l Layout, err error) {
	l = Layout{Fields: make([]Column, len(columns)), format: f, shape: shape, arrayStart: "[", arrayEnd: "]"}
	switch hint := f.settings.TypeHint; {
	case hint == "":
	case shape.Many:
		l.arrayStart, l.arrayEnd = string(appendTypeHint(nil, hint))+"[", "]]"
	default:
		l.rowStart, l.rowEnd = string(appendTypeHint(nil, hint)), "]"
	}
	for i, c := range columns {
		l.Fields[i], err = f.newField(c)
		if err != nil {
			return Layout{}, err
		}
		name := l.Fields[i].Name
		if twin := slices.IndexFunc(l.Fields[:i], func(field Column) bool { return field.Name == name }); twin >= 0 {
			return Layout{}, fmt.Errorf("%s and %s are both named %s in JSON", columns[twin].Name, c.Name, name)
		}
		if slices.ContainsFunc(f.settings.Constants, func(constant config.Constant) bool { return constant.Name == name }) {
			return Layout{}, fmt.Errorf("%s and a constant are both named %s in JSON", c.Name, name)
		}
	}
	find := func(name string) int {
		i := slices.IndexFunc(columns, func(c Column) bool { return strings.EqualFold(c.Name, name) })
		if name == "" {
			return -1
		}
		if i < 0 {
			err = fmt.Errorf("%s %w", name, ErrNoColumn)
		}
		return i
	}
	s := &f.settings
	l.only, l.hashField = find(s.Column), find(s.Field)
	l.score, l.lon, l.lat = find(s.Score), find(s.Lon), find(s.Lat)
	for name, field := range s.Fields {
		if !field.As.IsUUID() {
			find(name)
		}
	}
	return l, cmp.Or(err, l.checkPlaces())
}

// A Builder collects the rows of one ID. Its Row is complete after every Add,
// and absent before the first.
type Builder struct {
	backend.Row
	// Rows counts the rows that were added.
	Rows int
	// OffMap is the member of a row that was left out for its coordinates, or nil.
	OffMap []byte
	// skipped counts the rows that belonged to another ID, but count towards the statement's LIMIT.
	skipped int
	// hashFields has the names so far in a hash with a field for each row.
	hashFields map[string]bool
}

// Skip counts a row that turns out to be another ID's.
func (l *Layout) Skip(b *Builder) {
	b.skipped++
	if l.exceeds(b) {
		b.Row = backend.Row{Err: ErrTooManyRows}
	}
}

func (l *Layout) exceeds(b *Builder) bool {
	return l.shape.MaxRows > 0 && b.Rows+b.skipped > l.shape.MaxRows
}

// Add puts a row into b. It copies what it needs, and ignores any columns that
// follow the fields.
func (l *Layout) Add(b *Builder, row []driver.Value) {
	b.Rows++
	switch {
	case b.Rows > 1 && !l.shape.Many && !l.shape.Type.IsCollection() && l.hashField < 0:
		b.Row = backend.Row{Err: ErrSeveralRows}
	case l.exceeds(b):
		b.Row = backend.Row{Err: ErrTooManyRows}
	case b.Err != nil:
	case l.hashField >= 0:
		l.addHashField(b, row)
	case l.shape.Type == config.Hash:
		b.Value = l.appendHash(b.Value, row)
	case l.shape.Type.IsCollection():
		l.addMember(b, row)
	case !l.shape.Many:
		b.Value = l.appendElement(nil, row)
	case b.Rows == 1:
		b.Value = append(l.appendElement([]byte(l.arrayStart), row), l.arrayEnd...)
	default:
		b.Value = append(b.Value[:len(b.Value)-len(l.arrayEnd)], ',')
		b.Value = append(l.appendElement(b.Value, row), l.arrayEnd...)
	}
	if len(b.Value) > maxSize {
		b.Err = ErrTooLarge
	}
	if b.Err != nil {
		b.Row = backend.Row{Err: b.Err}
		return
	}
	b.Found, b.Valueless = b.Value != nil, b.Value == nil
}

// appendElement appends a row's object, or its value.column. For a NULL there it returns nil.
func (l *Layout) appendElement(dst []byte, row []driver.Value) []byte {
	switch {
	case l.only < 0:
		dst = append(slices.Grow(dst, 256), l.rowStart...)
		dst = l.format.appendObject(dst, l.Fields[:len(l.Fields)-l.shape.Hidden], row)
		return append(dst, l.rowEnd...)
	case row[l.only] == nil:
		return nil
	}
	return l.format.appendText([]byte{}, l.Fields[l.only], row[l.only])
}
