package mysql

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"levee/backend"
	"levee/backend/catalog"
	"levee/backend/sqlsource"
	"levee/config"
)

// maxIndexedBytes is the longest value that InnoDB indexes whole.
const maxIndexedBytes = 3072

var errKeyType = errors.New("use a column of an integer type, CHAR, VARCHAR, ENUM, UUID, DATE, BINARY or VARBINARY")

// NewKey takes the limits of the widest type in the column's family, so that widening the
// column under a running Levee hides no row.
func (*serverSettings) NewKey(c sqlsource.Column, check config.IDCheck) (sqlsource.Key, error) {
	name, t := quote(c.Name), parseType(c.SQLType)
	k := sqlsource.Key{
		KeyColumn: backend.KeyColumn{Name: c.Name, Kind: backend.Text}, Nullable: c.Nullable,
		Quoted: name, Param: "?", Bytes: asBytes(name),
	}
	switch families[t.base] {
	case catalog.Integer:
		k.Kind, k.Bytes = backend.Integer, "("+name+" + 0)" // drops ZEROFILL
		k.Range = backend.Range{Min: strconv.FormatInt(math.MinInt64, 10), Max: strconv.FormatInt(math.MaxInt64, 10)}
		if t.unsigned {
			k.Range = backend.Range{Min: "0", Max: strconv.FormatUint(math.MaxUint64, 10)}
		}
	case catalog.Text:
		k.MaxBytes, k.Param, k.Collated = max(t.size*utf8.UTFMax, maxIndexedBytes), textParam(c), true
	case catalog.Enum:
		k.MaxBytes, k.Param, k.Ordinal = 255*utf8.UTFMax, textParam(c), "CAST("+name+" + 0 AS SIGNED)"
	case catalog.UUID:
		k.MaxBytes, k.IsValid = sqlsource.UUIDLength, func(text string) bool { return backend.IsUUID([]byte(text)) }
	case catalog.Date:
		k.MaxBytes, k.IsValid = len(time.DateOnly), isCalendarDate
	case catalog.Bytes:
		k.Kind, k.MaxBytes = backend.Binary, max(t.size, maxIndexedBytes)
		k.Param, k.Bytes = "CAST(? AS BINARY)", name
	default:
		return k, errKeyType
	}
	err := applyIDCheck(&k, c, check)
	return k, err
}

func isCalendarDate(text string) bool {
	_, err := time.Parse(time.DateOnly, text)
	return err == nil
}

func asBytes(text string) string { return "CAST(CONVERT(" + text + " USING utf8mb4) AS BINARY)" }

// textParam allows for a character that the column's set lacks, which would fail a plain
// comparison and with it the batch. CONVERT makes it a "?", and that row's key does not match.
// Without the inner CONVERT, MySQL converts the parameter itself, and fails.
func textParam(c sqlsource.Column) string {
	if charset, _, _ := strings.Cut(c.Collation, "_"); charset != "utf8mb4" {
		return "CONVERT(CONVERT(? USING utf8mb4) USING " + quote(charset) + ") COLLATE " + quote(c.Collation)
	}
	return "?"
}

// foldsASCII matches the collations under which the case of ASCII letters never matters. Case
// does matter in Turkish, and in languages where a pair such as ch is one letter.
var foldsASCII = regexp.MustCompile(`_(general|unicode(_520)?|(0900|uca1400)(_nopad)?_a[is]|swedish|chinese|japanese|korean)(_nopad)?_ci$`)

// applyIDCheck applies the settings under ids. Its error says what is wrong with them.
func applyIDCheck(k *sqlsource.Key, c sqlsource.Column, check config.IDCheck) error {
	ignoresCase := k.Collated && strings.HasSuffix(c.Collation, "_ci")
	switch {
	case check.Collated && !ignoresCase:
		return fmt.Errorf("match: collation needs text that ignores case, and %s does not; remove it", c.Name)
	case check.Collated && !foldsASCII.MatchString(c.Collation):
		return fmt.Errorf("match: collation does not know the rules of %s; remove it, or give the column a collation such as utf8mb4_unicode_ci", c.Collation)
	case check.Format != "":
		return applyUUIDFormat(k, c, check.Format)
	}
	k.Folds, k.IgnoresCase = check.Collated, ignoresCase && !check.Collated
	switch {
	case k.Collated && !k.Folds:
		sql := k.Bytes + " = CAST(? AS BINARY)"
		k.Exactly = func(part string) sqlsource.Statement { return sqlsource.SQL(sql, part) }
	case k.Folds && k.Param != "?":
		// A character that the column's set lacks has become a question mark.
		sql := asBytes(k.Param) + " = CAST(? AS BINARY)"
		k.Exactly = func(part string) sqlsource.Statement { return sqlsource.SQL(sql, part, part) }
	}
	return nil
}

func applyUUIDFormat(k *sqlsource.Key, c sqlsource.Column, format config.IDFormat) error {
	k.IsUUID, k.UUID.Format = true, format
	switch {
	case c.SQLType == "binary(16)" || c.SQLType == "varbinary(16)":
		packed := k.Quoted
		if format == config.SwappedUUID {
			packed = fmt.Sprintf("CONCAT(SUBSTR(%[1]s, 5, 4), SUBSTR(%[1]s, 3, 2), SUBSTR(%[1]s, 1, 2), SUBSTR(%[1]s, 9))", packed)
		}
		k.Kind, k.MaxBytes, k.UUID.IsPacked = backend.Text, sqlsource.UUIDLength, true
		k.Bytes = "LOWER(INSERT(INSERT(INSERT(INSERT(HEX(" + packed + "), 9, 0, '-'), 14, 0, '-'), 19, 0, '-'), 24, 0, '-'))"
	case format == config.SwappedUUID:
		return fmt.Errorf("format: uuid_swapped needs BINARY(16), and %s is %s", c.Name, c.SQLType)
	case k.Kind != backend.Text:
		return fmt.Errorf("format: uuid needs BINARY(16) or text, and %s is %s", c.Name, c.SQLType)
	case k.Collated:
		k.UUID.IsShort, k.UUID.MindsCase = parseType(c.SQLType).size < sqlsource.UUIDLength, !strings.HasSuffix(c.Collation, "_ci")
	}
	return nil
}
