package e2e

import (
	"strings"
	"testing"
)

const namesByID = `name: shop, key: "names:{shop_id}", type: hash, table: item, value: {field: id, column: name}`

func TestHashHasAFieldForEachRow(t *testing.T) {
	t.Parallel()
	s := newStack(t, itemTable, `INSERT INTO item (id, shop_id, name, sold) VALUES
		(1, 1, 'tea', 1), (2, 1, NULL, 2), (3, 1, 'tea', 3), (4, 1, '', NULL), (5, 2, NULL, 5)`)
	c := s.serve(namesByID,
		`name: rows, key: "items", type: hash, table: item, columns: [id], where: "shop_id = 1", order_by: sold DESC, value: {field: name, type_hint: a.Item}`,
		`name: few, key: "few:{shop_id}", type: hash, table: item, max_rows: 3, value: {field: id, column: name}`,
		`name: sums, key: "sums:{shop_id}", type: hash, table: item, value: {field: name, column: total},
			query: "SELECT name, SUM(sold) AS total FROM item WHERE shop_id = :shop_id GROUP BY name"`).dial()
	for range 2 { // a miss, and a hit
		c.want(cmd("HMGET names:1 1 2 4 9"), array(bulk("tea"), null, bulk(""), null))
		c.want(cmd("HGET items tea"), bulk(`["a.Item",{"id":3}]`))
		c.want(cmd("HGETALL names:2"), array())
		c.want(cmd("HGETALL sums:1"), array(bulk("tea"), bulk("4.00")))
	}
	c.want(cmd("HLEN names:1"), integer(3))
	c.want(cmd("HLEN items"), integer(2))
	if got := c.do(cmd("HGET few:1 1")); !strings.Contains(string(got), "max_rows") {
		t.Errorf("a key with too many rows gave %q", got)
	}

	s.exec("INSERT INTO item (id, shop_id, name) VALUES (6, 1, 'rice')")
	c.want(cmd("HSET names:1 6 other"), integer(1))
	c.want(cmd("HGET names:1 6"), bulk("rice"))
}

func TestHashOfManyRowsIsBuiltWhole(t *testing.T) {
	t.Parallel()
	s := newStack(t, itemTable, `INSERT INTO item (id, shop_id, name)
		WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 99) SELECT 100 * a.i + b.i, 1, CONCAT('n', 100 * a.i + b.i) FROM n a, n b`)
	c := s.serve(namesByID).dial()
	c.want(cmd("HLEN names:1"), integer(10_000))
	c.want(cmd("HGET names:1 9999"), bulk("n9999"))
}

func TestSetOfARowWithATypeHintIsWrittenThrough(t *testing.T) {
	t.Parallel()
	s := newStack(t, itemTable, "INSERT INTO item (id, shop_id, name) VALUES (1, 1, 'tea')")
	s.db.Grant(t, "INSERT, UPDATE ON item")
	c := s.serve(`name: item, key: "item:{id}", table: item, columns: [id, name], write: through, value: {type_hint: a.Item, envelope: {data: data}}`).dial()
	c.want(cmd("GET item:1"), bulk(`{"data":["a.Item",{"id":1,"name":"tea"}]}`))
	const rice = `{"data":["a.Item",{"id":1,"name":"rice"}]}`
	c.do(command{"SET", "item:1", rice})
	for _, wrong := range []string{`{"id":1,"name":"figs"}`, `["a.Other",{"id":1,"name":"figs"}]`} {
		if got := c.do(command{"SET", "item:1", `{"data":` + wrong + `}`}); !strings.Contains(string(got), `must be an array of "a.Item" and the row`) {
			t.Errorf("a SET of %s gave %q", wrong, got)
		}
	}
	s.redis.do(cmd("FLUSHALL"))
	c.want(cmd("GET item:1"), bulk(rice))
}
