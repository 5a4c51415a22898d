package postgres

import (
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"levee/backend/catalog"
	"levee/backend/sqlsource"
	"levee/config"
)

// A columnType is a Column's SQLType, taken apart. That is the type behind any domains, as in
// "numeric(4,2)" or "timestamp(3) with time zone". An enum is spelt as "enum mood".
type columnType struct {
	base string
	// enum is the SQL for an enum's name.
	enum string
	// hasSize is set if the type has parentheses, in which size and scale stand.
	hasSize     bool
	size, scale int
}

var typeModifier = regexp.MustCompile(`\((\d+)(?:,(-?\d+))?\)`)

func parseType(sqlType string) columnType {
	if name, isEnum := strings.CutPrefix(sqlType, "enum "); isEnum {
		return columnType{base: "enum", enum: name}
	}
	t := columnType{base: typeModifier.ReplaceAllString(sqlType, "")}
	if numbers := typeModifier.FindStringSubmatch(sqlType); numbers != nil {
		t.hasSize = true
		t.size, _ = strconv.Atoi(numbers[1])
		t.scale, _ = strconv.Atoi(numbers[2])
	}
	return t
}

// families has the types that a key's column can have.
var families = map[string]catalog.Type{
	"smallint": catalog.Integer, "integer": catalog.Integer, "bigint": catalog.Integer,
	"text": catalog.Text, "character varying": catalog.Text, "character": catalog.Text, "citext": catalog.Text,
	"bytea": catalog.Bytes, "uuid": catalog.UUID, "enum": catalog.Enum, "date": catalog.Date,
}

// nondeterministic is the Collation of a column whose different texts can be equal. Any other is "".
const nondeterministic = "nondeterministic"

// typeSQL is the SQLType of the pg_attribute called a. A domain over an enum has no = of its own, and keeps its name.
const typeSQL = `(WITH RECURSIVE chain (type, modifier, depth) AS (
		SELECT a.atttypid, a.atttypmod, 0
		UNION ALL SELECT typbasetype, typtypmod, depth + 1 FROM chain JOIN pg_type ON oid = type WHERE typtype = 'd')
	SELECT CASE WHEN typtype <> 'e' THEN format_type(type, modifier) WHEN depth = 0 THEN 'enum ' || format_type(type, -1) ELSE format_type(a.atttypid, -1) END
	FROM chain JOIN pg_type ON oid = type ORDER BY depth DESC LIMIT 1)`

// isReadableSQL admits the pg_attribute called a if the user may select it.
const isReadableSQL = "a.attnum > 0 AND NOT a.attisdropped AND has_column_privilege(a.attrelid, a.attnum, 'SELECT')"

// columnsSQL counts a column that a sequence fills as generated. Giving it a value would not advance
// the sequence, and a later INSERT of the application's would then fail.
func columnsSQL(relation string) string {
	return `SELECT attname AS name, ` + typeSQL + ` AS type, attnotnull AS required,
		attgenerated <> '' OR attidentity <> '' OR EXISTS (SELECT FROM pg_attrdef v JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = v.oid
			JOIN pg_sequence ON refclassid = 'pg_class'::regclass AND refobjid = seqrelid WHERE adrelid = attrelid AND adnum = attnum) AS generated,
		(SELECT NOT collisdeterministic FROM pg_collation WHERE oid = attcollation) AS loose
		FROM pg_attribute a WHERE attrelid = ` + relation + ` AND ` + isReadableSQL + ` ORDER BY attnum`
}

func columnsIn(records []record) sqlsource.Columns {
	return sqlsource.Map(records, func(rec record) sqlsource.Column {
		c := sqlsource.Column{Name: rec["name"], SQLType: rec["type"], Nullable: !isTrue(rec["required"]), Generated: isTrue(rec["generated"])}
		c.IsLong = slices.Contains([]string{"text", "character varying", "citext", "bytea", "json", "jsonb", "xml"}, c.SQLType) || strings.HasSuffix(c.SQLType, "[]")
		if isTrue(rec["loose"]) {
			c.Collation = nondeterministic
		}
		return c
	})
}

// indexColumnsSQL joins each valid index that covers its whole table, called i, to its key columns, called k.
const indexColumnsSQL = ` FROM pg_index i CROSS JOIN LATERAL unnest(i.indkey::int2[]) WITH ORDINALITY AS k (attnum, place)
	LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.attnum
	WHERE i.indisvalid AND i.indpred IS NULL AND k.place <= i.indnkeyatts`

func indexesSQL(relation string) string {
	return `SELECT indexrelid AS index, indisunique AS is_unique, place, attname AS name,
		(SELECT amname = 'btree' FROM pg_class c JOIN pg_am ON pg_am.oid = relam WHERE c.oid = indexrelid) AS is_btree` +
		indexColumnsSQL + ` AND indrelid = ` + relation + ` ORDER BY NOT indisprimary, indexrelid, place`
}

func indexesIn(records []record) (indexes []sqlsource.Index) {
	for _, rec := range records {
		if rec["place"] == "1" {
			indexes = append(indexes, sqlsource.Index{Name: rec["index"], Unique: isTrue(rec["is_unique"]), Usable: isTrue(rec["is_btree"])})
		}
		last := &indexes[len(indexes)-1]
		last.Columns = append(last.Columns, rec["name"])
	}
	return indexes
}

// relationSQL is the OID of a table that a setting names, or NULL. Without quotes, the name is tried as it is
// spelt, and then in lower case. Without a schema, it is looked for along search_path.
func relationSQL(setting string) string {
	name := sqlsource.ParseTableName(setting, "")
	if tokens, _ := tokenise(setting); strings.Contains(setting, `"`) && len(tokens) > 0 {
		name, _ = sqlsource.TableAt(tokens, "")
	}
	spelt := quote(name.Name)
	if name.Schema != "" {
		spelt = name.Quoted(quote)
	}
	if strings.Contains(setting, `"`) {
		return "to_regclass(" + literal(spelt) + ")"
	}
	return "coalesce(to_regclass(" + literal(spelt) + "), to_regclass(" + literal(config.FoldCase(spelt)) + "))"
}

// A relation is a table or a view.
type relation struct {
	sqlsource.Table
	// oid is "" if there is no such relation.
	oid string
	// showsWriters is set if the user may read each row's xmax, and a unique index covers all rows.
	showsWriters, hasPolicy, isOnPath bool
}

func readRelation(ctx context.Context, s *session, setting string) (*relation, error) {
	oid := relationSQL(setting)
	var found, columns, indexes []record
	err := s.Script(ctx, []string{`SELECT c.oid, nspname AS schema, relname AS name, relkind IN ('v', 'f') AS is_view,
		(relkind = 'p' OR relkind = 'r' AND NOT relhassubclass) AND has_table_privilege(c.oid, 'SELECT') AS shows_writers,
		row_security_active(c.oid) AS has_policy, pg_table_is_visible(c.oid) AS is_on_path
		FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND c.oid = ` + oid,
		columnsSQL(oid), indexesSQL(oid)}, collect(&found), collect(&columns), collect(&indexes))
	if err != nil || found == nil {
		return &relation{}, err
	}
	rec := found[0]
	return &relation{
		Table: sqlsource.Table{
			TableName: sqlsource.TableName{Schema: rec["schema"], Name: rec["name"]},
			Columns:   columnsIn(columns), Indexes: indexesIn(indexes), IsView: isTrue(rec["is_view"]),
		},
		oid: rec["oid"], showsWriters: isTrue(rec["shows_writers"]), hasPolicy: isTrue(rec["has_policy"]), isOnPath: isTrue(rec["is_on_path"]),
	}, nil
}

// readOwnTable fails with a *backend.RuleError unless the user can read all rows of the rule's table.
func readOwnTable(ctx context.Context, s *session, rule *config.Rule) (*relation, error) {
	t, err := readRelation(ctx, s, rule.Table)
	role := quoteIfNeeded(s.Identity.User)
	switch {
	case classify(err).Denied:
		return nil, sqlsource.RuleError(rule, "table", "the user in postgres.dsn needs GRANT USAGE ON SCHEMA for it: %v", err)
	case err != nil:
		return nil, s.AsRuleError(rule, "table", err)
	case t.oid == "":
		return nil, explainMissing(ctx, s, rule)
	case len(t.Columns) == 0:
		return nil, sqlsource.RuleError(rule, "table", "the user in postgres.dsn may not read it; run GRANT SELECT ON %s TO %s", t.Quoted(quote), role)
	case t.hasPolicy:
		return nil, sqlsource.RuleError(rule, "table", "row-level security would make rows of %s seem absent; if every client may read them all, run ALTER ROLE %s BYPASSRLS", t.Name, role)
	}
	return t, nil
}

func explainMissing(ctx context.Context, s *session, rule *config.Rule) error {
	records, err := s.Records(ctx, "SELECT "+tableNameSQL+" AS name FROM pg_class c WHERE "+isListedSQL+" ORDER BY 1")
	if err != nil {
		return err
	}
	hint := s.Options().Suggest(rule.Table, "tables", sqlsource.Map(records, func(rec record) string { return rec["name"] }))
	return sqlsource.RuleError(rule, "table", "the database has no table %s; %s", rule.Table, hint)
}
