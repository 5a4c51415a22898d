package mysql

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"levee/backend/catalog"
	"levee/backend/sqlsource"
	"levee/config"
)

// A columnType is a type as SHOW COLUMNS spells it, such as "decimal(4,2) unsigned", taken apart.
type columnType struct {
	base string
	// arguments is the text between the parentheses, and size and scale are the numbers there, or zero.
	arguments   string
	size, scale int
	unsigned    bool
}

func parseType(sqlType string) (t columnType) {
	base, rest, _ := strings.Cut(sqlType, "(")
	end := strings.LastIndexByte(rest, ')')
	t.base, _, _ = strings.Cut(base, " ")
	t.arguments, t.unsigned = rest[:max(0, end)], strings.Contains(base+rest[end+1:], "unsigned")
	size, scale, _ := strings.Cut(t.arguments, ",")
	t.size, _ = strconv.Atoi(size)
	t.scale, _ = strconv.Atoi(scale)
	return t
}

// families has the types that a key's column can have.
var families = map[string]catalog.Type{
	"tinyint": catalog.Integer, "smallint": catalog.Integer, "mediumint": catalog.Integer, "int": catalog.Integer, "bigint": catalog.Integer,
	"char": catalog.Text, "varchar": catalog.Text, "binary": catalog.Bytes, "varbinary": catalog.Bytes,
	"uuid": catalog.UUID, "enum": catalog.Enum, "date": catalog.Date,
}

func showColumns(ctx context.Context, s *session, name sqlsource.TableName) ([]record, error) {
	return s.Records(ctx, "SHOW FULL COLUMNS FROM "+name.Quoted(quote))
}

// columnsIn takes the result of showColumns.
func columnsIn(records []record) sqlsource.Columns {
	return sqlsource.Map(records, func(rec record) sqlsource.Column {
		extra := strings.ToUpper(rec["Extra"])
		return sqlsource.Column{
			Name: rec["Field"], SQLType: rec["Type"], Collation: rec["Collation"], Nullable: rec["Null"] == "YES",
			Generated:   strings.Contains(extra, "VIRTUAL GENERATED") || strings.Contains(extra, "STORED GENERATED"),
			AutoUpdated: strings.Contains(extra, "ON UPDATE"),
			IsLong:      slices.Contains([]string{"json", "longtext", "longblob", "mediumtext", "mediumblob"}, parseType(rec["Type"]).base),
		}
	})
}

// tableStatus selects from a table's row in information_schema. It returns nil if the user sees no such table.
func tableStatus(ctx context.Context, s *session, name sqlsource.TableName, list string) (record, error) {
	return s.Record(ctx, "SELECT "+list+" FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?", name.Schema, name.Name)
}

// describeTable reads the schema of rule's table.
func describeTable(ctx context.Context, s *session, srv *serverSettings, rule *config.Rule) (*sqlsource.Table, error) {
	t := &sqlsource.Table{TableName: sqlsource.ParseTableName(rule.Table, srv.database)}
	if t.Schema == "" {
		return nil, sqlsource.RuleError(rule, "table", "no database is named; end mysql.dsn with /database, or write database.%s", t.Name)
	}

	columns, err := showColumns(ctx, s, t.TableName)
	if n := errorNumber(err); n == erUnknownTable || n == erUnknownDatabase || n == erTableDenied {
		return nil, explainMissing(ctx, s, rule, t.TableName, n == erTableDenied)
	} else if err != nil {
		return nil, s.AsRuleError(rule, "table", err)
	}
	t.Columns = columnsIn(columns)

	rec, err := tableStatus(ctx, s, t.TableName, "TABLE_TYPE AS kind, ENGINE AS engine")
	if err != nil {
		return nil, err
	}
	t.IsView = rec["kind"] == "VIEW"
	if t.IsView {
		return t, nil
	}
	if engine := rec["engine"]; !strings.EqualFold(engine, "InnoDB") {
		return nil, sqlsource.RuleError(rule, "table", "the %s engine does not show a change in progress, which keeps old rows out of the cache; run ALTER TABLE %s ENGINE=InnoDB", engine, t.Quoted(quote))
	}
	if err := readIndexes(ctx, s, t); err != nil {
		return nil, s.AsRuleError(rule, "table", err)
	}
	if rec["kind"] == "SYSTEM VERSIONED" {
		if err := dropRowEnd(ctx, s, t); err != nil {
			return nil, err
		}
	}
	if !isMariaDB(s.Identity) || !slices.ContainsFunc(t.Columns, func(c sqlsource.Column) bool { return c.SQLType == "longtext" }) {
		return t, nil
	}
	err = findJSONText(ctx, s, t)
	if errorNumber(err) == erTableDenied {
		s.Options().Log.Warn("JSON columns will be cached as strings; GRANT SELECT on the whole table to nest them", "rule", rule.Name, "table", rule.Table)
		return t, nil
	}
	return t, err
}

func explainMissing(ctx context.Context, s *session, rule *config.Rule, t sqlsource.TableName, denied bool) error {
	records, err := s.Records(ctx, "SELECT TABLE_NAME AS name FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? ORDER BY 1", t.Schema)
	if err != nil {
		return err
	}
	hint := s.Options().Suggest(t.Name, "tables", sqlsource.Map(records, func(rec record) string { return rec["name"] }))
	if denied {
		return sqlsource.RuleError(rule, "table", "%s is missing or hidden from the user in mysql.dsn, who needs GRANT SELECT ON %s; %s", t.Name, t.Quoted(quote), hint)
	}
	return sqlsource.RuleError(rule, "table", "database %s has no table %s; %s", t.Schema, t.Name, hint)
}

func readIndexes(ctx context.Context, s *session, t *sqlsource.Table) error {
	records, err := s.Records(ctx, "SHOW INDEX FROM "+t.Quoted(quote))
	for _, rec := range records {
		if rec["Seq_in_index"] == "1" {
			t.Indexes = append(t.Indexes, sqlsource.Index{
				Name:       rec["Key_name"],
				Unique:     rec["Non_unique"] == "0",
				Usable:     rec["Index_type"] == "BTREE" && rec["Visible"] != "NO" && rec["Ignored"] != "YES",
				IsFulltext: rec["Index_type"] == "FULLTEXT",
			})
		}
		last := &t.Indexes[len(t.Indexes)-1]
		last.Columns = append(last.Columns, rec["Column_name"])
	}
	return err
}

// dropRowEnd removes the column that ends a versioned row's period from the indexes. MariaDB
// adds it to them, but it is the same in every current row.
func dropRowEnd(ctx context.Context, s *session, t *sqlsource.Table) error {
	rec, err := s.Record(ctx, "SELECT COLUMN_NAME AS name FROM information_schema.COLUMNS"+
		" WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? AND GENERATION_EXPRESSION = 'ROW END'", t.Schema, t.Name)
	for i := range t.Indexes {
		if ix := &t.Indexes[i]; rec != nil && len(ix.Columns) > 1 {
			ix.Columns = slices.DeleteFunc(ix.Columns, func(name string) bool { return name == rec["name"] })
		}
	}
	return err
}

// findJSONText finds MariaDB's JSON columns, which are text with a check. It reads the table's
// definition, because information_schema hides checks from a user who may only SELECT.
func findJSONText(ctx context.Context, s *session, t *sqlsource.Table) error {
	rec, err := s.Record(ctx, "SET STATEMENT sql_mode = '', sql_quote_show_create = 1 FOR SHOW CREATE TABLE "+t.Quoted(quote))
	for i, c := range t.Columns {
		t.Columns[i].IsJSONText = c.SQLType == "longtext" && strings.Contains(rec["Create Table"], "CHECK (json_valid("+quote(c.Name)+"))")
	}
	return err
}
