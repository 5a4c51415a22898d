// Package postgres is what is special to PostgreSQL: a dialect for sqlsource and sqlwrite, a
// catalog, a preflight, and logical replication as a change feed.
package postgres

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgconn"

	"levee/backend"
	"levee/backend/sqlsource"
	"levee/config"
)

// A DB is one database of a PostgreSQL server.
type DB struct {
	*sqlsource.DB
	sqlsource.Catalog
	*feed

	address *pgconn.Config
	// preamble goes in front of each transaction.
	preamble string
	// arrays is as it was when a rule was last fitted to the schema.
	arrays      atomic.Pointer[arrayTypes]
	slowWriters slowWriters
}

var _ backend.Server = (*DB)(nil)

// Open prepares a pool. It does not connect.
func Open(cfg config.Database, log *slog.Logger) (*DB, error) {
	address, err := parseURL(cfg.DSN)
	if err != nil {
		return nil, err
	}
	db := &DB{address: address, preamble: preambleFor(cfg.Timeout)}
	db.arrays.Store(&arrayTypes{})
	db.DB = sqlsource.NewDB(db, sqlsource.Options{
		Product: "PostgreSQL", Section: "postgres", Login: sqlsource.Login{Password: address.Password, Trust: cfg.TLS},
		ReadOnlyColumn: "pg_is_in_recovery()", ReadOnlyQuery: "SELECT pg_is_in_recovery()",
		MaxConns: cfg.MaxConns, Timeout: cfg.Timeout, Log: log,
	})
	db.Catalog, db.feed = newCatalog(db.DB), newFeed(db, cfg.Publication)
	if err := db.setWALAddress(cfg.FeedDSN); err != nil {
		return nil, err
	}
	return db, nil
}

// Close closes the connections, which drops the replication slot.
func (db *DB) Close() {
	db.dropSlot()
	db.DB.Close()
}

// applicationName is how Levee appears in pg_stat_activity, unless the URL names it otherwise.
const applicationName = "levee"

// parseURL adds the settings on which the text of statements and results depends. A pooler keeps these
// three for each of its clients.
func parseURL(url config.Secret) (*pgconn.Config, error) {
	address, err := pgconn.ParseConfig(string(url))
	if err != nil {
		return nil, errors.New("postgres.dsn: cannot be read; write postgres://user:password@host:5432/database")
	}
	pinned := map[string]string{"client_encoding": "UTF8", "datestyle": "ISO", "standard_conforming_strings": "on"}
	maps.DeleteFunc(address.RuntimeParams, func(name, _ string) bool { return pinned[strings.ToLower(name)] != "" })
	maps.Copy(address.RuntimeParams, pinned)
	if address.RuntimeParams["application_name"] == "" {
		address.RuntimeParams["application_name"] = applicationName
	}
	address.DialFunc = sqlsource.DialSocket
	return address, nil
}

// withLogin returns a copy of address. If the login has certificates, they are demanded of every host.
func withLogin(address *pgconn.Config, login sqlsource.Login) *pgconn.Config {
	address = address.Copy()
	address.Password = login.Password
	if !login.Trust.Given() {
		return address
	}
	verifying := func(host string) *tls.Config {
		c := &tls.Config{ServerName: host}
		login.Trust.Apply(c)
		return c
	}
	address.TLSConfig = verifying(address.Host)
	for _, other := range address.Fallbacks {
		other.TLSConfig = verifying(other.Host)
	}
	return address
}

// dial names the setting to check if the server refuses the login.
func dial(ctx context.Context, address *pgconn.Config, setting string) (*pgconn.PgConn, error) {
	conn, err := pgconn.ConnectConfig(ctx, address)
	switch {
	case err == nil:
		return conn, nil
	case classify(err).BadLogin:
		return nil, fmt.Errorf("PostgreSQL refused the login; check the user and password in %s, and pg_hba.conf: %w", setting, serverError(err))
	case codeOf(err) == unknownDatabase:
		return nil, fmt.Errorf("PostgreSQL refused the database; check its name in %s: %w", setting, serverError(err))
	}
	return nil, fmt.Errorf("connect to PostgreSQL: %w", err)
}

// TakeCredentials implements backend.Database. It does not test the password in wal_dsn.
func (db *DB) TakeCredentials(ctx context.Context, cfg config.Database) error {
	address, err := parseURL(cfg.DSN)
	if err == nil {
		err = db.TakeLogin(ctx, sqlsource.Login{Password: address.Password, Trust: cfg.TLS})
	}
	if err != nil {
		return err
	}
	return db.setWALAddress(cfg.FeedDSN)
}
