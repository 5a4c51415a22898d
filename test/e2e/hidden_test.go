package e2e

import (
	"fmt"
	"strings"
	"testing"
)

func TestRowsOfEveryShardOfAQueryAreServed(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ idType, query string }{
		"a UNION":             {"BIGINT", "(SELECT name FROM order_0 WHERE id = :id) UNION ALL (SELECT name FROM order_1 WHERE id = :id)"},
		"a UNION, by text":    {"VARCHAR(9)", "(SELECT name FROM order_0 WHERE id = :id) UNION ALL (SELECT name FROM order_1 WHERE id = :id)"},
		"an archive":          {"BIGINT", "(SELECT name FROM order_0 WHERE id = :id) UNION ALL (SELECT name FROM archive WHERE id = :id)"},
		"a derived table":     {"BIGINT", "SELECT name FROM ((SELECT * FROM order_0) UNION ALL (SELECT * FROM order_1)) o WHERE id = :id"},
		"a derived archive":   {"BIGINT", "SELECT name FROM (SELECT id, name FROM order_0 UNION ALL SELECT id, name FROM archive) o WHERE id = :id"},
		"a view":              {"BIGINT", "SELECT name FROM orders WHERE id = :id"},
		"a choice of queries": {"BIGINT", "SELECT COALESCE((SELECT name FROM order_0 WHERE id = :id), (SELECT name FROM order_1 WHERE id = :id)) AS name"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStack(t, "CREATE TABLE order_0 (id "+test.idType+" PRIMARY KEY, name TEXT); CREATE TABLE order_1 LIKE order_0",
				"INSERT INTO order_0 VALUES (2, 'even'); INSERT INTO order_1 VALUES (1, 'odd'), (7, 'odd')",
				"CREATE TABLE archive AS SELECT *, 1 AS year FROM order_1", "CREATE VIEW orders AS SELECT * FROM order_0 UNION ALL SELECT * FROM order_1")
			rule := fmt.Sprintf(`name: shop, key: "shop:{id}", table: order_0, value: {column: name}, query: %q`, test.query)
			c := s.follow(rule).dial()
			c.want(getShops(1, 3), array(bulk("odd"), bulk("even"), null))
			if got := c.do(getShops(7, 40)).elements(); got[0] != bulk("odd") || got[1] != null {
				t.Errorf("in a flood: %q", got[:2])
			}
			s.wantRefusal([]string{rule + ", index: {filter: new, confirm: false}"}, "also reads IDs from", "CREATE VIEW")
		})
	}
}

func TestJoinedTableWithTheSameColumnsIsNoShard(t *testing.T) {
	t.Parallel()
	s := newStack(t, shopTable, insertShops(1, 2, 1), "CREATE TABLE shop_de LIKE shop")
	c := s.serve(`name: shop, key: "shop:{id}", table: shop, index: {filter: new, confirm: false},` +
		` query: "SELECT s.id, COALESCE(de.name, s.name) AS name FROM shop s LEFT JOIN shop_de de USING (id) WHERE s.id = :id"`).dial()
	c.want(getShops(2, 3), array(shop(2), null))
}

func uuidNumbered(n int) string { return fmt.Sprintf("a%07x-bbcc-1dee-8f00-00000000000f", n) }

// uuidColumns has, for each way to keep a UUID, the column's type, SQL that makes its value of
// the text u, and the format that fits.
var uuidColumns = map[string]struct{ sqlType, fromText, format string }{
	"packed":                   {"BINARY(16)", "UNHEX(REPLACE(u, '-', ''))", "uuid"},
	"swapped":                  {"BINARY(16)", "UNHEX(CONCAT(SUBSTR(u, 15, 4), SUBSTR(u, 10, 4), SUBSTR(u, 1, 8), SUBSTR(u, 20, 4), SUBSTR(u, 25)))", "uuid_swapped"},
	"no dashes":                {"CHAR(32)", "REPLACE(u, '-', '')", "uuid"},
	"upper case":               {"CHAR(36)", "UPPER(u)", "uuid"},
	"both cases, which differ": {"CHAR(32) CHARSET ascii COLLATE ascii_bin", "REPLACE(IF(CRC32(u) % 2, UPPER(u), u), '-', '')", "uuid"},
}

// newUUIDShops has the shops 1 to n, each named "old".
func newUUIDShops(t *testing.T, sqlType, fromText string, n int) *adopter {
	t.Helper()
	rows := forIDs(1, n, func(i int) string { return "('" + uuidNumbered(i) + "')" })
	return newAdopter(t, "CREATE TABLE shop (id "+sqlType+" PRIMARY KEY, name VARCHAR(50) NOT NULL)", "CREATE TABLE ids (u CHAR(36))",
		"INSERT INTO ids VALUES "+strings.Join(rows, ", "), "INSERT INTO shop SELECT "+fromText+", 'old' FROM ids", "DROP TABLE ids")
}

func uuidShop(n int, name string) reply {
	return bulk(fmt.Sprintf(`{"id":%q,"name":%q}`, uuidNumbered(n), name))
}

func TestUUIDIsServedHoweverTheTableSpellsIt(t *testing.T) {
	t.Parallel()
	const rows = 10_100 // more than a page of a scan
	for name, column := range uuidColumns {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newUUIDShops(t, column.sqlType, column.fromText, rows)
			s.mayWrite("shop")
			ids := fmt.Sprintf("table: shop, ids: {id: {format: %s}}", column.format)
			l := s.follow(`name: shop, key: "shop:{id}", columns: [id, name], write: through, `+ids,
				`name: query, key: "query:{id}", query: "SELECT id, name FROM shop WHERE id = :id", `+ids)
			c := l.dial()
			want := func(name string) reply {
				return array(forIDs(1, 20, func(n int) reply { return uuidShop(n, name) })...)
			}
			get := func(rule string) command {
				return append(cmd("MGET"), forIDs(1, 20, func(n int) string { return rule + ":" + uuidNumbered(n) })...)
			}
			for _, rule := range []string{"shop", "query"} {
				c.want(get(rule), want("old"))
			}
			if n := l.metric(`levee_index_ids{rule="shop"}`); n < rows-rows/100 || l.statements("check") > 0 {
				t.Errorf("the index has %d IDs, and has needed %d checks", n, l.statements("check"))
			}
			s.exec("UPDATE shop SET name = 'new'")
			for _, rule := range []string{"shop", "query"} {
				c.wantEventually(get(rule), want("new"))
			}
			l.wantNoSweep()

			set := cmd("MSET")
			for _, n := range []int{1, 2, 3, 4, rows + 1} {
				set = append(set, "shop:"+uuidNumbered(n), uuidShop(n, "written").body())
			}
			c.want(set, ok)
			c.want(cmd("MGET shop:%s shop:%s", uuidNumbered(1), uuidNumbered(rows+1)), array(uuidShop(1, "written"), uuidShop(rows+1, "written")))
			var count int
			check(t, s.db.Admin.QueryRow("SELECT COUNT(*) FROM shop").Scan(&count))
			if count != rows+1 {
				t.Errorf("the table has %d rows", count)
			}
		})
	}
}

func TestInitTellsHowTheTableSpellsItsUUIDs(t *testing.T) {
	t.Parallel()
	for name, column := range uuidColumns {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := newUUIDShops(t, column.sqlType, column.fromText, 30)
			want := "{format: " + column.format + "}"
			if column.sqlType == "BINARY(16)" {
				wantPhrases(t, a.init(a.redis.server.URL(), "shop", "shop:{id}"), want)
			}
			for n := 1; n <= 10; n++ {
				a.redis.do(command{"SET", "shop:" + uuidNumbered(n), uuidShop(n, "old").body(), "EX", "600"})
			}
			yaml := a.init(a.redis.server.URL(), "shop", "shop:{id}")
			wantPhrases(t, yaml, want, "gives 10 of the 10")
			wantPhrases(t, a.discover(), want)
			a.check(yaml, 0, "the same for 10 cached values")

			wrong := shopRule
			if column.sqlType == "BINARY(16)" {
				wrong += map[string]string{"uuid": ", ids: {id: {format: uuid_swapped}}", "uuid_swapped": ", ids: {id: {format: uuid}}"}[column.format]
			}
			a.check(a.config(wrong), 1, "set ids: {id: "+want+"}")
		})
	}
}

func TestInitKeepsTheTablesSpellingOfAUUIDIfTheValuesHaveThat(t *testing.T) {
	t.Parallel()
	a := newUUIDShops(t, "CHAR(36)", "UPPER(u)", 5)
	for n := 1; n <= 5; n++ {
		a.redis.do(command{"SET", "shop:" + uuidNumbered(n), fmt.Sprintf(`{"id":%q,"name":"old"}`, strings.ToUpper(uuidNumbered(n)))})
	}
	wantPhrases(t, a.init(a.redis.server.URL(), "shop", "shop:{id}"), "{format: uuid}", "as: string", "gives 5 of the 5")
}
