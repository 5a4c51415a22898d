package e2e

import (
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"testing"

	"levee/test/testserver"
)

// A stack is one test's Redis and database, on which it starts instances.
type stack struct {
	t     *testing.T
	redis *topology
	db    *testserver.Database

	// These apply to the instances that are started next.
	dsn     string
	budgets string // the mysql settings beside dsn
}

// newStack prepares a stack with the setup statements. The timeout is longer
// than the default, so that a busy machine or a held reply fails no load.
func newStack(t *testing.T, setup ...string) *stack {
	t.Helper()
	return newStackOn(t, sharedMySQL, setup...)
}

func newStackOn(t *testing.T, server *testserver.MySQL, setup ...string) *stack {
	t.Helper()
	db := server.NewDatabase(t, setup...)
	return &stack{t: t, redis: newTopology(t), db: db, dsn: db.DSN(), budgets: "timeout: 20s"}
}

// config returns a whole file. Each rule is the inside of a YAML flow mapping.
func (s *stack) config(rules ...string) string {
	yaml := "listen: 127.0.0.1:0\nadmin: 127.0.0.1:0\nredis: " + s.redis.config() + "\n"
	if len(rules) == 0 {
		return yaml
	}
	yaml += fmt.Sprintf("mysql: {dsn: %q, %s}\nrules:\n", s.dsn, s.budgets)
	for _, rule := range rules {
		yaml += "  - {" + rule + "}\n"
	}
	return yaml
}

// serve starts an instance and waits until it is ready.
func (s *stack) serve(rules ...string) *instance {
	s.t.Helper()
	return launch(s.t, s.config(rules...)).ready()
}

// dsnFor returns the DSN with another user and password.
func (s *stack) dsnFor(login string) string {
	_, server, _ := strings.Cut(s.dsn, "@")
	return login + "@" + server
}

// gate puts a gate between the database and the instances that are started next.
func (s *stack) gate() *testserver.Gate {
	s.t.Helper()
	gate := testserver.NewGate(s.t, s.db.Server.Addr)
	s.dsn = s.db.DSNVia(gate.Addr)
	return gate
}

// proxy puts a fault proxy between the database and the instances that are started next.
func (s *stack) proxy() *testserver.Proxy {
	s.t.Helper()
	proxy := testserver.NewProxy(s.t, s.db.Server.Addr)
	s.dsn = s.db.DSNVia(proxy.Addr)
	return proxy
}

func (s *stack) exec(query string, args ...any) {
	s.t.Helper()
	awaitFills(s.t, nil)
	s.db.Exec(s.t, query, args...)
}

// uncommitted runs a statement in a transaction that it leaves open.
func (s *stack) uncommitted(statement string) *sql.Tx {
	s.t.Helper()
	tx, err := s.db.Admin.BeginTx(s.t.Context(), nil)
	check(s.t, err)
	_, err = tx.Exec(statement)
	check(s.t, err)
	return tx
}

// A meter sees the statements that MySQL receives from Levee after its creation.
type meter struct {
	stack  *stack
	before int
}

func (s *stack) meter() meter {
	s.t.Helper()
	return meter{s, len(s.db.Statements(s.t))}
}

func (m meter) statements() testserver.Statements {
	m.stack.t.Helper()
	return m.stack.db.Statements(m.stack.t)[m.before:]
}

func (m meter) wantLoads(want int) {
	m.stack.t.Helper()
	if got := m.statements().Loads(); len(got) != want {
		m.stack.t.Errorf("got %d loads, want %d: %.200q", len(got), want, got[:min(len(got), 10)])
	}
}

func (m meter) wantNothing() {
	m.stack.t.Helper()
	// An earlier load may have left this to the connection's next user, such as the probe of the server.
	isCleanup := func(text string) bool { return text == "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED" }
	if got := slices.DeleteFunc(m.statements().ForRules(), isCleanup); len(got) != 0 {
		m.stack.t.Errorf("MySQL received %d statements, want none: %.200q", len(got), got[:min(len(got), 10)])
	}
}

// The table that most tests use, and its rule, to which they append settings.
const (
	shopTable = "CREATE TABLE shop (id BIGINT PRIMARY KEY, name VARCHAR(50) NOT NULL)"
	shopRule  = `name: shop, key: "shop:{id}", table: shop, columns: [id, name]`
)

// newShops returns a stack whose shop table has the IDs from 1 to n.
func newShops(t *testing.T, n int) *stack {
	t.Helper()
	return newStack(t, shopTable, insertShops(1, n, 1))
}

// serveShops returns a client of a new instance that guards ten shops.
func serveShops(t *testing.T) *client {
	t.Helper()
	return newShops(t, 10).serve(shopRule).dial()
}

func insertShops(first, last, step int) string {
	var rows []string
	for id := first; id <= last; id += step {
		rows = append(rows, fmt.Sprintf("(%d, '%s')", id, shopName(id)))
	}
	return "INSERT INTO shop VALUES " + strings.Join(rows, ", ")
}

func shopName(id int) string { return fmt.Sprintf("Shop no. %d.", id) }

func shopKey(id int) string { return fmt.Sprintf("shop:%d", id) }

func getShop(id int) command { return command{"GET", shopKey(id)} }

// shop is the value of a row as insertShops made it.
func shop(id int) reply { return shopNamed(id, shopName(id)) }

func shopNamed(id int, name string) reply { return bulk(fmt.Sprintf(`{"id":%d,"name":%q}`, id, name)) }

// forIDs returns f(id) for the IDs from first to last.
func forIDs[T any](first, last int, f func(id int) T) []T {
	var all []T
	for id := first; id <= last; id++ {
		all = append(all, f(id))
	}
	return all
}

// A table with a string key, under a collation that folds case, accents and trailing spaces.
const (
	couponTable = "CREATE TABLE coupon (code VARCHAR(40) COLLATE utf8mb4_general_ci PRIMARY KEY, name VARCHAR(50) NOT NULL)"
	couponRule  = `name: coupon, key: "coupon:{code}", table: coupon, value: {column: name}`
)
