package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

const labelRule = `name: label, key: "label:{id}", table: shop, value: {column: label}`

// stopOnceProven stops an instance after Redis has heard that so many rules and a login work.
func (s *stack) stopOnceProven(l *instance, rules int) {
	s.t.Helper()
	eventually(s.t, "the rules are on record", func() bool {
		return strings.Count(s.redis.do(cmd("HKEYS levee:rules")).body(), "proof:") > rules
	})
	l.Kill()
}

func TestDroppedColumnStopsOnlyItsRule(t *testing.T) {
	t.Parallel()
	s := newStack(t, shopTable, insertShops(1, 10, 1), "ALTER TABLE shop ADD label TEXT")
	l := s.serve(labelRule, shopRule)
	s.exec("ALTER TABLE shop DROP COLUMN label")
	wantBroken := func() {
		within(t, 10*time.Second, "the alert fires", func() bool { return l.metric(`levee_rule_broken{rule="label"}`) == 1 })
		l.awaitTroubles("Rule label is broken")
		c := l.dial()
		wantPhrases(t, string(c.do(cmd("GET label:1"))), "-ERR levee: ", "has no column label")
		c.want(cmd("GET label:lock"), null)
		c.want(cmd("SET session:1 x"), ok)
		c.want(getShop(1), shop(1))
	}
	wantBroken()

	s.stopOnceProven(l, 2)
	l = s.serve(labelRule+", ttl: 5m", shopRule)
	wantBroken()
	s.redis.do(cmd("FLUSHALL"))
	s.stopOnceProven(l, 2)
	l = s.serve(labelRule+", ttl: 5m", shopRule)
	l.reload(s.config(labelRule+", ttl: 5m", shopRule+", ttl: 7m"), "reloaded")
	s.wantRefusal([]string{strings.Replace(shopRule, "[id, name]", "[id, nmae]", 1)}, "did you mean name")
	s.wantRefusal([]string{strings.Replace(labelRule, "label:{id}", "new:{id}", 1)}, "has no column label")

	s.exec("ALTER TABLE shop ADD label VARCHAR(9) DEFAULT 'back'")
	l.dial().wantEventually(cmd("GET label:1"), bulk("back"))
	eventually(t, "the alert ends", func() bool { return l.metric(`levee_rule_broken{rule="label"}`) == 0 })
}

func TestRuleThatHasServedStartsWhateverHasBecomeOfItsDatabase(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]struct{ spoil, mend string }{
		"a renamed table": {"RENAME TABLE shop TO store", "RENAME TABLE store TO shop"},
		"a lost grant":    {"REVOKE SELECT ON USER.* FROM USER", "GRANT SELECT ON USER.* TO USER"},
		"a locked user":   {"ALTER USER USER ACCOUNT LOCK", "ALTER USER USER ACCOUNT UNLOCK"},
		"another engine":  {"ALTER TABLE shop ENGINE = MyISAM", "ALTER TABLE shop ENGINE = InnoDB"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShops(t, 10)
			forUser := strings.NewReplacer("USER USER", "USER "+s.db.Name, "USER", s.db.Name).Replace
			rules := []string{shopRule, `name: ids, key: "ids:{id}", table: shop, type: set, value: {column: name}`}
			s.stopOnceProven(s.serve(rules...), 2)
			s.exec(forUser(change.spoil))
			c := s.serve(rules...).dial()
			wantLeveeError(t, c.do(getShop(1)))
			c.want(cmd("SADD ids:1 x"), integer(1))
			s.exec(forUser(change.mend))
			c.wantEventually(getShop(1), shop(1))
		})
	}
}

func TestMistypedUserStopsARuleThatHasServed(t *testing.T) {
	t.Parallel()
	s := newShops(t, 1)
	s.stopOnceProven(s.serve(shopRule), 1)
	refused := 0
	for i := range 2 {
		wrong := *s
		wrong.dsn = s.dsnFor(fmt.Sprint("nobody", i))
		l := launch(t, wrong.config(shopRule))
		eventually(t, "Levee stops or listens", func() bool { return l.Exited() || strings.Contains(l.Log(), "listening") })
		if l.Exited() {
			refused++
		}
	}
	// One login in 256 has the same tag as another.
	if refused == 0 {
		t.Error("Levee starts with a login that has never worked")
	}
}

func TestStrongRuleThatHasLostItsLogStartsAndReadsFromTheDatabase(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	l, c := s.followStrongly(strongRule)
	c.want(getShop(1), shop(1))
	s.stopOnceProven(l, 1)
	s.exec("REVOKE REPLICATION SLAVE, REPLICATION CLIENT ON *.* FROM " + s.db.Name)
	s.rename(1, "new")

	l = s.serve(strongRule)
	l.dial().want(getShop(1), shopNamed(1, "new"))
	l.awaitTroubles("Binlog is lost", "Rule shop has lost its binlog")
	eventually(t, "the alert fires", func() bool { return l.metric(`levee_rule_broken{rule="shop"}`) == 1 })
	s.mayReplicate()
	l.awaitTroubles()
}

func TestPasswordFromAReloadCountsAsOneThatHasWorked(t *testing.T) {
	t.Parallel()
	s := newShops(t, 1)
	l := s.serve(shopRule)
	s.exec(fmt.Sprintf("ALTER USER %s IDENTIFIED BY 'another'", s.db.Name))
	s.dsn = s.dsnFor(s.db.Name + ":another")
	l.reload(s.config(shopRule), "reloaded")
	time.Sleep(time.Second) // for a heartbeat
	s.stopOnceProven(l, 1)
	s.exec(fmt.Sprintf("ALTER USER %s ACCOUNT LOCK", s.db.Name))
	s.dsn += "?timeout=5s"
	s.serve(shopRule).dial().want(cmd("PING"), pong)
}
