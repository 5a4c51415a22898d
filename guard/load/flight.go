package load

import (
	"slices"
	"sync"
	"time"

	"levee/backend"
	"levee/guard/failure"
	"levee/guard/miss"
)

// maxFlights bounds the distinct keys that one rule is resolving.
const maxFlights = 100_000

// A flight is the resolving of one key on this instance, for all who want it.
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
	claim   backend.Claim
	id      backend.ID
	waiters []*miss.Waiter // guarded by flights.mu
	// isParked is guarded by flights.mu too. No step has the flight meanwhile.
	isParked bool

	// The rest belongs to the step that has the flight.
	entitled  int    // how many of the first waiters the step's result may go to
	token     string // empty if there is no lease
	pollDelay time.Duration
	// heldUntil is the end of the other load's lease that it last met, or 0.
	heldUntil int64
	// isReserved is set until it has first asked for a lease, if it began without a waiter.
	isReserved bool
	// client is that of its first waiter, or nil. alone is set if it is to share no statement.
	client *miss.Client
	alone  bool
}

// flights are those of one rule that are under way.
type flights struct {
	mu      sync.Mutex // guards byClaim, and the waiters of each flight
	byClaim map[backend.Claim]*flight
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
	claim := backend.Claim{Key: key, Purpose: backend.ToFill}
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
		if f.client == nil && len(f.waiters) == 0 {
			f.isParked, parked = true, append(parked, f)
			continue
		}
		if f.client == nil {
			f.client = f.waiters[0].Client()
		}
		joined = append(joined, f)
	}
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

func claimOf(w *miss.Waiter) backend.Claim {
	claim := backend.Claim{Key: w.Key, Purpose: backend.ToServe, Found: w.RowFound()}
	switch {
	case w.Offline:
		claim.Purpose = backend.Offline
	case w.Fill:
		claim.Purpose = backend.ToFill
	}
	return claim
}

// snapshotWaiters entitles those who have joined each flight so far, just before a
// step is sent. It separates the flights for which nobody waits any more.
func (fs *flights) snapshotWaiters(all []*flight) (wanted, deserted []*flight) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, f := range all {
		f.waiters = slices.DeleteFunc(f.waiters, (*miss.Waiter).Expired)
		f.entitled = len(f.waiters)
	}
	wanted, deserted = splitDeserted(all)
	for _, f := range all {
		f.isReserved = false
	}
	return wanted, deserted
}

// splitDeserted goes by each flight's last snapshot.
func splitDeserted(all []*flight) (wanted, deserted []*flight) {
	for _, f := range all {
		if f.entitled > 0 || f.isReserved {
			wanted = append(wanted, f)
		} else {
			deserted = append(deserted, f)
		}
	}
	return wanted, deserted
}

// detachBeforeFill takes off a flight the entitled waiters that do not await its fill. It returns
// them, and how many waiters are left.
func (fs *flights) detachBeforeFill(f *flight) (detached []*miss.Waiter, left int) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	var others []*miss.Waiter
	for i, w := range f.waiters {
		if i < f.entitled && !w.AwaitsFill {
			detached = append(detached, w)
		} else {
			others = append(others, w)
		}
	}
	f.waiters, f.entitled = others, f.entitled-len(detached)
	return detached, len(others)
}

// detach takes the entitled waiters off a flight. If no others are left, the flight ends.
func (fs *flights) detach(f *flight) (entitled []*miss.Waiter, othersLeft bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	entitled, f.waiters = f.waiters[:f.entitled], f.waiters[f.entitled:]
	f.entitled, f.token, f.pollDelay, f.heldUntil = 0, "", 0, 0
	if len(f.waiters) > 0 {
		f.client = f.waiters[0].Client()
		return entitled, true
	}
	fs.remove(f)
	return entitled, false
}

// abandon follows a panic in a step. The flights' waiters time out, and later misses on
// their keys start afresh.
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
