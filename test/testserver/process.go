// Package testserver starts throwaway Redis, MySQL and PostgreSQL servers on loopback, and
// proxies that cut or delay the way to them. No server outlives the program
// that started it, however that program ends.
//
// The Start functions return errors and suit any program. The New functions
// take a test, fail it on an error and clean up after it.
package testserver

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// patience bounds every wait for a process. It is long because test packages
// start their servers at the same moment, often on few cores.
const patience = 2 * time.Minute

// A Process is a child process whose output is kept.
type Process struct {
	cmd    *exec.Cmd
	output output
	exited chan struct{}
}

// StartProcess starts cmd, collecting its standard output and error.
func StartProcess(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.output, &p.output
	cmd.WaitDelay = time.Second // a grandchild may keep the output open
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	dismiss, err := onOurExit("kill", "-9", strconv.Itoa(cmd.Process.Pid))
	if err != nil {
		return nil, errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	go func() {
		_ = cmd.Wait() // Wait reports the status
		dismiss()
		close(p.exited)
	}()
	return p, nil
}

// PID returns the process ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Log returns all that the process has printed so far.
func (p *Process) Log() string { return p.output.String() }

// WaitForLog waits until the output matches pattern, and returns the
// submatches. It fails if the process ends first.
func (p *Process) WaitForLog(pattern string) ([]string, error) {
	re, err := regexp.Compile(pattern)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		ended := p.Exited() // read first, so that the last words are not missed
		if match := re.FindStringSubmatch(p.Log()); match != nil {
			return match, nil
		}
		if ended || time.Now().After(deadline) {
			return nil, fmt.Errorf("%s did not print %q:\n%s", p.cmd.Path, pattern, p.Log())
		}
	}
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Wait waits for the process to end and returns its exit status, which is -1
// if a signal ended it. A process that does not end is killed.
func (p *Process) Wait() int {
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.Kill()
	}
	return p.cmd.ProcessState.ExitCode()
}

// Signal sends sig, unless the process has ended.
func (p *Process) Signal(sig os.Signal) { _ = p.cmd.Process.Signal(sig) }

// Kill ends the process as a crash would, and waits until it is gone.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

// Freeze suspends the process. Its connections stay open and go unanswered.
func (p *Process) Freeze() { p.Signal(syscall.SIGSTOP) }

// Thaw resumes a frozen process.
func (p *Process) Thaw() { p.Signal(syscall.SIGCONT) }

// output is a buffer that can be read while a process writes to it.
type output struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.String()
}

// onOurExit has a shell run command when this program ends, even by a panic or
// SIGKILL, unless dismiss is called first. The shell waits on a pipe that the
// kernel closes; its own process group keeps Ctrl-C from reaching it.
func onOurExit(command ...string) (dismiss func(), err error) {
	shell := exec.Command("/bin/sh", append([]string{"-c", `read -r line || "$@"`, "sh"}, command...)...)
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	pipe, err := shell.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := shell.Start(); err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() {
		_, _ = io.WriteString(pipe, "\n")
		_ = shell.Wait()
	}), nil
}

// TempDir makes a directory that lasts until remove is called or this program ends.
func TempDir() (dir string, remove func(), err error) {
	dir, err = os.MkdirTemp("", "levee-")
	if err != nil {
		return "", nil, err
	}
	dismiss, err := onOurExit("rm", "-rf", dir)
	if err != nil {
		return "", nil, errors.Join(err, os.Remove(dir))
	}
	return dir, func() {
		_ = os.RemoveAll(dir)
		dismiss()
	}, nil
}

// findProgram returns the first of names in the first directory that has any.
func findProgram(dirs []string, names ...string) (string, error) {
	for _, dir := range dirs {
		for _, name := range names {
			if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
				return path, nil
			}
		}
	}
	return "", fmt.Errorf("%s is not on PATH: install it, or run `make test`, which does", strings.Join(names, " or "))
}

// searchPath is PATH and /usr/sbin, where Debian keeps servers off a plain user's PATH.
func searchPath() []string { return append(filepath.SplitList(os.Getenv("PATH")), "/usr/sbin") }
