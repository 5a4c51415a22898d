package mysql

import (
	"context"
	"crypto/tls"
	"net"

	mysqldriver "github.com/go-sql-driver/mysql"

	"levee/backend/sqlsource"
	"levee/config"
)

// dsnWith returns the driver's settings under a login.
func (db *DB) dsnWith(login sqlsource.Login) *mysqldriver.Config {
	dsn := db.dsn.Clone()
	dsn.Passwd = login.Password
	if login.Trust.Given() {
		host, _, _ := net.SplitHostPort(dsn.Addr)
		dsn.TLS, dsn.AllowFallbackToPlaintext = &tls.Config{ServerName: host}, false
		login.Trust.Apply(dsn.TLS)
	}
	return dsn
}

// TakeCredentials implements backend.Database.
func (db *DB) TakeCredentials(ctx context.Context, cfg config.Database) error {
	dsn, err := parseDSN(cfg.DSN)
	if err != nil || dsn.User != db.dsn.User {
		return err
	}
	return db.TakeLogin(ctx, sqlsource.Login{Password: dsn.Passwd, Trust: cfg.TLS})
}
