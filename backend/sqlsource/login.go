package sqlsource

import (
	"context"
	"fmt"

	"levee/config"
)

// A Login is what a reload may change in how new connections reach the server.
type Login struct {
	Password string
	// Trust takes the place of the DSN's own TLS settings, if it is given.
	Trust config.ClientTLS
}

// Login returns the one in use.
func (db *DB) Login() Login { return *db.login.Load() }

// TakeLogin is backend.Database.TakeCredentials, for a caller that has read the DSN.
func (db *DB) TakeLogin(ctx context.Context, next Login) error {
	old := db.Login()
	if next.Trust.Given() != old.Trust.Given() {
		next.Trust = old.Trust
	}
	if next.Password == old.Password && next.Trust.Equal(old.Trust) {
		return nil
	}
	switch err := db.tryLogin(ctx, next); {
	case next.Password != old.Password && db.classify(err).BadLogin:
		return fmt.Errorf("%s.dsn: %s refuses the new password: %w", db.opts.Section, db.opts.Product, err)
	case err != nil && db.tryLogin(ctx, Login{next.Password, old.Trust}) == nil:
		return fmt.Errorf("%s.tls: %s works with the old certificates, but not with the new: %w", db.opts.Section, db.opts.Product, err)
	}
	db.login.Store(&next)
	return nil
}

func (db *DB) tryLogin(ctx context.Context, login Login) error {
	conn, err := db.driver.Connect(ctx, login)
	if err == nil {
		_ = conn.Close()
	}
	return err
}
