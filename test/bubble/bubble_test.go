package bubble_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"levee/test/bubble"
)

func TestTimersThatAreDueTogetherAllFire(t *testing.T) {
	const goroutines, timers = 8, 20_000
	bubble.Test(t, func(t *testing.T) {
		var fired atomic.Int64
		var all sync.WaitGroup
		for range goroutines {
			all.Go(func() {
				for range timers {
					<-time.After(0)
					fired.Add(1)
				}
			})
		}
		all.Wait()
		if got := fired.Load(); got != goroutines*timers {
			t.Errorf("%d timers fired, want %d", got, goroutines*timers)
		}
	})
}
