package demo

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	_ "modernc.org/sqlite" // The demo needs no database server.

	"levee/backend"
	"levee/backend/checks"
	"levee/config"
)

const (
	shopCount = 10_000
	// latency stands in for a network and a disk. With none, the first client of
	// a stampede would fill the cache before most others had missed.
	latency  = 10 * time.Millisecond
	scanPage = 5000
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

type shop struct {
	ID      int64  `json:"id"`
	Name    string `json:"name"`
	Address string `json:"address"`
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
	select {
	case <-time.After(latency):
	case <-ctx.Done():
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

// Bind serves the demo's own rules.
func (d *database) Bind(_ context.Context, _ backend.Budget, rule config.Rule) (backend.Source, error) {
	if !rule.Type.IsString() {
		return newShapeSource(d, rule), nil
	}
	return d, nil
}

func (d *database) Shape() backend.Shape {
	span := backend.Range{Min: strconv.FormatInt(math.MinInt64, 10), Max: strconv.FormatInt(math.MaxInt64, 10)}
	return backend.Shape{
		Keys:    []backend.KeyColumn{{Name: "id", Kind: backend.Integer, Range: span}},
		MaxLoad: backend.MaxExists,
		Ranged:  true,
	}
}

func (d *database) Fields() []backend.Field {
	return []backend.Field{{Name: "id", Key: 0}, {Name: "name", Key: -1}, {Name: "address", Key: -1}}
}

func (d *database) Load(ctx context.Context, budget backend.Budget, ids []backend.ID) ([]backend.Row, error) {
	args := make([]any, len(ids))
	for i, id := range ids {
		args[i] = id[0]
	}
	found := map[string]backend.Row{}
	err := d.query(ctx, budget, func(rows *sql.Rows) error {
		var s shop
		if err := rows.Scan(&s.ID, &s.Name, &s.Address); err != nil {
			return err
		}
		value, err := json.Marshal(s)
		found[strconv.FormatInt(s.ID, 10)] = backend.Row{Value: value, Found: true}
		return err
	}, "SELECT id, name, address FROM shop WHERE id IN ("+strings.TrimSuffix(strings.Repeat("?,", len(ids)), ",")+")", args...)
	if err != nil {
		return nil, fmt.Errorf("load shops: %w", err)
	}
	results := make([]backend.Row, len(ids))
	for i, id := range ids {
		results[i] = found[id[0]]
		results[i].Cacheable = true
	}
	return results, nil
}

// LoadUpTo never gives up, since the demo's rows are small.
func (d *database) LoadUpTo(ctx context.Context, budget backend.Budget, ids []backend.ID, _ int) ([]backend.Row, error) {
	return d.Load(ctx, budget, ids)
}

func (d *database) Exists(ctx context.Context, budget backend.Budget, ids []backend.ID) ([]bool, error) {
	rows, err := d.Load(ctx, budget, ids)
	if err != nil {
		return nil, err
	}
	exists := make([]bool, len(rows))
	for i, row := range rows {
		exists[i] = row.Found
	}
	return exists, nil
}

func (d *database) Range(ctx context.Context, budget backend.Budget) (backend.Range, error) {
	var span backend.Range
	err := d.query(ctx, budget, func(rows *sql.Rows) error { return rows.Scan(&span.Min, &span.Max) },
		"SELECT (SELECT min(id) FROM shop), (SELECT max(id) FROM shop)")
	return span, err
}

func (d *database) Estimate(context.Context, backend.Budget) (int, error) { return shopCount, nil }

func (d *database) Scan(ctx context.Context, budget backend.Budget, after backend.ID) (backend.Page, error) {
	last := "0"
	if after != nil {
		last = after[0]
	}
	var ids []backend.ID
	err := d.query(ctx, budget, func(rows *sql.Rows) error {
		err := rows.Scan(&last)
		ids = append(ids, backend.ID{last})
		return err
	}, "SELECT id FROM shop WHERE id > ? ORDER BY id LIMIT ?", last, scanPage)
	if len(ids) < scanPage {
		return backend.PageOf(ids, nil), err
	}
	return backend.PageOf(ids, backend.ID{last}), err
}

func (d *database) Listed(context.Context, backend.Budget, int, func([][]byte)) error {
	return errors.ErrUnsupported
}

func (d *database) Statement(backend.ID) string {
	return "SELECT id, name, address FROM shop WHERE id IN (?)"
}

// Preflight finds nothing, since there is no server.
func (*database) Preflight(context.Context, backend.Budget) (checks.Report, error) { return nil, nil }

// TakeCredentials does nothing, since there is no login.
func (*database) TakeCredentials(context.Context, config.Database) error { return nil }
