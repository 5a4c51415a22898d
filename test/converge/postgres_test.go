package converge

import (
	"fmt"
	"slices"

	"levee/test/testserver"
)

type postgresSetup struct {
	// identity is the replica identity of shop's partitions. Under the default, the log lacks a shop's old owner.
	identity string
	// published lists the publication's tables.
	published string
	// synchronousCommit is off if a crash may undo commits.
	synchronousCommit string
	cascades          int
}

func (s *site) startPostgres() {
	random := s.random
	u := postgresSetup{
		identity: pick(random, "DEFAULT", "FULL"), published: pick(random, "shop, review", "shop, review", "shop, review", "shop"),
		synchronousCommit: pick(random, "on", "off"), cascades: pick(random, 0, 1, 2, 2),
	}
	s.t.Logf("%+v", u)
	db := testserver.NewPostgres(s.t, "synchronous_commit="+u.synchronousCommit).NewDatabase(s.t)
	s.db = database{
		admin: db.Admin, addr: db.Server.Addr, crash: db.Server.Restart,
		settings:     func(addr string) string { return fmt.Sprintf("postgres: {dsn: %q}", db.DSNVia(addr)) },
		hidesChanges: u.published == "shop", ownChanges: postgresChanges,
		sleep: "SELECT pg_sleep(%v)", insertMissing: "INSERT INTO %s %s ON CONFLICT DO NOTHING", commitPrepared: "COMMIT PREPARED 'x'",
	}
	s.create(slices.Concat([]string{
		"CREATE SCHEMA accounts",
		"CREATE TABLE accounts.tenant (id int PRIMARY KEY)",
		"CREATE TABLE accounts.owner (id int PRIMARY KEY, tenant_id int NOT NULL)",
		"CREATE TABLE shop (id int PRIMARY KEY, owner_id int NOT NULL, name varchar(90) NOT NULL) PARTITION BY RANGE (id); CREATE INDEX ON shop (owner_id)",
		"CREATE TABLE first_shops PARTITION OF shop FOR VALUES FROM (0) TO (100); ALTER TABLE first_shops REPLICA IDENTITY " + u.identity,
		"CREATE TABLE other_shops PARTITION OF shop DEFAULT; ALTER TABLE other_shops REPLICA IDENTITY " + u.identity,
		"CREATE TABLE review (id serial PRIMARY KEY, shop_id int NOT NULL); CREATE INDEX ON review (shop_id)",
		"ALTER ROLE " + db.Name + " REPLICATION; CREATE PUBLICATION levee FOR TABLE " + u.published,
	}, foreignKeys[:u.cascades]), "CHECKPOINT")
}

// A change of several statements is one transaction, so that a crash leaves the tables usable.
var postgresChanges = []change{
	{"a prepared transaction", longChange, func(s *site) []string {
		return []string{"BEGIN", s.renameSome(), "PREPARE TRANSACTION 'x'", "SELECT pg_sleep(1)", pick(s.random, "COMMIT", "COMMIT", "ROLLBACK") + " PREPARED 'x'"}
	}},
	{"DDL", shortChange, func(s *site) []string { return []string{s.reshape(""), s.renameSome()} }},
	{"a rewrite", shortChange, func(s *site) []string {
		return []string{"ALTER TABLE shop ALTER name TYPE varchar(90) USING " + s.newName()}
	}},
	{"a change to a detached partition", shortChange, func(s *site) []string {
		return []string{"ALTER TABLE shop DETACH PARTITION first_shops; UPDATE first_shops SET name = " + s.newName() +
			"; ALTER TABLE shop ATTACH PARTITION first_shops FOR VALUES FROM (0) TO (100)"}
	}},
	{"a change outside the publication", shortChange, func(s *site) []string {
		return []string{"ALTER PUBLICATION levee DROP TABLE shop; " + s.renameSome() + "; ALTER PUBLICATION levee ADD TABLE shop"}
	}},
	{"a TRUNCATE", shortChange, func(s *site) []string { return []string{"TRUNCATE " + pick(s.random, "shop", "first_shops", "review")} }},
}
