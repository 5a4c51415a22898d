package postgres

import (
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"levee/backend"
)

const userTypes = `CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('sad', 'it''s ok');
	CREATE DOMAIN price AS numeric(6, 2); CREATE DOMAIN net_price AS price; CREATE DOMAIN code AS varchar(8)`

func TestEachTypeHasOneFormWhateverTheRoleSets(t *testing.T) {
	f := newFixture(t, userTypes, `ALTER ROLE $role SET timezone = 'Asia/Kolkata'; ALTER ROLE $role SET datestyle = 'German';
		ALTER ROLE $role SET extra_float_digits = -3; ALTER ROLE $role SET bytea_output = escape; ALTER ROLE $role SET standard_conforming_strings = off;
		ALTER ROLE $role SET default_transaction_isolation = serializable; ALTER ROLE $role SET default_transaction_read_only = on`)
	for i, c := range []struct{ sqlType, stored, want string }{
		{"bigint", "-9223372036854775808", "-9223372036854775808"},
		{"numeric", "'123456789012345678901234567890.50'", "123456789012345678901234567890.50"},
		{"numeric", "'NaN'", `"NaN"`},
		{"net_price", "0.5", "0.50"},
		{"real", "0.1", "0.1"},
		{"float8", "0.1::float8 + 0.2::float8", "0.30000000000000004"},
		{"float8", "'NaN'", `"NaN"`},
		{"real", "'-Infinity'", `"-Infinity"`},
		{"bool", "true", "true"},
		{"bool", "NULL", "null"},
		{"text", `E'a"\\\n龙'`, `"a\"\\\n龙"`},
		{"text", "''", `""`},
		{"char(4)", "'ab'", `"ab"`},
		{"citext", "'MiXed'", `"MiXed"`},
		{"mood", "'it''s ok'", `"it's ok"`},
		{"uuid", "'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'", `"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"`},
		{"date", "'2024-02-29'", `"2024-02-29"`},
		{"timestamp", "'2024-02-29 10:00:00.12'", `"2024-02-29T10:00:00.12+05:30"`},
		{"timestamptz", "'2024-02-29 10:00:00.000012Z'", `"2024-02-29T15:30:00.000012+05:30"`},
		{"timestamptz", "'1969-12-31 23:59:58.25Z'", `"1970-01-01T05:29:58.25+05:30"`},
		{"timestamptz", "'1800-01-01 00:00Z'", `"1800-01-01T00:00:00Z"`},
		{"timestamptz", "'-infinity'", `"-infinity"`},
		{"timestamp", "'0044-03-15 12:00 BC'", `"0044-03-15 12:00:00 BC"`},
		{"json", `'{"b": 1, "a": [1.0]}'`, `{"b":1,"a":[1.0]}`},
		{"jsonb", `'{"b": 1, "a": null}'`, `{"a":null,"b":1}`},
		{"bytea", `'\x00ff5c'`, `"AP9c"`},
		{"bytea", `''`, `""`},
		{"int[]", "'[0:1][1:2]={{1,NULL},{-3,4}}'", "[[1,null],[-3,4]]"},
		{"float8[]", "'{1e100,NaN}'", `[1e+100,"NaN"]`},
		{"bool[]", "'{t,f}'", "[true,false]"},
		{"text[]", `ARRAY['NULL', '', 'a,"b"\', '{}', '7', NULL]`, `["NULL","","a,\"b\"\\","{}","7",null]`},
		{"mood[]", "'{sad,it''s ok}'", `["sad","it's ok"]`},
		{"price[]", "'{}'", "[]"},
		{"jsonb[]", `ARRAY['{"a": [1]}'::jsonb]`, `[{"a":[1]}]`},
	} {
		f.exec(fmt.Sprintf("CREATE TABLE t%d (id int PRIMARY KEY, v %s); INSERT INTO t%[1]d VALUES (1, %[3]s)", i, c.sqlType, c.stored))
		for _, reads := range []string{"columns: [v]", fmt.Sprintf(`query: "SELECT v FROM t%d WHERE id = :id"`, i)} {
			f.want(f.load(f.bind(fmt.Sprintf(`key: "t:{id}", table: t%d, %s`, i, reads)), "1", "2"), `{"v":`+c.want+"}", "absent")
		}
	}
}

func (f *fixture) scan(src *source) (ids []string) {
	f.Helper()
	for after, isFirst := backend.ID(nil), true; isFirst || after != nil; isFirst = false {
		page, err := src.Scan(f.Context(), unlimited, after)
		f.must(err)
		f.must(page.Visit(f.Context(), unlimited, func(parts [][]byte) { ids = append(ids, string(parts[0])) }))
		after = page.Next
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func TestKeyThatIsNoValueOfItsColumnIsAbsentAndFailsNoOther(t *testing.T) {
	f := newFixture(t, userTypes, "ALTER ROLE $role REPLICATION; CREATE PUBLICATION levee FOR ALL TABLES")
	const uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
	hostile := []string{"'; SELECT 1 --", `\`, `\'`, "a\x00", "\xff", "?", "$$"}
	for i, c := range []struct {
		sqlType, stored, ids, key string
		absent                    []string
	}{
		{"smallint", "-7", "", "-7", []string{"99999", "-9223372036854775808", "9223372036854775808"}},
		{"text", `E'it''s \\ ? 龙'`, "", `it's \ ? 龙`, []string{`IT'S \ ? 龙`, strings.Repeat("x", 9000)}},
		{"code", "'ab'", "", "ab", []string{"ab ", "longer than eight"}},
		{"char(4)", "'ab'", "", "ab", []string{"ab ", "ab  "}},
		{"citext", "'Ab'", "", "Ab", []string{"ab"}},
		{"mood", "'it''s ok'", "", "it's ok", []string{"sad", "glad"}},
		{"uuid", "'" + uuid + "'", "", uuid, []string{"a0eebc99"}},
		{"uuid", "'" + uuid + "'", "format: uuid", uuid, nil},
		{"char(32)", "upper(replace('" + uuid + "', '-', ''))", "format: uuid", uuid, nil},
		{"bytea", "uuid_send('" + uuid + "')", "format: uuid", uuid, nil},
		{"date", "'2024-02-29'", "", "2024-02-29", []string{"2023-02-29", "0000-01-01", "today"}},
		{"bytea", `'\x00ff27'`, "", "\x00\xff'", []string{"\x00"}},
	} {
		f.exec(fmt.Sprintf("CREATE TABLE t%d (k %s PRIMARY KEY, v text)", i, c.sqlType))
		rule := fmt.Sprintf(`key: "t:{k}", table: t%d, ids: {k: {%s}}, value: {column: v}`, i, c.ids)
		r := f.follow(nil, rule)
		f.exec(fmt.Sprintf("INSERT INTO t%d VALUES (%s, 'found')", i, c.stored))
		f.want(r.catchUp(), "+"+c.key)
		r.Close()
		absent := slices.Concat(c.absent, hostile)
		for _, reads := range []string{"", fmt.Sprintf(`, query: "SELECT v FROM t%d WHERE k = :k"`, i)} {
			src := f.bind(rule + reads)
			f.want(f.load(src, append(absent, c.key)...), append(slices.Repeat([]string{"absent"}, len(absent)), "found")...)
			f.want(f.scan(src), c.key)
		}
	}
}

func TestNewEnumLabelIsNotHidden(t *testing.T) {
	f := newFixture(t, userTypes, "CREATE TABLE t (k mood PRIMARY KEY, v text)")
	src := f.bind(`key: "t:{k}", table: t, value: {column: v}`)
	f.exec("ALTER TYPE mood ADD VALUE 'glad'")
	f.exec("INSERT INTO t VALUES ('glad', 'new')")
	f.want(f.load(src, "glad"), "new")
}

func TestScanPagesThroughKeysInTheServersOrder(t *testing.T) {
	f := newFixture(t, userTypes, `CREATE TABLE t (k citext, m mood, v int); CREATE INDEX ON t (k, m);
		INSERT INTO t SELECT first || n, 'sad' FROM generate_series(1, 4000) n, unnest('{ab,AB,Ab}'::text[]) first`)
	if ids := f.scan(f.bind(`key: "t:{k}:{m}", table: t, columns: [v], many: true`)); len(ids) != 12_000 {
		t.Errorf("got %d IDs, want 12000", len(ids))
	}
}

func TestCitextKeyCanIgnoreCase(t *testing.T) {
	f := newFixture(t, userTypes, "CREATE TABLE t (k citext PRIMARY KEY, plain text UNIQUE); INSERT INTO t VALUES ('Ab', 'found')")
	f.want(f.load(f.bind(`key: "t:{k}", table: t, ids: {k: {match: collation}}, value: {column: plain}`), "ab", "b"), "found", "absent")
	f.wantRefusal(`key: "t:{plain}", table: t, ids: {plain: {match: collation}}, columns: [k]`, "ids.plain", "needs citext")
}

func TestTablesAndColumnsGoByAnyName(t *testing.T) {
	f := newFixture(t, shops, `CREATE SCHEMA "My App"; CREATE TABLE "My App"."Order.Line" ("Id" int PRIMARY KEY, "createdAt" text, "user" text, "a?""b" int);
		INSERT INTO "My App"."Order.Line" VALUES (1, 'now', 'me', 2);
		CREATE SCHEMA crm; CREATE TABLE crm."User" AS SELECT * FROM shop; CREATE TABLE crm.shop AS SELECT id, 'other' AS name FROM shop;
		ALTER TABLE crm."User" ADD PRIMARY KEY (id); ALTER TABLE crm.shop ADD PRIMARY KEY (id)`)
	const line = `key: "line:{id}", table: '"My App"."Order.Line"', `
	f.want(f.load(f.bind(line+`columns: "*"`), "1"), `{"Id":1,"createdAt":"now","user":"me","a?\"b":2}`)
	f.want(f.load(f.bind(line+`columns: [createdat]`), "1"), `{"createdat":"now"}`)
	for table, want := range map[string]string{"SHOP": "one", "public.shop": "one", "crm.User": "one", "crm.shop": "other", `'CRM."User"'`: "one"} {
		f.want(f.load(f.bind(`key: "t:{id}", value: {column: name}, table: `+table), "1"), want)
	}
	tables, err := f.db.Tables(t.Context(), unlimited)
	f.must(err)
	var names []string
	for _, table := range tables {
		names = append(names, fmt.Sprint(table.Name, table.Indexes))
	}
	f.want(names, `"My App"."Order.Line"[[Id]]`, "crm.User[[id]]", "crm.shop[[id]]", "shop[[id]]")
	f.wantRefusal(`key: "t:{id}", columns: [name], table: shpo`, "table", "did you mean shop?")
}

func TestQueryIsReadAsPostgresWould(t *testing.T) {
	f := newFixture(t, shops)
	query := func(sql string) string { return fmt.Sprintf(`key: "t:{id}", table: shop, query: %q`, sql) }
	f.want(f.load(f.bind(query(`SELECT id::text || $x$:no ? '$x$ || E'\':no' || '\' || (ARRAY[1, 2])[1:1]::text AS "v:no" /* :no /* ? */ ' */
		FROM ONLY Shop WHERE id = :id::int AND name IS DISTINCT FROM 'two'; -- ?`)), "1", "2", "-1"), `{"v:no":"1:no ? '':no\\{1}"}`, "absent", "absent")
	for sql, phrase := range map[string]string{
		"SELECT name FROM shop WHERE id = :id FOR KEY SHARE":          "locking clause",
		"SELECT name FROM shop WHERE id = :id FOR NO KEY UPDATE":      "locking clause",
		"SELECT name FROM shop WHERE id = $1":                         "has no name",
		"SELECT '{}'::jsonb ? name FROM shop WHERE id = :id":          "jsonb_exists",
		"SELECT $$ FROM shop WHERE id = :id":                          "never closed",
		"WITH d AS (DELETE FROM shop RETURNING id) SELECT :id FROM d": "single SELECT",
		"SELECT nope FROM shop WHERE id = :id":                        "PostgreSQL refuses",
	} {
		f.wantRefusal(query(sql), "query", phrase)
	}
}

func TestPagesAndLimitsKeepTheirOrder(t *testing.T) {
	f := newFixture(t, shops, "INSERT INTO shop VALUES (3, 'three', 1), (4, 'four', 2); CREATE INDEX ON shop (town)")
	src := f.bind(`key: "t:{town}:{page}", table: shop, columns: [id], many: true, order_by: "id DESC", limit: 2, page: page, ids: {page: {max: 2}}`)
	f.want(f.load(src, "1|1", "1|2", "2|1", "2|2"), `[{"id":3},{"id":2}]`, `[{"id":1}]`, `[{"id":4}]`, "absent")
}

func TestRowLevelSecurityIsNeverAbsence(t *testing.T) {
	f := newFixture(t, shops)
	src := f.bind(shopRule)
	f.exec("ALTER TABLE shop ENABLE ROW LEVEL SECURITY")
	if rows, err := src.Load(t.Context(), unlimited, []backend.ID{{"1"}}); err == nil {
		t.Errorf("Load gave %v", rows)
	}
	if found, err := src.Exists(t.Context(), unlimited, []backend.ID{{"1"}}); err == nil {
		t.Errorf("Exists gave %v", found)
	}
	if err := src.CheckSchema(t.Context(), unlimited); err == nil || !strings.Contains(err.Error(), "BYPASSRLS") {
		t.Errorf("CheckSchema gave %v", err)
	}
	f.exec("ALTER ROLE $role BYPASSRLS")
	f.want(f.load(src, "1"), "one")
}

func TestLostConnectionIsNeverAbsence(t *testing.T) {
	f := newFixture(t, shops, "CREATE VIEW fatal AS SELECT id, name FROM shop WHERE id = 1 OR pg_terminate_backend(pg_backend_pid() + 0 * id) AND pg_sleep(5) IS NULL")
	src := f.bind(`key: "t:{id}", table: fatal, value: {column: name}`)
	if rows, err := src.Load(t.Context(), unlimited, []backend.ID{{"1"}, {"2"}}); err == nil {
		t.Errorf("Load gave %v", rows)
	}
	f.want(f.load(src, "1"), "one")
}

func TestLoadGivesUpOnAResultThatIsTooLarge(t *testing.T) {
	f := newFixture(t, shops, "UPDATE shop SET name = repeat('x', 1000000)")
	src := f.bind(shopRule)
	if _, err := src.LoadUpTo(t.Context(), unlimited, []backend.ID{{"1"}, {"2"}}, 1000); !errors.Is(err, backend.ErrBulky) {
		t.Errorf("got %v, want ErrBulky", err)
	}
	f.want(f.load(src, "3"), "absent")
}

func TestLoadFollowsAMigration(t *testing.T) {
	f := newFixture(t, shops)
	src := f.bind(`key: "shop:{id}", table: shop, columns: "*"`)
	f.exec("ALTER TABLE shop DROP town, ADD open bool DEFAULT true, ALTER id TYPE bigint; INSERT INTO shop VALUES (5000000000, 'far')")
	f.want(f.load(src, "5000000000"), `{"id":5000000000,"name":"far","open":true}`)
	f.exec("ALTER TABLE shop RENAME TO old_shop; CREATE VIEW shop AS SELECT id FROM old_shop")
	f.want(f.load(src, "1"), `{"id":1}`)
}

func TestLoadsWorkThroughPgBouncerAndLeaveNoSetting(t *testing.T) {
	f := newFixture(t, shops, "GRANT INSERT, UPDATE ON shop TO $role")
	f.schema.Publish(t, "shop")
	pooled := f.schema.DSNVia(f.schema.NewPgBouncer(t))
	rule := shopRule + ", write: through"
	f.through(pooled, "").wantNoFeed(rule, "set postgres.wal_dsn")

	f = f.through(pooled, f.schema.DSN())
	src, r := f.bind(rule), f.follow(nil, rule)
	f.want(f.write(src, "1", "uno"), "")
	f.want(r.catchUp(), "1")
	f.begin("UPDATE shop SET name = 'open' WHERE id = 2")
	f.want(f.load(src, "1", "2"), "uno", "uncacheable two")

	application, err := sql.Open("pgx", pooled+"?default_query_exec_mode=simple_protocol")
	f.must(err)
	defer application.Close()
	for range 4 {
		var settings string
		f.must(application.QueryRow("SELECT concat_ws(' ', current_setting('statement_timeout'), current_setting('transaction_read_only'), current_setting('row_security'))").Scan(&settings))
		f.want([]string{settings}, "0 off on")
	}
}
