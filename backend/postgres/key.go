package postgres

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"levee/backend"
	"levee/backend/catalog"
	"levee/backend/sqlsource"
	"levee/config"
)

// maxKeyBytes is more than a B-tree takes without compression.
const maxKeyBytes = 8192

var errKeyType = errors.New("use a column of an integer type, text, varchar, char, citext, an enum, uuid, date or bytea")

// NewKey admits only what the server can read as the column's type, since one bad value would fail its
// whole batch. It takes the limits of the widest type in the family, so that widening the column hides no row.
func (d *dialect) NewKey(c sqlsource.Column, check config.IDCheck) (sqlsource.Key, error) {
	name, t := quote(c.Name), parseType(c.SQLType)
	k := sqlsource.Key{
		KeyColumn: backend.KeyColumn{Name: c.Name, Kind: backend.Text, MaxBytes: maxKeyBytes}, Nullable: c.Nullable,
		Quoted: name, Param: "?", Bytes: name + `::text COLLATE "C"`,
	}
	switch families[t.base] {
	case catalog.Integer:
		k.Kind, k.MaxBytes = backend.Integer, 0
		k.Range = backend.Range{Min: strconv.FormatInt(math.MinInt64, 10), Max: strconv.FormatInt(math.MaxInt64, 10)}
	case catalog.Text:
		k.IsValid, k.IgnoresCase = isText, t.base == "citext" || c.Collation == nondeterministic
		k.Collated = k.IgnoresCase || t.base == "character"
	case catalog.Enum:
		// This is NULL for a label that the type lacks, and knows a new label at once.
		k.IsValid, k.Param = isText, "(SELECT label FROM unnest(enum_range(NULL::"+t.enum+")) AS label WHERE label::text = ?)"
	case catalog.UUID:
		k.MaxBytes, k.IsValid = sqlsource.UUIDLength, func(text string) bool { return backend.IsUUID([]byte(text)) }
	case catalog.Date:
		k.MaxBytes, k.IsValid = len(time.DateOnly), isCalendarDate
	case catalog.Bytes:
		k.Kind, k.Param = backend.Binary, bytesParam
	default:
		return k, errKeyType
	}
	err := d.applyIDCheck(&k, c, check)
	return k, err
}

func isText(text string) bool { return utf8.ValidString(text) && !strings.Contains(text, "\x00") }

func isCalendarDate(text string) bool {
	day, err := time.Parse(time.DateOnly, text)
	return err == nil && day.Year() > 0
}

// applyIDCheck applies the settings under ids. Its error says what is wrong with them.
func (d *dialect) applyIDCheck(k *sqlsource.Key, c sqlsource.Column, check config.IDCheck) error {
	switch {
	case check.Collated && (c.SQLType != "citext" || !d.foldsASCII):
		return fmt.Errorf("match: collation needs citext, in a database whose lower('I') is i, and %s is %s; remove it", c.Name, c.SQLType)
	case check.Collated:
		k.Folds, k.IgnoresCase = true, false
	case check.Format != "":
		return applyUUIDFormat(k, c, check.Format)
	case k.Collated:
		sql := k.Bytes + " = ?"
		k.Exactly = func(part string) sqlsource.Statement { return sqlsource.SQL(sql, part) }
	}
	return nil
}

func applyUUIDFormat(k *sqlsource.Key, c sqlsource.Column, format config.IDFormat) error {
	t := parseType(c.SQLType)
	k.IsUUID, k.UUID.Format, k.IsValid = true, format, nil
	switch family := families[t.base]; {
	case family == catalog.Bytes:
		k.Kind, k.MaxBytes, k.UUID.IsPacked = backend.Text, sqlsource.UUIDLength, true
	case format == config.SwappedUUID:
		return fmt.Errorf("format: uuid_swapped needs bytea, and %s is %s", c.Name, c.SQLType)
	case family == catalog.Text:
		// Text of no stated length may have either form.
		k.UUID.IsShort, k.UUID.MindsCase, k.IgnoresCase = t.size < sqlsource.UUIDLength, t.base != "citext", false
	case family != catalog.UUID:
		return fmt.Errorf("format: uuid needs uuid, bytea or text, and %s is %s", c.Name, c.SQLType)
	}
	return nil
}
