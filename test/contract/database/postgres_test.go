package database

import (
	"testing"

	"levee/config"
	"levee/test/testserver"
)

// postgresServer is nil under -short.
var postgresServer *testserver.Postgres

type postgresHarness struct {
	t      *testing.T
	schema *testserver.PostgresDatabase
}

func newPostgresHarness(t *testing.T) harness {
	testserver.SkipIfShort(t)
	schema := postgresServer.NewDatabase(t, createTables)
	schema.Exec(t, "GRANT INSERT, UPDATE ON item TO "+schema.Name)
	schema.Publish(t, "item, other")
	return postgresHarness{t, schema}
}

func (h postgresHarness) Database() database {
	return open(h.t, config.Database{Kind: config.PostgreSQL, DSN: config.Secret(h.schema.DSN()), Publication: "levee"})
}

func (h postgresHarness) Truncate() { h.schema.Exec(h.t, "TRUNCATE item") }

// PurgeLog has nothing to do, since only a stream's slot keeps the log.
func (postgresHarness) PurgeLog() {}

func (postgresHarness) ReportsBeforeVisible() bool { return false }

func (h postgresHarness) Begin() transaction {
	return begin(h.t, h.schema.Admin, "ON CONFLICT (id) DO UPDATE SET name =")
}
