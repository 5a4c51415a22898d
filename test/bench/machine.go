package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
)

// describeMachine lists the hardware and the version of each program.
func describeMachine(ctx context.Context, levee string) (string, error) {
	var b strings.Builder
	fmt.Fprintf(&b, "- Machine: %s, %d cores, %s/%s\n", processor(ctx), runtime.NumCPU(), runtime.GOOS, runtime.GOARCH)

	version, err := output(ctx, levee, "--version")
	if err != nil {
		return "", err
	}
	fmt.Fprintf(&b, "- Levee: %s\n", strings.TrimSpace(version))

	number := regexp.MustCompile(`\d+\.\d+\.\d+`)
	for _, program := range []struct{ name, command, flag string }{
		{"Redis", "redis-server", "--version"},
		{"redis-benchmark", "redis-benchmark", "--version"},
		{"twemproxy", "nutcracker", "--version"},
		{"HAProxy", "haproxy", "-v"},
	} {
		// nutcracker prints its version on standard error.
		text, err := exec.CommandContext(ctx, program.command, program.flag).CombinedOutput()
		if err != nil {
			return "", fmt.Errorf("%s, which make bench installs: %w", program.name, err)
		}
		fmt.Fprintf(&b, "- %s: %s\n", program.name, number.Find(text))
	}
	return b.String(), nil
}

func processor(ctx context.Context) string {
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo")
	if model := regexp.MustCompile(`model name\s*: (.+)`).FindSubmatch(cpuinfo); model != nil {
		return string(model[1])
	}
	if brand, err := output(ctx, "sysctl", "-n", "machdep.cpu.brand_string"); err == nil {
		return strings.TrimSpace(brand)
	}
	return "unknown processor"
}
