// Package mysql reads and writes the rows behind rules in MySQL and MariaDB. A
// read takes no row lock, and reports absence only when the server said
// so. The caller's budget is asked before every statement.
package mysql

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	mysqldriver "github.com/go-sql-driver/mysql"

	"levee/backend"
	"levee/backend/mysql/binlog"
	"levee/config"
)

// A DB is a pool of connections to one server.
type DB struct {
	pool     *pool
	log      *slog.Logger
	maxConns int
	timeout  time.Duration
	// server lacks the credentials, which a reload may change.
	server      binlog.Server
	credentials atomic.Pointer[credentials]
	dialer      driver.Connector
	// setup is the one statement that readies a new connection.
	setup string
	// systemZone is the server's own zone, once a rule has needed it.
	systemZone atomic.Pointer[time.Location]
	address    addressFollower
}

var _ backend.Database = (*DB)(nil)

// Open prepares a pool. It does not connect.
func Open(cfg config.Database, log *slog.Logger) (*DB, error) {
	dsn, err := parseDSN(cfg.DSN)
	if err != nil {
		return nil, err
	}
	db := &DB{log: log, timeout: cfg.Timeout, setup: setupStatement(dsn.Params, cfg.Timeout)}
	dsn.AllowFallbackToPlaintext = dsn.AllowFallbackToPlaintext && !cfg.TLS.Given()
	dsn.Params, dsn.MultiStatements = nil, true
	dsn.Logger, dsn.DialFunc = driverLog{log}, dialDirect
	db.credentials.Store(&credentials{dsn.Passwd, cfg.TLS})
	_ = dsn.Apply(mysqldriver.BeforeConnect(db.chooseCredentials))
	db.dialer, err = mysqldriver.NewConnector(dsn)
	if err != nil {
		return nil, errBadDSN
	}
	db.pool, db.maxConns = newPool(cfg.MaxConns, db.connect), cfg.MaxConns
	db.server = binlog.Server{Network: dsn.Net, Addr: dsn.Addr, User: dsn.User, TLS: dsn.TLS, TLSOptional: dsn.AllowFallbackToPlaintext}
	return db, nil
}

// Close closes the connections.
func (db *DB) Close() { db.pool.setLimit(0) }

// errBadDSN stands in for the driver's errors, which quote parts of the DSN.
var errBadDSN = errors.New("mysql.dsn: cannot be read; write user:password@tcp(host:3306)/database, and check the parameters after any ?")

// parseDSN keeps what says how to reach the server, and drops what would change
// results or make the driver send statements of its own.
func parseDSN(secret config.Secret) (*mysqldriver.Config, error) {
	text := string(secret)
	slash := strings.LastIndexByte(text, '/') + 1
	if name, query, ok := strings.Cut(text[slash:], "?"); ok {
		params := slices.DeleteFunc(strings.Split(query, "&"), func(param string) bool {
			switch key, _, _ := strings.Cut(param, "="); key {
			case "charset", "collation", "parseTime", "loc", "interpolateParams", "multiStatements", "columnsWithAlias",
				"tinyInt1IsBool", "maxAllowedPacket", "checkConnLiveness", "readTimeout", "allowAllFiles", "strict":
				return true
			}
			return false
		})
		text = text[:slash] + name + "?" + strings.Join(params, "&")
	}
	dsn, err := mysqldriver.ParseDSN(text)
	// With its "@tcp" missing, a DSN's password is taken for the network's name.
	if err != nil || !slices.Contains([]string{"tcp", "tcp4", "tcp6", "unix"}, dsn.Net) {
		return nil, errBadDSN
	}
	return dsn, nil
}

// setupStatement applies the DSN's session variables and then Levee's, which
// win. It leaves time_zone alone, so that queries see NOW() as the application
// does. Only MariaDB runs /*M! */ and only MySQL runs /*!80000 */.
func setupStatement(variables map[string]string, timeout time.Duration) string {
	var theirs strings.Builder
	mode := "@@sql_mode"
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		value := variables[name]
		switch name {
		case "tx_isolation", "transaction_isolation": // each server knows only one of the two
		case "sql_mode":
			if strings.ContainsAny(value, `'"@`) {
				mode = "UPPER(" + value + ")"
			} else if !strings.EqualFold(value, "DEFAULT") {
				mode = "UPPER('" + value + "')" // SET takes one mode without quotes
			}
		default:
			fmt.Fprintf(&theirs, "%s = %s, ", name, value)
		}
	}
	// The zero-date modes make MySQL copy times through their wall-clock form,
	// which moves a TIMESTAMP in a repeated hour. A padded CHAR matches no key.
	for _, harmful := range []string{"TRADITIONAL", "NO_ZERO_DATE", "NO_ZERO_IN_DATE", "PAD_CHAR_TO_FULL_LENGTH"} {
		mode = fmt.Sprintf("REPLACE(%s, '%s', '')", mode, harmful)
	}
	ms := max(timeout.Milliseconds(), 1)
	return fmt.Sprintf("SET %sNAMES utf8mb4, sql_mode = %s, autocommit = 1, lock_wait_timeout = 1, sql_select_limit = %s"+
		" /*M! , tx_isolation = 'READ-COMMITTED', query_cache_type = OFF, innodb_lock_wait_timeout = 0, max_statement_time = %.3f */"+
		" /*!80000 , transaction_isolation = 'READ-COMMITTED', innodb_lock_wait_timeout = 1, max_execution_time = %d,"+
		" information_schema_stats_expiry = 0 */",
		theirs.String(), mode, noLimit, float64(ms)/1000, ms)
}

// noLimit is how MySQL spells a LIMIT that admits every row.
const noLimit = "18446744073709551615"

// slowSelect opens a SELECT that has a minute in place of mysql.timeout.
const slowSelect = "/*M! SET STATEMENT max_statement_time = 60 FOR */ SELECT /*+ MAX_EXECUTION_TIME(60000) */ "

// withSession runs work on one connection, whose statements budget pays for.
func (db *DB) withSession(ctx context.Context, budget backend.Budget, work func(*session) error) error {
	s, err := db.pool.get(ctx, budget)
	if err != nil {
		return err
	}
	isSound := false
	defer func() {
		s.ready = s.ready && isSound // a panic may have left a result unread
		db.pool.put(s)
	}()
	s.budget, s.serverLimit = budget, 0
	err = work(s)
	isSound = true
	return err
}

// withPrimary is withSession for work that a replica would get wrong. It looks again
// afterwards, since a load may have been the first to show that the server is demoted.
func (db *DB) withPrimary(ctx context.Context, budget backend.Budget, work func(*session) error) error {
	return db.withSession(ctx, budget, func(s *session) error {
		isRefused := func() bool { return s.identity.readOnly && db.address.isFollowed.Load() }
		if isRefused() {
			if err := s.identify(ctx); err != nil {
				return err
			}
		}
		if !isRefused() {
			err := work(s)
			if !isRefused() {
				return err
			}
			db.reconnect()
		}
		s.ready = false // the next connection may reach the primary
		return backend.ErrReadOnly
	})
}

// prepaid is the budget of statements that have been paid for.
type prepaid struct{}

func (prepaid) Spend(context.Context, int) error { return nil }

func (db *DB) connect(ctx context.Context) (*session, error) {
	s, err := dial(ctx, db.dialer)
	if err != nil {
		return nil, explainConnect(err)
	}
	s.budget = prepaid{}
	err = s.exec(ctx, db.setup)
	if err == nil {
		err = s.identify(ctx)
	}
	if err != nil {
		_ = s.Close()
		return nil, fmt.Errorf("set up a MySQL connection: %w", err)
	}
	db.address.inUse.CompareAndSwap(nil, new(s.identity.name))
	s.ready = true
	return s, nil
}

func explainConnect(err error) error {
	switch errorNumber(err) {
	case erAccessDenied, erAccessDeniedNoPassword:
		return fmt.Errorf("MySQL refused the login; check the user and password in mysql.dsn: %w", err)
	case erUnknownDatabase, erDatabaseDenied:
		return fmt.Errorf("MySQL refused the database; check its name in mysql.dsn, and the user's grants: %w", err)
	default:
		return fmt.Errorf("connect to MySQL: %w", err)
	}
}

type driverLog struct{ log *slog.Logger }

func (d driverLog) Print(v ...any) { d.log.Warn("MySQL driver", "message", fmt.Sprint(v...)) }
