package main

import (
	"context"
	"fmt"
	"strings"

	"levee/test/testserver"
)

// shopSettings caches one column, so that a guarded value has the same bytes
// as a relayed one.
const shopSettings = `mysql: {dsn: %q}
rules:
  - name: shop
    key: "cache:shop:{id}"
    table: shop
    columns: [body]
    value: {column: body}
    ttl: 24h
  - {name: stale, key: "stale:shop:{id}", table: shop, value: {column: body}, ttl: 24h, stale: 1h}
  - {name: local, key: "local:shop:{id}", table: shop, value: {column: body}, ttl: 24h, local: {max_bytes: 64MiB}}
`

// shops is an instance whose rules guard a table of manyKeys rows.
type shops struct {
	redis string
	db    *testserver.Database
	levee levee
}

// startShops adds rules to those of shopSettings, and runs the setup statements
// first. In those, $user stands for Levee's MySQL user.
func (l *lab) startShops(ctx context.Context, rules string, setup ...string) (s shops, err error) {
	s.redis, err = l.startRedis()
	if err != nil {
		return s, err
	}
	s.db, err = l.startMySQL()
	if err != nil {
		return s, err
	}
	for _, statement := range setup {
		if _, err := s.db.Admin.ExecContext(ctx, strings.ReplaceAll(statement, "$user", s.db.Name)); err != nil {
			return s, err
		}
	}
	if err := createShops(ctx, s.db); err != nil {
		return s, err
	}
	s.levee, err = l.startLevee(ctx, s.redis, fmt.Sprintf(shopSettings, s.db.DSN())+rules)
	return s, err
}

// questions returns MySQL's own count of statements.
func (s shops) questions(ctx context.Context) (n int, err error) {
	err = s.db.Admin.QueryRowContext(ctx, "SHOW GLOBAL STATUS LIKE 'Questions'").Scan(new(string), &n)
	return n, err
}

// createShops makes a table with a row for every ID that randomID can become.
func createShops(ctx context.Context, db *testserver.Database) error {
	if _, err := db.Admin.ExecContext(ctx, "CREATE TABLE shop (id BIGINT PRIMARY KEY, body TEXT NOT NULL)"); err != nil {
		return err
	}
	_, err := db.Admin.ExecContext(ctx, fmt.Sprintf("INSERT INTO shop SELECT %d + n, '%s' FROM (%s) numbers", firstID, value(), numbers(4)))
	return err
}
