package config

import (
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
)

// A DatabaseKind is a family of database servers, spelt as messages name it.
type DatabaseKind string

// The kinds. MySQL includes MariaDB.
const (
	MySQL      DatabaseKind = "MySQL"
	PostgreSQL DatabaseKind = "PostgreSQL"
)

// KindOf returns the kind of database that a DSN leads to.
func KindOf(dsn string) DatabaseKind {
	if scheme, _, _ := strings.Cut(strings.TrimSpace(dsn), "://"); scheme == "postgres" || scheme == "postgresql" {
		return PostgreSQL
	}
	return MySQL
}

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

	// Only PostgreSQL has these. FeedDSN is empty if the log is read through DSN.
	FeedDSN     Secret
	Publication string
}

// Section returns the place in the file that has the settings.
func (d Database) Section() string {
	switch {
	case d.Name != "":
		return "databases." + d.Name
	case d.Kind == PostgreSQL:
		return "postgres"
	}
	return "mysql"
}

// DSNSettingOf names the DSN of a database whose kind is unknown. name is empty for the main one.
func DSNSettingOf(name string) string {
	if name == "" {
		return "mysql.dsn or postgres.dsn"
	}
	return Database{Name: name}.Section() + ".dsn"
}

// LogName returns what the database calls its log of changes.
func (d Database) LogName() string {
	if d.Kind == PostgreSQL {
		return "WAL"
	}
	return "binlog"
}

// LogTitle is LogName at the start of a line.
func (d Database) LogTitle() string { return strings.ToUpper(d.LogName()[:1]) + d.LogName()[1:] }

func (d Database) logSetting() string { return strings.ToLower(d.LogName()) }

// FeedSetting returns the full name of the setting that has the FeedPolicy.
func (d Database) FeedSetting() string { return d.Section() + "." + d.logSetting() }

// Reword adapts an error to a named database: mysql.dsn becomes databases.NAME.dsn, and so on.
func (d Database) Reword(err error) error {
	if d.Name == "" || err == nil {
		return err
	}
	text := mainSetting.ReplaceAllString(err.Error(), d.Section()+".$1")
	return fmt.Errorf("%s: %s%.0w", d.Section(), text, err) // %.0w wraps err without printing it
}

var mainSetting = regexp.MustCompile(`\b(?:mysql|postgres)\.(dsn|tls|timeout|binlog|wal|wal_dsn|publication|max_conns|max_qps)\b`)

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

// The values of mysql.binlog and postgres.wal.
const (
	FeedAuto     FeedPolicy = "auto"
	FeedRequired FeedPolicy = "required"
	FeedNever    FeedPolicy = "never"
)

// WithoutPassword returns the settings that a reload cannot change.
func (d Database) WithoutPassword() Database {
	if d.Kind == PostgreSQL {
		without := func(url Secret) Secret { return Secret(postgresURL.ReplaceAllString(string(url), "$1$3/$4$5")) }
		d.DSN, d.FeedDSN = without(d.DSN), without(d.FeedDSN)
	} else if dsn, err := mysql.ParseDSN(string(d.DSN)); err == nil {
		dsn.Passwd = ""
		d.DSN = Secret(dsn.FormatDSN())
	}
	return d
}

// schema returns the database that the DSN names, or "".
func (d Database) schema() string {
	if d.Kind == PostgreSQL {
		return postgresURL.ReplaceAllString(string(d.DSN), "$4")
	}
	dsn, err := mysql.ParseDSN(string(d.DSN))
	if err != nil {
		return ""
	}
	return dsn.DBName
}
