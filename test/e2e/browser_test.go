//go:build clients

package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"levee/test/testserver"
)

// A tab is a page in Chromium, which a test drives by the DevTools protocol, over a pipe.
type tab struct {
	t       *testing.T
	out     *os.File
	in      *bufio.Reader
	session string
	lastID  int
}

// browse opens the status page. An exception or a breach of its policy fails the test.
func (l *instance) browse() *tab {
	t := l.t
	t.Helper()
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--enable-logging=stderr", "--remote-debugging-pipe", "--window-size=1280,1400",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // Chromium does not start as root without it.
	}
	profile, removeProfile, err := testserver.TempDir()
	check(t, err)
	theirIn, out, err := os.Pipe()
	check(t, err)
	in, theirOut, err := os.Pipe()
	check(t, err)
	chromium := exec.Command("chromium", append(args, "--user-data-dir="+profile)...)
	chromium.ExtraFiles = []*os.File{theirIn, theirOut}
	process, err := testserver.StartProcess(chromium)
	check(t, err)
	_, _ = theirIn.Close(), theirOut.Close()
	t.Cleanup(func() {
		_ = out.Close() // which ends it, and its helpers
		process.Wait()
		removeProfile()
		for line := range strings.Lines(process.Log()) {
			if strings.Contains(line, ":CONSOLE") {
				t.Errorf("the page reported: %s", line)
			}
		}
	})
	check(t, in.SetReadDeadline(time.Now().Add(10*patience)))
	b := &tab{t: t, out: out, in: bufio.NewReader(in)}
	target := b.call("Target.createTarget", fmt.Sprintf(`{"url":"http://%s/"}`, l.admin)).TargetID
	b.session = b.call("Target.attachToTarget", fmt.Sprintf(`{"targetId":%q,"flatten":true}`, target)).SessionID
	return b
}

type devToolsResult struct {
	TargetID, SessionID string
	Result              struct{ Value string }
}

func (b *tab) call(method, params string) devToolsResult {
	b.t.Helper()
	b.lastID++
	request := fmt.Sprintf(`{"id":%d,"method":%q,"params":%s`, b.lastID, method, params)
	if b.session != "" {
		request += fmt.Sprintf(`,"sessionId":%q`, b.session)
	}
	_, err := b.out.WriteString(request + "}\x00")
	check(b.t, err)
	for {
		text, err := b.in.ReadBytes(0)
		check(b.t, err)
		var message struct {
			ID     int
			Result devToolsResult
		}
		check(b.t, json.Unmarshal(text[:len(text)-1], &message))
		if message.ID == b.lastID {
			return message.Result
		}
	}
}

// eval returns an expression's value as text, or "" if it throws.
func (b *tab) eval(expression string) string {
	b.t.Helper()
	quoted, _ := json.Marshal("String(" + expression + ")")
	return b.call("Runtime.evaluate", `{"expression":`+string(quoted)+`}`).Result.Value
}

// await waits until an expression's value has all the phrases.
func (b *tab) await(expression string, phrases ...string) {
	b.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		got := b.eval(expression)
		if !slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(got, phrase) }) {
			return
		}
		if time.Now().After(deadline) {
			b.t.Fatalf("%s lacks one of %q:\n%s", expression, phrases, got)
		}
	}
}

func textOf(selector string) string {
	return fmt.Sprintf("document.querySelector(%q).innerText", selector)
}
