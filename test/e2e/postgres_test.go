package e2e

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"levee/test/testserver"
)

// A postgresStack is one test's Redis and PostgreSQL database. Its stack has an empty MySQL database too.
type postgresStack struct {
	*stack
	pg *testserver.PostgresDatabase
}

// newPostgresShops has the shops from 1 to 10, and a role that may only SELECT.
func newPostgresShops(t *testing.T, server *testserver.Postgres, setup ...string) postgresStack {
	t.Helper()
	return postgresStack{newStack(t), server.NewDatabase(t, append([]string{shopTable, insertShops(1, 10, 1)}, setup...)...)}
}

func (s postgresStack) config(rules ...string) string {
	return s.stack.config() + fmt.Sprintf("postgres: {dsn: %q, timeout: 20s}\nrules: [{%s}]\n", s.pg.DSN(), strings.Join(rules, "}, {"))
}

func (s postgresStack) serve(rules ...string) *instance {
	s.t.Helper()
	return launch(s.t, s.config(rules...)).ready()
}

func (l *instance) following() *instance {
	l.t.Helper()
	eventually(l.t, "the log is followed", func() bool { return l.metric("levee_binlog_following") == 1 })
	l.awaitTrust()
	return l
}

func (s postgresStack) exec(statements string) {
	s.t.Helper()
	awaitFills(s.t, nil)
	s.pg.Exec(s.t, statements)
}

func (c *client) await(command command, want reply) {
	c.t.Helper()
	eventually(c.t, fmt.Sprintf("%q gives %q", command, want), func() bool { return c.do(command) == want })
}

func TestPostgresWithSelectAloneKeepsThePromises(t *testing.T) {
	t.Parallel()
	s := newPostgresShops(t, sharedPostgres, "CREATE VIEW slow AS SELECT id, name FROM shop WHERE pg_sleep(0.3) IS NOT NULL")
	rules := []string{shopRule, `name: slow, key: "slow:{id}", table: shop, query: "SELECT * FROM slow WHERE id = :id"`,
		`name: names, key: "names", table: shop, type: set, value: {column: name}`}
	levees := []*instance{s.serve(rules...), s.serve(rules...)}

	var herd sync.WaitGroup
	for i := range 20 {
		c := levees[i%2].dial()
		herd.Go(func() { c.want(cmd("GET slow:1"), shop(1)) })
	}
	herd.Wait()
	const statements = `levee_sql_statements_total{purpose="load",rule="slow"}`
	if n := levees[0].metric(statements) + levees[1].metric(statements); n < 3 || n >= 6 {
		t.Errorf("twenty misses have cost %d statements, where a load takes three and a new connection two", n)
	}

	c := levees[0].dial()
	c.want(getShop(11), null)
	s.exec(insertShops(11, 11, 1))
	c.want(getShop(11), shop(11))

	tx, err := s.pg.Admin.Begin()
	check(t, err)
	_, err = tx.Exec("UPDATE shop SET name = 'new' WHERE id = 2")
	check(t, err)
	c.do(cmd("DEL shop:2 names"))
	time.Sleep(2100 * time.Millisecond) // until no fill is provisional
	c.want(getShop(2), shop(2))
	c.want(cmd("SISMEMBER names new"), integer(0))
	check(t, tx.Commit())
	c.want(getShop(2), shopNamed(2, "new"))
	c.want(cmd("SISMEMBER names new"), integer(1))
}

func TestPostgresStrongReadSeesEveryCommitAndMigration(t *testing.T) {
	t.Parallel()
	s := newPostgresShops(t, sharedPostgres)
	s.pg.Publish(t, "shop")
	const rule = shopRule + ", consistency: strong, local: {max_bytes: 1MiB}"
	levees := []*instance{s.serve(rule).following(), s.serve(rule).following()}
	clients := []*client{levees[0].dial(), levees[1].dial()}
	wantEverywhere := func(want reply) {
		t.Helper()
		for _, c := range append(clients, clients...) {
			c.want(getShop(1), want)
		}
	}
	for round := range 60 {
		s.exec(fmt.Sprintf("SET LOCAL synchronous_commit = %t; UPDATE shop SET name = '%d' WHERE id = 1", round%2 == 0, round))
		wantEverywhere(shopNamed(1, fmt.Sprint(round)))
	}
	for _, migration := range []struct {
		sql  string
		want reply
	}{
		{"ALTER TABLE shop ALTER name TYPE text USING 'rewritten'", shopNamed(1, "rewritten")},
		{`CREATE TABLE next (LIKE shop INCLUDING ALL); INSERT INTO next VALUES (1, 'swapped'); DROP TABLE shop;
			ALTER TABLE next RENAME TO shop; ALTER PUBLICATION levee ADD TABLE shop`, shopNamed(1, "swapped")},
		{"TRUNCATE shop", null},
	} {
		hits := levees[0].reads("hit")
		eventually(t, "strong reads are hits", func() bool { return !clients[0].do(getShop(1)).isLeveeError() && levees[0].reads("hit") > hits })
		s.exec(migration.sql)
		wantEverywhere(migration.want)
	}
}

func TestPostgresOutlastsRestartsAndLeavesNoSlot(t *testing.T) {
	t.Parallel()
	s := newPostgresShops(t, testserver.NewPostgres(t))
	s.pg.Publish(t, "shop")
	l := s.serve(shopRule).following()
	c := l.dial()
	c.want(getShop(1), shop(1))

	l.Freeze()
	check(t, s.pg.Server.Restart())
	s.exec("UPDATE shop SET name = 'after a restart'")
	l.Thaw()
	c.await(getShop(1), shopNamed(1, "after a restart"))

	hasNoSlot := func() bool { return s.pg.Number(t, "SELECT count(*) FROM pg_replication_slots") == 0 }
	l.following().Freeze()
	eventually(t, "a frozen instance's slot is gone", hasNoSlot)
	s.exec("UPDATE shop SET name = 'while frozen'")
	l.Thaw()
	c.await(getShop(1), shopNamed(1, "while frozen"))

	l.following().Kill()
	eventually(t, "a killed instance's slot is gone", hasNoSlot)
	s.exec("UPDATE shop SET name = 'while down'")
	s.serve(shopRule).following().dial().await(getShop(1), shopNamed(1, "while down"))
}

func TestPostgresAndMySQLRulesShareAnInstance(t *testing.T) {
	t.Parallel()
	s := newPostgresShops(t, sharedPostgres)
	s.pg.Publish(t, "shop")
	s.exec("GRANT INSERT, UPDATE ON shop TO " + s.pg.Name)
	s.stack.exec(shopTable + "; " + insertShops(1, 1, 1))
	s.mayReplicate()
	yaml := s.stack.config(shopRule, `name: other, key: "other:{id}", database: pg, table: shop, value: {column: name}, write: through`,
		`name: page, key: "page:{id}", database: pg, table: shop, fill: client, max_lag: 1ms`)
	c := launch(t, yaml+fmt.Sprintf("databases: {pg: {dsn: %q, wal: required, timeout: 20s}}\n", s.pg.DSN())).ready().following().dial()
	c.want(cmd("MGET shop:1 other:2 page:2"), array(shop(1), bulk(shopName(2)), null))
	c.do(cmd("SET page:2 rendered"))
	c.want(cmd("GET page:2"), bulk("rendered"))

	c.do(cmd("SET other:2 written"))
	if s.pg.Number(t, "SELECT count(*) FROM shop WHERE name = 'written'") != 1 {
		t.Error("the SET has not reached the row")
	}
	s.stack.exec("UPDATE shop SET name = 'new'")
	c.await(cmd("MGET shop:1 other:2 page:2"), array(shopNamed(1, "new"), bulk("written"), null))
}

func TestPostgresIsAdoptedByInitAndCheck(t *testing.T) {
	t.Parallel()
	s := newPostgresShops(t, sharedPostgres, `CREATE SCHEMA crm; CREATE TABLE crm."Town" (id int PRIMARY KEY, label text);
		CREATE TABLE crm."Customer" (id serial PRIMARY KEY, "fullName" text, active bool, since timestamptz, "townId" int REFERENCES crm."Town");
		INSERT INTO crm."Town" VALUES (1, 'Marylebone');
		INSERT INTO crm."Customer" VALUES (1, 'Ada Lovelace', true, '2024-02-29 10:00Z', 1), (2, 'Bruno Schulz', false, '2024-03-01 11:00:00.5Z', 1)`)
	a := &adopter{s.stack, []string{"PGPASSWORD=" + s.pg.Password}}
	a.dsn = s.pg.DSN()
	a.cache("customer:1", `{"id":1,"fullName":"Ada Lovelace","active":true,"since":"2024-02-29T10:00:00.000Z"}`)
	a.cache("customer:2", `{"id":2,"fullName":"Bruno Schulz","active":false,"since":"2024-03-01T11:00:00.500Z"}`)
	a.cache(":1:customer:1", pickled("Ada Lovelace", "Marylebone"))
	a.cache(":1:customer:2", pickled("Bruno Schulz", "Marylebone"))

	yaml := a.discover()
	wantPhrases(t, yaml, "postgres:\n  dsn: \"postgres://"+s.pg.Name+":${PGPASSWORD}@")
	wantPhrases(t, ruleFor(t, yaml, "customer:{id}"), `table: "crm.Customer"`, "time: iso_utc")
	wantPhrases(t, ruleFor(t, yaml, ":1:customer:{id}"), "fill: client", `{table: "crm.Town", keys: `)
	a.check(yaml, 0, "connected to PostgreSQL", "run ALTER ROLE")
	s.exec("ALTER ROLE " + s.pg.Name + " REPLICATION")
	const publish = `CREATE PUBLICATION "levee" FOR TABLE ONLY crm."Customer", ONLY crm."Town"`
	a.check(yaml, 0, publish)
	s.exec(publish)
	a.check(yaml, 0, "WAL\n  ok    can be followed", "0 failures, 0 warnings")

	c := launch(t, strings.ReplaceAll(yaml, "mode: shadow", "mode: serve"), a.env...).ready().following().dial()
	s.exec(`UPDATE crm."Town" SET label = 'Bath'; UPDATE crm."Customer" SET active = true WHERE id = 2`)
	c.await(cmd("MGET :1:customer:1 customer:2"), array(null, bulk(`{"id":2,"fullName":"Bruno Schulz","active":true,"since":"2024-03-01T11:00:00.500Z"}`)))
}
