package binlog

import (
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/replication"

	"levee/backend"
	"levee/backend/sqlsource"
	"levee/backend/value"
	"levee/config"
)

// A Table is a table's full name.
type Table = sqlsource.TableName

// A Watch says what the rows of one table mean for one rule. The log has no
// column names by default, so columns go by their place.
type Watch struct {
	Rule  int
	Table Table
	// Own is set for the table that has a row for each of the rule's keys.
	Own bool
	// Columns is the table's width.
	Columns int
	// HiddenLast is set if the log may have hidden columns, which come after the visible ones.
	HiddenLast bool
	// Keys has the column for each placeholder. If it is nil, any change to the
	// table may change any value.
	Keys []Key
	// Lookup, unless it is nil, finds the IDs by a query. Keys then has that query's parameters.
	Lookup func(values backend.ID) backend.Lookup
	// Tag, unless it is nil, gives the tag of a parent's row. Keys then has the referenced columns.
	Tag func(values backend.ID) (tag string, isCertain bool)
	// Reads has the places of the columns on which values depend, or is nil for all.
	Reads []int
	// RunsHiddenCode is set if the rule calls a stored function, or reads a view that Levee
	// cannot see. Any routine or view may then be behind its values.
	RunsHiddenCode bool
	// Cascade is set if the table matters only through foreign keys.
	Cascade *Cascade
}

// A Cascade says which changes to a parent table reach its children, whose rows
// the server then changes without logging them.
type Cascade struct {
	OnDelete bool
	// OnUpdate has the places of the referenced columns; -1 stands for any.
	OnUpdate []int
	// These are set if the Watch's Keys show which values such a change reaches.
	MapsDeletes, MapsUpdates bool
}

// filter returns the images of the rows that may have cascaded, and whether they can be mapped.
func (c *Cascade) filter(kind replication.EnumRowsEventType, images []rowImage) (cascading []rowImage, isMapped bool) {
	switch {
	case isUpdate(kind):
		return pairsThatDiffer(images, c.OnUpdate), c.MapsUpdates
	case kind == replication.EnumRowsEventTypeDelete && c.OnDelete:
		return images, c.MapsDeletes
	}
	return nil, true
}

// isUpdate is also true of a partial JSON update, which has a type of its own.
func isUpdate(kind replication.EnumRowsEventType) bool {
	return kind != replication.EnumRowsEventTypeInsert && kind != replication.EnumRowsEventTypeDelete
}

// A Key is a logged column that holds part of an ID.
type Key struct {
	Place int
	// Type is as SHOW COLUMNS has it.
	Type, Collation string
	// Format is how a key spells the value.
	Format config.IDFormat
}

func (w *Watch) unmapped(why string) backend.Change {
	return backend.Change{Rule: w.Rule, Unmapped: why, Inserts: w.Own}
}

func (w *Watch) unmappedCascade() backend.Change {
	return w.unmapped("a foreign key may have cascaded from " + w.Table.Name)
}

// A rowImage is a row before or after a change. A column may be missing from it.
type rowImage struct {
	values  []any
	missing []int
}

func (i rowImage) has(place int) bool { return !slices.Contains(i.missing, place) }

func (w *Watch) mapRows(e *replication.RowsEvent) backend.Change {
	kind := e.Type()
	updates := isUpdate(kind)
	images := make([]rowImage, len(e.Rows))
	for i := range images {
		images[i] = rowImage{e.Rows[i], e.SkippedColumns[i]}
	}
	change := backend.Change{Rule: w.Rule}
	if w.Cascade != nil {
		cascading, isMapped := w.Cascade.filter(kind, images)
		if cascading == nil {
			return change
		}
		if !isMapped {
			return w.unmappedCascade()
		}
		images = cascading
	}
	switch {
	case w.Columns == 0:
		return w.unmapped("a change to " + w.Table.Name)
	case int(e.ColumnCount) < w.Columns || (int(e.ColumnCount) > w.Columns && !w.HiddenLast):
		return w.unmapped("rows that do not have the columns of " + w.Table.Name)
	}
	if updates && w.Reads != nil {
		images = pairsThatDiffer(images, w.Reads)
	}
	if w.Keys == nil && len(images) > 0 {
		return w.unmapped("a change to " + w.Table.Name)
	}
	for i, row := range images {
		after := updates && i%2 == 1
		earlier := row
		if after {
			earlier = images[i-1]
		}
		id, ok := w.idOf(row, earlier)
		if !ok {
			return w.unmapped("rows of " + w.Table.Name + " whose key the log does not show")
		}
		if id == nil {
			continue
		}
		if n := len(change.IDs); n == 0 || !slices.Equal(change.IDs[n-1], id) {
			change.IDs = append(change.IDs, id)
			if w.Own && (after || kind == replication.EnumRowsEventTypeInsert) {
				change.Present = append(change.Present, id)
			}
		}
	}
	return w.translate(change)
}

// translate replaces the IDs of a change, if Keys has other columns than the ID's.
func (w *Watch) translate(change backend.Change) backend.Change {
	if w.Lookup == nil && w.Tag == nil {
		return change
	}
	for _, values := range change.IDs {
		if w.Lookup != nil {
			change.Lookups = append(change.Lookups, w.Lookup(values))
			continue
		}
		tag, isCertain := w.Tag(values)
		if !isCertain {
			return w.unmappedCascade()
		}
		change.Tags = append(change.Tags, tag)
	}
	change.IDs = nil
	return change
}

// pairsThatDiffer returns the images of the updates that may have changed any of the columns.
func pairsThatDiffer(images []rowImage, places []int) (differing []rowImage) {
	for pair := range slices.Chunk(images, 2) {
		before, after := pair[0], pair[1]
		differs := func(place int) bool {
			return place < 0 || place >= len(after.values) ||
				after.has(place) && (!before.has(place) || !reflect.DeepEqual(before.values[place], after.values[place]))
		}
		if slices.ContainsFunc(places, differs) {
			differing = append(differing, pair...)
		}
	}
	return differing
}

// idOf returns the ID of a row, or nil if part of it is NULL. A column that an
// update did not log is taken from the earlier image.
func (w *Watch) idOf(row, earlier rowImage) (backend.ID, bool) {
	id := make(backend.ID, len(w.Keys))
	for n, k := range w.Keys {
		from := row
		if !from.has(k.Place) {
			from = earlier
		}
		if !from.has(k.Place) {
			return nil, false
		}
		if from.values[k.Place] == nil {
			return nil, true
		}
		var ok bool
		id[n], ok = k.canonical(from.values[k.Place])
		if !ok {
			return nil, false
		}
	}
	return id, true
}

// canonical spells a logged value as it is in a key.
func (k Key) canonical(logged any) (string, bool) {
	base, size, _ := strings.Cut(k.Type, "(")
	base, _, _ = strings.Cut(base, " ")
	switch v := reflect.ValueOf(logged); {
	case strings.Contains(k.Type, "COMPRESSED"):
	case base == "enum" && v.CanInt():
		labels := strings.Split(strings.TrimSuffix(strings.TrimPrefix(size, "'"), "')"), "','")
		// The type has escapes for a quote or a backslash, and a ? for any character of four bytes.
		if n := int(v.Int()); 0 < n && n <= len(labels) && !strings.ContainsAny(strings.Join(labels, ""), `'\`) {
			return labels[n-1], !strings.Contains(labels[n-1], "?")
		}
	case strings.HasSuffix(base, "int") && v.CanUint():
		return strconv.FormatUint(v.Uint(), 10), true
	case strings.HasSuffix(base, "int") && v.CanInt() && strings.Contains(k.Type, "unsigned"):
		// Without row metadata, the log does not say which integers have a sign.
		bits := v.Type().Bits()
		if base == "mediumint" {
			bits = 24
		}
		return strconv.FormatUint(uint64(v.Int())<<(64-bits)>>(64-bits), 10), true
	case strings.HasSuffix(base, "int") && v.CanInt():
		return strconv.FormatInt(v.Int(), 10), true
	case v.Kind() == reflect.String:
		text, ok := k.canonicalText(base, size, v.String())
		return string(value.AppendIDPart(nil, []byte(text), k.Format)), ok
	}
	return "", false
}

func (k Key) canonicalText(base, size, text string) (string, bool) {
	// The log drops the zeros that pad a value of fixed width.
	pad := func(width int) string { return text + strings.Repeat("\x00", max(0, width-len(text))) }
	charset, _, _ := strings.Cut(k.Collation, "_")
	switch base {
	case "binary":
		width, _ := strconv.Atoi(strings.TrimSuffix(size, ")"))
		return pad(width), true
	case "uuid":
		return string(value.AppendUUID(nil, []byte(pad(16)))), true
	case "varbinary", "date":
		return text, true
	case "char", "varchar":
		// Text is in the column's character set, and most agree with ASCII.
		wide := slices.Contains([]string{"ucs2", "utf16", "utf16le", "utf32", "swe7"}, charset)
		return text, strings.HasPrefix(charset, "utf8") || (isASCII(text) && !wide)
	}
	return "", false
}
