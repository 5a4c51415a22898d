package access

import (
	"sync"
	"time"

	"levee/backend/panics"
	"levee/backend/redis/relay"
)

// maxQuestionWait keeps a connection that has gone silent from holding up later callers.
const maxQuestionWait = 10 * time.Millisecond

// A sharedQuestion lets many callers share one answer from Redis, as when a pool's clients all connect at
// once. Each gets the answer to a question that was sent after it arrived:
//
//	A: asks; Redis says that it needs no password
//	B: sets one
//	C: connects, and must not be let in on A's answer
type sharedQuestion struct {
	mu sync.Mutex // guards both rounds
	// last is the question that has been sent, and next the one that has yet to be. Either may be nil.
	last, next *round
}

// A round is one asking of the question. Its answer belongs to putAfter until done is closed.
type round struct {
	done    chan struct{}
	allowed bool
	err     error
}

func (q *sharedQuestion) ask(put func() (bool, error)) (bool, error) {
	q.mu.Lock()
	if q.next == nil {
		q.next = &round{done: make(chan struct{}), err: relay.ErrUnreachable}
		// On the caller's goroutine, this would double the stack that an idle client keeps.
		go q.putAfter(q.last, q.next, put)
	}
	r := q.next
	q.mu.Unlock()
	<-r.done
	return r.allowed, r.err
}

func (q *sharedQuestion) putAfter(last, r *round, put func() (bool, error)) {
	defer close(r.done)
	if last != nil {
		select {
		case <-last.done:
		case <-time.After(maxQuestionWait):
		}
	}
	q.mu.Lock()
	q.last, q.next = r, nil
	q.mu.Unlock()
	panics.Contain(func() { r.allowed, r.err = put() })
}
