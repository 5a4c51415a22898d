package postgres

import (
	"database/sql"
	"errors"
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

// server is nil under -short.
var server *testserver.Postgres

func TestMain(m *testing.M) {
	flag.Parse()
	if !testing.Short() {
		var err error
		if server, err = testserver.StartPostgres(); err != nil {
			log.Fatal(err)
		}
		defer server.Close()
	}
	m.Run()
}

var unlimited backend.Budget = backend.Unlimited{}

const shops = `CREATE TABLE shop (id int PRIMARY KEY, name text NOT NULL, town int NOT NULL DEFAULT 1);
	INSERT INTO shop VALUES (1, 'one'), (2, 'two')`

// shopRule is the inside of a YAML flow mapping, as every rule in these tests is.
const shopRule = `key: "shop:{id}", table: shop, value: {column: name}`

// A fixture is one test's database, and Levee's view of it.
type fixture struct {
	*testing.T
	schema *testserver.PostgresDatabase
	db     *DB
}

func newFixture(t *testing.T, setup ...string) *fixture {
	t.Helper()
	testserver.SkipIfShort(t)
	t.Parallel()
	return newFixtureOn(t, server, setup...)
}

func newFixtureOn(t *testing.T, on *testserver.Postgres, setup ...string) *fixture {
	t.Helper()
	f := &fixture{T: t, schema: on.NewDatabase(t)}
	for _, statement := range setup {
		f.exec(statement)
	}
	return f.through(f.schema.DSN(), "")
}

// through returns the view of another instance.
func (f *fixture) through(dsn, walDSN string) *fixture {
	f.Helper()
	settings := config.Database{Kind: config.PostgreSQL, DSN: config.Secret(dsn), FeedDSN: config.Secret(walDSN), Publication: "levee", MaxConns: 4, Timeout: 10 * time.Second}
	db, err := Open(settings, slog.New(slog.DiscardHandler))
	f.must(err)
	f.Cleanup(db.Close)
	return &fixture{f.T, f.schema, db}
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// exec takes $role for Levee's.
func (f *fixture) exec(statements string) {
	f.Helper()
	f.schema.Exec(f.T, strings.ReplaceAll(statements, "$role", f.schema.Name))
}

// begin runs statements in a transaction that it leaves open.
func (f *fixture) begin(statements string) *sql.Tx {
	f.Helper()
	tx, err := f.schema.Admin.Begin()
	f.must(err)
	f.Cleanup(func() { _ = tx.Rollback() }) // it may have ended
	_, err = tx.Exec(statements)
	f.must(err)
	return tx
}

func (f *fixture) rule(settings string) config.Rule {
	f.Helper()
	rule, err := config.ParseRule("test", []byte("{name: test, "+settings+"}"))
	f.must(err)
	return rule
}

func (f *fixture) bind(settings string) *source {
	f.Helper()
	src, err := f.db.Inspect(f.Context(), unlimited, f.rule(settings))
	f.must(err)
	return src.(*source)
}

func (f *fixture) wantRefusal(settings, setting, phrase string) {
	f.Helper()
	_, err := f.db.Bind(f.Context(), unlimited, f.rule(settings))
	if wrong, ok := errors.AsType[*backend.RuleError](err); !ok || wrong.Setting != setting || !strings.Contains(wrong.Problem, phrase) {
		f.Errorf("%s: got %v, want a RuleError about %s with %q", settings, err, setting, phrase)
	}
}

// load takes IDs whose parts are joined by |. It describes each row by its value or as "absent", after "uncacheable " if it is.
func (f *fixture) load(src *source, ids ...string) (described []string) {
	f.Helper()
	var parsed []backend.ID
	for _, id := range ids {
		parsed = append(parsed, strings.Split(id, "|"))
	}
	rows, err := src.Load(f.Context(), unlimited, parsed)
	f.must(err)
	for _, row := range rows {
		f.must(row.Err)
		text := "absent"
		if row.Found {
			text = string(row.Value)
		}
		if !row.Cacheable {
			text = "uncacheable " + text
		}
		described = append(described, text)
	}
	return described
}

func (f *fixture) want(got []string, wanted ...string) {
	f.Helper()
	if !slices.Equal(got, wanted) {
		f.Errorf("got  %q\nwant %q", got, wanted)
	}
}

func (f *fixture) eventually(what string, happened func() bool) {
	f.Helper()
	for deadline := time.Now().Add(time.Minute); !happened(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatalf("waited a minute until %s", what)
		}
	}
}
