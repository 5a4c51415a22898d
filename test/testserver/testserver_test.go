package testserver_test

import (
	"database/sql"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"levee/test/testserver"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// answers reports whether a Redis at addr answers PING in time.
func answers(addr string, within time.Duration) bool {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(within))
	_, _ = io.WriteString(conn, "PING\r\n")
	reply := make([]byte, len("+PONG\r\n"))
	_, err = io.ReadFull(conn, reply)
	return err == nil
}

func wantUp(t *testing.T, addr, when string) {
	t.Helper()
	if !answers(addr, 10*time.Second) {
		t.Fatalf("no answer %s", when)
	}
}

func wantDown(t *testing.T, addr, when string) {
	t.Helper()
	if answers(addr, 50*time.Millisecond) {
		t.Fatalf("an answer %s", when)
	}
}

func TestRedisComesBackOnItsPort(t *testing.T) {
	t.Parallel()
	redis := testserver.NewRedis(t)
	redis.Freeze()
	wantDown(t, redis.Addr, "while frozen")
	redis.Thaw()
	wantUp(t, redis.Addr, "after Thaw")
	redis.Kill()
	wantDown(t, redis.Addr, "after Kill")
	check(t, redis.Restart())
	wantUp(t, redis.Addr, "after Restart")
}

func TestMissingServerIsAnError(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	if _, err := testserver.StartRedis(); err == nil || !strings.Contains(err.Error(), "redis-server") {
		t.Fatalf("got %v, want an error that names redis-server", err)
	}
}

func TestServersDieWithTheirParent(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	if os.Getenv("TESTSERVER_PARENT") != "" {
		fmt.Printf("redis=%s\n", testserver.NewRedis(t).Addr)
		time.Sleep(time.Minute) // until killed
		return
	}
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), "TESTSERVER_PARENT=1")
	parent, err := testserver.StartProcess(cmd)
	check(t, err)
	match, err := parent.WaitForLog(`redis=(\S+)\n`)
	check(t, err)
	wantUp(t, match[1], "while the parent lives")
	parent.Kill()
	for deadline := time.Now().Add(10 * time.Second); answers(match[1], time.Second); {
		if time.Now().After(deadline) {
			t.Fatal("Redis outlived its parent")
		}
	}
}

func TestProxyCutsAndDelays(t *testing.T) {
	t.Parallel()
	proxy := testserver.NewProxy(t, testserver.NewRedis(t).Addr)
	proxy.Cut()
	wantDown(t, proxy.Addr, "after Cut")
	check(t, proxy.Restore())
	wantUp(t, proxy.Addr, "after Restore")
	check(t, proxy.SetLatency(300*time.Millisecond))
	wantDown(t, proxy.Addr, "sooner than the latency")
	wantUp(t, proxy.Addr, "after the latency")
}

func TestGateHoldsOnlyMatchingReplies(t *testing.T) {
	t.Parallel()
	gate := testserver.NewGate(t, testserver.NewRedis(t).Addr)
	gate.Hold("something else")
	wantUp(t, gate.Addr, "under a hold on other replies")
	hold := gate.Hold("PONG")
	answered := make(chan bool, 1)
	go func() { answered <- answers(gate.Addr, 10*time.Second) }()
	hold.Wait(t)
	wantDown(t, gate.Addr, "during the hold")
	hold.Release()
	if !<-answered {
		t.Fatal("the held reply never came")
	}
}

func TestMySQLCountsByUserAndSurvivesRestart(t *testing.T) {
	t.Parallel()
	server := testserver.NewMySQL(t)
	db := server.NewDatabase(t, "CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1)")
	other := server.NewDatabase(t)
	user, err := sql.Open("mysql", db.DSN())
	check(t, err)
	defer func() { _ = user.Close() }()

	var id int
	_, err = user.Exec("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")
	check(t, err)
	check(t, user.QueryRow("SELECT id FROM t WHERE id = ?", 1).Scan(&id))
	if all := db.Statements(t); len(all) != 2 || len(all.Loads()) != 1 {
		t.Errorf("got %q, want two statements, one of them a load", all)
	}
	if all := other.Statements(t); len(all) != 0 {
		t.Errorf("another user was charged with %q", all)
	}
	if n := db.Connections(t); n != 1 {
		t.Errorf("got %d connections, want 1", n)
	}
	if _, err := user.Exec("DELETE FROM t"); err == nil {
		t.Error("the user may write")
	}
	check(t, server.Restart())
	check(t, user.QueryRow("SELECT id FROM t").Scan(&id))
}

func TestGateHoldsAReplyOnlyOnceEveryStatementOfItHasRun(t *testing.T) {
	db := testserver.NewMySQL(t).NewDatabase(t, "CREATE TABLE done (n INT)")
	db.Grant(t, "INSERT ON done")
	gate := testserver.NewGate(t, db.Server.Addr)
	client, err := sql.Open("mysql", db.DSNVia(gate.Addr)+"?multiStatements=true")
	check(t, err)
	defer client.Close()
	hold := gate.Hold("first")
	defer hold.Release()
	go client.ExecContext(t.Context(), "SELECT 'first'; INSERT INTO done SELECT SLEEP(0.3)") //nolint:errcheck // only its effect counts
	hold.Wait(t)
	var rows int
	if err := db.Admin.QueryRowContext(t.Context(), "SELECT COUNT(*) FROM done").Scan(&rows); err != nil || rows != 1 {
		t.Errorf("got %d rows and %v, want the row of the second statement", rows, err)
	}
}

// Among 500 random ports of 22,000, two are almost surely the same.
func TestNoPortIsHandedOutTwice(t *testing.T) {
	seen := map[string]bool{}
	for range 500 {
		port := testserver.FreePort(t)
		if seen[port] {
			t.Fatalf("port %s was handed out twice", port)
		}
		seen[port] = true
	}
}
