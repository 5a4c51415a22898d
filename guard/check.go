package guard

import (
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/time/rate"

	"levee/backend"
)

const (
	checksPerSecond = 200
	checkBurst      = 4
	// handful is the most IDs that are looked up without trying a cheaper check.
	handful = 8
	// lookupsPerSecond bounds the IDs that checks look up in the table.
	lookupsPerSecond = 10_000
	// maxUnconfirmed bounds the rejections and cached absences that wait for a check.
	maxUnconfirmed = 500_000
)

// ErrFlood is the answer to IDs that the index rejects faster than they can
// be confirmed.
var ErrFlood = errors.New("too many unknown IDs to check; try again")

// confirm answers the waiters that the filter rejected. The row may have been
// inserted a moment ago, so each needs a check that starts after this call.
func (x *index) confirm(rejected []*waiter) {
	if x.config.Index.Confirm || rejected[0].Offline {
		x.queueChecks(rejected)
	} else {
		answerAll(x.toWitness.push(rejected...), Answer{Err: ErrFlood})
	}
}

func (x *index) queueChecks(waiters []*waiter) {
	answerAll(x.toCheck.push(waiters...), Answer{Err: ErrFlood})
}

// runChecks shares each check among all the rejections that wait for one.
func (x *index) runChecks(ctx context.Context, workers *sync.WaitGroup, b *binding) {
	for x.toCheck.wait(ctx) {
		t, err := x.admitCheck(ctx)
		if err != nil {
			return
		}
		waiters := slices.DeleteFunc(x.toCheck.take(maxUnconfirmed), (*waiter).expired)
		workers.Go(func() {
			defer t.release()
			ctx, cancel := context.WithTimeout(ctx, x.guard.timeout)
			defer cancel()
			if len(waiters) <= handful {
				x.lookUp(ctx, b, t, waiters)
			} else if !x.checkLog(ctx, t, waiters) {
				x.checkRange(ctx, b, t, waiters)
			}
		})
	}
}

func (x *index) admitCheck(ctx context.Context) (*ticket, error) {
	if err := x.pace.Wait(ctx); err != nil {
		return nil, err
	}
	return x.admit(ctx, forCheck)
}

// checkLog settles any number of IDs with one statement, by waiting until the
// binlog has brought the filter up to date. It reports false if it cannot.
func (x *index) checkLog(ctx context.Context, t *ticket, waiters []*waiter) bool {
	if !x.caughtUp(ctx, t) {
		return false
	}
	// The filter still admits a deleted ID, so its "maybe" overrules no cached absence.
	var undecided, others []*waiter
	for _, w := range waiters {
		if w.absent && x.admits(w.Key) {
			undecided = append(undecided, w)
		} else {
			others = append(others, w)
		}
	}
	x.queueLookups(undecided)
	x.settle(others, func(i int) bool { return x.admits(others[i].Key) })
	return true
}

// caughtUp reports whether the binlog has given the filter every ID that was
// committed before the call.
func (x *index) caughtUp(ctx context.Context, t *ticket) bool {
	if !x.followed() {
		return false
	}
	f := x.guard.follower.Load()
	following, lag := f.state()
	return following && lag == 0 && f.catchUp(ctx, t) && x.followed()
}

// checkRange rejects, with one statement, all the IDs that are outside the
// table's range. The others have to be looked up.
func (x *index) checkRange(ctx context.Context, b *binding, t *ticket, waiters []*waiter) {
	inside, outside := waiters, []*waiter(nil)
	if b.Shape.Ranged {
		inside, outside = splitByRange(waiters, *x.span.Load())
	}
	x.queueLookups(inside)
	if len(outside) == 0 {
		return
	}
	span, err := b.Range(ctx, t)
	if err != nil {
		x.failCheck(outside, err)
		return
	}
	if span.Max != "" {
		x.noteID(span.Max)
	}
	inside, outside = splitByRange(outside, span)
	x.queueLookups(inside)
	for _, w := range outside {
		w.answerNoRow()
	}
}

func splitByRange(waiters []*waiter, span backend.Range) (inside, outside []*waiter) {
	for _, w := range waiters {
		if span.Contains(w.id[0]) {
			inside = append(inside, w)
		} else {
			outside = append(outside, w)
		}
	}
	return inside, outside
}

// queueLookups counts each key once, however many wait for it.
func (x *index) queueLookups(waiters []*waiter) {
	ids, places := distinctIDs(waiters, (*waiter).identify)
	byKey := make([][]*waiter, len(ids))
	for i, w := range waiters {
		byKey[places[i]] = append(byKey[places[i]], w)
	}
	for _, refused := range x.toLookUp.push(byKey...) {
		answerAll(refused, Answer{Err: ErrFlood})
	}
}

func (w *waiter) identify() (key string, id backend.ID) { return w.Key, w.id }

// runLookups works through the IDs that no cheaper check could settle.
func (x *index) runLookups(ctx context.Context, workers *sync.WaitGroup, b *binding) {
	ids := rate.NewLimiter(lookupsPerSecond, backend.MaxExists)
	for x.toLookUp.wait(ctx) {
		n := min(x.toLookUp.len(), backend.MaxExists)
		if ids.WaitN(ctx, n) != nil {
			return
		}
		t, err := x.admitCheck(ctx)
		if err != nil {
			return
		}
		waiters := slices.DeleteFunc(slices.Concat(x.toLookUp.take(n)...), (*waiter).expired)
		workers.Go(func() {
			defer t.release()
			ctx, cancel := context.WithTimeout(ctx, x.guard.timeout)
			defer cancel()
			x.lookUp(ctx, b, t, waiters)
		})
	}
}

// lookUp asks the table for the IDs themselves, and loads those that it has.
func (x *index) lookUp(ctx context.Context, b *binding, t *ticket, waiters []*waiter) {
	if len(waiters) == 0 {
		return
	}
	ids, places := distinctIDs(waiters, (*waiter).identify)
	exists, err := b.Exists(ctx, t, ids)
	if err != nil {
		x.failCheck(waiters, err)
		return
	}
	found := x.settle(waiters, func(i int) bool { return exists[places[i]] })
	unknown := func(w *waiter) bool { return !x.admits(w.Key) }
	if slices.ContainsFunc(found, unknown) && x.caughtUp(ctx, t) && slices.ContainsFunc(found, unknown) {
		x.log.Warn("found a row that the binlog never reported; confirming by SQL until the index is rebuilt")
		x.doubt()
	}
	x.learn(b, found)
}

// settle rejects the waiters whose row does not exist. It loads the others, and
// returns them.
func (x *index) settle(waiters []*waiter, exists func(i int) bool) (found []*waiter) {
	for i, w := range waiters {
		if exists(i) {
			w.noteRow()
			found = append(found, w)
		} else {
			w.answerNoRow()
		}
	}
	x.loader.join(found)
	return found
}

func (x *index) learn(b *binding, found []*waiter) {
	for _, w := range found {
		if x.filter.Add([]byte(w.Key)); b.Shape.Ranged {
			x.noteID(w.id[0])
		}
	}
}

func (x *index) failCheck(waiters []*waiter, err error) {
	x.report("cannot check IDs", err)
	for _, w := range waiters {
		w.answerUnchecked(err)
	}
}

// distinctIDs returns the items' IDs without repeats, and each item's place
// among them.
func distinctIDs[T any](items []T, identify func(T) (key string, id backend.ID)) (ids []backend.ID, places []int) {
	seen := make(map[string]int, len(items))
	for _, item := range items {
		key, id := identify(item)
		place, ok := seen[key]
		if !ok {
			place, ids = len(ids), append(ids, id)
			seen[key] = place
		}
		places = append(places, place)
	}
	return ids, places
}
