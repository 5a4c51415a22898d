package postgres

import (
	"context"
	"testing"

	"levee/backend"
)

// A DEL before COMMIT is safe only if no load in between is cacheable.
func TestNoKindOfOpenChangeLeavesItsValueCacheable(t *testing.T) {
	const towns = `CREATE TABLE town (id int PRIMARY KEY, name text); INSERT INTO town VALUES (1, 'Bath');
		CREATE VIEW sizes AS SELECT town, count(*) AS shops FROM shop GROUP BY town;
		CREATE FUNCTION town_name(int) RETURNS text LANGUAGE plpgsql STABLE AS 'BEGIN RETURN (SELECT name FROM town WHERE id = $1); END';
		CREATE TABLE sale (id int PRIMARY KEY, name text) PARTITION BY RANGE (id); CREATE TABLE sale_low PARTITION OF sale FOR VALUES FROM (0) TO (10);
		INSERT INTO sale VALUES (1, 'sold')`
	const update = "UPDATE shop SET name = 'new' WHERE id = 1"
	for name, c := range map[string]struct{ before, rule, change, id, old string }{
		"savepoint":          {"", shopRule, "SAVEPOINT a; " + update + "; RELEASE a", "1", "one"},
		"lock and update":    {"", shopRule, "SELECT FROM shop FOR KEY SHARE; SAVEPOINT a; " + update, "1", "one"},
		"change of the key":  {"", shopRule, "UPDATE shop SET id = 3 WHERE id = 1", "3", "absent"},
		"column grants":      {"REVOKE SELECT ON shop FROM $role; GRANT SELECT (id, name) ON shop TO $role", shopRule, update, "1", "one"},
		"row enters a where": {"", shopRule + `, where: "name IN ('new')"`, update, "1", "absent"},
		"collection":         {"", `key: "t:{town}", table: shop, columns: [id], many: true`, "INSERT INTO shop VALUES (3, 'three')", "1", `[{"id":1},{"id":2}]`},
		"grouped view":       {"", `key: "t:{town}", table: sizes, value: {column: shops}`, "DELETE FROM shop WHERE id = 2", "1", "2"},
		"join":               {"", `key: "t:{id}", table: shop, query: "SELECT t.name FROM shop s JOIN town t ON t.id = town WHERE s.id = :id"`, "UPDATE town SET name = ''", "1", `{"name":"Bath"}`},
		"function in where":  {"", shopRule + `, where: "town_name(town) <> ''"`, "UPDATE town SET name = ''", "1", "one"},
		"partition":          {"", `key: "t:{id}", table: sale, value: {column: name}`, "UPDATE sale_low SET name = ''", "1", "sold"},
		"new partition row":  {"", `key: "t:{id}", table: sale, value: {column: name}`, "INSERT INTO sale_low VALUES (2)", "2", "absent"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, shops, towns, c.before)
			src := f.bind(c.rule)
			tx := f.begin(c.change)
			f.want(f.load(src, c.id), "uncacheable "+c.old)
			f.want(f.load(src, c.id), "uncacheable "+c.old)
			f.must(tx.Rollback())
			f.want(f.load(src, c.id), c.old)
		})
	}
}

func TestUpdateBesideAnothersLockAndAPreparedOneAreNoticed(t *testing.T) {
	f := newFixture(t, shops)
	src := f.bind(shopRule)
	f.begin("SELECT FROM shop FOR KEY SHARE")
	f.exec("BEGIN; UPDATE shop SET name = 'new' WHERE id = 1; PREPARE TRANSACTION '$role'")
	f.want(f.load(src, "1"), "uncacheable one")
	f.exec("COMMIT PREPARED '$role'")
	f.want(f.load(src, "1", "2"), "new", "two")
}

// stepBudget runs a step before the nth round trip.
type stepBudget struct {
	n    int
	step func()
}

func (b *stepBudget) Spend(context.Context, int) error {
	if b.n--; b.n == 0 {
		b.step()
	}
	return nil
}

func TestLoadThatHasWaitedForAWriterGivesTheNewRows(t *testing.T) {
	f := newFixture(t, shops)
	src := f.bind(`key: "t:{town}", table: shop, columns: [id], many: true`)
	tx := f.begin("DELETE FROM shop WHERE id = 1")
	rows, err := src.Load(t.Context(), &stepBudget{2, func() { f.must(tx.Commit()) }}, []backend.ID{{"1"}})
	f.must(err)
	if !rows[0].Cacheable || string(rows[0].Value) != `[{"id":2}]` {
		t.Errorf("got %+v", rows[0])
	}
}

func TestWriterOfAnotherTableStopsNoCaching(t *testing.T) {
	f := newFixture(t, shops, "CREATE TABLE other (id int)")
	f.begin("INSERT INTO other VALUES (1)")
	f.want(f.load(f.bind(shopRule), "3"), "absent")
	f.want(f.load(f.bind(`key: "t:{id}", table: shop, query: "SELECT random() < 2 AS v FROM shop WHERE id = :id"`), "1"), `{"v":true}`)
}

func TestReadingNeitherLocksNorWritesARow(t *testing.T) {
	f := newFixture(t, shops, "GRANT UPDATE ON shop TO $role", "CREATE FUNCTION touch() RETURNS int LANGUAGE sql AS 'UPDATE shop SET town = 2 RETURNING town'")
	f.want(f.load(f.bind(shopRule), "1", "2", "3"), "one", "two", "absent")
	if rows, err := f.bind(`key: "t:{id}", table: shop, query: "SELECT touch() FROM shop WHERE id = :id"`).Load(t.Context(), unlimited, []backend.ID{{"1"}}); err == nil {
		t.Errorf("a load has written, and gave %v", rows)
	}
	if n := f.schema.Number(t, "SELECT count(*) FROM shop WHERE xmax <> 0 OR town <> 1"); n != 0 {
		t.Errorf("%d rows were locked or changed", n)
	}
}
