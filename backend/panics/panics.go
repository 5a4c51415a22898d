// Package panics lets a panic cost one piece of work, and not the process. Every instance
// reads the same log and the same keys, so what stops one would stop them all.
//
// Like the runtime's own report, this one belongs to the process: it goes to the default
// logger, and into one count.
package panics

import (
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"levee/backend/pause"
)

// restartPause keeps a worker that always panics from taking a core.
const restartPause = time.Second

// Err stands for a panic, which has been reported.
var Err = errors.New("internal error; see Levee's log")

var (
	count atomic.Int64
	lines = rate.Sometimes{First: 10, Interval: 10 * time.Second}
)

// Count returns the number of panics so far.
func Count() int64 { return count.Load() }

// Report takes what recover has returned.
func Report(cause any) {
	count.Add(1)
	lines.Do(func() { slog.Error("a panic cost one piece of work", "cause", cause, "stack", string(debug.Stack())) })
}

// AsError returns work's error, or Err.
func AsError(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			Report(cause)
			err = Err
		}
	}()
	return work()
}

// Contain reports whether work has returned.
func Contain(work func()) bool {
	return AsError(func() error {
		work()
		return nil
	}) == nil
}

// A Group is a sync.WaitGroup whose goroutines outlive a panic.
type Group struct{ running sync.WaitGroup }

// Go runs one piece of work.
func (g *Group) Go(work func()) { g.running.Go(func() { Contain(work) }) }

// Keep runs a worker, and starts it again after each panic until ctx ends. A worker that
// waits for others must do nothing else, or its panic would wait for them too.
func (g *Group) Keep(ctx context.Context, run func(context.Context)) {
	g.running.Go(func() {
		for !Contain(func() { run(ctx) }) {
			if !pause.For(ctx, restartPause) {
				return
			}
		}
	})
}

// Wait returns once all have ended.
func (g *Group) Wait() { g.running.Wait() }
