package e2e

import (
	"fmt"
	"testing"
)

// linkRule caches the one column, ref, of a table that has the rule's name.
func linkRule(table string, db int) string {
	return fmt.Sprintf(`name: %[1]s, key: "%[1]s:{id}", table: %[1]s, columns: [ref], write: behind, db: %d`, table, db)
}

// newLinkedTables takes pairs of a table and the table to which its ref refers, or "".
func newLinkedTables(t *testing.T, pairs ...string) *stack {
	t.Helper()
	s := newStack(t)
	for i := 0; i < len(pairs); i += 2 {
		s.exec("CREATE TABLE " + pairs[i] + " (id INT PRIMARY KEY, ref INT)")
		s.mayWrite(pairs[i])
	}
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			s.exec("ALTER TABLE " + pairs[i] + " ADD FOREIGN KEY (ref) REFERENCES " + pairs[i+1] + " (id)")
		}
	}
	return s
}

func setLink(table string, id int, ref any) command {
	return cmd(`SET %s:%d {"ref":%v}`, table, id, ref)
}

// wantRows checks the number of a table's rows, once its rule in Redis database db has drained.
func (s *stack) wantRows(table string, db, want int) {
	s.t.Helper()
	c := s.redis.dial()
	c.want(cmd("SELECT %d", db), ok)
	c.wantEventually(cmd("XLEN levee:behind:%s", table), integer(0))
	var got int
	check(s.t, s.db.Admin.QueryRow("SELECT COUNT(*) FROM "+table).Scan(&got))
	if got != want {
		s.t.Errorf("%s has %d rows, want %d", table, got, want)
	}
}

func TestChainOfForeignKeysArrivesAcrossDatabasesAndInstances(t *testing.T) {
	t.Parallel()
	s := newLinkedTables(t, "orders", "", "item", "orders", "note", "item")
	rules := []string{linkRule("note", 0), linkRule("item", 1), linkRule("orders", 0)}
	one, other := s.serve(rules...).dial(), s.serve(rules...).dial()
	other.want(cmd("SELECT 1"), ok)
	for id := 1; id <= 300; id++ {
		one.want(setLink("orders", id, "null"), ok)
		other.want(setLink("item", id, id), ok)
		one.want(setLink("note", id, id), ok)
		if id == 150 {
			other.want(setLink("item", 999, 999), ok)
		}
	}
	s.wantRows("orders", 0, 300)
	s.wantRows("item", 1, 300)
	s.wantRows("note", 0, 300)
	wantLetters(one, "item", "item:999")
}

func TestCycleOfForeignKeysArrivesPastADanglingReference(t *testing.T) {
	t.Parallel()
	s := newLinkedTables(t, "hen", "egg", "egg", "hen", "node", "node")
	proxy := s.proxy()
	c := s.serve(linkRule("hen", 0), linkRule("egg", 0), linkRule("node", 0)).dial()
	proxy.Cut()
	c.wantAllOK(setLink("egg", 0, "null"), setLink("node", 0, "null"))
	for id := 1; id <= 50; id++ {
		c.wantAllOK(setLink("hen", id, id-1), setLink("egg", id, id), setLink("node", id, id-1), setLink("node", 0, id))
		if id == 25 {
			c.wantAllOK(setLink("hen", 998, 999), setLink("egg", 999, 998), setLink("node", 999, 998))
		}
	}
	check(t, proxy.Restore())
	s.wantRows("hen", 0, 50)
	s.wantRows("egg", 0, 51)
	s.wantRows("node", 0, 51)
	wantLetters(c, "hen", "hen:998")
	wantLetters(c, "egg", "egg:999")
	wantLetters(c, "node", "node:999")
}

func TestStalledRuleHoldsUpOnlyTheWritesThatReferToIt(t *testing.T) {
	t.Parallel()
	s := newLinkedTables(t, "orders", "", "item", "orders", "node", "node")
	levee := s.serve(linkRule("orders", 0), linkRule("item", 0), linkRule("node", 0))
	blocker := s.uncommitted("INSERT INTO orders VALUES (1, NULL)")
	c := levee.dial()
	c.wantAllOK(setLink("orders", 1, "null"), setLink("orders", 2, "null"))
	// A clock that was ahead has ordered a write, and has since gone back.
	s.redis.do(cmd("HSET levee:behind:orders:state order 8000000000000000"))
	c.wantAllOK(setLink("orders", 3, "null"), setLink("item", 3, 3), setLink("node", 1, 999), setLink("node", 2, "null"))

	s.wantRows("node", 0, 1)
	_, err := levee.WaitForLog("held up by a foreign key.*rule=item.*rule orders")
	check(t, err)
	check(t, blocker.Rollback())
	s.wantRows("item", 0, 1)
}

func TestChangeOfAReferencedColumnKeepsItsPlace(t *testing.T) {
	t.Parallel()
	s := newStack(t, "CREATE TABLE orders (id INT PRIMARY KEY, ref INT UNIQUE)",
		"CREATE TABLE item (id INT PRIMARY KEY, ref INT, FOREIGN KEY (ref) REFERENCES orders (ref) ON UPDATE CASCADE)")
	s.mayWrite("orders", "item")
	proxy := s.proxy()
	c := s.serve(linkRule("orders", 0), linkRule("item", 0)).dial()
	proxy.Cut()
	for id := 1; id <= 20; id++ {
		c.wantAllOK(setLink("orders", id, id), setLink("item", id, id), setLink("orders", id, 100+id))
	}
	check(t, proxy.Restore())
	s.wantRows("orders", 0, 20)
	s.wantRows("item", 0, 20)
}

// Entries without an order are known only to the millisecond.
func TestEntriesOfOneMillisecondArriveInAnOrderThatWorks(t *testing.T) {
	t.Parallel()
	s := newLinkedTables(t, "hen", "egg", "egg", "hen")
	direct := s.redis.dial()
	queue := func(ms int, table string, id int, ref any) {
		direct.do(cmd(`XADD levee:behind:%[1]s %[2]d-%[3]d v 1 key %[1]s:%[3]d value {"ref":%[4]v}`, table, ms, id, ref))
	}
	queue(1, "egg", 0, "null")
	for id := 1; id <= 10; id++ {
		queue(1, "hen", id, id-1)
		queue(1, "egg", id, id)
	}
	queue(2, "hen", 998, 999)
	queue(2, "egg", 999, 998)
	s.serve(linkRule("hen", 0), linkRule("egg", 0))
	s.wantRows("hen", 0, 10)
	s.wantRows("egg", 0, 11)
}
