// Package bubble runs a test on a clock that moves only while everything waits.
package bubble

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
)

// The process has one number of processors, so its bubbles are counted together.
var (
	mu         sync.Mutex // guards the rest
	open       int
	processors int // from before the first one opened
)

// Test is synctest.Test on one processor.
//
// Go's race detector has one context for all the timers of a bubble, and a timer that
// is already due fires on the goroutine that meets it. If two do so at the same moment,
// the detector crashes. It still finds races on one processor, since it goes by what
// orders two accesses, and not by their overlap.
func Test(t *testing.T, test func(*testing.T)) {
	t.Helper()
	enter()
	defer leave()
	synctest.Test(t, test) //nolint:forbidigo // the one call that all tests share
}

func enter() {
	mu.Lock()
	defer mu.Unlock()
	if open == 0 {
		processors = runtime.GOMAXPROCS(1)
	}
	open++
}

func leave() {
	mu.Lock()
	defer mu.Unlock()
	open--
	if open == 0 {
		runtime.GOMAXPROCS(processors)
	}
}
