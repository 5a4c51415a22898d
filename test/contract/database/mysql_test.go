package database

import (
	"database/sql"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"levee/config"
	"levee/internal/databases"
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
	schema := mysqlServer.NewDatabase(t)
	for _, table := range []string{"item", "other"} {
		schema.Exec(t, fmt.Sprintf("CREATE TABLE %s (id BIGINT PRIMARY KEY, name VARCHAR(%d), CHECK (name <> '%s'))", table, maxName, forbiddenName))
	}
	schema.Grant(t, "INSERT, UPDATE ON item")
	schema.Grant(t, "REPLICATION SLAVE, REPLICATION CLIENT ON *.*")
	return mysqlHarness{t, schema}
}

func (h mysqlHarness) Database() database {
	settings := config.Database{Kind: config.MySQL, DSN: config.Secret(h.schema.DSN()), MaxConns: 4, Timeout: 10 * time.Second}
	db, err := databases.Open(settings, slog.New(slog.DiscardHandler))
	if err != nil {
		h.t.Fatal(err)
	}
	h.t.Cleanup(db.Close)
	return db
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

func (h mysqlHarness) Begin() transaction {
	tx, err := h.schema.Admin.BeginTx(h.t.Context(), &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		h.t.Fatal(err)
	}
	h.t.Cleanup(func() { _ = tx.Rollback() }) // it may have ended
	return mysqlTransaction{h.t, tx}
}

type mysqlTransaction struct {
	t  *testing.T
	tx *sql.Tx
}

func (m mysqlTransaction) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m mysqlTransaction) exec(statement string, args ...any) {
	m.t.Helper()
	_, err := m.tx.Exec(statement, args...)
	m.must(err)
}

func (m mysqlTransaction) Put(table string, name *string, ids ...int) {
	var args []any
	for _, id := range ids {
		args = append(args, id, name)
	}
	m.exec("INSERT INTO "+table+" VALUES (?, ?)"+strings.Repeat(", (?, ?)", len(ids)-1)+" ON DUPLICATE KEY UPDATE name = ?", append(args, name)...)
}

func (m mysqlTransaction) Delete(table string, id int) {
	m.exec("DELETE FROM "+table+" WHERE id = ?", id)
}

func (m mysqlTransaction) Lock(table string, id int) {
	m.exec("SELECT id FROM "+table+" WHERE id = ? FOR UPDATE", id)
}

func (m mysqlTransaction) Commit() { m.must(m.tx.Commit()) }

func (m mysqlTransaction) Rollback() { m.must(m.tx.Rollback()) }
