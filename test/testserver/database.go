package testserver

import (
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A Database is an empty database with a user of its own, who may only SELECT
// from it. Tests that each have one can share a server and run in parallel.
type Database struct {
	// Name names both the database and its user.
	Name     string
	Password string
	// Admin has every privilege. Its statements are never counted.
	Admin  *sql.DB
	Server *MySQL
}

// CreateDatabase adds a database and its user to the server.
func (m *MySQL) CreateDatabase() (*Database, error) {
	n := m.databases.Add(1)
	d := &Database{Name: fmt.Sprintf("test%d", n), Password: fmt.Sprintf("s3cret-%d-pw", n), Server: m}
	_, err := m.Admin.Exec(fmt.Sprintf(
		"CREATE DATABASE %[1]s; CREATE USER %[1]s IDENTIFIED BY '%[2]s'; GRANT SELECT ON %[1]s.* TO %[1]s",
		d.Name, d.Password))
	if err != nil {
		return nil, fmt.Errorf("create database %s: %w", d.Name, err)
	}
	d.Admin, err = sql.Open("mysql", m.AdminDSN(d.Name))
	if err != nil {
		return nil, err
	}
	return d, nil
}

// NewDatabase creates a database for one test, turns statement logging on, and
// runs the setup statements.
func (m *MySQL) NewDatabase(t testing.TB, setup ...string) *Database {
	t.Helper()
	d, err := m.CreateDatabase()
	forTest(t, d, err)
	if err := m.LogStatements(); err != nil {
		t.Fatal(err)
	}
	for _, statement := range setup {
		d.Exec(t, statement)
	}
	return d
}

// LogStatements turns on the general log, which [Database.ReadStatements]
// needs, until the next restart. It slows the server down.
func (m *MySQL) LogStatements() error {
	_, err := m.Admin.Exec("SET GLOBAL general_log = ON")
	return err
}

// Close closes the Admin connections. The data stays.
func (d *Database) Close() { _ = d.Admin.Close() }

// DSN returns the DSN of the database's user.
func (d *Database) DSN() string { return d.DSNVia(d.Server.Addr) }

// DSNVia is like DSN, but leads through the [Proxy] or [Gate] at addr.
func (d *Database) DSNVia(addr string) string {
	return fmt.Sprintf("%s:%s@tcp(%s)/%s", d.Name, d.Password, addr, d.Name)
}

// JDBC returns the URL with which Java logs in as the database's user.
func (d *Database) JDBC() string {
	return fmt.Sprintf("jdbc:mysql://%s/%s?user=%[2]s&password=%s", d.Server.Addr, d.Name, d.Password)
}

// Shell returns the command with which a person logs in as the database's user.
func (d *Database) Shell() string {
	return fmt.Sprintf("mysql -h 127.0.0.1 -P %s -u %s -p%s %[2]s", portOf(d.Server.Addr), d.Name, d.Password)
}

// Exec runs one or more statements as the administrator.
func (d *Database) Exec(t testing.TB, query string, args ...any) {
	t.Helper()
	if _, err := d.Admin.Exec(query, args...); err != nil {
		t.Fatalf("%.200s: %v", query, err)
	}
}

// Grant gives the user more privileges, as in "REPLICATION SLAVE ON *.*".
func (d *Database) Grant(t testing.TB, privileges string) {
	t.Helper()
	d.Exec(t, "GRANT "+privileges+" TO "+d.Name)
}

// Connections returns how many connections the user has open.
func (d *Database) Connections(t testing.TB) int {
	t.Helper()
	var n int
	err := d.Admin.QueryRow("SELECT COUNT(*) FROM information_schema.processlist WHERE user = ?", d.Name).Scan(&n)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

// Statements is a list of SQL texts, oldest first. The list only grows, so
// after[len(before):] is what happened in between.
type Statements []string

// ReadStatements returns every statement that the server has received from the
// user, SET and the like included. A prepared one counts each time it is run.
func (d *Database) ReadStatements() (Statements, error) {
	rows, err := d.Admin.Query(`SELECT argument FROM mysql.general_log
		WHERE command_type IN ('Query', 'Execute') AND user_host LIKE ?`, "%["+d.Name+"]%")
	if err != nil {
		return nil, fmt.Errorf("read the general log: %w", err)
	}
	defer func() { _ = rows.Close() }()
	var all Statements
	for rows.Next() {
		var text string
		if err := rows.Scan(&text); err != nil {
			return nil, err
		}
		all = append(all, text)
	}
	return all, rows.Err()
}

// Statements is ReadStatements for a test.
func (d *Database) Statements(t testing.TB) Statements {
	t.Helper()
	all, err := d.ReadStatements()
	if err != nil {
		t.Fatal(err)
	}
	return all
}

// Matching returns the statements that match a regular expression, in any case.
func (s Statements) Matching(pattern string) Statements {
	re := regexp.MustCompile("(?is)" + pattern)
	var matches Statements
	for _, text := range s {
		if re.MatchString(text) {
			matches = append(matches, text)
		}
	}
	return matches
}

// Loads returns one statement for each load: the one that sets the isolation of its first read.
func (s Statements) Loads() Statements {
	return s.Matching(`^SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED`)
}

// ForRules leaves out the statements with which Levee sets up a connection, and keeps
// asking which server it has.
func (s Statements) ForRules() Statements {
	return slices.DeleteFunc(slices.Clone(s), func(text string) bool {
		return strings.Contains(text, "@@server_id") || strings.Contains(text, "NAMES utf8mb4")
	})
}
