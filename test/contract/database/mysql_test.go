package database

import (
	"testing"
	"time"

	"levee/config"
	"levee/test/testserver"
)

// mysqlServer is the MariaDB or Oracle MySQL that comes first on PATH. It is nil under -short.
var mysqlServer *testserver.MySQL

type mysqlHarness struct {
	t      *testing.T
	schema *testserver.Database
}

func newMySQLHarness(t *testing.T) harness {
	testserver.SkipIfShort(t)
	schema := mysqlServer.NewDatabase(t, createTables)
	schema.Grant(t, "INSERT, UPDATE ON item")
	schema.Grant(t, "REPLICATION SLAVE, REPLICATION CLIENT ON *.*")
	return mysqlHarness{t, schema}
}

func (h mysqlHarness) Database() database {
	return open(h.t, config.Database{Kind: config.MySQL, DSN: config.Secret(h.schema.DSN())})
}

func (h mysqlHarness) Truncate() { h.schema.Exec(h.t, "TRUNCATE item") }

// PurgeLog has to try again, since the server keeps a file for a moment after its last use.
func (h mysqlHarness) PurgeLog() {
	h.schema.Exec(h.t, "FLUSH BINARY LOGS")
	for deadline := time.Now().Add(timeout); h.logFiles() > 1; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			h.t.Fatal("the server keeps its old binlog files")
		}
		h.schema.Exec(h.t, "PURGE BINARY LOGS BEFORE NOW() + INTERVAL 1 DAY")
	}
}

func (h mysqlHarness) logFiles() (n int) {
	rows, err := h.schema.Admin.Query("SHOW BINARY LOGS")
	if err != nil {
		h.t.Fatal(err)
	}
	defer rows.Close()
	for rows.Next() {
		n++
	}
	if err := rows.Err(); err != nil {
		h.t.Fatal(err)
	}
	return n
}

func (mysqlHarness) ReportsBeforeVisible() bool { return true }

func (h mysqlHarness) Begin() transaction {
	return begin(h.t, h.schema.Admin, "ON DUPLICATE KEY UPDATE name =")
}
