package config

import (
	"log/slog"
	"regexp"
	"slices"
	"time"

	"github.com/go-sql-driver/mysql"
)

// MySQL names the database and one instance's budgets on it.
type MySQL struct {
	// Name is empty for the one under mysql.
	Name     string
	DSN      Secret
	TLS      Trust
	MaxConns int
	Binlog   Binlog
	MaxQPS   int
	// Timeout bounds a whole miss, queueing included.
	Timeout time.Duration
}

// Section returns the place in the file that has the settings.
func (m MySQL) Section() string {
	if m.Name == "" {
		return "mysql"
	}
	return "databases." + m.Name
}

// Reword has a message that names settings under mysql name this database's instead.
func (m MySQL) Reword(err error) error {
	if m.Name == "" || err == nil {
		return err
	}
	return reworded{err, m.Section() + ": " + m.Rename(err.Error())}
}

// Rename is Reword for a text.
func (m MySQL) Rename(text string) string {
	return mysqlSetting.ReplaceAllString(text, m.Section()+".$1")
}

var mysqlSetting = regexp.MustCompile(`\bmysql\.(dsn|tls|timeout|binlog|max_conns|max_qps)\b`)

type reworded struct {
	cause error
	text  string
}

func (e reworded) Error() string { return e.text }
func (e reworded) Unwrap() error { return e.cause }

// Logger returns one that names the database in each line, unless it is the one under mysql.
func (m MySQL) Logger(log *slog.Logger) *slog.Logger {
	if m.Name == "" {
		return log
	}
	return log.With("database", m.Name)
}

// AllDatabases returns those that have a DSN.
func (c *Config) AllDatabases() []MySQL {
	return slices.DeleteFunc(append([]MySQL{c.MySQL}, c.Databases...), func(m MySQL) bool { return m.DSN == "" })
}

// Binlog says whether the database's log is followed.
type Binlog string

// The values of mysql.binlog.
const (
	BinlogAuto     Binlog = "auto"
	BinlogRequired Binlog = "required"
	BinlogNever    Binlog = "never"
)

// WithoutPassword returns the settings that a reload cannot change.
func (m MySQL) WithoutPassword() MySQL {
	if dsn, err := mysql.ParseDSN(string(m.DSN)); err == nil {
		dsn.Passwd = ""
		m.DSN = Secret(dsn.FormatDSN())
	}
	return m
}

// schema returns the database that the DSN names, or "".
func (m MySQL) schema() string {
	dsn, err := mysql.ParseDSN(string(m.DSN))
	if err != nil {
		return ""
	}
	return dsn.DBName
}
