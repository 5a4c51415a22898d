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
)

// This file has what the harnesses of real servers share.

var createTables = fmt.Sprintf("CREATE TABLE item %[1]s; CREATE TABLE other %[1]s",
	fmt.Sprintf("(id BIGINT PRIMARY KEY, name VARCHAR(%d), CHECK (name <> '%s'))", maxName, forbiddenName))

func open(t *testing.T, settings config.Database) database {
	settings.MaxConns, settings.Timeout = 4, 10*time.Second
	db, err := databases.Open(settings, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(db.Close)
	return db
}

// begin takes the clause of an INSERT that gives a row which exists another name.
func begin(t *testing.T, admin *sql.DB, orUpdate string) transaction {
	tx, err := admin.BeginTx(t.Context(), &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = tx.Rollback() }) // it may have ended
	return sqlTransaction{t, tx, orUpdate}
}

type sqlTransaction struct {
	t        *testing.T
	tx       *sql.Tx
	orUpdate string
}

func (s sqlTransaction) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s sqlTransaction) exec(format string, args ...any) {
	s.t.Helper()
	_, err := s.tx.Exec(fmt.Sprintf(format, args...))
	s.must(err)
}

func (s sqlTransaction) Put(table string, name *string, ids ...int) {
	value := "NULL"
	if name != nil {
		value = "'" + *name + "'"
	}
	var rows []string
	for _, id := range ids {
		rows = append(rows, fmt.Sprintf("(%d, %s)", id, value))
	}
	s.exec("INSERT INTO %s VALUES %s %s %s", table, strings.Join(rows, ", "), s.orUpdate, value)
}

func (s sqlTransaction) Delete(table string, id int) {
	s.exec("DELETE FROM %s WHERE id = %d", table, id)
}

func (s sqlTransaction) Lock(table string, id int) {
	s.exec("SELECT id FROM %s WHERE id = %d FOR UPDATE", table, id)
}

func (s sqlTransaction) Commit() { s.must(s.tx.Commit()) }

func (s sqlTransaction) Rollback() { s.must(s.tx.Rollback()) }
