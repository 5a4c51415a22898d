// Package pause lets a worker rest without delaying its stop.
package pause

import (
	"context"
	"time"
)

// Retry is the pause before background work is tried again.
const Retry = 500 * time.Millisecond

// For waits for d, and reports false if ctx ends first.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
