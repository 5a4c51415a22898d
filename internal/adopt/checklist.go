package adopt

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"

	"levee/backend/checks"
)

// A checklist prints findings as they are made. A failure is what stops Levee or
// breaks a promise; a warning is what deserves a look.
type checklist struct {
	mu     sync.Mutex // guards the rest: the servers' clients log from their own goroutines
	out    io.Writer
	counts [checks.Failure + 1]int
}

func (c *checklist) section(title string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, _ = fmt.Fprintln(c.out, title) // the exit status still tells the result
}

func (c *checklist) show(findings ...checks.Finding) {
	labels := map[checks.Level]string{checks.Pass: "ok", checks.Warning: "warn", checks.Failure: "FAIL"}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range findings {
		c.counts[f.Level]++
		if f.Fix != "" {
			f.Text += "\nfix: " + f.Fix
		}
		_, _ = fmt.Fprintf(c.out, "  %-6s%s\n", labels[f.Level], strings.ReplaceAll(f.Text, "\n", "\n        "))
	}
}

func (c *checklist) pass(format string, args ...any) {
	c.show(checks.Finding{Level: checks.Pass, Text: fmt.Sprintf(format, args...)})
}

func (c *checklist) warn(problem, fix string) {
	c.show(checks.Finding{Level: checks.Warning, Text: problem, Fix: fix})
}

func (c *checklist) fail(problem, fix string) {
	c.show(checks.Finding{Level: checks.Failure, Text: problem, Fix: fix})
}

// passes shows the result of a preflight, and reports whether the server answered and did not fail it.
func (c *checklist) passes(report checks.Report, err error, fixForErr string) bool {
	if err != nil {
		c.fail(err.Error(), fixForErr)
		return false
	}
	c.show(report...)
	return report.Err() == nil
}

// verdict prints the totals, or returns them as an error if any check failed.
func (c *checklist) verdict() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	summary := count(c.counts[checks.Failure], "failure") + ", " + count(c.counts[checks.Warning], "warning")
	if c.counts[checks.Failure] > 0 {
		return fmt.Errorf("check found %s", summary)
	}
	_, err := fmt.Fprintln(c.out, summary)
	return err
}

// checklistHandler puts on a checklist the warnings that levee serve would log.
type checklistHandler struct{ list *checklist }

func (checklistHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn
}
func (l checklistHandler) WithAttrs([]slog.Attr) slog.Handler { return l }
func (l checklistHandler) WithGroup(string) slog.Handler      { return l }

func (l checklistHandler) Handle(_ context.Context, record slog.Record) error {
	problem, fix := record.Message, ""
	for attr := range record.Attrs {
		if attr.Key == "fix" {
			fix = attr.Value.String()
		} else {
			problem += " (" + attr.String() + ")"
		}
	}
	l.list.warn(problem, fix)
	return nil
}
