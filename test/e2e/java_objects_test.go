//go:build java

package e2e

import (
	"fmt"
	"testing"

	"levee/test/testserver"
)

// The columns of test/java/objects' class Item, and one that it lacks. Shops 1 and 2 have the
// first four items. The others have values of kinds that init has not seen.
const (
	javaItemTable = `CREATE TABLE item (id BIGINT PRIMARY KEY, shop_id BIGINT NOT NULL, title VARCHAR(50) NOT NULL, note VARCHAR(50),
		stock INT, price DECIMAL(10, 2), is_listed TINYINT(1) NOT NULL, fragile TINYINT(1), best_before DATE,
		created_at DATETIME(3) NOT NULL, sold_at DATETIME, updated_at TIMESTAMP NOT NULL, cost INT NOT NULL DEFAULT 77, INDEX (shop_id))`
	javaItemRows = `INSERT INTO item VALUES
		(1, 2, 'Oolong', 'Roasted', 12, 14.95, 1, 0, '2026-03-01', '2024-01-05 08:10:20', '2024-02-01 09:00:01', '2024-02-02 10:00:02', 70),
		(2, 1, 'Rye loaf', NULL, 30, 4.25, 0, 1, '2025-07-14', '2024-07-11 17:45:30', NULL, '2024-08-03 11:30:03', 71),
		(3, 1, 'Teapot', 'Clay', NULL, 39.99, 1, 1, NULL, '2023-11-20 12:30:05', '2024-06-30 23:59:59', '2024-07-01 00:00:04', 72),
		(4, 2, 'Seed roll', 'Fresh', 7, NULL, 0, NULL, '2024-12-31', '2024-04-02 06:15:45', '2024-04-02 07:00:05', '2024-04-03 08:00:06', 73),
		(5, 3, 'Cup', 'null', 0, 12.50, 1, 1, '2024-01-01', '2024-01-01 00:00:00', NULL, '2024-01-01 00:00:01', 74),
		(6, 3, '[1]', '{"a":1}', -1, 100.00, 0, 0, '1970-01-01', '2024-05-06 07:08:00.120', '2024-01-01 00:00:00', '2024-01-01 00:00:00', 75),
		(7, 4, '', NULL, NULL, NULL, 0, NULL, NULL, '2024-05-06 07:08:09.007', NULL, '2024-05-06 07:08:09', 76),
		(8, 4, '龙井 "tea" \\ 🍵 </b>', '', -1, 0.05, 1, 1, '2024-02-29', '2024-05-06 07:08:00.120', '1999-12-31 23:59:59', '2037-01-01 00:00:00', 78),
		(9007199254740993, 9007199254740993, 'Large', NULL, 2147483647, 0.00, 1, NULL, NULL, '2024-05-06 07:08:00', NULL, '2024-05-06 07:08:09', 77)`
)

// A javaShape is an Item by its id, or a List of them by their shop_id. The library reads
// all these IDs, and init sees the values of only the first group.
type javaShape struct {
	name, column string
	seen, unseen []int
}

func TestJavaLibrariesReadTheSameObjectsFromLevee(t *testing.T) {
	t.Parallel()
	const large = 1<<53 + 1
	shapes := []javaShape{
		{"row", "id", []int{1, 2, 3, 4, 5}, []int{6, 7, 8, large}},
		{"list", "shop_id", []int{1, 2, 3}, []int{4, large}},
	}
	items := newAdopter(t, javaItemTable, javaItemRows)
	java := startJavaProgram(t, "objects", items.db.JDBC())
	for library, shapes := range map[string][]javaShape{
		"jackson-iso-dates": shapes, "jackson-array-dates": shapes, "jackson-own-mapper": shapes, "hutool": shapes,
		// Its lists have a class around the array and another around each row, which no rule can say.
		"jackson-wrapper-array": shapes[:1],
	} {
		for _, shape := range shapes {
			t.Run(library+" "+shape.name, func(t *testing.T) {
				java.t = t
				withOwnRedis := &stack{t: t, redis: newTopology(t), db: items.db, dsn: items.dsn}
				wantSameJavaObjects(&adopter{withOwnRedis, items.env}, java, library, shape)
			})
		}
	}
}

func wantSameJavaObjects(a *adopter, java *program, library string, shape javaShape) {
	const absent, unseenAbsent = 404, 405
	defer java.want("disconnect", "done")
	cache := func(redis *testserver.Redis, ids ...int) {
		for _, id := range ids {
			java.want(fmt.Sprintf("cache %s %s %d %s", library, shape.column, id, redis.Addr), "done")
		}
	}
	cache(a.redis.server, shape.seen...)
	cache(a.redis.server, absent)
	yaml := a.init(a.redis.server.URL(), "item", "item::{"+shape.column+"}")
	a.t.Cleanup(func() {
		if a.t.Failed() {
			a.t.Logf("init wrote:\n%s", yaml)
		}
	})
	a.check(yaml, 0, fmt.Sprintf("the same for %d cached values", len(shape.seen)+1))

	a.redis.configure(cmd("FLUSHALL"))
	levee := launch(a.t, serving(yaml), a.env...).ready()
	own := testserver.NewRedis(a.t)
	compare := func(want string, ids ...int) {
		cache(own, ids...)
		for _, id := range ids {
			java.want(fmt.Sprintf("compare %s %s %d %s %s", library, shape.column, id, own.Addr, levee.addr), want)
		}
	}
	compare("equal", shape.seen...)
	compare("equal", shape.unseen...)
	compare("both null", absent, unseenAbsent)
}
