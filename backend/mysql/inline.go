package mysql

import (
	"database/sql/driver"
	"fmt"
	"strings"
	"unicode/utf8"

	"levee/backend/mysql/sqltoken"
)

// inline writes a statement's values into its text, because prepared statements cannot share a
// round trip. A key's text becomes hexadecimal digits, and so no SQL.
func (p *plan) inline(c condition) string {
	var sql strings.Builder
	for t := range sqltoken.All(c.sql, p.server.tokenMode()) {
		if t.Keyword() == "?" {
			t.Text, c.args = " "+literal(c.args[0]), c.args[1:]
		}
		sql.WriteString(t.Space)
		sql.WriteString(t.Text)
	}
	return sql.String()
}

func literal(v driver.Value) string {
	switch v := v.(type) {
	case int64, uint64:
		return fmt.Sprint(v)
	case string:
		if utf8.ValidString(v) {
			return fmt.Sprintf("_utf8mb4 X'%x'", v)
		}
		return fmt.Sprintf("X'%x'", v)
	}
	return "NULL"
}
