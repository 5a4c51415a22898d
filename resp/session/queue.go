package session

import "levee/wire/command"

// A client may begin a batch while its queue weighs less than maxWeight. A batch weighs its bytes, plus
// batchWeight, plus readWeight for each key that it may miss.
const maxWeight, batchWeight, readWeight = 4 << 20, 8 << 10, 1 << 10

// A queue has a client's batches, in order, from Flush until their replies have left.
type queue struct {
	first, last *batch
	// unsent is the first batch whose turn to be sent has yet to come, or nil.
	unsent *batch
	// routed counts the batches that are using the Route.
	routed int
	// reads counts the keys that the unfinished ones may miss.
	reads int
	// held is the bytes of the replies that wait for their turn.
	weight, held int
}

func (q *queue) add(b *batch) {
	if q.first == nil {
		q.first = b
	} else {
		q.last.next = b
	}
	if q.unsent == nil {
		q.unsent = b
	}
	q.last, b.weight = b, b.Size()+batchWeight+b.Reads()*readWeight
	q.weight += b.weight
	q.reads += b.Reads()
}

func (q *queue) removeFirst() {
	b := q.first
	q.first, q.weight, q.held = b.next, q.weight-b.weight, q.held-b.held
	if q.first == nil {
		q.last = nil
	}
}

func (q *queue) isEmpty() bool { return q.first == nil }

func (q *queue) hasRoom() bool { return q.weight+q.held < maxWeight }

func (q *queue) isAllSent() bool { return q.unsent == nil }

// isPastRedis reports whether no batch waits for Redis's replies, or to be sent.
func (q *queue) isPastRedis() bool { return q.unsent == nil && q.routed == 0 }

// mustPrecede reports whether a command has to wait for a batch that is unfinished.
func (q *queue) mustPrecede(spec *command.Spec, args [][]byte) bool {
	for b := q.first; b != nil; b = b.next {
		if b.stage < finished && b.MustPrecede(spec, args) {
			return true
		}
	}
	return false
}

// lastWithReplies returns the last batch for which Redis has answered anything that the client
// has not been given, or nil.
func (q *queue) lastWithReplies() (last *batch) {
	for b := q.first; b != nil; b = b.next {
		if b.stage >= arrived || len(b.replies) > 0 {
			last = b
		}
	}
	return last
}
