//go:build java

package e2e

import (
	"fmt"
	"io"
	"os/exec"
	"slices"
	"testing"

	"levee/test/testserver"
)

// The tests with the java tag run jars that make test-java builds. It selects them by the prefix TestJava.

// startJava runs a jar until the test ends. The JVM is tuned to start quickly, and keeps
// another zone than the servers, as many do.
func startJava(t *testing.T, jar string, args ...string) (*testserver.Process, io.Writer) {
	t.Helper()
	options := []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dfile.encoding=UTF-8", "-Duser.timezone=Asia/Shanghai", "-jar", jar}
	return startWithInput(t, exec.Command("java", slices.Concat(options, args)...))
}

// startJavaProgram runs one of test/java.
func startJavaProgram(t *testing.T, name string, args ...string) *program {
	t.Helper()
	process, input := startJava(t, fmt.Sprintf("../java/%s/target/%[1]s.jar", name), args...)
	return &program{Process: process, t: t, input: input}
}
