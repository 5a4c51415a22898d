package mysql

import (
	"fmt"
	"strings"

	"levee/backend"
	"levee/backend/value"
	"levee/config"
)

const uuidShape = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"

// A uuidColumn says how a column holds the UUIDs that keys spell with dashes, in lower case.
// The zero value is for any other column.
type uuidColumn struct {
	format config.IDFormat
	// isPacked is set for 16 bytes. Otherwise it is text, and isShort is set if that has no room for dashes.
	isPacked, isShort bool
	mindsCase         bool
}

func newUUIDColumn(format config.IDFormat, k *key, c column) (uuidColumn, error) {
	u := uuidColumn{format: format, isPacked: c.sqlType == "binary(16)" || c.sqlType == "varbinary(16)"}
	switch {
	case u.isPacked:
	case format == config.SwappedUUID:
		return u, fmt.Errorf("format: uuid_swapped needs BINARY(16), and %s is %s", c.name, c.sqlType)
	case k.Kind != backend.Text:
		return u, fmt.Errorf("format: uuid needs BINARY(16) or text, and %s is %s", c.name, c.sqlType)
	case k.collated():
		u.isShort, u.mindsCase = lengthOf(c) < len(uuidShape), !strings.HasSuffix(c.collation, "_ci")
	}
	return u, nil
}

func (u uuidColumn) isText() bool { return u.format != "" && !u.isPacked }

// spellings returns each value that the column may have for an ID. Their number is fixed.
// A short column may be widened, and given dashes, while Levee runs.
func (u uuidColumn) spellings(id string) []string {
	all := []string{id}
	switch {
	case u.format == config.SwappedUUID:
		return []string{string(value.SwapUUID(value.PackUUID(id)))}
	case u.isPacked:
		return []string{string(value.PackUUID(id))}
	case u.isShort:
		all = append(all, strings.ReplaceAll(id, "-", ""))
	}
	for _, lower := range all {
		if u.mindsCase {
			all = append(all, strings.ToUpper(lower))
		}
	}
	return all
}

// appendID appends a value of the column as a key spells it.
func (u uuidColumn) appendID(dst, stored []byte) []byte {
	if u.format == config.SwappedUUID {
		stored = value.UnswapUUID(stored)
	}
	return value.AppendUUID(dst, stored)
}

// packedSQL is appendID for a packed column, in SQL.
func (u uuidColumn) packedSQL(name string) string {
	if u.format == config.SwappedUUID {
		name = fmt.Sprintf("CONCAT(SUBSTR(%[1]s, 5, 4), SUBSTR(%[1]s, 3, 2), SUBSTR(%[1]s, 1, 2), SUBSTR(%[1]s, 9))", name)
	}
	return "LOWER(INSERT(INSERT(INSERT(INSERT(HEX(" + name + "), 9, 0, '-'), 14, 0, '-'), 19, 0, '-'), 24, 0, '-'))"
}

// as returns the form that the column has in a value.
func (u uuidColumn) as() config.As {
	if u.format == config.SwappedUUID {
		return config.AsSwappedUUID
	}
	return config.AsUUID
}
