package guard

import (
	"context"
	"sync"
)

// A queue gathers items while its one worker is busy or waits for a budget.
// The worker then takes them together, so work merges with no timer.
type queue[T any] struct {
	limit  int
	filled chan struct{}

	mu    sync.Mutex // guards items
	items []T
}

func newQueue[T any](limit int) *queue[T] {
	return &queue[T]{limit: limit, filled: make(chan struct{}, 1)}
}

// push adds the items that fit, and returns the rest.
func (q *queue[T]) push(items ...T) (refused []T) {
	if len(items) == 0 {
		return nil
	}
	q.mu.Lock()
	fit := min(len(items), q.limit-len(q.items))
	q.items = append(q.items, items[:fit]...)
	q.mu.Unlock()
	signal(q.filled)
	return items[fit:]
}

// wait returns once there are items, or false once ctx has ended.
func (q *queue[T]) wait(ctx context.Context) bool {
	for q.len() == 0 {
		select {
		case <-q.filled:
		case <-ctx.Done():
			return false
		}
	}
	return ctx.Err() == nil
}

func (q *queue[T]) len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.items)
}

// take removes up to n of the oldest items.
func (q *queue[T]) take(n int) []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	n = min(n, len(q.items))
	taken := q.items[:n:n]
	if q.items = q.items[n:]; len(q.items) == 0 {
		q.items = nil
	}
	return taken
}

// signal sends on a channel of one place, unless a signal is waiting there.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
