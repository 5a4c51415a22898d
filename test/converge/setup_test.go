package converge

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// The tables have the IDs from 1 to these. A shop's owner and an owner's tenant go by the remainder.
const shops, owners, tenants = 3000, 30, 3

// A setup is what a seed draws of the database.
type setup struct {
	// filter is an argument of the server's, or empty.
	filter, rowImage, rowMetadata string
	// flushAtCommit is 0 if a crash may undo commits.
	flushAtCommit int
	// cascades is how many foreign keys lead from shop to owner, and on to tenant.
	cascades int
	// leastGrants keeps the user from the tables that no rule reads.
	leastGrants bool
}

func drawSetup(random *rand.Rand) setup {
	return setup{
		filter:   pick(random, "", "", "", "", "", "--binlog-do-db=test1", "--binlog-ignore-db=accounts"),
		rowImage: pick(random, "FULL", "FULL", "MINIMAL", "NOBLOB"), rowMetadata: pick(random, "MINIMAL", "FULL"),
		flushAtCommit: pick(random, 0, 2), cascades: pick(random, 0, 1, 2, 2), leastGrants: random.IntN(3) == 0,
	}
}

// hidesChanges reports whether Levee has a reason to call the log incomplete.
func (u setup) hidesChanges() bool { return u.filter != "" || (u.leastGrants && u.cascades > 0) }

func (u setup) serverArgs() []string {
	return strings.Fields(fmt.Sprintf("%s --binlog-row-image=%s --binlog-row-metadata=%s --innodb-flush-log-at-trx-commit=%d",
		u.filter, u.rowImage, u.rowMetadata, u.flushAtCommit))
}

func (u setup) schema(user string) []string {
	statements := []string{
		"CREATE DATABASE accounts",
		"CREATE TABLE accounts.tenant (id INT PRIMARY KEY)",
		"CREATE TABLE accounts.owner (id INT PRIMARY KEY, tenant_id INT NOT NULL)",
		"CREATE TABLE shop (id INT PRIMARY KEY, owner_id INT NOT NULL, name VARCHAR(90) NOT NULL, KEY (owner_id))",
		"CREATE TABLE review (id INT AUTO_INCREMENT PRIMARY KEY, shop_id INT NOT NULL, KEY (shop_id))",
		"CREATE TABLE renaming (shop_id INT, name VARCHAR(90))",
		"CREATE TRIGGER renames AFTER INSERT ON renaming FOR EACH ROW UPDATE shop SET name = NEW.name WHERE id = NEW.shop_id",
		"CREATE TABLE numbers (n INT PRIMARY KEY)",
		"INSERT INTO numbers VALUES (" + strings.Join(each(shops, "%d"), "), (") + ")",
		"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO " + user,
	}
	statements = append(statements, []string{
		"ALTER TABLE shop ADD FOREIGN KEY (owner_id) REFERENCES accounts.owner (id) ON DELETE CASCADE ON UPDATE CASCADE",
		"ALTER TABLE accounts.owner ADD FOREIGN KEY (tenant_id) REFERENCES tenant (id) ON DELETE CASCADE",
	}[:u.cascades]...)
	if u.leastGrants {
		return append(statements, fmt.Sprintf("REVOKE SELECT ON %[1]s.* FROM %[1]s", user), "GRANT SELECT ON shop TO "+user, "GRANT SELECT ON review TO "+user)
	}
	return append(statements, "GRANT SELECT ON accounts.* TO "+user)
}

// stock puts back the rows that are missing.
var stock = []string{
	fmt.Sprintf("INSERT IGNORE INTO accounts.tenant SELECT n FROM numbers WHERE n <= %d", tenants),
	fmt.Sprintf("INSERT IGNORE INTO accounts.owner SELECT n, 1 + n %% %d FROM numbers WHERE n <= %d", tenants, owners),
	fmt.Sprintf("INSERT IGNORE INTO shop (id, owner_id, name) SELECT n, 1 + n %% %d, REPEAT('s', 60) FROM numbers", owners),
}

// each spells the numbers from 1 to n.
func each(n int, format string) (all []string) {
	for i := range n {
		all = append(all, fmt.Sprintf(format, i+1))
	}
	return all
}

// A rule is one definition, and the truth about its keys.
type rule struct {
	name, settings string
	// key has a %d for each ID from 1 to ids.
	key string
	ids int
	// truth selects each ID that has a value, and that value. A set's is its members in order.
	truth string
	isSet bool
}

func shopRule(key, settings string) rule {
	return rule{
		name: "shop", settings: "table: shop, columns: [id, name], " + settings, key: key, ids: shops,
		truth: `SELECT id, CONCAT('{"id":', id, ',"name":"', name, '"}') FROM shop`,
	}
}

var (
	ownedRule = rule{
		name: "owned", settings: "table: shop, type: set, value: {column: id}", key: "owned:%d", ids: owners, isSet: true,
		truth: "SELECT owner_id, GROUP_CONCAT(id ORDER BY CAST(id AS CHAR)) FROM shop GROUP BY owner_id",
	}
	cardRule = rule{
		name: "card", key: "card:%d", ids: 200,
		settings: `table: shop, value: {column: card}, also_reads: [{table: review, key: {id: shop_id}}], ` +
			`query: "SELECT CONCAT(name, (SELECT COUNT(*) FROM review WHERE shop_id = s.id)) AS card FROM shop s WHERE s.id = :id"`,
		truth: "SELECT id, CONCAT(name, (SELECT COUNT(*) FROM review WHERE shop_id = s.id)) FROM shop s",
	}
	// canaries have the name of the usual rule on shops.
	canaries = []rule{
		shopRule("shop:v2:%d", ""),
		{name: "shop", settings: "table: shop, value: {column: owner_id}", key: "owner-of:%d", ids: shops, truth: "SELECT id, owner_id FROM shop"},
	}
)

// drawRules returns those of each instance.
func drawRules(random *rand.Rand, u setup) (byInstance [][]rule) {
	settings := pick(random, "", "", "local: {max_bytes: 1MiB}", "consistency: strong")
	if u.hidesChanges() {
		settings = ""
	}
	usual := []rule{shopRule("shop:%d", settings), ownedRule, cardRule}
	for range pick(random, 1, 2, 2) {
		byInstance = append(byInstance, usual)
	}
	if random.IntN(3) == 0 {
		byInstance = append(byInstance, []rule{pick(random, canaries...), ownedRule})
	}
	return byInstance
}

// yaml gives a TTL so long that neither expiry nor a regular sweep mends a key during the test.
func (r rule) yaml() string {
	placeholder := "{id}"
	if r.isSet {
		placeholder = "{owner_id}"
	}
	return fmt.Sprintf("{name: %s, key: %q, ttl: 10h, %s}", r.name, strings.Replace(r.key, "%d", placeholder, 1), r.settings)
}
