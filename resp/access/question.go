package access

import (
	"sync"
	"time"

	"levee/backend/redis/relay"
)

// maxQuestionWait keeps a connection that has gone silent from holding up later callers.
const maxQuestionWait = 10 * time.Millisecond

// A sharedQuestion lets a crowd of callers share answers, such as a pool of clients that all
// connect at once. Each gets the answer to a question that was put after it arrived:
//
//	A: asks; Redis says that it needs no password
//	B: sets one
//	C: connects, and must not be let in on A's answer
type sharedQuestion struct {
	mu sync.Mutex // guards both rounds
	// last has been put, and next has yet to be. Either may be nil.
	last, next *round
}

// A round's answer belongs to its first caller until done is closed.
type round struct {
	done chan struct{}
	yes  bool
	err  error
}

func (q *sharedQuestion) ask(put func() (bool, error)) (bool, error) {
	q.mu.Lock()
	last, r, isFirst := q.last, q.next, q.next == nil
	if isFirst {
		r = &round{done: make(chan struct{}), err: relay.ErrUnreachable}
		q.next = r
	}
	q.mu.Unlock()
	if !isFirst {
		<-r.done
		return r.yes, r.err
	}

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
	r.yes, r.err = put()
	return r.yes, r.err
}
