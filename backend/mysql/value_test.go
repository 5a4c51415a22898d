package mysql

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"levee/backend/value"
	"levee/config"
	"levee/test/testserver"
)

// everyType makes a table t whose row 1 has every type, and returns its value.
func everyType(t *testing.T) (f *fixture, want string) {
	cases := [][3]string{
		{"TINYINT(1)", "2", `2`},
		{"BIGINT", "-9223372036854775808", `-9223372036854775808`},
		{"BIGINT UNSIGNED", "18446744073709551615", `18446744073709551615`},
		{"INT(8) ZEROFILL", "42", `42`},
		{"DECIMAL(40,10)", "-123456789012345678901234567890.01", `-123456789012345678901234567890.0100000000`},
		{"DECIMAL(8,2) ZEROFILL", "0.5", `0.50`},
		{"FLOAT", "1.2345678", `1.2345678`},
		{"DOUBLE", "1e300", `1e+300`},
		{"BIT(1)", "1", `1`},
		{"BIT(64)", "18446744073709551615", `18446744073709551615`},
		{"YEAR", "2024", `2024`},
		{"TIME(3)", "'-838:59:58.5'", `"-838:59:58.500"`},
		{"TIME", "'00:00:00'", `"00:00:00"`},
		{"DATE", "'2024-02-29'", `"2024-02-29"`},
		{"DATE", "'0000-00-00'", `"0000-00-00"`},
		{"DATETIME", "'2024-00-00 00:00:00'", `"2024-00-00 00:00:00"`},
		{"DATETIME(3)", "'2024-02-29 10:00:00.12'", `"2024-02-29T10:00:00.120+08:00"`},
		{"TIMESTAMP(6) NULL", "'2024-02-29 10:00:00.000001'", `"2024-02-29T10:00:00.000001+08:00"`},
		{"TIMESTAMP(2) NULL", "'0000-00-00'", `"0000-00-00 00:00:00.00"`},
		{"TIMESTAMP NULL", "'0000-00-00'", `"0000-00-00 00:00:00"`},
		{"TIMESTAMP NULL", "NULL", `null`},
		{"VARCHAR(20)", `'<茶&😀>"\\\n\0'`, `"<茶&😀>\"\\\n\u0000"`},
		{"CHAR(5) CHARSET latin1", "'é'", `"é"`},
		{"VARCHAR(5) COLLATE utf8mb4_bin", "''", `""`},
		{"LONGTEXT", "'[1]'", `"[1]"`},
		{"ENUM('a','b')", "'b'", `"b"`},
		{"SET('a','b')", "'b,a'", `"a,b"`},
		{"BINARY(3)", "X'ff'", `"/wAA"`},
		{"BLOB", "''", `""`},
		{"JSON", `'{"a": [1, "<b>"]}'`, `{"a":[1,"<b>"]}`},
		{"POINT", "POINT(1, 2)", `"AAAAAAEBAAAAAAAAAAAA8D8AAAAAAAAAQA=="`},
	}
	var columns, values, fields []string
	for i, c := range cases {
		columns, values = append(columns, fmt.Sprintf("c%d %s", i, c[0])), append(values, c[1])
		fields = append(fields, fmt.Sprintf(`"c%d":%s`, i, c[2]))
	}
	f = newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY, "+strings.Join(columns, ", ")+")",
		"SET sql_mode = ''; INSERT INTO t VALUES (1, "+strings.Join(values, ", ")+")")
	want = `{"id":1,` + strings.Join(fields, ",") + "}"
	return f, want
}

func TestEveryTypeHasOneFormWhateverTheDSN(t *testing.T) {
	f, want := everyType(t)
	for _, params := range []string{"", "?parseTime=true&loc=Asia%2FTokyo&charset=latin1&interpolateParams=true&multiStatements=true" +
		"&autocommit=0&columnsWithAlias=true&tinyInt1IsBool=true&tls=preferred&sql_select_limit=0&sql_mode='ANSI_QUOTES,TRADITIONAL,PAD_CHAR_TO_FULL_LENGTH'"} {
		f.open(f.DSN()+params, time.Minute)
		f.expect(f.bind("{id}", config.Rule{}), "1", want)
		for _, tail := range []string{"", " ORDER BY c0"} {
			want := want
			if shared.MariaDB {
				want = strings.Replace(want, `{"a":[1,"<b>"]}`, `"{\"a\": [1, \"<b>\"]}"`, 1)
			}
			f.expect(f.bind("{id}", config.Rule{Query: "SELECT * FROM t WHERE id = :id" + tail}), "1", want)
		}
	}
}

func TestValueSettings(t *testing.T) {
	f := newFixture(t, `CREATE TABLE t (id INT PRIMARY KEY, SHOP_NAME VARCHAR(9), logo_URL BLOB, openAt DATETIME(6), made_at TIMESTAMP NULL);
		INSERT INTO t VALUES (1, 'a"b', NULL, '2024-01-01 08:00:00.123456', '2024-01-01 08:00:00'), (2, '', X'ff00', NULL, NULL)`)
	times := func(format config.TimeFormat, zone *time.Location) config.Rule {
		return config.Rule{Columns: []string{"openAt", "made_at"}, Value: config.Value{Time: format, Zone: zone}}
	}
	f.expect(f.bind("{id}", config.Rule{Value: config.Value{Names: config.NamesCamel, Nulls: config.NullsOmit, Time: config.TimeEpochMS}}),
		"1", `{"id":1,"shopName":"a\"b","openAt":1704067200123,"madeAt":1704067200000}`, "2", `{"id":2,"shopName":"","logoUrl":"/wA="}`)
	f.expect(f.bind("{id}", times(config.TimeEpochS, time.UTC)), "1", `{"openAt":1704096000,"made_at":1704067200}`)
	f.expect(f.bind("{id}", times(config.TimeSQL, time.UTC)), "1", `{"openAt":"2024-01-01 08:00:00.123456","made_at":"2024-01-01 00:00:00"}`)
	f.expect(f.bind("{id}", times(config.TimeRFC3339, time.UTC)), "1", `{"openAt":"2024-01-01T08:00:00.123456Z","made_at":"2024-01-01T00:00:00Z"}`)
	f.expect(f.bind("{id}", onlyColumn("shop_name")), "1", `a"b`, "2", "")
	f.expect(f.bind("{id}", onlyColumn("logo_URL")), "1", "absent", "2", "\xff\x00")
}

func TestTimesAreExactInASystemZoneWithSummerTime(t *testing.T) {
	t.Setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
	f := newFixtureOn(t, testserver.NewMySQL(t), `CREATE TABLE t (id INT PRIMARY KEY, g INT, ts TIMESTAMP NULL, dt DATETIME, KEY (g));
		SET time_zone = '+00:00';
		INSERT INTO t VALUES (1, 1, '2024-10-27 00:30:00', '2024-10-27 02:30:00'), (2, 1, '2024-10-27 01:30:00', '2024-03-31 02:30:00'),
			(3, 2, '2024-10-27 00:59:59', '1960-01-01 00:00:00'), (4, 2, '2024-10-27 01:00:00', '2024-03-31 03:00:00')`)
	first := `{"ts":"2024-10-27T02:30:00+02:00","dt":"2024-10-27T02:30:00+02:00"}`
	second := `{"ts":"2024-10-27T02:30:00+01:00","dt":"2024-03-31T02:30:00+01:00"}`
	f.expect(f.bind("{id}", config.Rule{Columns: []string{"ts", "dt"}}), "1", first, "2", second,
		"3", `{"ts":"2024-10-27T02:59:59+02:00","dt":"1960-01-01T00:00:00+01:00"}`,
		"4", `{"ts":"2024-10-27T02:00:00+01:00","dt":"2024-03-31T03:00:00+02:00"}`)
	f.expect(f.bind("{g}", config.Rule{Many: true, Query: "SELECT ts, dt FROM t WHERE g = :g ORDER BY id DESC"}), "1", "["+second+","+first+"]")
	f.expect(f.bind("{id}", config.Rule{Query: "SELECT NOW() > UTC_TIMESTAMP() AS ahead FROM t WHERE id = :id"}), "1", `{"ahead":1}`)
}

func TestValuesFollowAlterTable(t *testing.T) {
	f := newFixture(t, `CREATE TABLE t (pk INT PRIMARY KEY, id INT, v INT, at DATETIME, UNIQUE old (id)); INSERT INTO t VALUES (0, 1, 7, '2024-01-01 08:00:00')`)
	src := f.bind("{id}", config.Rule{Value: config.Value{Time: config.TimeEpochS}})
	for _, step := range [][2]string{
		{"COMMENT 'same'", `{"pk":0,"id":1,"v":7,"at":1704067200}`},
		{"MODIFY v VARCHAR(5)", `{"pk":0,"id":1,"v":"7","at":1704067200}`},
		{"MODIFY at TIMESTAMP NULL", `{"pk":0,"id":1,"v":"7","at":1704067200}`},
		{"DROP at, ADD w INT", `{"pk":0,"id":1,"v":"7","w":null}`},
		{"RENAME INDEX old TO new", `{"pk":0,"id":1,"v":"7","w":null}`},
	} {
		f.Exec(t, "ALTER TABLE t "+step[0])
		f.expect(src, "1", step[1])
	}
}

func TestOversizedValueFailsAlone(t *testing.T) {
	f := newFixture(t, `CREATE TABLE t (id INT PRIMARY KEY, body LONGTEXT);
		INSERT INTO t VALUES (1, ''), (2, REPEAT(CHAR(1), 11 * 1024 * 1024))`) // six bytes each in JSON
	f.expect(f.bind("{id}", config.Rule{}), "2", value.ErrTooLarge.Error(), "1", `{"id":1,"body":""}`)
}
