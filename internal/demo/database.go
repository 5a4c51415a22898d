package demo

import (
	"context"
	"database/sql"
	"errors"
	"sync/atomic"
	"time"

	_ "modernc.org/sqlite" // The demo needs no database server.

	"levee/backend"
	"levee/backend/checks"
	"levee/backend/pause"
	"levee/config"
)

const (
	shopCount = 10_000
	// latency stands in for a network and a disk. With none, the first client of
	// a stampede would fill the cache before most others had missed.
	latency = 10 * time.Millisecond
)

const schema = `
CREATE TABLE shop (id INTEGER PRIMARY KEY, name TEXT NOT NULL, address TEXT NOT NULL, sold INTEGER NOT NULL);
WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < ?)
INSERT INTO shop SELECT id,
	('["Corner","Harbour","Lantern","Maple","Old Town"]' ->> (id % 5)) || ' ' ||
	('["Bakery","Books","Cycles","Florist","Noodles","Records","Tea House"]' ->> (id % 7)),
	(1 + id % 199) || ' ' || ('["Canal Street","Mill Lane","River Road"]' ->> (id % 3)),
	id * 7919 % 10007
FROM n`

// A database is a table of made-up shops in SQLite. It counts every statement
// that it runs, whoever sent it. The table never changes, so every row is cacheable.
type database struct {
	db         *sql.DB
	statements atomic.Int64
}

func openDatabase() (*database, error) {
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		return nil, err
	}
	// Each connection to :memory: would have a database of its own.
	db.SetMaxOpenConns(1)
	if _, err := db.Exec(schema, shopCount); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &database{db: db}, nil
}

// query runs one statement and calls scan for each row. Latencies overlap, as
// on a server with a thread for every client.
func (d *database) query(ctx context.Context, budget backend.Budget, scan func(*sql.Rows) error, statement string, args ...any) error {
	if err := budget.Spend(ctx, 1); err != nil {
		return err
	}
	d.statements.Add(1)
	if !pause.For(ctx, latency) {
		return ctx.Err()
	}
	// An interrupted connection may be discarded, and the table with it.
	rows, err := d.db.QueryContext(context.WithoutCancel(ctx), statement, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// Preflight finds nothing, since there is no server.
func (*database) Preflight(context.Context, backend.Budget) (checks.Report, error) { return nil, nil }

// TakeCredentials does nothing, since there is no login.
func (*database) TakeCredentials(context.Context, config.Database) error { return nil }
