package guard

import (
	"slices"
	"sync"
	"time"

	"levee/backend"
)

// maxFlights bounds the distinct keys that one rule is resolving.
const maxFlights = 100_000

// A flight is the resolving of one key on this instance, for all who want it.
//
// A result goes only to the waiters that had joined before the step that
// vouches for it was sent. Otherwise a reader could get an old row by joining
// late:
//
//	A: misses, and its SELECT reads the old row
//	B: commits the new row, deletes the key
//	C: misses, joins A's flight, gets the old row
//
// The waiters that are left over start again at Redis.
type flight struct {
	claim   backend.Claim
	id      backend.ID
	waiters []*waiter // guarded by flights.mu

	// The rest belongs to the step that has the flight.
	covered int    // how many waiters the step's result may go to
	token   string // empty if there is no lease
	delay   time.Duration
}

type flights struct {
	mu      sync.Mutex
	byClaim map[backend.Claim]*flight
}

// join adds each waiter to its key's flight, and returns the new flights.
func (fs *flights) join(waiters []*waiter) []*flight {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	var started []*flight
	for _, w := range waiters {
		claim := backend.Claim{Key: w.Key, Purpose: backend.ToServe, Found: w.found}
		if w.Offline {
			claim.Purpose = backend.Offline
		} else if w.Fill {
			claim.Purpose = backend.ToFill
		}
		f := fs.byClaim[claim]
		if f == nil {
			if len(fs.byClaim) >= maxFlights {
				w.answer(Answer{Err: ErrOverloaded})
				continue
			}
			f = &flight{claim: claim, id: w.id}
			fs.byClaim[claim], started = f, append(started, f)
		}
		f.waiters = append(f.waiters, w)
	}
	return started
}

// cover notes who has joined each flight so far, just before a step is sent.
// It separates the flights for which nobody waits any more.
func (fs *flights) cover(all []*flight) (wanted, deserted []*flight) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, f := range all {
		f.waiters = slices.DeleteFunc(f.waiters, (*waiter).expired)
		if f.covered = len(f.waiters); f.covered > 0 {
			wanted = append(wanted, f)
		} else {
			deserted = append(deserted, f)
		}
	}
	return wanted, deserted
}

// joined returns how many waiters each flight has now.
func (fs *flights) joined(all []*flight) []int {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	counts := make([]int, len(all))
	for i, f := range all {
		counts[i] = len(f.waiters)
	}
	return counts
}

// detach takes the covered waiters off a flight. It reports whether others are
// left, and if not, ends the flight.
func (fs *flights) detach(f *flight) (covered []*waiter, again bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	covered = f.waiters[:f.covered]
	f.waiters, f.covered, f.token, f.delay = f.waiters[f.covered:], 0, "", 0
	if again = len(f.waiters) > 0; !again {
		delete(fs.byClaim, f.claim)
	}
	return covered, again
}
