package load

import (
	"container/list"
	"context"
	"sync"

	"levee/guard/miss"
	"levee/guard/queue"
)

// A line has the flights that wait for a statement, and serves their requests in turn. Each
// request may have one statement under way. Any more are extras, of which all requests
// together have a few. So an MGET of many slow IDs leaves connections to the other clients.
type line struct {
	changed queue.Signal

	mu       sync.Mutex // guards the rest, and the requests
	requests map[*miss.Client]*request
	// firsts has the waiting requests that have no statement under way, and others the rest.
	firsts, others list.List
	freeExtras     int
}

// A request is the flights that one client has started.
type request struct {
	client  *miss.Client
	waiting []*flight
	running int
	// place is in list, or nil if no flight waits.
	list  *list.List
	place *list.Element
}

func newLine(extras int) *line {
	return &line{freeExtras: extras, changed: queue.NewSignal(), requests: map[*miss.Client]*request{}}
}

func (q *line) push(flights ...*flight) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, f := range flights {
		r := q.requests[f.client]
		if r == nil {
			r = &request{client: f.client}
			q.requests[f.client] = r
		}
		r.waiting = append(r.waiting, f)
		if r.place == nil {
			q.requeue(r)
		}
	}
}

// requeue puts a request at the end of the list where it belongs, or forgets it if it is over.
func (q *line) requeue(r *request) {
	if r.place != nil {
		r.list.Remove(r.place)
		r.place = nil
	}
	switch {
	case len(r.waiting) > 0 && r.running == 0:
		r.list, r.place = &q.firsts, q.firsts.PushBack(r)
	case len(r.waiting) > 0:
		r.list, r.place = &q.others, q.others.PushBack(r)
	case r.running == 0:
		delete(q.requests, r.client)
	}
	q.changed.Send()
}

// next returns the request whose turn it is, or nil.
func (q *line) next() *request {
	place := q.firsts.Front()
	if place == nil && q.freeExtras > 0 {
		place = q.others.Front()
	}
	if place == nil {
		return nil
	}
	return place.Value.(*request)
}

func (q *line) hasTurns() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.next() != nil
}

// Wait implements budget.Queue.
func (q *line) Wait(ctx context.Context) bool {
	for !q.hasTurns() {
		if !q.changed.Wait(ctx) {
			return false
		}
	}
	return ctx.Err() == nil
}

// A statement is the flights that are loaded together, and the requests that they are of.
type statement struct {
	flights  []*flight
	requests []*request
}

// take returns up to n flights, or one that must be loaded alone. The caller ends the statement.
func (q *line) take(n int) (s statement) {
	q.mu.Lock()
	defer q.mu.Unlock()
	fits := func(f *flight) bool {
		return len(s.flights) == 0 || (len(s.flights) < n && !f.alone && !s.flights[0].alone)
	}
	for r := q.next(); r != nil && fits(r.waiting[0]); r = q.next() {
		for len(r.waiting) > 0 && fits(r.waiting[0]) {
			s.flights, r.waiting = append(s.flights, r.waiting[0]), r.waiting[1:]
		}
		if r.running > 0 {
			q.freeExtras--
		}
		r.running++
		s.requests = append(s.requests, r)
		q.requeue(r)
	}
	return s
}

func (q *line) end(s statement) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, r := range s.requests {
		r.running--
		if r.running > 0 {
			q.freeExtras++
		}
		q.requeue(r)
	}
}
