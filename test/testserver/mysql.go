package testserver

import (
	"bytes"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	_ "github.com/go-sql-driver/mysql" // the "mysql" driver
)

// adminSQL runs at every start. The servers' own root accounts differ in how
// they authenticate, and are not meant for TCP.
const adminSQL = `SET sql_log_bin = 0;
CREATE USER IF NOT EXISTS 'admin'@'%' IDENTIFIED BY 'admin';
GRANT ALL ON *.* TO 'admin'@'%' WITH GRANT OPTION;
`

// MySQL is a running Oracle MySQL or MariaDB, with a ROW binlog. Committed rows
// survive a restart.
type MySQL struct {
	*server

	// MariaDB tells the two kinds of server apart.
	MariaDB bool
	// Admin has every privilege and no default database.
	Admin *sql.DB

	databases atomic.Int64 // how many have been created
}

// StartMySQL starts the first mysqld or mariadbd on PATH. The arguments, such
// as "--skip-log-bin", override the defaults. It takes seconds, so a test
// package starts one in TestMain and gives each test a [Database].
func StartMySQL(args ...string) (*MySQL, error) { return startMySQL(searchPath(), args) }

func startMySQL(dirs, args []string) (*MySQL, error) {
	s, err := newServer("ready for connections", dirs, "mariadbd", "mysqld")
	if err != nil {
		return nil, err
	}
	m := &MySQL{server: s}
	if err := m.start(args); err != nil {
		s.Close()
		return nil, err
	}
	return m, nil
}

// NewMySQL starts a server for a test that kills it or needs its own settings.
func NewMySQL(t testing.TB, args ...string) *MySQL {
	t.Helper()
	SkipIfShort(t)
	m, err := StartMySQL(args...)
	return forTest(t, m, err)
}

// AdminDSN returns a DSN with every privilege on database, which may be empty.
// Its sessions accept several statements at once and stay out of the general log.
func (m *MySQL) AdminDSN(database string) string {
	return fmt.Sprintf("admin:admin@tcp(%s)/%s?multiStatements=true&interpolateParams=true&sql_log_off=1", m.Addr, database)
}

// Close kills the server and deletes its files.
func (m *MySQL) Close() {
	_ = m.Admin.Close()
	m.server.Close()
}

func (m *MySQL) start(extra []string) error {
	version, err := exec.Command(m.program, "--no-defaults", "--version").CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s --version: %w: %s", m.program, err, version)
	}
	m.MariaDB = bytes.Contains(version, []byte("MariaDB"))
	if err := m.install(); err != nil {
		return err
	}
	initFile := filepath.Join(m.Dir, "init.sql")
	if err := os.WriteFile(initFile, []byte(adminSQL), 0o600); err != nil {
		return err
	}
	m.args = slices.Concat(m.storageArgs(), []string{
		"--bind-address=127.0.0.1",
		"--port=" + portOf(m.Addr),
		"--socket=" + filepath.Join(m.Dir, "socket"),
		"--init-file=" + initFile,
		"--skip-name-resolve",
		"--max-connections=1000",
		"--max-connect-errors=1000000", // cut connections must not get the host blocked
		"--character-set-server=utf8mb4",
		"--performance-schema=OFF",
		"--log-output=TABLE",
		"--server-id=1",
		"--log-bin=binlog",
		"--binlog-format=ROW",
		"--sync-binlog=0",
		"--loose-mysqlx=OFF",
	}, extra)
	if err := m.Restart(); err != nil {
		return err
	}
	m.Admin, err = sql.Open("mysql", m.AdminDSN(""))
	return err
}

// storageArgs are the arguments that installing and serving have in common.
func (m *MySQL) storageArgs() []string {
	args := []string{
		"--no-defaults",
		"--datadir=" + filepath.Join(m.Dir, "data"),
		"--tmpdir=" + m.Dir, // a starting server deletes the temporary tables that it finds
		"--innodb-buffer-pool-size=64M",
		"--innodb-flush-log-at-trx-commit=2",
		"--loose-innodb-use-native-aio=OFF", // many servers at once exhaust the kernel's contexts
	}
	if m.MariaDB {
		args = append(args, "--innodb-log-file-size=16M")
	} else {
		args = append(args, "--loose-innodb-redo-log-capacity=16M", "--innodb-doublewrite=OFF")
	}
	if os.Geteuid() == 0 {
		args = append(args, "--user=root")
	}
	return args
}

// install creates the data directory.
func (m *MySQL) install() error {
	program, args := m.program, append(m.storageArgs(), "--initialize-insecure")
	if m.MariaDB {
		dir := filepath.Dir(m.program)
		dirs := append([]string{dir, filepath.Join(dir, "../bin"), filepath.Join(dir, "../scripts")}, searchPath()...)
		var err error
		program, err = findProgram(dirs, "mariadb-install-db")
		if err != nil {
			return err
		}
		args = append(m.storageArgs(), "--skip-test-db", "--skip-name-resolve")
	}
	installer, err := StartProcess(exec.Command(program, args...))
	if err != nil {
		return err
	}
	if status := installer.Wait(); status != 0 {
		return fmt.Errorf("%s ended with status %d:\n%s", program, status, installer.Log())
	}
	return nil
}
