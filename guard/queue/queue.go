// Package queue hands work from many goroutines to one. A sender never waits, and
// what arrives while the worker is busy is merged, with no timer.
package queue

import (
	"context"
	"runtime"
	"sync"

	"levee/backend/panics"
)

// A Queue gathers items for one worker, which takes them together.
type Queue[T any] struct {
	limit  int
	pushed Signal

	mu    sync.Mutex // guards items
	items []T
}

// New returns a Queue that holds up to limit items.
func New[T any](limit int) *Queue[T] {
	return &Queue[T]{limit: limit, pushed: NewSignal()}
}

// Push adds the items that fit, and returns the rest.
func (q *Queue[T]) Push(items ...T) (refused []T) {
	if len(items) == 0 {
		return nil
	}
	q.mu.Lock()
	fit := min(len(items), q.limit-len(q.items))
	q.items = append(q.items, items[:fit]...)
	q.mu.Unlock()
	q.pushed.Send()
	return items[fit:]
}

// Wait returns true once there are items, or false once ctx has ended.
func (q *Queue[T]) Wait(ctx context.Context) bool {
	for q.Len() == 0 {
		if !q.pushed.Wait(ctx) {
			return false
		}
	}
	return ctx.Err() == nil
}

// maxWorks is how many calls of work Serve runs at once. More would shorten an item's wait, and merge fewer.
const maxWorks = 3

// Serve passes the items to work, at most size() at a time. Up to maxWorks calls of work run at once, and items merge
// only while that many are running. It returns once ctx has ended and those calls have returned.
func (q *Queue[T]) Serve(ctx context.Context, size func() int, work func([]T)) {
	var works panics.Group
	defer works.Wait()
	running := make(chan struct{}, maxWorks)
	for q.Wait(ctx) {
		running <- struct{}{}
		// The senders that are ready to run add their items first.
		runtime.Gosched()
		items := q.Take(size())
		works.Go(func() {
			defer func() { <-running }()
			work(items)
		})
	}
}

// Pushed returns a channel to use in place of Wait, for a worker that waits for other things too.
func (q *Queue[T]) Pushed() <-chan struct{} { return q.pushed }

// Len returns the number of items that wait.
func (q *Queue[T]) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.items)
}

// Take removes up to n of the oldest items.
func (q *Queue[T]) Take(n int) []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	n = min(n, len(q.items))
	taken := q.items[:n:n]
	q.items = q.items[n:]
	if len(q.items) == 0 {
		q.items = nil
	}
	return taken
}

// A Signal wakes one worker. Those sent before it wakes count as one.
type Signal chan struct{}

// NewSignal returns a Signal that has not been sent.
func NewSignal() Signal { return make(Signal, 1) }

// Send does not block.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait returns true once the Signal has been sent, or false once ctx has ended.
func (s Signal) Wait(ctx context.Context) bool {
	select {
	case <-s:
		return true
	case <-ctx.Done():
		return false
	}
}
