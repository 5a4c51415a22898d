package adopt

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"strings"
	"sync/atomic"

	"levee/backend/checks"
)

// A checklist prints findings as they are made. A failure is what stops Levee or
// breaks a promise; a warning is what deserves a look.
type checklist struct {
	// Both suit concurrent use, since the servers' clients log from their own goroutines.
	out    *log.Logger
	counts [checks.Failure + 1]atomic.Int64
}

func (c *checklist) show(findings ...checks.Finding) {
	labels := map[checks.Level]string{checks.Pass: "ok", checks.Warning: "warn", checks.Failure: "FAIL"}
	for _, f := range findings {
		c.counts[f.Level].Add(1)
		if f.Fix != "" {
			f.Text += "\nfix: " + f.Fix
		}
		c.out.Printf("  %-6s%s\n", labels[f.Level], strings.ReplaceAll(f.Text, "\n", "\n        "))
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
	failures, warnings := int(c.counts[checks.Failure].Load()), int(c.counts[checks.Warning].Load())
	summary := count(failures, "failure") + ", " + count(warnings, "warning")
	if failures > 0 {
		return fmt.Errorf("check found %s", summary)
	}
	return c.out.Output(0, summary)
}

// Enabled and the methods below make a checklist a slog.Handler, which shows the warnings that levee serve would log.
func (*checklist) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }

func (c *checklist) WithAttrs([]slog.Attr) slog.Handler { return c }
func (c *checklist) WithGroup(string) slog.Handler      { return c }

func (c *checklist) Handle(_ context.Context, record slog.Record) error {
	problem, fix := record.Message, ""
	for attr := range record.Attrs {
		if attr.Key == "fix" {
			fix = attr.Value.String()
		} else {
			problem += " (" + attr.String() + ")"
		}
	}
	c.warn(problem, fix)
	return nil
}
