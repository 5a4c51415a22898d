package mysql

import (
	"context"
	"fmt"

	mysqldriver "github.com/go-sql-driver/mysql"

	"levee/config"
)

// triedPassword is the key under which a context brings one to choosePassword.
type triedPassword struct{}

func (db *DB) choosePassword(ctx context.Context, dsn *mysqldriver.Config) error {
	dsn.Passwd = *db.password.Load()
	if tried, ok := ctx.Value(triedPassword{}).(string); ok {
		dsn.Passwd = tried
	}
	return nil
}

// TakePassword has new connections use the one in cfg, if that names the same user. It fails, and
// changes nothing, if the server refuses it. A server that is away cannot.
func (db *DB) TakePassword(ctx context.Context, cfg config.MySQL) error {
	dsn, err := parseDSN(cfg.DSN)
	if err != nil || dsn.User != db.server.User || dsn.Passwd == *db.password.Load() {
		return err
	}
	conn, err := connector{db.dialer, &db.eras}.Connect(context.WithValue(ctx, triedPassword{}, dsn.Passwd))
	if n := errorNumber(err); n == erAccessDenied || n == erAccessDeniedNoPassword {
		return fmt.Errorf("mysql.dsn: MySQL refuses the new password: %w", err)
	}
	if err == nil {
		_ = conn.Close()
	}
	db.password.Store(&dsn.Passwd)
	return nil
}
