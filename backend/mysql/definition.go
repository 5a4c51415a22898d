package mysql

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	"levee/backend/mysql/binlog"
	"levee/backend/sqlsource"
)

// A definition is the part of a table's schema that is needed to read its changes in the binlog. It has
// no columns for a view, or for a table that is missing or that the user cannot see whole.
type definition struct {
	// columns has the Field, Type, Collation, Key and Extra of each.
	columns []record
	// parents has the foreign keys that change the table's rows.
	parents []foreignKey
	// engine is in lower case.
	engine string
	// query is a view's SELECT. It is empty if the user may not see it.
	isView bool
	query  string
	// isVersioned is set if a DELETE is logged as an update of a column that may be hidden.
	isVersioned bool
	// isVisible is set if the user has any right to it, and isMissing if it is known not to exist.
	isVisible, isMissing bool
}

func (d definition) place(column string) int {
	return slices.IndexFunc(d.columns, func(c record) bool { return strings.EqualFold(c["Field"], column) })
}

// loggedKey takes the name of a column that the table has.
func (d definition) loggedKey(column string) binlog.Key {
	place := d.place(column)
	return binlog.Key{Place: place, Type: d.columns[place]["Type"], Collation: d.columns[place]["Collation"]}
}

var engineOption = regexp.MustCompile(`\n\) (?:/\*.*?\*/ )*ENGINE=(\w+)`)

func readDefinition(ctx context.Context, s *session, name sqlsource.TableName) (d definition, err error) {
	rec, err := s.Record(ctx, "SHOW CREATE TABLE "+name.Quoted(quote))
	d.isMissing = errorNumber(err) == erUnknownTable
	if err == nil && rec["Create Table"] != "" {
		err = d.readTable(ctx, s, name, rec["Create Table"])
	} else {
		err = unlessRefused(err)
	}
	// Some SQL modes leave the engine out.
	if err != nil || d.engine != "" {
		return d, err
	}
	rec, err = s.Record(ctx, `SELECT TABLE_TYPE AS kind, ENGINE AS engine,
		(SELECT VIEW_DEFINITION FROM information_schema.VIEWS WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? LIMIT 1) AS query
		FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?`, name.Schema, name.Name, name.Schema, name.Name)
	d.isVisible, d.engine = rec != nil, strings.ToLower(rec["engine"])
	d.isView, d.query = rec["kind"] == "VIEW", rec["query"]
	return d, err
}

// readTable takes the result of SHOW CREATE TABLE.
func (d *definition) readTable(ctx context.Context, s *session, name sqlsource.TableName, create string) (err error) {
	d.isVisible, d.isVersioned = true, strings.Contains(create, "WITH SYSTEM VERSIONING")
	d.parents = slices.DeleteFunc(foreignKeysIn(create, name.Schema), func(fk foreignKey) bool { return !fk.cascades() })
	if match := engineOption.FindStringSubmatch(create); match != nil {
		d.engine = strings.ToLower(match[1])
	}
	d.columns, err = showColumns(ctx, s, name)
	for _, c := range d.columns {
		maps.DeleteFunc(c, func(fact, _ string) bool {
			return !slices.Contains([]string{"Field", "Type", "Collation", "Key", "Extra"}, fact)
		})
	}
	return err
}

// foldsRowsTogether reports whether a comparison with the key may also take in rows that
// spell the key in another case.
func (d definition) foldsRowsTogether(columns []string) bool {
	folds, isUnique, hasPrimary, hasAllOfPrimary := false, false, false, true
	for _, c := range d.columns {
		inKey := slices.ContainsFunc(columns, func(name string) bool { return strings.EqualFold(name, c["Field"]) })
		folds = folds || (inKey && strings.HasSuffix(c["Collation"], "_ci"))
		isUnique = isUnique || (inKey && c["Key"] == "UNI")
		if c["Key"] == "PRI" {
			hasPrimary, hasAllOfPrimary = true, hasAllOfPrimary && inKey
		}
	}
	return folds && !isUnique && (!hasPrimary || !hasAllOfPrimary)
}
