// Package e2e tests the levee binary from outside, on real Redis, MySQL and PostgreSQL.
// Redis is the oracle for replies, and MySQL's general log for database load.
package e2e

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"levee/test/testserver"
)

// patience bounds every wait for something that should happen.
const patience = 30 * time.Second

// Set once by TestMain.
var (
	binary         string
	sharedMySQL    *testserver.MySQL
	sharedPostgres *testserver.Postgres
)

func TestMain(m *testing.M) {
	flag.Parse()
	if testing.Short() {
		return // every test here needs a server
	}
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) error {
	dir, remove, err := testserver.TempDir()
	if err != nil {
		return err
	}
	defer remove()
	binary = filepath.Join(dir, "levee")
	build := exec.Command("go", "build", "-buildvcs=false", fmt.Sprintf("-race=%t", raceEnabled()), "-o", binary, "levee")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build levee: %w\n%s", err, out)
	}
	sharedMySQL, err = testserver.StartMySQL()
	if err != nil {
		return err
	}
	defer sharedMySQL.Close()
	sharedPostgres, err = testserver.StartPostgres()
	if err != nil {
		return err
	}
	defer sharedPostgres.Close()
	m.Run()
	return nil
}

func raceEnabled() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// dependOnSources lists the module's directories. go test reuses a result until
// something that the test itself opened has changed, and cannot see what the
// build of the binary read.
func dependOnSources(t *testing.T) {
	t.Helper()
	check(t, filepath.WalkDir("../..", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != "../.." && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		return err
	}))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually waits until happened returns true.
func eventually(t *testing.T, what string, happened func() bool) {
	t.Helper()
	within(t, patience, what, happened)
}

func within(t *testing.T, limit time.Duration, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(limit); !happened(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v until %s", limit, what)
		}
	}
}
