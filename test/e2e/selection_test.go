package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"levee/test/testserver"
)

func TestWhereHidesRowsAndStillMergesAndWrites(t *testing.T) {
	t.Parallel()
	s := newStack(t, shopTable, insertShops(1, 100, 1), "ALTER TABLE shop ADD deleted_at DATETIME; UPDATE shop SET deleted_at = NOW() WHERE id = 2")
	s.mayWrite("shop")
	rule := shopRule + `, where: "deleted_at IS NULL -- a comment", write: through`
	c, sql := s.serve(rule).dial(), s.meter()
	if got := c.do(append(cmd("MGET"), forIDs(1, 100, shopKey)...)).elements(); got[0] != shop(1) || got[1] != null {
		t.Errorf("got %q", got[:2])
	}
	sql.wantLoads(1)
	c.want(command{"SET", "shop:2", shopNamed(2, "new").body()}, ok)
	c.want(getShop(2), null)
	s.exec("UPDATE shop SET deleted_at = NULL")
	c.want(getShop(2), shopNamed(2, "new"))

	c = s.follow(rule).dial()
	s.exec("UPDATE shop SET deleted_at = NOW() WHERE id = 1")
	c.wantEventually(getShop(1), null)
}

func TestChangeReachesTheKeysThatARowLeavesAndJoinsOnEveryPage(t *testing.T) {
	t.Parallel()
	s := newStack(t, itemTable, "INSERT INTO item (id, shop_id, sold) VALUES (1, 1, 5), (2, 1, 5), (3, 1, 9), (4, 2, 1), (5, 3, 1)")
	l := s.follow(`name: shop, key: "page:{n}:{shop_id}", type: list, table: item, value: {column: id}, order_by: sold DESC, limit: 2, page: n, ids: {n: {max: 3}}`,
		`name: top, key: top, table: item, value: {column: id}, order_by: sold DESC, limit: 1`,
		`name: all, key: "all:{n}", table: item, columns: [id], many: true, limit: 4, page: n, ids: {n: {max: 2}}`)
	c := l.dial()
	page := func(n, shop int, ids ...string) {
		t.Helper()
		c.wantEventually(cmd("LRANGE page:%d:%d 0 -1", n, shop), array(forIDs(0, len(ids)-1, func(i int) reply { return bulk(ids[i]) })...))
	}
	page(1, 1, "3", "1")
	page(2, 1, "2")
	page(3, 1)
	page(4, 1)
	page(1, 2, "4")
	page(1, 3, "5")
	page(1, 9)
	c.want(cmd("MGET top all:2 all:0 topmost"), array(bulk("3"), bulk(`[{"id":5}]`), null, null))

	s.exec("UPDATE item SET shop_id = 2 WHERE id = 3")
	page(1, 2, "3", "4")
	page(1, 1, "1", "2")
	page(2, 1)
	s.redis.dial().want(cmd("EXISTS page:1:3"), integer(1))
	s.exec("INSERT INTO item (id, shop_id, sold) VALUES (0, 1, 10)")
	page(2, 1, "2")
	c.wantEventually(cmd("MGET top all:2"), array(bulk("0"), bulk(`[{"id":4},{"id":5}]`)))
	l.wantNoSweep()
}

func TestFixedKeyShowsAFirstRowAtOnce(t *testing.T) {
	t.Parallel()
	s := newStack(t, itemTable)
	c := s.serve(`name: shop, key: "cache:type", type: list, table: item, columns: [id, name], order_by: name`).dial()
	c.want(cmd("LLEN cache:type"), integer(0))
	s.exec("INSERT INTO item (id, shop_id, name) VALUES (1, 1, 'b'), (2, 1, 'a')")
	c.want(cmd("LRANGE cache:type 0 -1"), array(bulk(`{"id":2,"name":"a"}`), bulk(`{"id":1,"name":"b"}`)))
}

func TestHundredColdQueriesCostAHandfulOfStatements(t *testing.T) {
	t.Parallel()
	s := newShops(t, 100)
	const failsFor7 = "(SELECT id FROM shop WHERE id IN (s.id, IF(s.id = 7, 8, 0)))"
	c := s.serve(`name: shop, key: "shop:{id}", table: shop, query: "SELECT ` + failsFor7 + ` AS id, name FROM shop s WHERE id = :id"`).dial()
	sql := s.meter()
	c.want(append(cmd("MGET"), forIDs(8, 100, shopKey)...), array(forIDs(8, 100, shop)...))
	if n := len(sql.statements().ForRules()); n > 3*3+2 {
		t.Errorf("%d statements", n)
	}
	got := c.pipeline(forIDs(1, 7, getShop)...)
	if array(got[:6]...) != array(forIDs(1, 6, shop)...) || !got[6].isLeveeError() {
		t.Errorf("beside an ID that fails: %q", got)
	}
}

func TestKeyFindsItsRowAsSQLWouldAndNeverGoesStale(t *testing.T) {
	t.Parallel()
	s := newStack(t, couponTable, "INSERT INTO coupon VALUES ('Ann@example.org', 'old'), ('José', 'old')")
	const rule = `name: shop, key: "coupon:{code}", table: coupon, value: {column: name}`
	(&adopter{stack: s}).check(s.config(rule), 0, "ignores case, and the rule does not", "match: collation")
	collated := rule + `, ids: {code: {match: collation, pattern: "[^:]+"}}`
	c, spellings := s.serve(collated).dial(), cmd("MGET coupon:ann@example.org coupon:ANN@example.org coupon:Ann@example.org coupon:jose coupon:JOSÉ coupon:bob")
	want := func(name string, bob reply) reply {
		return array(append(slices.Repeat([]reply{bulk(name)}, 5), bob)...)
	}
	c.want(spellings, want("old", null))
	sql := s.meter()
	c.want(cmd("GET coupon:aNn@example.org"), bulk("old"))
	sql.wantLoads(0)

	s.exec("UPDATE coupon SET name = 'new'; INSERT INTO coupon VALUES ('BÖB', 'b')")
	c.do(cmd("DEL coupon:Ann@example.org coupon:José"))
	c.want(cmd("SET coupon:ANN@example.org planted"), ok)
	c.want(spellings, want("new", bulk("b")))

	c = s.follow(collated).dial()
	c.do(spellings)
	s.exec("UPDATE coupon SET name = 'newer' WHERE code <> 'bob'")
	c.wantEventually(spellings, want("newer", bulk("b")))
}

func TestUUIDKeyIsDashedTextOverSixteenBytes(t *testing.T) {
	t.Parallel()
	const first, second = "123e4567-e89b-12d3-a456-426655440000", "00000000-0000-4000-8000-0000000000ff"
	s := newStack(t, "CREATE TABLE shop (id BINARY(16) PRIMARY KEY, name TEXT)", "INSERT INTO shop VALUES (X'"+strings.ReplaceAll(first, "-", "")+"', 'old')")
	s.mayWrite("shop")
	l := s.follow(shopRule+`, ids: {id: {format: uuid}}, write: through, warm: "SELECT id FROM shop"`,
		`name: query, key: "query:{id}", table: shop, ids: {id: {format: uuid}}, query: "SELECT id, name FROM shop WHERE id = :id"`)
	row := func(id, name string) reply { return bulk(fmt.Sprintf(`{"id":%q,"name":%q}`, id, name)) }
	c := l.dial()
	s.redis.dial().wantEventually(cmd("GET shop:%s", first), row(first, "old"))
	c.want(cmd("MGET query:%s shop:%s shop:list", first, second), array(row(first, "old"), null, null))
	c.want(command{"SET", "shop:" + second, row(second, "set").body()}, ok)
	c.want(cmd("GET query:%s", second), row(second, "set"))
	s.exec("UPDATE shop SET name = 'new'")
	c.wantEventually(cmd("MGET shop:%s query:%[1]s", first), array(row(first, "new"), row(first, "new")))
	l.wantNoSweep()
}

func TestValueTakesTheApplicationsShapeBothWays(t *testing.T) {
	t.Parallel()
	s := newStack(t, "CREATE TABLE shop (id BIGINT PRIMARY KEY, is_open TINYINT, big BIGINT, tags TEXT, note TEXT, opened_at DATETIME(3), odd VARCHAR(9) CHARSET utf8mb4)",
		`INSERT INTO shop VALUES (1, 2, 9007199254740993, '["a"]', NULL, '2024-01-02 03:04:05', 'a,b')`)
	s.mayWrite("shop")
	c := s.serve(`name: shop, key: "shop:{id}", table: shop, columns: "*", write: through, absent: {reply_base64: rO0ABQ==}, value: {names: pascal, time: iso_utc, zone: "+08:00", ` +
		`constants: {"@class": com.example.Shop, v: 2}, fields: {is_open: {name: open, as: bool}, big: {as: string}, tags: {as: json}, odd: {as: json}, note: {as: go_null}}}`).dial()
	value := `{"@class":"com.example.Shop","v":2,"Id":1,"open":true,"Big":"9007199254740993","Tags":["a"],"Note":{"String":"","Valid":false},"OpenedAt":"2024-01-01T19:04:05.000Z","Odd":"a,b"}`
	c.want(cmd("MGET shop:1 shop:2"), array(bulk(value), bulk("\xac\xed\x00\x05")))

	value = strings.NewReplacer(`"","Valid":false`, `"n","Valid":true`, `["a"]`, `{"b":1}`, "993", "995", "05.000", "06.120").Replace(value)
	c.want(command{"SET", "shop:1", value}, ok)
	c.want(getShop(1), bulk(value))
	var untouched string
	check(t, s.db.Admin.QueryRow("SELECT CONCAT(is_open, odd) FROM shop").Scan(&untouched))
	if untouched != "2a,b" {
		t.Errorf("the fields that were written back as they were read have become %s", untouched)
	}
	wantLeveeError(t, c.do(command{"SET", "shop:1", strings.Replace(value, "example.Shop", "example.User", 1)}))
}

func TestDatabaseThatIsDownAffectsOnlyItsRules(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	crm := newStackOn(t, testserver.NewMySQL(t), shopTable, "INSERT INTO shop VALUES (1, 'crm'), (2, 'crm')").mayReplicate()
	proxy := crm.proxy()
	config := func(dsn string, rules ...string) string {
		return s.config(append(rules, `name: crm, database: crm, key: "crm:{id}", table: shop, value: {column: name}`)...) +
			fmt.Sprintf("databases: {crm: {dsn: %q, timeout: 5s}}\n", dsn)
	}
	s.mayReplicate()
	l := launch(t, config(crm.dsn, shopRule)).ready()
	c := l.dial()
	c.want(cmd("MGET shop:1 crm:1"), array(shop(1), bulk("crm")))
	crm.rename(1, "new")
	c.wantEventually(cmd("GET crm:1"), bulk("new"))
	(&adopter{stack: s}).check(config(crm.dsn, shopRule), 0, "MySQL crm", "Rule crm")

	proxy.Cut()
	wantLeveeError(t, c.do(cmd("GET crm:2")))
	l.waitForLog(`lost the binlog.* database=crm`)
	l.reload(config(crm.dsn, shopRule+", ttl: 1h"), "msg=reloaded")
	s.rename(1, "new")
	c.wantEventually(cmd("MGET shop:1 shop:2"), array(shopNamed(1, "new"), shop(2)))
	check(t, proxy.Restore())
	c.wantEventually(cmd("GET crm:2"), bulk("crm"))

	refused := launch(t, config(strings.Replace(crm.dsn, "s3cret", "wrong", 1), shopRule))
	refused.Wait()
	wantPhrases(t, refused.Log(), "databases.crm.dsn")
}
