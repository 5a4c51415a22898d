package e2e

import (
	"regexp"
	"strconv"
	"testing"
	"time"

	"levee/test/testserver"
)

func TestRuleGuardsOnlyItsRedisDatabase(t *testing.T) {
	t.Parallel()
	wantEitherWay(t, func(t *testing.T) *client { return newShops(t, 10).serve(shopRule + ", db: 2").dial() },
		exchange{getShop(1), null},
		exchange{cmd("SELECT 2"), ok},
		exchange{getShop(1), shop(1)},
		exchange{cmd("EXISTS shop:1"), integer(1)},
		exchange{cmd("SELECT 0"), ok},
		exchange{getShop(1), null},
	)
}

const (
	dishTable = "CREATE TABLE dish (id INT PRIMARY KEY, shop_id BIGINT NOT NULL, name VARCHAR(20), KEY (shop_id))"
	dishRows  = "INSERT INTO dish VALUES (1, 1, 'tea'), (2, 2, 'rice'), (3, 1, 'soup')"
)

func TestManyReturnsAllMatchingRows(t *testing.T) {
	t.Parallel()
	s := newStack(t, dishTable, dishRows)
	c := s.serve(`name: menu, key: "menu:{shop_id}", table: dish, columns: [name], many: true`).dial()
	c.want(cmd("MGET menu:1 menu:2 menu:3"),
		array(bulk(`[{"name":"tea"},{"name":"soup"}]`), bulk(`[{"name":"rice"}]`), null))
}

func TestQueryRuleReadsAJoin(t *testing.T) {
	t.Parallel()
	s := newStack(t, shopTable, insertShops(1, 2, 1), dishTable, dishRows)
	c := s.serve(`name: dish, key: "dish:{id}", table: dish,
      query: "SELECT d.name, s.name AS shop FROM dish d JOIN shop s ON s.id = d.shop_id WHERE d.id = :id"`).dial()
	rice, soup := bulk(`{"name":"rice","shop":"Shop no. 2."}`), bulk(`{"name":"soup","shop":"Shop no. 1."}`)
	c.want(cmd("MGET dish:2 dish:3 dish:4 dish:02"), array(rice, soup, null, null))
	s.redis.wantCached("dish:2", rice)
}

func TestSpringStyleTableReadsBackRight(t *testing.T) {
	t.Parallel()
	s := newStackOn(t, testserver.NewMySQL(t, "--default-time-zone=+08:00"), `
		CREATE TABLE tb_shop (
			id BIGINT UNSIGNED PRIMARY KEY,
			name VARCHAR(128) NOT NULL,
			type_id BIGINT UNSIGNED NOT NULL,
			area VARCHAR(128),
			avg_price BIGINT UNSIGNED,
			sold INT(10) UNSIGNED ZEROFILL NOT NULL,
			score INT(2) UNSIGNED ZEROFILL NOT NULL,
			open_time DATETIME(3),
			create_time TIMESTAMP NULL,
			update_time TIMESTAMP NULL
		)`, `
		INSERT INTO tb_shop VALUES (1, '河畔茶馆', 18446744073709551615, NULL, 4000000000, 4215, 7,
			'2024-01-01 08:00:00.250', '2024-01-01 08:00:00', NULL)`)
	c := s.serve(`name: shop, key: "cache:shop:{id}", table: tb_shop, columns: ["*"], ttl: 30m, absent: {reply: ""},
      value: {names: camel, nulls: omit, time: epoch_ms, envelope: {data: data, expires: expireTime}}`).dial()

	start := time.Now()
	got := c.do(cmd("GET cache:shop:1"))
	const row = `{"id":1,"name":"河畔茶馆","typeId":18446744073709551615,"avgPrice":4000000000,"sold":4215,"score":7,` +
		`"openTime":1704067200250,"createTime":1704067200000}`
	match := regexp.MustCompile(`^\{"data":` + regexp.QuoteMeta(row) + `,"expireTime":(\d+)\}$`).FindStringSubmatch(got.body())
	if match == nil {
		t.Fatalf("got %s, want an envelope around %s", got, row)
	}
	ms, err := strconv.ParseInt(match[1], 10, 64)
	check(t, err)
	if left := time.UnixMilli(ms).Sub(start); left < 29*time.Minute || left > 34*time.Minute {
		t.Errorf("expireTime is %v away, want the TTL and its jitter", left)
	}
	s.redis.wantCached("cache:shop:1", got)
	c.want(cmd("GET cache:shop:2"), bulk(""))
}
