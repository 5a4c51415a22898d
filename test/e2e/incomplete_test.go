package e2e

import (
	"fmt"
	"strings"
	"testing"

	"levee/test/testserver"
)

// wantIncomplete wants the log to count as incomplete for a rule, wherever that matters, in
// the same words. It returns an instance that serves the rule, and sweeps it every second.
func (s *stack) wantIncomplete(rule string, phrases ...string) *instance {
	s.t.Helper()
	s.mayReplicate().wantRefusal([]string{rule + ", consistency: strong"}, phrases...)
	required := *s
	required.budgets += ", binlog: required"
	required.wantRefusal([]string{rule}, phrases...)
	(&adopter{stack: s}).check(s.config(rule), 0, append(phrases, "swept every 3m0s")...)

	// The stale time keeps a value from expiring while the test waits.
	l := s.follow(rule + ", ttl: 10s, stale: 1h")
	wantPhrases(s.t, l.Log(), phrases...)
	if l.metric(`levee_binlog_complete{rule="shop"}`) != 0 {
		s.t.Error("the log counts as complete")
	}
	return l
}

// cascadingShops has a delete of the tenant reach shop 1 through its owner, who is in the given database.
func cascadingShops(owners string) []string {
	return []string{
		fmt.Sprintf("CREATE TABLE %[1]s.tenant (id INT PRIMARY KEY); INSERT INTO %[1]s.tenant VALUES (1)", owners),
		fmt.Sprintf("CREATE TABLE %[1]s.owner (id INT PRIMARY KEY, tenant INT, FOREIGN KEY (tenant) REFERENCES tenant (id) ON DELETE CASCADE);"+
			"INSERT INTO %[1]s.owner VALUES (1, 1)", owners),
		shopTable, insertShops(1, 2, 1),
		fmt.Sprintf("ALTER TABLE shop ADD owner INT, ADD FOREIGN KEY (owner) REFERENCES %s.owner (id) ON DELETE CASCADE; UPDATE shop SET owner = 1 WHERE id = 1", owners),
	}
}

// wantSweptAway wants a change that the log misses to end shop 1's value, with no read and no hit held up.
func (s *stack) wantSweptAway(l *instance, change ...string) {
	s.t.Helper()
	l.dial().want(getShop(1), shop(1))
	s.inSession(change...)
	eventually(s.t, "the old value is gone", func() bool {
		if l.metric(`levee_sweep_owed{rule="shop"}`) != 0 {
			s.t.Fatal("hits wait for the sweep")
		}
		return s.redis.do(getShop(1)) == null
	})
}

func TestAncestorThatTheUserMayNotReadMakesTheLogIncomplete(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.exec(strings.Join(cascadingShops(s.db.Name), "; "))
	s.exec(fmt.Sprintf("REVOKE SELECT ON %[1]s.* FROM %[1]s; GRANT SELECT ON shop TO %[1]s", s.db.Name))
	l := s.wantIncomplete(shopRule, "may not read all of owner", fmt.Sprintf("GRANT SELECT ON `%s`.`owner`", s.db.Name))
	l.awaitTroubles("Rule shop may miss changes")
	l.dial().want(getShop(1), shop(1))
	s.exec("DELETE FROM tenant")
	s.redis.dial().wantEventually(getShop(1), null)

	s.db.Grant(t, "SELECT ON owner")
	s.db.Grant(t, "SELECT ON tenant")
	eventually(t, "the log is complete", func() bool { return l.metric(`levee_binlog_complete{rule="shop"}`) == 1 })
}

func TestFilteredLogIsIncomplete(t *testing.T) {
	t.Parallel()
	const phrase = "without binlog_do_db and binlog_ignore_db"
	t.Run("the parent's database is ignored", func(t *testing.T) {
		t.Parallel()
		s := newStackOn(t, testserver.NewMySQL(t, "--binlog-ignore-db=accounts"), append([]string{"CREATE DATABASE accounts"}, cascadingShops("accounts")...)...)
		s.db.Grant(t, "SELECT ON accounts.*")
		s.wantSweptAway(s.wantIncomplete(shopRule, phrase), "USE accounts", "DELETE FROM tenant")
	})
	t.Run("a TRUNCATE from another database", func(t *testing.T) {
		t.Parallel()
		s := newStackOn(t, testserver.NewMySQL(t, "--binlog-do-db=test1"), shopTable, insertShops(1, 2, 1))
		s.wantSweptAway(s.wantIncomplete(shopRule, phrase), "USE mysql", "TRUNCATE test1.shop")
	})
}

func TestOneOfTwoPrimariesHasNoCompleteLog(t *testing.T) {
	t.Parallel()
	other, server := testserver.NewMySQL(t, "--server-id=2"), testserver.NewMySQL(t, "--log-slave-updates=1")
	s := newStackOn(t, server, shopTable, insertShops(1, 2, 1))
	replicate(t, other, server)
	replicate(t, server, other)
	s.wantIncomplete(shopRule, "the changes of another primary")
}

func TestTableWhoseRowsAreElsewhereMakesTheLogIncomplete(t *testing.T) {
	t.Parallel()
	s := newStack(t, shopTable, "CREATE TABLE part (n INT) ENGINE=MyISAM", "CREATE TABLE whole (n INT) ENGINE=MERGE UNION=(part)")
	s.wantIncomplete(`name: shop, key: "shop:{id}", table: shop, query: "SELECT (SELECT COUNT(*) FROM whole) AS n FROM shop WHERE id = :id"`, "mrg_myisam engine of whole")
}

func TestSearchOfAFulltextIndexIsServedButNotStrongly(t *testing.T) {
	t.Parallel()
	for name, rows := range map[string]string{
		"where": `columns: [id, name], where: "MATCH (name) AGAINST ('bakery')"`,
		"query": `query: "SELECT id, name FROM shop WHERE id = :id AND MATCH (name) AGAINST ('bakery' IN BOOLEAN MODE)"`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStack(t, shopTable, "CREATE FULLTEXT INDEX words ON shop (name)", "INSERT INTO shop VALUES (1, 'corner bakery'), (2, 'butcher'), (3, 'grocer')")
			c := s.wantIncomplete(`name: shop, key: "shop:{id}", table: shop, `+rows, "a FULLTEXT index changes only at commit").dial()
			c.want(getShops(1, 2), array(shopNamed(1, "corner bakery"), null))
			s.rename(2, "new bakery")
			c.wantEventually(getShop(2), shopNamed(2, "new bakery"))
		})
	}
}

func TestMatchInWhereNoticesAChangeInProgress(t *testing.T) {
	t.Parallel()
	s := newStack(t, shopTable, "CREATE FULLTEXT INDEX words ON shop (name)", "INSERT INTO shop VALUES (1, 'bakery'), (2, 'butcher')")
	c := s.serve(shopRule + `, where: "MATCH (name) AGAINST ('bakery' IN BOOLEAN MODE)"`).dial()
	tx := s.uncommitted("UPDATE shop SET name = IF(id = 1, 'grocer', 'bakery')")
	c.want(getShop(1), shopNamed(1, "bakery"))
	c.want(getShop(2), null)
	check(t, tx.Commit())
	c.want(getShops(1, 2), array(null, shopNamed(2, "bakery")))
}

func TestLogThatDoesNotOpenAfterARestartIsTrouble(t *testing.T) {
	t.Parallel()
	s := newShops(t, 2)
	s.follow(shopRule).Kill()
	s.exec("REVOKE REPLICATION SLAVE, REPLICATION CLIENT ON *.* FROM " + s.db.Name)
	l := s.serve(shopRule)
	l.awaitTroubles("Binlog is lost")
	eventually(t, "the lag grows", func() bool { return l.metric("levee_binlog_lag_seconds") > 0 })
}
