package testserver

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
)

// Postgres is a running PostgreSQL, with logical replication.
type Postgres struct {
	*server

	// Admin is a superuser's, in the database postgres.
	Admin *sql.DB

	databases atomic.Int64 // how many have been created
}

// StartPostgres starts the first PostgreSQL on PATH, or else Debian's. The settings, such as
// "wal_level=replica", override the defaults.
func StartPostgres(settings ...string) (*Postgres, error) {
	return startPostgres(settings, "initdb", "-U", "admin", "-E", "UTF8", "--locale=C", "--no-sync")
}

// startPostgres takes the command that makes the data directory.
func startPostgres(settings []string, install ...string) (*Postgres, error) {
	debians, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	s, err := newUnprivilegedServer("ready to accept (read-only )?connections", append(searchPath(), debians...), "postgres")
	if err != nil {
		return nil, err
	}
	p := &Postgres{server: s}
	if err := p.start(settings, install); err != nil {
		s.Close()
		return nil, err
	}
	return p, nil
}

// NewPostgres starts a server for a test that stops it or needs its own settings.
func NewPostgres(t testing.TB, settings ...string) *Postgres {
	t.Helper()
	SkipIfShort(t)
	p, err := StartPostgres(settings...)
	return forTest(t, p, err)
}

// newUnprivilegedServer is newServer for a program that refuses to run as root.
func newUnprivilegedServer(ready string, dirs []string, program string) (*server, error) {
	const nobody = 65534
	s, err := newServer(ready, dirs, program)
	if err != nil || os.Geteuid() != 0 {
		return s, err
	}
	s.runAs = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	return s, os.Chown(s.Dir, nobody, nobody)
}

func (p *Postgres) start(settings, install []string) error {
	data := filepath.Join(p.Dir, "data")
	program, err := filepath.EvalSymlinks(p.program)
	if err != nil {
		return err
	}
	installer := exec.Command(filepath.Join(filepath.Dir(program), install[0]), append(install[1:], "-D", data)...)
	installer.Dir, installer.SysProcAttr = p.Dir, p.runAs
	if out, err := installer.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", install[0], err, out)
	}
	// The file exists, and so keeps its owner.
	if err := os.WriteFile(filepath.Join(data, "pg_hba.conf"), []byte("host all,replication admin all trust\nhost all all all scram-sha-256\n"), 0o600); err != nil {
		return err
	}
	p.args = []string{"-D", data, "-h", "127.0.0.1", "-p", portOf(p.Addr), "-k", ""}
	for _, setting := range slices.Concat([]string{
		"wal_level=logical", "max_connections=300", "max_replication_slots=60", "max_wal_senders=60", "max_prepared_transactions=10",
		"wal_keep_size=64MB", "wal_retrieve_retry_interval=100ms", "fsync=off", "shared_buffers=64MB", "dynamic_shared_memory_type=mmap", "timezone=UTC",
	}, settings) {
		p.args = append(p.args, "-c", setting)
	}
	if err = p.Restart(); err == nil {
		p.Admin, err = p.openAdmin("postgres")
	}
	return err
}

// openAdmin's sessions accept several statements at once. Each is tested before use, since the server may have restarted.
func (p *Postgres) openAdmin(database string) (*sql.DB, error) {
	settings, err := pgx.ParseConfig(fmt.Sprintf("postgres://admin@%s/%s?default_query_exec_mode=simple_protocol", p.Addr, database))
	if err != nil {
		return nil, err
	}
	return stdlib.OpenDB(*settings, stdlib.OptionShouldPing(func(context.Context, stdlib.ShouldPingParams) bool { return true })), nil
}

// Kill ends the server as a crash would. It lets the first process end the others, which would outlive SIGKILL for a moment.
func (p *Postgres) Kill() {
	if p.Process != nil {
		p.Signal(syscall.SIGQUIT)
		p.Wait()
	}
}

// FreezeAll suspends the server with all its sessions.
func (p *Postgres) FreezeAll() (thaw func(), err error) {
	var list string
	if err := p.Admin.QueryRow("SELECT string_agg(pid::text, ' ') FROM pg_stat_activity").Scan(&list); err != nil {
		return nil, err
	}
	signalAll := func(sig syscall.Signal) {
		p.Signal(sig)
		for text := range strings.FieldsSeq(list) {
			if pid, err := strconv.Atoi(text); err == nil {
				_ = syscall.Kill(pid, sig) // a session may have ended
			}
		}
	}
	signalAll(syscall.SIGSTOP)
	return func() { signalAll(syscall.SIGCONT) }, nil
}

// Restart kills the server if it is running, and starts it with the same address and files.
func (p *Postgres) Restart() error {
	p.Kill()
	return p.server.Restart()
}

// Close kills the server and deletes its files.
func (p *Postgres) Close() {
	_ = p.Admin.Close()
	p.Kill()
	p.server.Close()
}

// A PostgresDatabase is an empty database with a role of its own, which may SELECT from the
// tables that Admin creates. Tests that each have one can share a server and run in parallel.
type PostgresDatabase struct {
	// Name names both the database and its role.
	Name, Password string
	// Admin is a superuser's.
	Admin  *sql.DB
	Server *Postgres
}

// CreateDatabase adds a database and its role to the server.
func (p *Postgres) CreateDatabase() (d *PostgresDatabase, err error) {
	n := p.databases.Add(1)
	d = &PostgresDatabase{Name: fmt.Sprintf("test%d", n), Password: fmt.Sprintf("s3cret-%d-pw", n), Server: p}
	if _, err = p.Admin.Exec("CREATE DATABASE " + d.Name); err == nil {
		d.Admin, err = p.openAdmin(d.Name)
	}
	if err == nil {
		_, err = d.Admin.Exec(fmt.Sprintf("CREATE ROLE %[1]s LOGIN PASSWORD '%[2]s'; ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO %[1]s;"+
			" ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO %[1]s", d.Name, d.Password))
	}
	return d, err
}

// NewDatabase creates a database for one test, and runs the setup statements.
func (p *Postgres) NewDatabase(t testing.TB, setup ...string) *PostgresDatabase {
	t.Helper()
	d, err := p.CreateDatabase()
	forTest(t, d, err)
	for _, statement := range setup {
		d.Exec(t, statement)
	}
	return d
}

// On returns the same database on a standby.
func (d *PostgresDatabase) On(t testing.TB, standby *Postgres) *PostgresDatabase {
	t.Helper()
	admin, err := standby.openAdmin(d.Name)
	return forTest(t, &PostgresDatabase{d.Name, d.Password, admin, standby}, err)
}

// Close closes the Admin connections. The data stays.
func (d *PostgresDatabase) Close() { _ = d.Admin.Close() }

// DSN returns the URL of the database's role.
func (d *PostgresDatabase) DSN() string { return d.DSNVia(d.Server.Addr) }

// DSNVia is like DSN, but leads through a proxy or a pooler at addr.
func (d *PostgresDatabase) DSNVia(addr string) string {
	return fmt.Sprintf("postgres://%s:%s@%s/%[1]s", d.Name, d.Password, addr)
}

// Exec runs one or more statements as the administrator.
func (d *PostgresDatabase) Exec(t testing.TB, query string, args ...any) {
	t.Helper()
	if _, err := d.Admin.Exec(query, args...); err != nil {
		t.Fatalf("%.200s: %v", query, err)
	}
}

// Number runs a query that gives one.
func (d *PostgresDatabase) Number(t testing.TB, query string) (n int) {
	t.Helper()
	if err := d.Admin.QueryRow(query).Scan(&n); err != nil {
		t.Fatalf("%.200s: %v", query, err)
	}
	return n
}

// Publish lets the role follow the changes to some tables.
func (d *PostgresDatabase) Publish(t testing.TB, tables string) {
	t.Helper()
	d.Exec(t, "ALTER ROLE "+d.Name+" REPLICATION; CREATE PUBLICATION levee FOR TABLE "+tables)
}

// NewPgBouncer starts a pooler in transaction mode with two connections to the database, and returns its address.
func (d *PostgresDatabase) NewPgBouncer(t testing.TB) string {
	t.Helper()
	s, err := newUnprivilegedServer("process up", searchPath(), "pgbouncer")
	forTest(t, s, err)
	s.args = []string{"pgbouncer.ini"}
	for name, text := range map[string]string{
		"users.txt": fmt.Sprintf("%q %q\n", d.Name, d.Password),
		"pgbouncer.ini": fmt.Sprintf("[databases]\n%s = host=127.0.0.1 port=%s\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = %s\nunix_socket_dir =\n"+
			"auth_type = scram-sha-256\nauth_file = users.txt\npool_mode = transaction\ndefault_pool_size = 2\n", d.Name, portOf(d.Server.Addr), portOf(s.Addr)),
	} {
		if err := os.WriteFile(filepath.Join(s.Dir, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if err := s.Restart(); err != nil {
		t.Fatal(err)
	}
	return s.Addr
}
