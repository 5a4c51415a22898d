package database

import (
	"flag"
	"log"
	"slices"
	"strconv"
	"testing"

	"levee/backend"
	"levee/config"
	"levee/test/testserver"
)

// A harness is one database, with two empty tables called item and other. Each has an integer
// key called id, and a nullable name of up to maxName characters that must not be forbiddenName.
type harness interface {
	// Database returns Levee's view, with the rights to write item and to follow the feed.
	Database() database
	// Begin starts a transaction of the application's. It is rolled back when the test ends.
	Begin() transaction
	// Truncate empties item without a change for each row.
	Truncate()
	// PurgeLog makes the server forget every change so far. No stream is open.
	PurgeLog()
	// ReportsBeforeVisible is set if the feed may report a change that readers do not see yet.
	ReportsBeforeVisible() bool
}

const maxName, forbiddenName = 20, "forbidden"

type database interface {
	backend.Database
	backend.Feed
}

// A transaction fails the test if a step does.
type transaction interface {
	// Put inserts or updates rows. A nil name is NULL.
	Put(table string, name *string, ids ...int)
	Delete(table string, id int)
	// Lock locks a row as an update would, and leaves it as it is.
	Lock(table string, id int)
	Commit()
	Rollback()
}

var kinds = []struct {
	name       string
	newHarness func(*testing.T) harness
}{
	{"fake", newFakeHarness},
	{"mysql", newMySQLHarness},
	{"postgres", newPostgresHarness},
}

func TestMain(m *testing.M) {
	flag.Parse()
	if !testing.Short() {
		var err error
		if mysqlServer, err = testserver.StartMySQL(); err != nil {
			log.Fatal(err)
		}
		defer mysqlServer.Close()
		if postgresServer, err = testserver.StartPostgres(); err != nil {
			log.Panic(err)
		}
		defer postgresServer.Close()
	}
	m.Run()
}

// itemRule caches the name of each item.
const itemRule = `{name: item, key: "item:{id}", table: item, value: {column: name}, write: through}`

// A fixture is a harness whose items 1 and 2 are named "one" and "two", with itemRule bound.
type fixture struct {
	*testing.T
	harness

	db     database
	rule   config.Rule
	source backend.Source
}

var unlimited backend.Budget = backend.Unlimited{}

// onEachKind runs a test on every kind of database. No two tests run at once, since
// those of one kind share a server's log.
func onEachKind(t *testing.T, test func(*fixture)) {
	for _, kind := range kinds {
		t.Run(kind.name, func(t *testing.T) {
			f := &fixture{T: t, harness: kind.newHarness(t)}
			f.db = f.Database()
			f.put("one", 1)
			f.put("two", 2)
			var err error
			f.rule, err = config.ParseRule("item", []byte(itemRule))
			f.must(err)
			loader, err := f.db.Bind(t.Context(), unlimited, f.rule)
			f.must(err)
			f.source = loader.(backend.Source)
			test(f)
		})
	}
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// commit runs steps as one transaction.
func (f *fixture) commit(steps func(transaction)) {
	tx := f.Begin()
	steps(tx)
	tx.Commit()
}

func (f *fixture) put(name string, ids ...int) {
	f.commit(func(tx transaction) { tx.Put("item", &name, ids...) })
}

func idsOf(numbers ...int) (ids []backend.ID) {
	for _, n := range numbers {
		ids = append(ids, backend.ID{strconv.Itoa(n)})
	}
	return ids
}

// load describes each row by its value, or as "absent" or "valueless". It puts
// "uncacheable" before a row that may only be served.
func (f *fixture) load(ids ...int) (described []string) {
	f.Helper()
	rows, err := f.source.Load(f.Context(), unlimited, idsOf(ids...))
	f.must(err)
	for _, row := range rows {
		f.must(row.Err)
		text := "absent"
		switch {
		case row.Found:
			text = string(row.Value)
		case row.Valueless:
			text = "valueless"
		}
		if !row.Cacheable {
			text = "uncacheable " + text
		}
		described = append(described, text)
	}
	return described
}

func want[T comparable](f *fixture, got []T, wanted ...T) {
	f.Helper()
	if !slices.Equal(got, wanted) {
		f.Errorf("got %#v, want %#v", got, wanted)
	}
}
