//go:build clients || java

package e2e

import (
	"fmt"
	"io"
	"os/exec"
	"strings"
	"testing"

	"levee/test/testserver"
)

// startWithInput runs a command until the test ends.
func startWithInput(t *testing.T, command *exec.Cmd) (*testserver.Process, io.Writer) {
	t.Helper()
	input, err := command.StdinPipe()
	check(t, err)
	process, err := testserver.StartProcess(command)
	check(t, err)
	t.Cleanup(func() {
		process.Kill()
		if t.Failed() {
			t.Logf("the output of %s:\n%.20000s", command, process.Log())
		}
	})
	return process, input
}

// A program takes a step a line, and answers each in turn.
type program struct {
	*testserver.Process

	t     *testing.T
	input io.Writer
	steps []string // all that were sent
}

func (p *program) send(step string) {
	p.t.Helper()
	p.steps = append(p.steps, step)
	_, err := fmt.Fprintln(p.input, step)
	check(p.t, err)
}

// answer waits for the answer to the last step.
func (p *program) answer() string {
	p.t.Helper()
	match, err := p.WaitForLog(fmt.Sprintf(`(?m)^#%d (.*)\n`, len(p.steps)))
	check(p.t, err)
	return match[1]
}

func (p *program) do(step string) string {
	p.t.Helper()
	p.send(step)
	return p.answer()
}

func (p *program) wantAnswer(want string) {
	p.t.Helper()
	if got := p.answer(); got != want {
		p.t.Errorf("%s: got %s, want %s", p.steps[len(p.steps)-1], got, want)
	}
}

func (p *program) want(step, want string) {
	p.t.Helper()
	p.send(step)
	p.wantAnswer(want)
}

// serving makes the one change to init's file that the manual asks for.
func serving(yaml string) string { return strings.ReplaceAll(yaml, "mode: shadow", "mode: serve") }
