package config

import (
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"time"

	"github.com/go-sql-driver/mysql"
)

// A DatabaseKind is a family of database servers, spelt as messages name it.
type DatabaseKind string

// MySQL includes MariaDB.
const MySQL DatabaseKind = "MySQL"

// A Database is the address of a database server, and one instance's budgets on it.
type Database struct {
	Kind DatabaseKind
	// Name is empty for the main database.
	Name     string
	DSN      Secret
	TLS      ClientTLS
	MaxConns int
	Feed     FeedPolicy
	MaxQPS   int
	// Timeout bounds a whole miss, queueing included.
	Timeout time.Duration
}

// Section returns the place in the file that has the settings.
func (d Database) Section() string {
	if d.Name == "" {
		return "mysql"
	}
	return "databases." + d.Name
}

// Reword adapts an error to a named database: mysql.dsn becomes databases.NAME.dsn, and so on.
func (d Database) Reword(err error) error {
	if d.Name == "" || err == nil {
		return err
	}
	text := mysqlSetting.ReplaceAllString(err.Error(), d.Section()+".$1")
	return fmt.Errorf("%s: %s%.0w", d.Section(), text, err) // %.0w wraps err without printing it
}

var mysqlSetting = regexp.MustCompile(`\bmysql\.(dsn|tls|timeout|binlog|max_conns|max_qps)\b`)

// Logger returns a logger that names the database in each line, unless it is the main database.
func (d Database) Logger(log *slog.Logger) *slog.Logger {
	if d.Name == "" {
		return log
	}
	return log.With("database", d.Name)
}

// AllDatabases returns the named databases, after the main database if that has a DSN.
func (c *Config) AllDatabases() []Database {
	return slices.DeleteFunc(append([]Database{c.MainDatabase}, c.Databases...), func(d Database) bool { return d.DSN == "" })
}

// A FeedPolicy says whether Levee follows the database's changes.
type FeedPolicy string

// The values of mysql.binlog.
const (
	FeedAuto     FeedPolicy = "auto"
	FeedRequired FeedPolicy = "required"
	FeedNever    FeedPolicy = "never"
)

// WithoutPassword returns the settings that a reload cannot change.
func (d Database) WithoutPassword() Database {
	if dsn, err := mysql.ParseDSN(string(d.DSN)); err == nil {
		dsn.Passwd = ""
		d.DSN = Secret(dsn.FormatDSN())
	}
	return d
}

// schema returns the database that the DSN names, or "".
func (d Database) schema() string {
	dsn, err := mysql.ParseDSN(string(d.DSN))
	if err != nil {
		return ""
	}
	return dsn.DBName
}
