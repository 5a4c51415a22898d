package mysql

import (
	"context"
	"database/sql"
	"flag"
	"log"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"levee/backend"
	"levee/config"
	"levee/test/testserver"
)

// shared runs in a zone other than UTC, so that no test passes by coincidence.
// It is nil under -short.
var shared *testserver.MySQL

func TestMain(m *testing.M) {
	flag.Parse()
	if !testing.Short() {
		var err error
		shared, err = testserver.StartMySQL("--default-time-zone=+08:00")
		if err != nil {
			log.Fatal(err)
		}
		defer shared.Close()
	}
	m.Run()
}

// A fixture is a database and a DB of one connection to it. It is also the budget.
type fixture struct {
	*testserver.Database
	t     *testing.T
	db    *DB
	log   strings.Builder
	spent int
	// limit is the last statement that the budget admits, or 0 for all.
	limit int
}

func newFixture(t *testing.T, setup ...string) *fixture {
	return newFixtureOn(t, shared, setup...)
}

func newFixtureOn(t *testing.T, server *testserver.MySQL, setup ...string) *fixture {
	testserver.SkipIfShort(t)
	f := &fixture{Database: server.NewDatabase(t, setup...), t: t}
	f.open(f.DSN(), 10*time.Second)
	return f
}

func (f *fixture) open(dsn string, timeout time.Duration) {
	db, err := Open(config.Database{DSN: config.Secret(dsn), MaxConns: 1, Timeout: timeout}, slog.New(slog.NewTextHandler(&f.log, nil)))
	f.must(err)
	f.t.Cleanup(func() { db.Close() })
	f.db = db
}

func (f *fixture) Spend(_ context.Context, statements int) error {
	if f.limit > 0 && f.spent >= f.limit {
		return context.DeadlineExceeded
	}
	f.spent += statements
	return nil
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// tryBind completes rule with the key, and by default with table t and every column.
func (f *fixture) tryBind(key string, rule config.Rule) (backend.Source, error) {
	var err error
	rule.Name = "test"
	rule.Key, err = config.ParsePattern(key)
	f.must(err)
	if rule.Table == "" {
		rule.Table = "t"
	}
	if rule.Query == "" && rule.Columns == nil {
		rule.Columns = []string{"*"}
	}
	return f.db.Inspect(f.t.Context(), f, rule)
}

func (f *fixture) bind(key string, rule config.Rule) backend.Source {
	f.t.Helper()
	src, err := f.tryBind(key, rule)
	f.must(err)
	return src
}

// parseIDs reads IDs whose parts are separated by "|".
func parseIDs(texts ...string) []backend.ID {
	var ids []backend.ID
	for _, text := range texts {
		ids = append(ids, strings.Split(text, "|"))
	}
	return ids
}

// expect loads one batch, given as pairs of an ID and the result it should have.
func (f *fixture) expect(src backend.Source, pairs ...string) {
	f.t.Helper()
	var ids, want []string
	for pair := range slices.Chunk(pairs, 2) {
		ids, want = append(ids, pair[0]), append(want, pair[1])
	}
	rows, err := src.Load(f.t.Context(), f, parseIDs(ids...))
	f.must(err)
	for i, row := range rows {
		got := string(row.Value)
		if row.Err != nil {
			got = row.Err.Error()
		} else if !row.Found {
			got = "absent"
		}
		if !row.Cacheable {
			got = "uncacheable " + got
		}
		if got != want[i] {
			f.t.Errorf("ID %q:\n got %.500s\nwant %s", ids[i], got, want[i])
		}
	}
}

// begin leaves statements uncommitted until the test ends.
func (f *fixture) begin(statements string) *sql.Tx {
	f.t.Helper()
	tx, err := f.Admin.BeginTx(context.Background(), &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	f.must(err)
	f.t.Cleanup(func() { _ = tx.Rollback() })
	_, err = tx.Exec(statements)
	f.must(err)
	return tx
}

func onlyColumn(name string) config.Rule { return config.Rule{Value: config.Value{Column: name}} }

// numbers is a derived table s whose column n runs from 0 to 32767.
func numbers() string {
	const digit = "(SELECT 0 d UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5 UNION SELECT 6 UNION SELECT 7)"
	return "(SELECT a.d + 8*b.d + 64*c.d + 512*d.d + 4096*e.d AS n FROM " +
		digit + " a, " + digit + " b, " + digit + " c, " + digit + " d, " + digit + " e) s"
}
