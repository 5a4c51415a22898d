package mysql

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"

	mysqldriver "github.com/go-sql-driver/mysql"

	"levee/config"
)

// credentials are what a reload may change about new connections.
type credentials struct {
	password string
	trust    config.ClientTLS
}

// tlsFor returns the TLS settings for a server's address. Without mysql.tls, they are the DSN's.
func (c *credentials) tlsFor(addr string, ofDSN *tls.Config) *tls.Config {
	if !c.trust.Given() {
		return ofDSN
	}
	host, _, _ := net.SplitHostPort(addr)
	secure := &tls.Config{ServerName: host}
	c.trust.Apply(secure)
	return secure
}

// triedCredentials is the context key of credentials that one connection is to try, in place of the DB's.
type triedCredentials struct{}

func (db *DB) chooseCredentials(ctx context.Context, dsn *mysqldriver.Config) error {
	c, isTried := ctx.Value(triedCredentials{}).(*credentials)
	if !isTried {
		c = db.credentials.Load()
	}
	dsn.Passwd, dsn.TLS = c.password, c.tlsFor(dsn.Addr, dsn.TLS)
	return nil
}

// TakeCredentials implements backend.Database.
func (db *DB) TakeCredentials(ctx context.Context, cfg config.Database) error {
	dsn, err := parseDSN(cfg.DSN)
	if err != nil || dsn.User != db.server.User {
		return err
	}
	old, next := db.credentials.Load(), &credentials{dsn.Passwd, cfg.TLS}
	if next.trust.Given() != old.trust.Given() {
		next.trust = old.trust
	}
	if next.password == old.password && next.trust.Equal(old.trust) {
		return nil
	}
	err = db.tryLogin(ctx, next)
	switch n := errorNumber(err); {
	case next.password != old.password && (n == erAccessDenied || n == erAccessDeniedNoPassword):
		return fmt.Errorf("mysql.dsn: MySQL refuses the new password: %w", err)
	case err != nil && db.tryLogin(ctx, &credentials{next.password, old.trust}) == nil:
		return fmt.Errorf("mysql.tls: MySQL works with the old certificates, but not with the new: %w", err)
	}
	db.credentials.Store(next)
	return nil
}

func (db *DB) tryLogin(ctx context.Context, c *credentials) error {
	conn, err := db.dialer.Connect(context.WithValue(ctx, triedCredentials{}, c))
	if err == nil {
		_ = conn.Close()
	}
	return err
}
