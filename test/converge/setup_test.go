package converge

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// The tables have the IDs from 1 to these. A shop's owner and an owner's tenant go by the remainder.
const shops, owners, tenants = 3000, 30, 3

var foreignKeys = []string{
	"ALTER TABLE shop ADD FOREIGN KEY (owner_id) REFERENCES accounts.owner (id) ON DELETE CASCADE ON UPDATE CASCADE",
	"ALTER TABLE accounts.owner ADD FOREIGN KEY (tenant_id) REFERENCES accounts.tenant (id) ON DELETE CASCADE",
}

// create makes and fills the tables, and then runs flush, so that they outlast a crash.
func (s *site) create(schema []string, flush string) {
	s.db.admin.SetMaxIdleConns(0) // no session outlasts its change
	s.must(s.inSession(append(schema, "CREATE TABLE numbers (n INT PRIMARY KEY)", "INSERT INTO numbers VALUES ("+strings.Join(each(shops, "%d"), "), (")+")")))
	s.restock()
	s.must(s.inSession([]string{flush}))
}

// restock puts back the rows that are missing.
func (s *site) restock() {
	s.must(s.inSession([]string{
		fmt.Sprintf(s.db.insertMissing, "accounts.tenant", fmt.Sprint("SELECT n FROM numbers WHERE n <= ", tenants)),
		fmt.Sprintf(s.db.insertMissing, "accounts.owner", fmt.Sprintf("SELECT n, 1 + n %% %d FROM numbers WHERE n <= %d", tenants, owners)),
		fmt.Sprintf(s.db.insertMissing, "shop (id, owner_id, name)", fmt.Sprintf("SELECT n, 1 + n %% %d, REPEAT('s', 60) FROM numbers", owners)),
	}))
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
	// truth selects each ID that has a value, and that value. A set has a row for each member.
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
		truth: "SELECT owner_id, id FROM shop",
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
func drawRules(random *rand.Rand, hidesChanges bool) (byInstance [][]rule) {
	settings := pick(random, "", "", "local: {max_bytes: 1MiB}", "consistency: strong")
	if hidesChanges {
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
