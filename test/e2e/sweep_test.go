package e2e

import (
	"fmt"
	"testing"

	"levee/test/testserver"
)

// A table with a text key, whose pattern matches much of the application's own data.
// The rules are named shop, as follow and sweeps expect.
const (
	userTable = "CREATE TABLE user (name VARCHAR(40) PRIMARY KEY, mail VARCHAR(40))"
	userRows  = "INSERT INTO user VALUES ('ann', 'a'), ('bob', 'b'), ('cy', 'c'), ('di', 'd'), ('ed', 'e')"
	userKey   = `name: shop, key: "user:{name}", table: user, `
	userRule  = userKey + "columns: [name, mail]"
)

func user(name, mail string) reply { return bulk(fmt.Sprintf(`{"name":%q,"mail":%q}`, name, mail)) }

// unlogged changes rows in a way that only a sweep can notice.
func (s *stack) unlogged(statements ...string) {
	s.t.Helper()
	s.inSession(append([]string{"SET sql_log_bin = 0"}, statements...)...)
}

// askForSweep inserts a row that no test reads, and has that logged as a statement.
func (s *stack) askForSweep(table string) {
	s.t.Helper()
	s.inSession("SET SESSION binlog_format = 'STATEMENT'", "INSERT INTO "+table+" VALUES ('999', '')")
}

// newGatedStack has a server of its own, since other tests' rows in a shared binlog
// could be held at the gate.
func newGatedStack(t *testing.T, setup ...string) (*stack, *testserver.Gate) {
	t.Helper()
	s := newStackOn(t, testserver.NewMySQL(t), setup...)
	return s, s.gate()
}

func (l *instance) awaitSweep() {
	l.t.Helper()
	eventually(l.t, "a sweep has ended", func() bool { return l.sweeps() > 0 })
}

// onBothTopologies runs a test on one Redis and on a cluster.
func onBothTopologies(t *testing.T, test func(*testing.T)) {
	t.Parallel()
	for _, name := range []string{"standalone/redis", "cluster/redis"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func TestSweepDeletesOnlyCachedRowsThatAreWrong(t *testing.T) {
	onBothTopologies(t, func(t *testing.T) {
		s := newStack(t, userTable, userRows)
		levee := s.follow(userRule + `, absent: {reply: "*"}`)
		c, direct := levee.dial(), s.redis.dial()
		c.pipeline(cmd("GET user:ann"), cmd("GET user:bob"), cmd("GET user:cy"))
		kept := map[string]string{
			"user:session:f0": `{"token":"t"}`, "user:session:f1": user("ann", "a").body(), "user:visits": "7", "user:nobody": "*",
			"user:ed": `{"mail": "e", "name": "ed"}`,
		}
		for key, value := range kept {
			direct.want(command{"SET", key, value}, ok)
		}
		direct.pipeline(cmd("HSET user:ann:cart tea 1"), cmd("RPUSH user:queue job"), cmd("HSET user:di mail d"), cmd("SET user:flo *"))

		s.unlogged("UPDATE user SET mail = 'new' WHERE name IN ('bob', 'di')", "DELETE FROM user WHERE name = 'cy'", "INSERT INTO user VALUES ('flo', 'f')")
		s.askForSweep("user")
		levee.awaitSweep()

		for key, value := range kept {
			s.redis.wantCached(key, bulk(value))
		}
		s.redis.wantCached("user:ann", user("ann", "a"))
		direct.want(cmd("EXISTS user:ann:cart user:queue user:di"), integer(3))
		direct.want(cmd("EXISTS user:bob user:cy user:flo"), integer(0))
	})
}

func TestBinlogAndWritesDeleteNoKeyOfAnotherType(t *testing.T) {
	onBothTopologies(t, func(t *testing.T) {
		s := newStack(t, userTable, userRows)
		s.db.Grant(t, "INSERT, UPDATE ON "+s.db.Name+".*")
		c, direct := s.follow(userRule+", write: through").dial(), s.redis.dial()
		direct.pipeline(cmd("HSET user:ann mail a"), cmd("SADD user:bob b"))
		c.want(cmd("GET user:ed"), user("ed", "e"))
		c.want(command{"SET", "user:bob", user("bob", "set").body()}, ok)
		s.exec("UPDATE user SET mail = 'new' WHERE name = 'ann'; UPDATE user SET mail = 'new' WHERE name = 'ed'")
		c.wantEventually(cmd("GET user:ed"), user("ed", "new"))
		direct.want(cmd("EXISTS user:ann user:bob"), integer(2))
	})
}

func TestSweepTellsOneColumnFromTheApplicationsStrings(t *testing.T) {
	onBothTopologies(t, func(t *testing.T) {
		s := newStack(t, userTable, userRows)
		levee := s.follow(userKey + "value: {column: mail}")
		c := levee.dial()
		c.want(cmd("MGET user:ann user:bob"), array(bulk("a"), bulk("b")))
		c.pipeline(cmd("SET user:session:f0 token"), cmd("SET user:cy c"), cmd("SET user:di d"))
		s.unlogged("DELETE FROM user WHERE name = 'ann'", "UPDATE user SET mail = NULL WHERE name = 'cy'", "UPDATE user SET mail = 'new' WHERE name = 'di'")
		s.askForSweep("user")
		levee.awaitSweep()
		s.redis.dial().want(cmd("MGET user:ann user:bob user:cy user:di user:session:f0"), array(null, bulk("b"), null, null, bulk("token")))
		wantPhrases(t, levee.Log(), "may be the application's own", "example=user:session:f0")
	})
}

func TestSweepDeletesItsOwnRowOfNulls(t *testing.T) {
	t.Parallel()
	s := newStack(t, userTable, userRows, "UPDATE user SET mail = NULL")
	levee := s.follow(userKey + "columns: [mail], value: {nulls: omit}")
	c := levee.dial()
	c.want(cmd("GET user:ann"), bulk("{}"))
	c.want(cmd("SET user:settings {}"), ok)
	s.exec("TRUNCATE user")
	levee.awaitSweep()
	s.redis.dial().want(cmd("MGET user:ann user:settings"), array(null, bulk("{}")))
}

func TestSweepKeepsToTheIDChecks(t *testing.T) {
	t.Parallel()
	s := newStack(t, userTable, userRows)
	levee := s.follow(userKey + `value: {column: mail}, ids: {name: {pattern: "^[a-z]+$"}}`)
	levee.dial().pipeline(cmd("SET user:session:f0 token"), cmd("SET user:ann a EX 600"))
	s.exec("TRUNCATE user")
	levee.awaitSweep()
	s.redis.dial().want(cmd("MGET user:ann user:session:f0"), array(null, bulk("token")))
}

func TestSweepLosesNothingThatIsWrittenWhileItCompares(t *testing.T) {
	t.Parallel()
	s, gate := newGatedStack(t, userTable, userRows)
	levee := s.follow(userRule)
	c := levee.dial()
	c.want(cmd("MGET user:ann user:bob user:cy"), array(user("ann", "a"), user("bob", "b"), user("cy", "c")))
	s.unlogged("DELETE FROM user WHERE name IN ('ann', 'bob')", "UPDATE user SET mail = 'compared' WHERE name = 'cy'")
	hold := gate.Hold("compared")
	s.askForSweep("user")
	hold.Wait(t)
	c.pipeline(cmd("SET user:ann mine"), cmd("DEL user:bob"), cmd("RPUSH user:bob job"))
	hold.Release()
	levee.awaitSweep()
	s.redis.wantCached("user:ann", bulk("mine"))
	s.redis.wantCached("user:cy", null)
	c.want(cmd("LLEN user:bob"), integer(1))
}

func TestSweepVoidsLoadsAndAbsences(t *testing.T) {
	onBothTopologies(t, func(t *testing.T) {
		s, gate := newGatedStack(t, shopTable, insertShops(1, 10, 1))
		levee := s.follow(shopRule + ", index: {enabled: false}")
		c, hold := levee.dial(), gate.Hold(shopName(1))
		c.want(getShop(11), null)
		c.send(getShop(1))
		hold.Wait(t)
		s.unlogged(renameShop1, insertShops(11, 11, 1))
		s.askForSweep("shop")
		levee.awaitSweep()
		hold.Release()
		c.receive()
		c.want(cmd("MGET shop:1 shop:11"), array(shopNamed(1, "new"), shop(11)))
	})
}

func TestSweepDoesNotTrustALockedRow(t *testing.T) {
	t.Parallel()
	s := newStack(t, userTable, userRows)
	levee := s.follow(userRule + `, absent: {reply: "*"}`)
	c := levee.dial()
	c.pipeline(cmd("MGET user:ann user:bob"), cmd("MSET user:flo * user:nobody * user:visits 7"))
	tx := s.uncommitted("UPDATE user SET mail = 'new' WHERE name = 'ann'; INSERT INTO user VALUES ('flo', 'f')")
	s.askForSweep("user")
	levee.awaitSweep()
	s.redis.dial().want(cmd("MGET user:ann user:flo user:bob user:nobody user:visits"), array(null, null, user("bob", "b"), bulk("*"), bulk("7")))
	check(t, tx.Rollback())
}

func TestSweepGetsPastRowsThatCannotBeLoaded(t *testing.T) {
	t.Parallel()
	for _, statement := range []string{"ALTER TABLE user DROP mail", "DROP TABLE user"} {
		t.Run(statement, func(t *testing.T) {
			t.Parallel()
			s := newStack(t, userTable, userRows)
			levee := s.follow(userRule)
			levee.dial().pipeline(cmd("GET user:ann"), cmd("SET user:visits 7"))
			s.exec(statement)
			levee.awaitSweep()
			s.redis.dial().want(cmd("MGET user:ann user:visits"), array(null, bulk("7")))
		})
	}
}

func TestSweepWaitsForADatabaseThatIsAway(t *testing.T) {
	t.Parallel()
	s, gate := newGatedStack(t, userTable, userRows)
	s.budgets = "timeout: 1s"
	levee := s.follow(userRule)
	levee.dial().pipeline(cmd("MGET user:ann user:bob"), cmd("SET user:visits 7"))
	s.unlogged("UPDATE user SET mail = 'new' WHERE name = 'ann'")
	hold, cached := gate.Hold("bob"), cmd("MGET user:ann user:bob user:visits")
	s.askForSweep("user")
	eventually(t, "the sweep has tried again", func() bool { return len(s.db.Statements(t).Loads()) >= 3 })
	s.redis.dial().want(cached, array(user("ann", "a"), user("bob", "b"), bulk("7")))
	hold.Release()
	levee.awaitSweep()
	s.redis.dial().want(cached, array(null, user("bob", "b"), bulk("7")))
}

func TestSweepLeavesAQueuedWrite(t *testing.T) {
	t.Parallel()
	s := newStack(t, userTable, userRows)
	s.db.Grant(t, "ALL ON "+s.db.Name+".*")
	levee := s.follow(userRule + ", write: behind")
	tx := s.uncommitted("UPDATE user SET mail = 'locked' WHERE name = 'ann'")
	levee.dial().want(command{"SET", "user:ann", user("ann", "queued").body()}, ok)
	s.askForSweep("user")
	levee.awaitSweep()
	s.redis.wantCached("user:ann", user("ann", "queued"))
	check(t, tx.Rollback())
}

func TestSweepMergesItsLoadsAndEvictsNoRightValue(t *testing.T) {
	t.Parallel()
	const rows = 3000
	s := newShops(t, rows)
	levee := s.follow(shopRule)
	levee.dial().pipeline(forIDs(1, rows, getShop)...)
	sql := s.meter()
	s.exec("ALTER TABLE shop ADD INDEX (name)")
	levee.awaitSweep()
	s.redis.dial().want(append(cmd("EXISTS"), forIDs(1, rows, shopKey)...), integer(rows))
	if loads := len(sql.statements().Loads()); loads > rows/50 {
		t.Errorf("%d keys cost %d loads", rows, loads)
	}
}

func TestSweepDeletesAListWhoseRowsAreAllGone(t *testing.T) {
	t.Parallel()
	s := newStack(t, "CREATE TABLE review (id INT PRIMARY KEY, shop_id INT, INDEX (shop_id))", "INSERT INTO review VALUES (1, 7), (2, 7)")
	c := s.follow(`name: shop, key: "reviews:{shop_id}", table: review, columns: "*", many: true`).dial()
	c.want(cmd("GET reviews:7"), bulk(`[{"id":1,"shop_id":7},{"id":2,"shop_id":7}]`))
	s.exec("TRUNCATE review")
	c.wantEventually(cmd("GET reviews:7"), null)
}
