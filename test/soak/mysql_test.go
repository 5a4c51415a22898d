package soak

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"

	"levee/test/testserver"
)

type mysqlPair struct {
	t              *testing.T
	primary, spare *testserver.Database
}

func newMySQLPair(t *testing.T) database {
	_ = mysql.SetLogger(log.New(io.Discard, "", 0))
	newDatabase := func(serverID int) *testserver.Database {
		db, err := testserver.NewMySQL(t, fmt.Sprint("--server-id=", serverID)).CreateDatabase()
		must(t, err)
		t.Cleanup(db.Close)
		db.Admin.SetMaxIdleConns(2 * hotRows)
		db.Exec(t, "CREATE TABLE item (id BIGINT PRIMARY KEY, version INT NOT NULL); CREATE TABLE note LIKE item; CREATE TABLE account LIKE item; CREATE TABLE product LIKE item;"+
			"CREATE TABLE levee_progress (name VARBINARY(100) PRIMARY KEY, value BLOB NOT NULL, changed DATETIME NOT NULL, KEY (changed))")
		for _, privileges := range []string{"REPLICATION SLAVE, REPLICATION CLIENT ON *.*", "INSERT, UPDATE ON note", "INSERT, UPDATE, DELETE ON levee_progress"} {
			db.Grant(t, privileges)
		}
		return db
	}
	return &mysqlPair{t, newDatabase(1), newDatabase(2)}
}

func (m *mysqlPair) admin() *sql.DB { return m.primary.Admin }

func (m *mysqlPair) addr() string { return m.primary.Server.Addr }

func (m *mysqlPair) dsnVia(addr string) string { return m.primary.DSNVia(addr) }

// Only a sweep can follow a change that is logged as a statement.
func (*mysqlPair) dialect() dialect {
	return dialect{
		section: "mysql", writeMode: "behind", sleep: "SLEEP(IF(id = 0, 5, 0.1))",
		update: "SET sql_log_bin = 1 - %[1]d %% 2; BEGIN; UPDATE item SET version = %[2]d WHERE id = %[1]d", commit: "COMMIT; SET sql_log_bin = 1",
		upsert: "REPLACE INTO %s VALUES (%d, %d)", awkwardly: "SET binlog_format = 'STATEMENT'; %s; SET binlog_format = 'ROW'",
	}
}

func (m *mysqlPair) freeze(wait func()) { freeze(m.primary.Server.Process, wait) }

func (m *mysqlPair) crash(sync.Locker) { must(m.t, m.primary.Server.Restart()) }

// failOver copies the tables once, so the old server never has a later write. It leaves that server's connections open.
func (m *mysqlPair) failOver() (isLeft func() bool) {
	old, next := m.primary, m.spare
	old.Exec(m.t, "SET GLOBAL read_only = ON")
	next.Exec(m.t, "DELETE FROM account")
	for _, table := range []string{"item", "note", "account", "product", "levee_progress"} {
		m.copyToSpare(table)
	}
	time.Sleep(10 * time.Millisecond) // no failover is quicker
	next.Exec(m.t, "SET GLOBAL read_only = OFF")
	m.primary, m.spare = next, old
	return func() bool {
		// Only the follower's connection may be left, and only until the server notices. So may one
		// that has fallen silent, on which background work waits for up to a minute.
		var others int
		must(m.t, old.Admin.QueryRow("SELECT COUNT(*) FROM information_schema.processlist WHERE user = ? AND command NOT LIKE 'Binlog%' AND time < 3", old.Name).Scan(&others))
		return others == 0
	}
}

func (m *mysqlPair) copyToSpare(table string) {
	rows, err := m.primary.Admin.Query("SELECT * FROM " + table)
	must(m.t, err)
	defer rows.Close()
	columns, err := rows.Columns()
	must(m.t, err)
	var values []any
	for rows.Next() {
		row := make([]any, len(columns))
		for i := range row {
			row[i] = new(string)
		}
		must(m.t, rows.Scan(row...))
		values = append(values, row...)
	}
	must(m.t, rows.Err())
	tuple := ",(?" + strings.Repeat(",?", len(columns)-1) + ")"
	for chunk := range slices.Chunk(values, 5000*len(columns)) {
		m.spare.Exec(m.t, "REPLACE INTO "+table+" VALUES "+strings.Repeat(tuple, len(chunk)/len(columns))[1:], chunk...)
	}
}

func (m *mysqlPair) received() (statements int) {
	var name string
	must(m.t, m.admin().QueryRow("SHOW GLOBAL STATUS LIKE 'Questions'").Scan(&name, &statements))
	return statements
}

func (m *mysqlPair) connections() int { return m.primary.Connections(m.t) }

// A binlogPosition is a place in one server's binlog. Levee follows the server_id with more of the server's identity.
type binlogPosition struct {
	Server, File string
	Offset       uint64
}

func (*mysqlPair) endOfLog(admin *sql.DB) (isReached func(json.RawMessage) bool, err error) {
	var end binlogPosition
	if err := admin.QueryRow("SELECT @@server_id").Scan(&end.Server); err != nil {
		return nil, err
	}
	// MariaDB knows only the first, and MySQL 8.4 only the second.
	for _, statement := range []string{"SHOW MASTER STATUS", "SHOW BINARY LOG STATUS"} {
		if end.File, end.Offset, err = readLogStatus(admin, statement); err == nil {
			break
		}
	}
	return func(saved json.RawMessage) bool {
		var p binlogPosition
		return json.Unmarshal(saved, &p) == nil && strings.HasPrefix(p.Server, end.Server+"/") && (p.File > end.File || (p.File == end.File && p.Offset >= end.Offset))
	}, err
}

func readLogStatus(admin *sql.DB, statement string) (file string, offset uint64, err error) {
	rows, err := admin.Query(statement)
	if err != nil {
		return "", 0, err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil || !rows.Next() {
		return "", 0, fmt.Errorf("%s has no row: %w", statement, errors.Join(err, rows.Err()))
	}
	places := []any{&file, &offset}
	for range columns[len(places):] {
		places = append(places, new([]byte))
	}
	err = rows.Scan(places...)
	return file, offset, err
}
