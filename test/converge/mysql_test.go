package converge

import (
	"fmt"
	"strings"

	"levee/test/testserver"
)

type mysqlSetup struct {
	// filter is an argument of the server's, or empty.
	filter, rowImage, rowMetadata string
	// flushAtCommit is 0 if a crash may undo commits.
	flushAtCommit int
	// cascades is how many foreign keys lead from shop to owner, and on to tenant.
	cascades int
	// leastGrants keeps the user from the tables that no rule reads.
	leastGrants bool
}

func (s *site) startMySQL() {
	random := s.random
	u := mysqlSetup{
		filter:   pick(random, "", "", "", "", "", "--binlog-do-db=test1", "--binlog-ignore-db=accounts"),
		rowImage: pick(random, "FULL", "FULL", "MINIMAL", "NOBLOB"), rowMetadata: pick(random, "MINIMAL", "FULL"),
		flushAtCommit: pick(random, 0, 2), cascades: pick(random, 0, 1, 2, 2), leastGrants: random.IntN(3) == 0,
	}
	s.t.Logf("%+v", u)
	args := fmt.Sprintf("%s --binlog-row-image=%s --binlog-row-metadata=%s --innodb-flush-log-at-trx-commit=%d", u.filter, u.rowImage, u.rowMetadata, u.flushAtCommit)
	db, err := testserver.NewMySQL(s.t, strings.Fields(args)...).CreateDatabase()
	s.must(err)
	s.t.Cleanup(db.Close)
	s.db = database{
		admin: db.Admin, addr: db.Server.Addr, crash: db.Server.Restart,
		settings:     func(addr string) string { return fmt.Sprintf("mysql: {dsn: %q}", db.DSNVia(addr)) },
		hidesChanges: u.filter != "" || (u.leastGrants && u.cascades > 0), ownChanges: mysqlChanges(db.Name),
		sleep: "DO SLEEP(%v)", insertMissing: "INSERT IGNORE INTO %s %s", commitPrepared: "XA COMMIT 'x'",
	}
	s.create(u.schema(db.Name), "FLUSH ENGINE LOGS")
}

func (u mysqlSetup) schema(user string) []string {
	statements := append([]string{
		"CREATE DATABASE accounts",
		"CREATE TABLE accounts.tenant (id INT PRIMARY KEY)",
		"CREATE TABLE accounts.owner (id INT PRIMARY KEY, tenant_id INT NOT NULL)",
		"CREATE TABLE shop (id INT PRIMARY KEY, owner_id INT NOT NULL, name VARCHAR(90) NOT NULL, KEY (owner_id))",
		"CREATE TABLE review (id INT AUTO_INCREMENT PRIMARY KEY, shop_id INT NOT NULL, KEY (shop_id))",
		"CREATE TABLE renaming (shop_id INT, name VARCHAR(90))",
		"CREATE TRIGGER renames AFTER INSERT ON renaming FOR EACH ROW UPDATE shop SET name = NEW.name WHERE id = NEW.shop_id",
		"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO " + user,
	}, foreignKeys[:u.cascades]...)
	if u.leastGrants {
		return append(statements, fmt.Sprintf("REVOKE SELECT ON %[1]s.* FROM %[1]s", user), "GRANT SELECT ON shop TO "+user, "GRANT SELECT ON review TO "+user)
	}
	return append(statements, "GRANT SELECT ON accounts.* TO "+user)
}

func mysqlChanges(schema string) []change {
	// This adds the column before the shops' names.
	reshape := func(s *site) string { return s.reshape(pick(s.random, "FIRST", "AFTER id")) }
	return []change{
		{"an XA transaction", longChange, func(s *site) []string {
			return []string{"XA START 'x'", s.renameSome(), "XA END 'x'", "XA PREPARE 'x'", "DO SLEEP(1)", pick(s.random, "XA COMMIT 'x'", "XA COMMIT 'x'", "XA ROLLBACK 'x'")}
		}},
		{"DDL", shortChange, func(s *site) []string { return []string{reshape(s), s.renameSome()} }},
		{"DDL that is not logged", shortChange, func(s *site) []string {
			return []string{"SET sql_log_bin = 0", reshape(s), "SET sql_log_bin = 1", s.renameSome()}
		}},
		{"a TRUNCATE", shortChange, func(s *site) []string {
			return []string{"USE " + pick(s.random, schema, "accounts"), "TRUNCATE " + schema + pick(s.random, ".shop", ".shop", ".review")}
		}},
		{"a trigger in a MIXED session", shortChange, func(s *site) []string {
			return []string{"SET SESSION binlog_format = 'MIXED'", fmt.Sprintf("INSERT INTO renaming VALUES (%d, %s)", 1+s.random.IntN(cardRule.ids), s.newName())}
		}},
	}
}
