package testserver

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
)

// A server is a process with an address and a directory that outlast restarts.
type server struct {
	*Process

	// Addr is the host and port on which the server listens.
	Addr string
	// Dir holds the server's files.
	Dir string

	program   string
	args      []string
	ready     string // what the server prints once it listens
	removeDir func()
	// runAs is nil unless the server needs another user.
	runAs *syscall.SysProcAttr
}

// newServer looks for the programs in dirs.
func newServer(ready string, dirs []string, programs ...string) (*server, error) {
	s := &server{ready: ready}
	var err error
	s.program, err = findProgram(dirs, programs...)
	if err != nil {
		return nil, err
	}
	s.Addr, err = FreeAddr()
	if err != nil {
		return nil, err
	}
	s.Dir, s.removeDir, err = TempDir()
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Restart kills the server if it is running, starts it with the same address
// and files, and waits until it listens.
func (s *server) Restart() error { return s.RestartWith() }

// RestartWith is Restart with further arguments, for this run only.
func (s *server) RestartWith(args ...string) error {
	if s.Process != nil {
		s.Kill()
	}
	cmd := exec.Command(s.program, slices.Concat(s.args, args)...)
	cmd.Dir, cmd.SysProcAttr = s.Dir, s.runAs
	process, err := StartProcess(cmd)
	if err != nil {
		return err
	}
	s.Process = process
	_, err = s.WaitForLog(s.ready)
	return err
}

// Close kills the server and deletes its files.
func (s *server) Close() {
	if s.Process != nil {
		s.Kill()
	}
	s.removeDir()
}

// SkipIfShort leaves out, under go test -short, a test that needs a server. The
// functions that start a server for a test call it.
func SkipIfShort(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("needs a server")
	}
}

// forTest fails the test on err, and otherwise closes c when the test ends.
func forTest[C interface{ Close() }](t testing.TB, c C, err error) C {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

// A Build is one release of a server. make test-builds installs each in a folder
// of that name, within the one that LEVEE_SERVERS names.
type Build string

// The builds that tests ask for by name.
const (
	Redis62    Build = "redis-server-6.2.6"
	Redis88    Build = "redis-server-8.8.0"
	Valkey91   Build = "valkey-server-9.1.0"
	MySQL80    Build = "mysql-server-8.0.33"
	EarlyMySQL Build = "mysql-server-8.0.19"
)

func (b Build) path() []string {
	return []string{filepath.Join(os.Getenv("LEVEE_SERVERS"), string(b), "bin")}
}

// NewRedis starts this build as the function NewRedis would.
func (b Build) NewRedis(t testing.TB, args ...string) *Redis {
	t.Helper()
	SkipIfShort(t)
	r, err := startRedis(b.path(), args)
	return forTest(t, r, err)
}

// NewGalera starts the first node of a Galera cluster, from Debian's packages.
func NewGalera(t testing.TB) *MySQL {
	t.Helper()
	SkipIfShort(t)
	m, err := startMySQL([]string{"/usr/sbin"}, []string{
		"--wsrep-on=ON", "--wsrep-provider=/usr/lib/galera/libgalera_smm.so", "--wsrep-cluster-address=gcomm://", "--log-slave-updates",
		"--wsrep-node-address=127.0.0.1", "--wsrep-provider-options=gcache.size=8M;gmcast.listen_addr=tcp://127.0.0.1:" + FreePort(t),
	})
	return forTest(t, m, err)
}

// NewMySQL starts this build as the function NewMySQL would.
func (b Build) NewMySQL(t testing.TB, args ...string) *MySQL {
	t.Helper()
	SkipIfShort(t)
	m, err := startMySQL(b.path(), args)
	return forTest(t, m, err)
}
