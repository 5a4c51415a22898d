package load

import (
	"container/list"
	"context"
	"sync"

	"levee/guard/queue"
	"levee/guard/split"
)

// A fairQueue has the flights that wait for a statement, and serves their clients in turn. Each client may have
// one statement under way. It gets more only from a few spare ones that all clients share. So an MGET of many slow
// IDs leaves connections to the other clients.
type fairQueue struct {
	changed queue.Signal

	mu      sync.Mutex // guards the rest, and the clients
	clients map[*split.Quota]*clientQueue
	// Of the clients with waiting flights, idle has those with no statement under way, and others the rest.
	idle, others list.List
	spare        int
}

// A clientQueue has one client's waiting flights, and counts its statements under way.
type clientQueue struct {
	client  *split.Quota
	waiting []*flight
	running int
	// place is in list, or nil if no flight waits.
	list  *list.List
	place *list.Element
}

func newFairQueue(spare int) *fairQueue {
	return &fairQueue{spare: spare, changed: queue.NewSignal(), clients: map[*split.Quota]*clientQueue{}}
}

func (q *fairQueue) push(flights ...*flight) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, f := range flights {
		r := q.clients[f.client]
		if r == nil {
			r = &clientQueue{client: f.client}
			q.clients[f.client] = r
		}
		r.waiting = append(r.waiting, f)
		if r.place == nil {
			q.requeue(r)
		}
	}
}

// requeue puts a client at the end of the list where it belongs, or forgets it if it has nothing left.
func (q *fairQueue) requeue(r *clientQueue) {
	if r.place != nil {
		r.list.Remove(r.place)
		r.place = nil
	}
	switch {
	case len(r.waiting) > 0 && r.running == 0:
		r.list, r.place = &q.idle, q.idle.PushBack(r)
	case len(r.waiting) > 0:
		r.list, r.place = &q.others, q.others.PushBack(r)
	case r.running == 0:
		delete(q.clients, r.client)
	}
	q.changed.Send()
}

// next returns the client whose turn it is, or nil.
func (q *fairQueue) next() *clientQueue {
	place := q.idle.Front()
	if place == nil && q.spare > 0 {
		place = q.others.Front()
	}
	if place == nil {
		return nil
	}
	return place.Value.(*clientQueue)
}

func (q *fairQueue) hasNext() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.next() != nil
}

// Wait implements budget.Queue.
func (q *fairQueue) Wait(ctx context.Context) bool {
	for !q.hasNext() {
		if !q.changed.Wait(ctx) {
			return false
		}
	}
	return ctx.Err() == nil
}

// A statement is the flights that are loaded together, and the queues that they came from.
type statement struct {
	flights []*flight
	clients []*clientQueue
}

// take returns up to n flights, or one that must be loaded alone. The caller ends the statement.
func (q *fairQueue) take(n int) (s statement) {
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
			q.spare--
		}
		r.running++
		s.clients = append(s.clients, r)
		q.requeue(r)
	}
	return s
}

func (q *fairQueue) end(s statement) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, r := range s.clients {
		r.running--
		if r.running > 0 {
			q.spare++
		}
		q.requeue(r)
	}
}
