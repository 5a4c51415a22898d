package load

import (
	"slices"
	"sync"
	"time"

	"levee/backend"
	"levee/guard/failure"
	"levee/guard/miss"
	"levee/guard/split"
)

// maxFlights bounds the distinct keys that one rule is resolving.
const maxFlights = 100_000

// A flight is the work on one missed key in this instance. All the misses on that key share it.
//
// A step's result goes only to the waiters that had joined before the step was sent.
// Otherwise a reader could get an old row by joining late:
//
//	A: misses, and its SELECT reads the old row
//	B: commits the new row, deletes the key
//	C: misses, joins A's flight, gets the old row
//
// The waiters that are left over start again at Redis.
type flight struct {
	claim   backend.LeaseRequest
	id      backend.ID
	waiters []*miss.Waiter // guarded by flights.mu
	// isParked is guarded by flights.mu too. No step has the flight meanwhile.
	isParked bool

	// The rest belongs to the step that has the flight.
	eligible  int    // how many of the first waiters the step's result may go to
	token     string // empty if there is no lease
	pollDelay time.Duration
	// heldUntil is when the lease ends that another load held at the last try, or 0.
	heldUntil int64
	// isReserved is set for a flight that began without a waiter, until it has asked for its lease.
	isReserved bool
	// client is the first waiter's, or nil. alone is set if the flight is to have a statement of its own.
	client *split.Quota
	alone  bool
}

// flights has one rule's flights that are under way.
type flights struct {
	mu      sync.Mutex // guards byClaim, and the waiters of each flight
	byClaim map[backend.LeaseRequest]*flight
}

// join adds each waiter to the flight of its claim, and returns the flights that are new or were parked.
func (fs *flights) join(waiters []*miss.Waiter) (added, unparked []*flight) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, w := range waiters {
		claim := claimOf(w)
		f := fs.byClaim[claim]
		if f == nil {
			if len(fs.byClaim) >= maxFlights {
				w.Answer(miss.Answer{Err: failure.ErrOverloaded})
				continue
			}
			f = &flight{claim: claim, id: w.ID, client: w.Client()}
			fs.byClaim[claim] = f
			added = append(added, f)
		}
		f.waiters = append(f.waiters, w)
		if f.isParked {
			f.isParked, f.client, unparked = false, w.Client(), append(unparked, f)
		}
	}
	return added, unparked
}

// reserve returns a new flight that has no waiter, or nil if there is no need or no room for one.
func (fs *flights) reserve(key string, id backend.ID) *flight {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	claim := backend.LeaseRequest{Key: key, Mode: backend.ToFill}
	if fs.byClaim[claim] != nil || len(fs.byClaim) >= maxFlights/2 {
		return nil
	}
	fs.byClaim[claim] = &flight{claim: claim, id: id, isReserved: true}
	return fs.byClaim[claim]
}

// park sets aside the reserved flights that nobody has joined yet.
func (fs *flights) park(all []*flight) (joined, parked []*flight) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, f := range all {
		if f.client == nil && len(f.waiters) > 0 {
			f.client = f.waiters[0].Client()
		}
		f.isParked = f.client == nil && len(f.waiters) == 0
	}
	parked, joined = partition(all, func(f *flight) bool { return f.isParked })
	return joined, parked
}

// unpark returns those of the flights that are still parked.
func (fs *flights) unpark(all []*flight) (unparked []*flight) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, f := range all {
		if f.isParked {
			f.isParked, unparked = false, append(unparked, f)
		}
	}
	return unparked
}

func claimOf(w *miss.Waiter) backend.LeaseRequest {
	claim := backend.LeaseRequest{Key: w.Key, Mode: backend.ToServe, Found: w.RowFound()}
	switch {
	case w.Offline:
		claim.Mode = backend.Offline
	case w.Fill:
		claim.Mode = backend.ToFill
	}
	return claim
}

// snapshotWaiters is called just before a step is sent, and makes the waiters who have joined so far
// eligible for its result. It separates the flights for which nobody waits any more.
func (fs *flights) snapshotWaiters(all []*flight) (wanted, unwanted []*flight) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, f := range all {
		f.waiters = slices.DeleteFunc(f.waiters, (*miss.Waiter).Expired)
		f.eligible = len(f.waiters)
	}
	wanted, unwanted = splitUnwanted(all)
	for _, f := range all {
		f.isReserved = false
	}
	return wanted, unwanted
}

// splitUnwanted separates the flights for which nobody waits, as of each flight's last snapshot.
func splitUnwanted(all []*flight) (wanted, unwanted []*flight) {
	return partition(all, func(f *flight) bool { return f.eligible > 0 || f.isReserved })
}

// partition separates the items that pass a test from the others. It tests each once, and keeps their order.
func partition[T *flight | *miss.Waiter](all []T, passes func(T) bool) (passed, others []T) {
	for _, item := range all {
		if passes(item) {
			passed = append(passed, item)
		} else {
			others = append(others, item)
		}
	}
	return passed, others
}

// detachBeforeFill takes off a flight the eligible waiters that do not await its fill. It returns
// them, and how many waiters are left.
func (fs *flights) detachBeforeFill(f *flight) (detached []*miss.Waiter, left int) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	awaiting, detached := partition(f.waiters[:f.eligible], func(w *miss.Waiter) bool { return w.AwaitsFill })
	f.waiters, f.eligible = append(awaiting, f.waiters[f.eligible:]...), len(awaiting)
	return detached, len(f.waiters)
}

// detach takes the eligible waiters off a flight. If no others are left, the flight ends.
func (fs *flights) detach(f *flight) (eligible []*miss.Waiter, othersLeft bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	eligible, f.waiters = f.waiters[:f.eligible], f.waiters[f.eligible:]
	f.eligible, f.token, f.pollDelay, f.heldUntil = 0, "", 0, 0
	if len(f.waiters) > 0 {
		f.client = f.waiters[0].Client()
		return eligible, true
	}
	fs.remove(f)
	return eligible, false
}

// abandon drops the flights after a panic in a step. Their waiters time out, and later misses on their keys start
// afresh.
func (fs *flights) abandon(all []*flight) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, f := range all {
		fs.remove(f)
	}
}

func (fs *flights) remove(f *flight) {
	if fs.byClaim[f.claim] == f {
		delete(fs.byClaim, f.claim)
	}
}
