package e2e

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"levee/test/testserver"
)

// An instance is a levee process.
type instance struct {
	*testserver.Process

	t     *testing.T
	addr  string
	admin string
	file  string
	// firstSweeps is how many it had done when follow returned.
	firstSweeps int
	// mayBeFilling is set whenever it has answered a client.
	mayBeFilling atomic.Bool
}

// launch runs levee serve on a configuration, with env added to its environment.
// A data race or a panic in the process fails the test.
func launch(t *testing.T, yaml string, env ...string) *instance {
	t.Helper()
	dependOnSources(t)
	file := filepath.Join(t.TempDir(), "levee.yaml")
	check(t, os.WriteFile(file, []byte(yaml), 0o600))
	serve := exec.Command(binary, "serve", "--config", file)
	serve.Env = slices.Concat(os.Environ(), []string{"GORACE=atexit_sleep_ms=0"}, env)
	process, err := testserver.StartProcess(serve)
	check(t, err)
	t.Cleanup(func() {
		process.Kill()
		if regexp.MustCompile(`DATA RACE|panic|fatal error:`).MatchString(process.Log()) {
			t.Error("Levee reported a data race or a panic")
		}
		if t.Failed() {
			t.Logf("Levee's log:\n%.20000s", process.Log())
		}
	})
	return &instance{Process: process, t: t, file: file}
}

// listening waits until the instance has bound its ports.
func (l *instance) listening() *instance {
	l.t.Helper()
	match, err := l.WaitForLog(`msg=listening listen=(\S+) admin=(\S+)\s`)
	check(l.t, err)
	if l.addr == "" {
		l.addr, l.admin = match[1], match[2]
		noteLaunched(l)
	}
	return l
}

// ready waits until /readyz says so.
func (l *instance) ready() *instance {
	l.t.Helper()
	l.listening()
	eventually(l.t, "Levee is ready", func() bool { return l.status("/readyz") == http.StatusOK })
	return l
}

func (l *instance) dial() *client {
	l.t.Helper()
	return dial(l.t, l.addr)
}

// get fetches a page from the admin port.
func (l *instance) get(path string) (status int, body string) {
	l.t.Helper()
	response, err := (&http.Client{Timeout: patience}).Get("http://" + l.admin + path)
	check(l.t, err)
	defer func() { _ = response.Body.Close() }()
	content, err := io.ReadAll(response.Body)
	check(l.t, err)
	return response.StatusCode, string(content)
}

func (l *instance) status(path string) int {
	l.t.Helper()
	status, _ := l.get(path)
	return status
}

// metric returns the value of a series, written with its labels in
// alphabetical order, or 0 if it is not exported.
func (l *instance) metric(series string) int {
	l.t.Helper()
	_, page := l.get("/metrics")
	for line := range strings.Lines(page) {
		if text, found := strings.CutPrefix(line, series+" "); found {
			value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
			check(l.t, err)
			return int(value)
		}
	}
	return 0
}

func (l *instance) reads(outcome string) int {
	l.t.Helper()
	return l.metric(`levee_reads_total{outcome="` + outcome + `",rule="shop"}`)
}

func (l *instance) statements(purpose string) int {
	l.t.Helper()
	return l.metric(`levee_sql_statements_total{purpose="` + purpose + `",rule="shop"}`)
}
