package e2e

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"
)

// newTowns has ten shops in each of the first hundred towns, and none in the next two hundred.
func newTowns(t *testing.T) *stack {
	t.Helper()
	towns := forIDs(1, 300, func(id int) string { return fmt.Sprintf("(%d)", id) })
	return newStack(t, "CREATE TABLE town (id INT PRIMARY KEY)", "INSERT INTO town VALUES "+strings.Join(towns, ", "), shopTable, insertShops(1, 1000, 1),
		"ALTER TABLE shop ADD town INT, ADD FOREIGN KEY (town) REFERENCES town (id) ON DELETE CASCADE; UPDATE shop SET town = (id + 9) DIV 10")
}

// readWhileTownsGo deletes the given towns at 50 a second, and reads twenty of the last 500 shops after each.
// It returns the number of reads.
func (s *stack) readWhileTownsGo(c *client, first, last int) (reads int) {
	s.t.Helper()
	pace := time.NewTicker(20 * time.Millisecond)
	defer pace.Stop()
	for town := first; town <= last; town++ {
		s.db.Exec(s.t, "DELETE FROM town WHERE id = ?", town)
		<-pace.C
		for range 20 {
			id := 501 + reads%500
			c.want(getShop(id), shop(id))
			reads++
		}
	}
	return reads
}

func TestHitsStayHitsWhileParentsAreDeleted(t *testing.T) {
	onBothTopologies(t, func(t *testing.T) {
		for _, settings := range []string{"", ", consistency: strong"} {
			s := newTowns(t)
			levee := s.follow(shopRule + settings)
			c := levee.dial()
			c.want(append(cmd("MGET"), forIDs(1, 1000, shopKey)...), array(forIDs(1, 1000, shop)...))
			levee.awaitFills()
			for _, towns := range [][2]int{{101, 200}, {1, 50}} {
				m := s.meter()
				reads := s.readWhileTownsGo(c, towns[0], towns[1])
				loads := len(m.statements().Loads())
				t.Logf("towns %v%s: %d loads for %d reads", towns, settings, loads, reads)
				if loads >= reads/10 {
					t.Error("that is a tenth or more")
				}
			}
			for id := 1; id <= 500; id++ {
				c.wantEventually(cmd("EXISTS %s", shopKey(id)), integer(0))
			}
			levee.wantNoSweep()
		}
	})
}

func TestCascadeFindsItsKeys(t *testing.T) {
	const (
		byID     = `key: "shop:{id}", value: {column: name}`
		byParent = `key: "shop:{p}", value: {column: name}`
		asList   = `key: "shop:{id}", columns: [name], many: true`
		both     = "ON DELETE CASCADE ON UPDATE CASCADE"
		remove   = "DELETE FROM parent WHERE n = 1"
		renumber = "UPDATE parent SET p = 7 WHERE n = 1"
	)
	// Shop 1 is the child of parent 1, and shop 2 of parent 2. Its key is shop:1 unless the case names another.
	for name, c := range map[string]struct {
		column, first, second, inChild string
		actions, rule, key             string
		change, parentOptions          string
		sweeps                         bool
	}{
		"unsigned":            {column: "INT UNSIGNED", first: "4000000000"},
		"widest unsigned":     {column: "BIGINT UNSIGNED", first: "18446744073709551615"},
		"negative":            {column: "MEDIUMINT", first: "-5"},
		"zerofill":            {column: "INT(6) ZEROFILL"},
		"date":                {column: "DATE", first: "'2020-02-29'", second: "'2021-01-01'"},
		"padded bytes":        {column: "BINARY(4)", first: "X'FF00'", second: "X'01'"},
		"another spelling":    {column: "VARCHAR(9) COLLATE utf8mb4_general_ci", first: "'abc'", inChild: "'ABC '"},
		"accent in the child": {column: "VARCHAR(9) COLLATE utf8mb4_general_ci", first: "'abc'", inChild: "'ábc'"},
		"accent in a parent":  {column: "VARCHAR(9) COLLATE utf8mb4_general_ci", first: "'ábc'", inChild: "'abc'", sweeps: true},
		"unknown collation":   {column: "VARCHAR(9) COLLATE utf8mb4_roman_ci", first: "'i'", inChild: "'j'", sweeps: true},
		"decimal":             {column: "DECIMAL(4, 2)", sweeps: true},
		"set null":            {actions: "ON DELETE SET NULL", rule: `key: "shop:{id}", columns: [p]`},
		"update":              {rule: `key: "shop:{id}", columns: [p]`, change: renumber},
		"update under where":  {rule: byID + `, where: "p < 5"`, change: renumber, sweeps: true},
		"delete under where":  {rule: byID + `, where: "p < 5"`},
		"new parent":          {change: "UPDATE shop SET p = 3 WHERE id = 1; DELETE FROM parent WHERE n = 3"},
		"versioned parent":    {parentOptions: "/*M! WITH SYSTEM VERSIONING */"},
		"limit":               {rule: asList + ", order_by: name, limit: 5"},
		"pages":               {rule: `key: "shop:{id}:{n}", columns: [name], many: true, order_by: name, limit: 5, page: n, ids: {n: {max: 3}}`, key: "shop:1:1", sweeps: true},
		"ID":                  {rule: byParent},
		"updated ID":          {rule: byParent, change: renumber},
		"ID of a query":       {rule: byParent + `, query: "SELECT name FROM shop WHERE p = :p"`},
		"text ID":             {column: "VARCHAR(9) COLLATE utf8mb4_general_ci", first: "'abc'", inChild: "'ABC'", rule: byParent, key: "shop:ABC"},
		"query":               {rule: byID + `, query: "SELECT name FROM shop WHERE id = :id"`, sweeps: true},
		"grandparent":         {change: "DELETE FROM grandparent WHERE n = 1", sweeps: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			column, first, second := cmp.Or(c.column, "INT"), cmp.Or(c.first, "1"), cmp.Or(c.second, "'2'")
			s := newStack(t, "CREATE TABLE grandparent (n INT PRIMARY KEY); INSERT INTO grandparent VALUES (1), (2), (3)",
				"CREATE TABLE parent (n INT, p "+column+" PRIMARY KEY, FOREIGN KEY (n) REFERENCES grandparent (n) ON DELETE CASCADE) "+c.parentOptions,
				"CREATE TABLE shop (id INT PRIMARY KEY, name TEXT, p "+column+" UNIQUE, FOREIGN KEY (p) REFERENCES parent (p) "+cmp.Or(c.actions, both)+")",
				fmt.Sprintf("INSERT INTO parent VALUES (1, %s), (2, %s)", first, second),
				fmt.Sprintf("INSERT INTO shop VALUES (1, 'one', %s), (2, 'two', %s)", cmp.Or(c.inChild, first), second))
			if c.column == "" {
				s.exec("INSERT INTO parent VALUES (3, 3)")
			}
			levee := s.follow("name: shop, table: shop, " + cmp.Or(c.rule, byID))
			reader, direct, key := levee.dial(), s.redis.dial(), cmp.Or(c.key, "shop:1")
			reader.do(cmd("MGET %s shop:2 shop:2:1", key))
			levee.awaitFills()
			direct.want(cmd("EXISTS %s", key), integer(1))

			s.exec(cmp.Or(c.change, remove))
			direct.wantEventually(cmd("EXISTS %s", key), integer(0))
			direct.want(cmd("EXISTS shop:2 shop:2:1"), integer(1))
			if !c.sweeps {
				levee.wantNoSweep()
			}
		})
	}
}

func TestCascadeByACompositeKeyReachesAListOfSeveralParents(t *testing.T) {
	t.Parallel()
	s := newStack(t, "CREATE TABLE parent (a INT, b CHAR(3), PRIMARY KEY (a, b)); INSERT INTO parent VALUES (1, '11'), (11, '1'), (2, 'x')",
		"CREATE TABLE shop (id INT PRIMARY KEY, kind INT, b CHAR(3), a INT, INDEX (kind), FOREIGN KEY (a, b) REFERENCES parent (a, b) ON DELETE CASCADE)",
		"INSERT INTO shop VALUES (1, 1, '11', 1), (2, 1, 'x', 2), (3, 1, NULL, 1), (4, 2, '1', 11)")
	levee := s.follow(`name: shop, key: "kind:{kind}", table: shop, columns: [id], many: true`)
	c := levee.dial()
	c.want(cmd("MGET kind:1 kind:2"), array(bulk(`[{"id":1},{"id":2},{"id":3}]`), bulk(`[{"id":4}]`)))
	s.exec("DELETE FROM parent WHERE a = 1")
	c.wantEventually(cmd("GET kind:1"), bulk(`[{"id":2},{"id":3}]`))
	s.redis.dial().want(cmd("EXISTS kind:2"), integer(1))
	levee.wantNoSweep()
}

func TestClientsValueGoesWithItsParent(t *testing.T) {
	onBothTopologies(t, func(t *testing.T) {
		s := newTowns(t)
		levee := s.follow(shopRule)
		c := levee.dial()
		for _, id := range []int{1, 11} {
			c.want(command{"SET", shopKey(id), shop(id).body()}, ok)
		}
		s.exec("DELETE FROM town WHERE id = 1")
		c.wantEventually(cmd("EXISTS shop:1"), integer(0))
		c.want(cmd("EXISTS shop:11"), integer(1))
		s.exec("DELETE FROM town WHERE id = 2")
		c.wantEventually(cmd("EXISTS shop:11"), integer(0))
		levee.wantNoSweep()
	})
}

func TestForeignKeyThatIsAddedLaterGetsTags(t *testing.T) {
	t.Parallel()
	s := newStack(t, "CREATE TABLE town (id INT PRIMARY KEY); INSERT INTO town VALUES (1), (2)",
		shopTable, insertShops(1, 2, 1), "ALTER TABLE shop ADD town INT; UPDATE shop SET town = id")
	levee := s.follow(shopRule)
	c := levee.dial()
	c.want(cmd("MGET shop:1 shop:2"), array(shop(1), shop(2)))
	s.exec("ALTER TABLE shop ADD FOREIGN KEY (town) REFERENCES town (id) ON DELETE CASCADE")
	eventually(t, "loads select the foreign key", func() bool { return strings.Contains(string(c.do(cmd("LEVEE.EXPLAIN shop:1"))), "`town`") })
	levee.awaitTrust()
	s.exec("DELETE FROM town WHERE id = 1")
	c.wantEventually(cmd("MGET shop:1 shop:2"), array(null, shop(2)))
}

func TestCascadeSweepsIfRedisRefusesTheTags(t *testing.T) {
	for _, rights := range []string{"-zscore -zrange -zrem", "-zrange", "-zrem"} {
		t.Run(rights, func(t *testing.T) {
			t.Parallel()
			s := newTowns(t)
			s.redis.configure(cmd("ACL SETUSER levee on >pw ~* &* +@all %s", rights))
			s.redis.own = `{url: "redis://levee:pw@` + s.redis.server.Addr + `"}`
			levee := s.follow(shopRule)
			c, direct := levee.dial(), s.redis.dial()
			c.want(cmd("MGET shop:1 shop:11"), array(shop(1), shop(11)))
			levee.awaitFills()
			direct.want(cmd("EXISTS shop:1 shop:11"), integer(2))
			s.exec("DELETE FROM town WHERE id = 1")
			direct.wantEventually(cmd("EXISTS shop:1"), integer(0))
			eventually(t, "the rule is swept", func() bool { return levee.sweeps() > 0 })
			levee.awaitTrust()
			direct.want(cmd("EXISTS shop:11"), integer(1))
			levee.awaitTroubles()
		})
	}
}

func TestCascadeLeavesTheApplicationsOtherValues(t *testing.T) {
	t.Parallel()
	for _, action := range []string{"CASCADE", "SET NULL"} {
		s := newStack(t, "CREATE TABLE town (id INT PRIMARY KEY)", "INSERT INTO town VALUES (1), (2), (3), (4)",
			"CREATE TABLE shop (id INT PRIMARY KEY, kind INT, town INT, KEY (kind), FOREIGN KEY (town) REFERENCES town (id) ON DELETE "+action+")",
			"INSERT INTO shop VALUES (1, 1, 1), (2, 1, 2), (3, 1, 3)")
		levee := s.follow(computedRule, `name: kinds, key: "kind:{kind}", table: shop, fill: client, max_lag: 0`)
		c := levee.dial()
		c.want(cmd("MSET shop:1 v shop:2 v kind:1 v"), ok)
		c.want(getShop(3), null)
		s.exec("DELETE FROM town WHERE id IN (1, 3, 4)")
		c.wantEventually(cmd("EXISTS shop:1 kind:1"), integer(0))
		c.want(cmd("SET shop:3 overtaken"), ok)
		c.wantEventually(cmd("EXISTS shop:3"), integer(0))
		c.want(getShop(2), bulk("v"))
	}
}
