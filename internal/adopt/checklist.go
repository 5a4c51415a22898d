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
	mu                 sync.Mutex // guards all: the servers' clients log from their own goroutines
	out                io.Writer
	failures, warnings int
}

func (c *checklist) print(tally *int, text, fix string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if tally != nil {
		*tally++
	}
	if fix != "" {
		text += "\nfix: " + fix
	}
	_, _ = fmt.Fprintln(c.out, strings.ReplaceAll(text, "\n", "\n        ")) // the exit status still tells
}

func (c *checklist) section(title string) { c.print(nil, title, "") }

func (c *checklist) pass(format string, args ...any) {
	c.print(nil, "  ok    "+fmt.Sprintf(format, args...), "")
}

func (c *checklist) warn(problem, fix string) { c.print(&c.warnings, "  warn  "+problem, fix) }

func (c *checklist) fail(problem, fix string) { c.print(&c.failures, "  FAIL  "+problem, fix) }

func (c *checklist) show(report checks.Report) {
	for _, f := range report {
		switch f.Level {
		case checks.Pass:
			c.pass("%s", f.Text)
		case checks.Warning:
			c.warn(f.Text, f.Fix)
		case checks.Failure:
			c.fail(f.Text, f.Fix)
		}
	}
}

// verdict fails if any check did.
func (c *checklist) verdict() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	summary := count(c.failures, "failure") + ", " + count(c.warnings, "warning")
	if c.failures > 0 {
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
