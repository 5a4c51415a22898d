package mysql

import (
	"math"
	"testing"
	"time"

	"levee/backend/sqlsource"
	"levee/backend/value"
	"levee/config"
)

func TestAColumnTakesOnlyWhatItStoresExactly(t *testing.T) {
	format := value.NewFormat(config.Value{}, time.UTC)
	for _, test := range []struct{ driverType, sqlType, json, want string }{
		{"TINYINT", "tinyint(4)", `-128`, "-128"},
		{"TINYINT", "tinyint(4)", `128`, "is out of range for tinyint(4)"},
		{"UNSIGNED BIGINT", "bigint unsigned", `18446744073709551615`, "18446744073709551615"},
		{"UNSIGNED INT", "int unsigned", `-1`, "is out of range for int unsigned"},
		{"DECIMAL", "decimal(4,2)", `-9.5e1`, "-95.00"},
		{"DECIMAL", "decimal(4,2)", `1.234`, "has too many decimal places for decimal(4,2)"},
		{"FLOAT", "float", `1e-60`, "is out of range for float"},
		{"YEAR", "year", `0`, "0000"},
		{"BIT", "bit(9)", `258`, "\x01\x02"},
		{"VARCHAR", "varchar(2)", `"茶茶"`, "茶茶"},
		{"VARCHAR", "varchar(2)", `"😀"`, "has a character that utf8mb3 lacks"},
		{"VARBINARY", "varbinary(1)", `"AAA="`, "is too long for varbinary(1)"},
		{"ENUM", `enum('it''s','x\\y')`, `"x\\y"`, `x\y`},
		{"SET", "set('a','b')", `"a,c"`, "has an unknown label for set('a','b')"},
		{"DATE", "date", `"2024-00-00"`, "2024-00-00"},
		{"DATE", "date", `"2023-02-29"`, `must be a date such as "2024-02-29"`},
		{"TIME", "time(1)", `"-838:59:58.50"`, "-838:59:58.50"},
		{"DATETIME", "datetime(1)", `"2024-01-01T08:00:00.5+08:00"`, "2024-01-01 00:00:00.5"},
		{"DATETIME", "datetime", `"9999-12-31T23:00:00-08:00"`, "is out of range for datetime"},
		{"TIMESTAMP", "timestamp(1)", `"1970-01-01T00:00:01.5Z"`, "1.500000"},
		{"TIMESTAMP", "timestamp(6)", `"1970-01-01T00:00:01.0000001Z"`, "has too many fractional digits for timestamp(6)"},
		{"TIMESTAMP", "timestamp", `"1970-01-01T00:00:00Z"`, "is out of range for timestamp"},
		{"TIMESTAMP", "timestamp", `"2038-01-19T03:14:08Z"`, "is out of range for timestamp"},
		{"TIMESTAMP", "timestamp", `"0000-00-00 00:00:00"`, "0000-00-00 00:00:00"},
		{"TIMESTAMP", "timestamp", `"2024-00-00 00:00:00"`, "is out of range for timestamp"},
	} {
		d := (&serverSettings{lastSecond: math.MaxInt32}).Domain(typeOf(test.driverType), sqlsource.Column{SQLType: test.sqlType, Collation: "utf8mb3_bin"})
		cell, err := format.ParseField(value.Column{Type: typeOf(test.driverType)}, d, []byte(test.json))
		got := cell.Data
		if err != nil {
			got = err.Error()
		}
		if got != test.want {
			t.Errorf("%s into %s: got %q, want %q", test.json, test.sqlType, got, test.want)
		}
	}
}
