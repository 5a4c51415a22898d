// Package mysql is what is special to MySQL and MariaDB: a dialect for sqlsource and sqlwrite,
// a catalog, a preflight, and the binlog as a change feed.
package mysql

import (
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
	"levee/backend/sqlsource"
	"levee/config"
)

// A DB is one MySQL or MariaDB server.
type DB struct {
	*sqlsource.DB
	sqlsource.Catalog
	dsn *mysqldriver.Config
	// systemZone is nil until a rule has needed the server's own zone.
	systemZone atomic.Pointer[measuredZone]
}

var _ backend.Server = (*DB)(nil)

// Open prepares a pool. It does not connect.
func Open(cfg config.Database, log *slog.Logger) (*DB, error) {
	dsn, err := parseDSN(cfg.DSN)
	if err != nil {
		return nil, err
	}
	db := &DB{dsn: dsn}
	db.DB = sqlsource.NewDB(db, sqlsource.Options{
		Product: "MySQL", Section: "mysql", Login: sqlsource.Login{Password: dsn.Passwd, Trust: cfg.TLS},
		MaxConns: cfg.MaxConns, Timeout: cfg.Timeout, Log: log,
		Setup: setupStatement(dsn.Params, cfg.Timeout), ReadOnlyColumn: "@@read_only", ReadOnlyQuery: "SELECT " + readOnlySQL,
	})
	dsn.Params, dsn.MultiStatements = nil, true
	dsn.Logger, dsn.DialFunc = driverLog{log}, sqlsource.DialSocket
	db.Catalog = newCatalog(db.DB)
	return db, nil
}

// errBadDSN replaces the driver's errors, which quote parts of the DSN.
var errBadDSN = errors.New("mysql.dsn: cannot be read; write user:password@tcp(host:3306)/database, and check the parameters after any ?")

// parseDSN keeps the parameters that say how to reach the server, and drops those that would change
// results or make the driver send statements of its own.
func parseDSN(secret config.Secret) (*mysqldriver.Config, error) {
	text := string(secret)
	slash := strings.LastIndexByte(text, '/') + 1
	if name, query, ok := strings.Cut(text[slash:], "?"); ok {
		params := slices.DeleteFunc(strings.Split(query, "&"), func(param string) bool {
			key, _, _ := strings.Cut(param, "=")
			return slices.Contains([]string{"charset", "collation", "parseTime", "loc", "interpolateParams", "multiStatements", "columnsWithAlias",
				"tinyInt1IsBool", "maxAllowedPacket", "checkConnLiveness", "readTimeout", "allowAllFiles", "strict"}, key)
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

type driverLog struct{ log *slog.Logger }

func (d driverLog) Print(v ...any) { d.log.Warn("MySQL driver", "message", fmt.Sprint(v...)) }
