package mysql

import (
	"context"
	"slices"
	"strings"

	"levee/config"
)

// A table is the schema of a rule's table or view.
type table struct {
	schema, name string
	// columns is in the table's order.
	columns []column
	indexes []index
	view    bool
}

type column struct {
	name string
	// sqlType is as SHOW COLUMNS has it, such as "int(10) unsigned zerofill".
	sqlType   string
	collation string
	nullable  bool
	// jsonAlias marks a text column that MariaDB checks with json_valid.
	jsonAlias bool
	generated bool
	// autoUpdated is set for ON UPDATE CURRENT_TIMESTAMP.
	autoUpdated bool
}

type index struct {
	name string
	// columns has an empty name for an expression.
	columns []string
	unique  bool
	// usable is set for a B-tree that the optimiser may choose.
	usable, isFulltext bool
}

func quote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

func (t *table) sql() string { return quote(t.schema) + "." + quote(t.name) }

// describeTable reads the schema of rule's table.
func (db *DB) describeTable(ctx context.Context, s *session, srv *server, rule *config.Rule) (*table, error) {
	name := tableNamed(rule.Table, srv.database)
	t := &table{schema: name.Schema, name: name.Name}
	if t.schema == "" {
		return nil, ruleError(rule, "table", "no database is named; end mysql.dsn with /database, or write database.%s", t.name)
	}

	columns, err := s.records(ctx, "SHOW FULL COLUMNS FROM "+t.sql())
	if n := errorNumber(err); n == erUnknownTable || n == erUnknownDatabase || n == erTableDenied {
		return nil, t.explainMissing(ctx, s, rule, n == erTableDenied)
	} else if err != nil {
		return nil, asRuleError(rule, "table", err)
	}
	for _, rec := range columns {
		extra := strings.ToUpper(rec["Extra"])
		t.columns = append(t.columns, column{
			name: rec["Field"], sqlType: rec["Type"], collation: rec["Collation"], nullable: rec["Null"] == "YES",
			generated:   strings.Contains(extra, "VIRTUAL GENERATED") || strings.Contains(extra, "STORED GENERATED"),
			autoUpdated: strings.Contains(extra, "ON UPDATE"),
		})
	}

	rec, err := s.record(ctx, "SELECT TABLE_TYPE AS kind, ENGINE AS engine FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?", t.schema, t.name)
	if err != nil {
		return nil, err
	}
	t.view = rec["kind"] == "VIEW"
	if t.view {
		return t, nil
	}
	if engine := rec["engine"]; !strings.EqualFold(engine, "InnoDB") {
		return nil, ruleError(rule, "table", "the %s engine does not show a change in progress, which keeps old rows out of the cache; run ALTER TABLE %s ENGINE=InnoDB", engine, t.sql())
	}
	if err := t.readIndexes(ctx, s); err != nil {
		return nil, asRuleError(rule, "table", err)
	}
	if rec["kind"] == "SYSTEM VERSIONED" {
		if err := t.dropRowEnd(ctx, s); err != nil {
			return nil, err
		}
	}
	if !srv.mariaDB || !slices.ContainsFunc(t.columns, func(c column) bool { return c.sqlType == "longtext" }) {
		return t, nil
	}
	err = t.findJSONAliases(ctx, s)
	if errorNumber(err) == erTableDenied {
		db.log.Warn("JSON columns will be cached as strings; GRANT SELECT on the whole table to nest them", "rule", rule.Name, "table", rule.Table)
		return t, nil
	}
	return t, err
}

func (t *table) explainMissing(ctx context.Context, s *session, rule *config.Rule, denied bool) error {
	records, err := s.records(ctx, "SELECT TABLE_NAME AS name FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? ORDER BY 1", t.schema)
	if err != nil {
		return err
	}
	var names []string
	for _, rec := range records {
		names = append(names, rec["name"])
	}
	hint := suggest(t.name, "tables", names)
	if denied {
		return ruleError(rule, "table", "%s is missing or hidden from the user in mysql.dsn, who needs GRANT SELECT ON %s; %s", t.name, t.sql(), hint)
	}
	return ruleError(rule, "table", "database %s has no table %s; %s", t.schema, t.name, hint)
}

func (t *table) readIndexes(ctx context.Context, s *session) error {
	records, err := s.records(ctx, "SHOW INDEX FROM "+t.sql())
	for _, rec := range records {
		if rec["Seq_in_index"] == "1" {
			t.indexes = append(t.indexes, index{
				name:   rec["Key_name"],
				unique: rec["Non_unique"] == "0",
				usable: rec["Index_type"] == "BTREE" && rec["Visible"] != "NO" && rec["Ignored"] != "YES",

				isFulltext: rec["Index_type"] == "FULLTEXT",
			})
		}
		last := &t.indexes[len(t.indexes)-1]
		last.columns = append(last.columns, rec["Column_name"])
	}
	return err
}

// dropRowEnd takes the end of a row's period out of the indexes, to which MariaDB adds it.
// It is the same in every current row.
func (t *table) dropRowEnd(ctx context.Context, s *session) error {
	rec, err := s.record(ctx, "SELECT COLUMN_NAME AS name FROM information_schema.COLUMNS"+
		" WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? AND GENERATION_EXPRESSION = 'ROW END'", t.schema, t.name)
	for i := range t.indexes {
		if ix := &t.indexes[i]; rec != nil && len(ix.columns) > 1 {
			ix.columns = slices.DeleteFunc(ix.columns, func(name string) bool { return name == rec["name"] })
		}
	}
	return err
}

// findJSONAliases reads the table's definition, because information_schema
// hides checks from a user who may only SELECT.
func (t *table) findJSONAliases(ctx context.Context, s *session) error {
	rec, err := s.record(ctx, "SET STATEMENT sql_mode = '', sql_quote_show_create = 1 FOR SHOW CREATE TABLE "+t.sql())
	for i, c := range t.columns {
		t.columns[i].jsonAlias = c.sqlType == "longtext" && strings.Contains(rec["Create Table"], "CHECK (json_valid("+quote(c.name)+"))")
	}
	return err
}

// column finds a column as MySQL does, whatever its case.
func (t *table) column(name string) (column, bool) {
	i := slices.IndexFunc(t.columns, func(c column) bool { return strings.EqualFold(c.name, name) })
	if i < 0 {
		return column{}, false
	}
	return t.columns[i], true
}

// require finds a column that a setting names.
func (t *table) require(rule *config.Rule, setting, name string) (column, error) {
	if c, ok := t.column(name); ok {
		return c, nil
	}
	var names []string
	for _, c := range t.columns {
		names = append(names, c.name)
	}
	return column{}, ruleError(rule, setting, "table %s has no column %s that the user in mysql.dsn may read; %s", t.name, name, suggest(name, "columns", names))
}

// isUnique reports whether the named columns contain a unique index.
func (t *table) isUnique(names []string) bool {
	return slices.ContainsFunc(t.indexes, func(ix index) bool { return ix.unique && ix.leadingIn(names) == len(ix.columns) })
}

// leadingIn counts the index's leading columns that are among names.
func (ix *index) leadingIn(names []string) int {
	n := 0
	for n < len(ix.columns) && slices.Contains(names, ix.columns[n]) {
		n++
	}
	return n
}

// servingIndex returns the index that best finds rows by the named columns, or
// nil. It starts with all of them, or is unique and has no others. It is better still if
// it goes on with the column that sorts the rows.
func (t *table) servingIndex(names []string, sortedBy string) *index {
	var best *index
	bestScore := 0
	for i := range t.indexes {
		ix := &t.indexes[i]
		n := ix.leadingIn(names)
		if !ix.usable || n < len(names) && (!ix.unique || n < len(ix.columns)) {
			continue
		}
		score := 4 * n
		if n < len(ix.columns) && strings.EqualFold(ix.columns[n], sortedBy) {
			score += 2
		}
		if ix.columns[0] == names[0] {
			score++
		}
		if score > bestScore {
			best, bestScore = ix, score
		}
	}
	return best
}

// fulltextChecksums is a select list of the columns that have a FULLTEXT index.
func (t *table) fulltextChecksums() string {
	var list []string
	for _, ix := range t.indexes {
		for _, name := range ix.columns {
			if ix.isFulltext {
				list = append(list, "CRC32("+quote(name)+")")
			}
		}
	}
	return strings.Join(list, ", ")
}

// rowOrder lists the columns of the primary key, or of what stands in for it.
func (t *table) rowOrder() []string {
	for _, ix := range t.indexes { // the primary key is listed first
		if ix.unique && !slices.Contains(ix.columns, "") {
			return ix.columns
		}
	}
	return nil
}
