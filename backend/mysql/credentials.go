package mysql

import (
	"context"
	"crypto/tls"
	"database/sql/driver"
	"fmt"
	"net"

	mysqldriver "github.com/go-sql-driver/mysql"

	"levee/config"
)

// A login says how new connections reach the server. A reload may change its password and certificates.
type login struct {
	dsn   *mysqldriver.Config
	trust config.ClientTLS
}

// newLogin keeps the DSN's TLS settings, unless trust is given.
func newLogin(dsn *mysqldriver.Config, password string, trust config.ClientTLS) *login {
	dsn = dsn.Clone()
	dsn.Passwd = password
	if trust.Given() {
		host, _, _ := net.SplitHostPort(dsn.Addr)
		dsn.TLS, dsn.AllowFallbackToPlaintext = &tls.Config{ServerName: host}, false
		trust.Apply(dsn.TLS)
	}
	return &login{dsn, trust}
}

func (l *login) connect(ctx context.Context) (driver.Conn, error) {
	connector, err := mysqldriver.NewConnector(l.dsn)
	if err != nil {
		return nil, errBadDSN
	}
	return connector.Connect(ctx)
}

func (l *login) try(ctx context.Context) error {
	conn, err := l.connect(ctx)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

// TakeCredentials implements backend.Database.
func (db *DB) TakeCredentials(ctx context.Context, cfg config.Database) error {
	old := db.login.Load()
	dsn, err := parseDSN(cfg.DSN)
	if err != nil || dsn.User != old.dsn.User {
		return err
	}
	if cfg.TLS.Given() != old.trust.Given() {
		cfg.TLS = old.trust
	}
	if dsn.Passwd == old.dsn.Passwd && cfg.TLS.Equal(old.trust) {
		return nil
	}
	next := newLogin(old.dsn, dsn.Passwd, cfg.TLS)
	err = next.try(ctx)
	switch n := errorNumber(err); {
	case dsn.Passwd != old.dsn.Passwd && (n == erAccessDenied || n == erAccessDeniedNoPassword):
		return fmt.Errorf("mysql.dsn: MySQL refuses the new password: %w", err)
	case err != nil && newLogin(old.dsn, dsn.Passwd, old.trust).try(ctx) == nil:
		return fmt.Errorf("mysql.tls: MySQL works with the old certificates, but not with the new: %w", err)
	}
	db.login.Store(next)
	return nil
}
