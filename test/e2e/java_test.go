//go:build java

package e2e

import (
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"levee/test/testserver"
)

// The tests with the java tag run jars that make test-java builds. It selects them by the prefix TestJava.

// startJava runs a jar until the test ends. The JVM is tuned to start quickly, and keeps
// another zone than the servers, as many do.
func startJava(t *testing.T, jar string, args ...string) (*testserver.Process, io.Writer) {
	t.Helper()
	options := []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dfile.encoding=UTF-8", "-Duser.timezone=Asia/Shanghai", "-jar", jar}
	java := exec.Command("java", slices.Concat(options, args)...)
	input, err := java.StdinPipe()
	check(t, err)
	process, err := testserver.StartProcess(java)
	check(t, err)
	t.Cleanup(func() {
		process.Kill()
		if t.Failed() {
			t.Logf("the output of %s:\n%.20000s", jar, process.Log())
		}
	})
	return process, input
}

// A javaProgram is one of test/java. It takes a step a line, and answers each in turn.
type javaProgram struct {
	*testserver.Process

	t     *testing.T
	input io.Writer
	steps []string // all that were sent
}

func startJavaProgram(t *testing.T, name string, args ...string) *javaProgram {
	t.Helper()
	process, input := startJava(t, fmt.Sprintf("../java/%s/target/%[1]s.jar", name), args...)
	return &javaProgram{Process: process, t: t, input: input}
}

func (p *javaProgram) send(step string) {
	p.t.Helper()
	p.steps = append(p.steps, step)
	_, err := fmt.Fprintln(p.input, step)
	check(p.t, err)
}

// answer waits for the answer to the last step.
func (p *javaProgram) answer() string {
	p.t.Helper()
	match, err := p.WaitForLog(fmt.Sprintf(`(?m)^#%d (.*)\n`, len(p.steps)))
	check(p.t, err)
	return match[1]
}

func (p *javaProgram) do(step string) string {
	p.t.Helper()
	p.send(step)
	return p.answer()
}

func (p *javaProgram) wantAnswer(want string) {
	p.t.Helper()
	if got := p.answer(); got != want {
		p.t.Errorf("%s: got %s, want %s", p.steps[len(p.steps)-1], got, want)
	}
}

func (p *javaProgram) want(step, want string) {
	p.t.Helper()
	p.send(step)
	p.wantAnswer(want)
}

// serving makes the one change to init's file that the manual asks for.
func serving(yaml string) string { return strings.ReplaceAll(yaml, "mode: shadow", "mode: serve") }
