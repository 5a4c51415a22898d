package split

import "sync"

// A Quota lets one client have a portion's worth of misses under way, however many of its commands
// overlap. It also identifies the client, so that all its misses count as one in a fair queue. The zero value is ready.
type Quota struct {
	// queueing is held by the caller whose misses are next.
	queueing sync.Mutex

	mu sync.Mutex // guards the rest
	// portions counts the portions under way, and used is how much of a full portion they make together.
	portions int
	used     float64
	// freed is closed when the next of them ends. It is nil unless a caller waits.
	freed chan struct{}
}

// Each splits n misses into portions, and resolves each once the Quota has room for it. measure returns
// where the portion that starts at from ends, and how much of a full one it is. The client's later misses may
// begin as soon as the last portion has.
func (q *Quota) Each(n int, measure func(from int) (to int, share float64), resolve func(from, to int)) {
	q.queueing.Lock()
	unlock := sync.OnceFunc(q.queueing.Unlock)
	defer unlock()
	for from := 0; from < n; {
		to, share := measure(from)
		if freed := q.take(share); freed != nil {
			<-freed // and measure again, since the rows may have turned out to be larger
			continue
		}
		if to == n {
			unlock()
		}
		func() {
			defer q.give(share)
			resolve(from, to)
		}()
		from = to
	}
}

// take returns a channel to wait on if there is no room for share.
func (q *Quota) take(share float64) (freed <-chan struct{}) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.portions > 0 && q.used+share > 1 {
		q.freed = make(chan struct{})
		return q.freed
	}
	q.portions, q.used = q.portions+1, q.used+share
	return nil
}

func (q *Quota) give(share float64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.portions, q.used = q.portions-1, q.used-share
	if q.freed != nil {
		close(q.freed)
		q.freed = nil
	}
}
