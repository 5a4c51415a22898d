package index

import (
	"context"
	"slices"

	"golang.org/x/time/rate"

	"levee/backend"
	"levee/guard/budget"
	"levee/guard/failure"
	"levee/guard/miss"
	"levee/guard/table"
)

const (
	checksPerSecond = 200
	checkBurst      = 4
	// maxDirectLookups is the most IDs that are looked up without trying a cheaper check.
	maxDirectLookups = 8
	// lookupsPerSecond bounds the IDs that checks look up in the table.
	lookupsPerSecond = 10_000
	// maxUnconfirmed bounds the rejections and cached absences that wait for a check.
	maxUnconfirmed = 500_000
)

// ConfirmRejected takes over waiters that Admits has refused. The row may have been
// inserted a moment ago, so each needs a check that starts after this call:
//
//	A: asks for a row, and its check finds none
//	B: inserts the row
//	C: asks for it, shares A's check, is told that it is absent
func (x *Index) ConfirmRejected(waiters []*miss.Waiter) {
	if len(waiters) == 0 {
		return
	}
	if x.Rule.Index.Confirm || waiters[0].Offline {
		x.queueChecks(waiters)
	} else {
		refuseOverflow(x.toTest.Push(waiters...))
	}
}

// ConfirmAbsent takes over waiters that found a cached absence. The row may have been inserted since that
// was cached, so they need the same check as a rejection. The cached absence spares the database only the
// load.
func (x *Index) ConfirmAbsent(waiters []*miss.Waiter) {
	stands := x.checkFailures.sinceNow()
	for _, w := range waiters {
		w.NoteCachedAbsence(stands)
	}
	x.queueChecks(waiters)
}

func (x *Index) queueChecks(waiters []*miss.Waiter) { refuseOverflow(x.toCheck.Push(waiters...)) }

func refuseOverflow(refused []*miss.Waiter) {
	miss.AnswerAll(refused, miss.Answer{Err: failure.ErrFlood})
}

// runChecks shares each check among all who wait for one.
func (x *Index) runChecks(ctx context.Context) {
	budget.Batcher[[]*miss.Waiter]{
		Queue: x.toCheck, Account: x.Budget, Purpose: budget.ForCheck, Pace: x.checkRate.Wait,
		Take: func() []*miss.Waiter { return x.toCheck.Take(maxUnconfirmed) },
		Work: x.check,
	}.Run(ctx)
}

func (x *Index) check(ctx context.Context, ticket *budget.Ticket, waiters []*miss.Waiter) {
	ctx, cancel := context.WithTimeout(ctx, x.Timeout)
	defer cancel()
	waiters = slices.DeleteFunc(waiters, (*miss.Waiter).Expired)
	if len(waiters) <= maxDirectLookups {
		x.lookUp(ctx, ticket, waiters)
		return
	}
	upToDate := x.catchUp(ctx, ticket)
	if upToDate {
		x.checkByFilter(waiters)
	} else {
		x.checkByRange(ctx, ticket, waiters)
	}
}

// catchUp reports whether the log has given the filter every ID that was committed before the call. It looks again
// afterwards, because the log may have had a gap during the wait.
func (x *Index) catchUp(ctx context.Context, ticket *budget.Ticket) bool {
	return !x.Table.Shape().HasShards && x.IsFollowed() && x.follower.CatchUp(ctx, ticket) && x.IsFollowed()
}

// checkByFilter decides any number of IDs, once the filter has caught up with the log. The filter still
// admits deleted IDs, so an admitted ID with a cached absence is looked up.
func (x *Index) checkByFilter(waiters []*miss.Waiter) {
	var undecided, others []*miss.Waiter
	for _, w := range waiters {
		if w.AbsenceCached() && x.Admits(w.Key) {
			undecided = append(undecided, w)
		} else {
			others = append(others, w)
		}
	}
	x.queueLookups(undecided)
	x.decide(others, func(i int) bool { return x.Admits(others[i].Key) })
}

// checkByRange rejects, with one statement, all the IDs that are outside the table's
// range. The others have to be looked up.
func (x *Index) checkByRange(ctx context.Context, ticket *budget.Ticket, waiters []*miss.Waiter) {
	if !x.Table.Shape().Ranged {
		x.queueLookups(waiters)
		return
	}
	inside, outside := splitByRange(waiters, *x.span.Load())
	x.queueLookups(inside)
	if len(outside) == 0 {
		return
	}
	var span backend.Range
	answered := x.ask(outside, func() (err error) {
		span, err = x.Table.Range(ctx, ticket)
		return err
	})
	if !answered {
		return
	}
	if span.Max != "" {
		x.noteMaximum(span.Max)
	}
	inside, outside = splitByRange(outside, span)
	x.queueLookups(inside)
	for _, w := range outside {
		w.AnswerNoRow()
	}
}

func splitByRange(waiters []*miss.Waiter, span backend.Range) (inside, outside []*miss.Waiter) {
	for _, w := range waiters {
		if span.Contains(w.ID[0]) {
			inside = append(inside, w)
		} else {
			outside = append(outside, w)
		}
	}
	return inside, outside
}

// queueLookups counts each key once, however many wait for it.
func (x *Index) queueLookups(waiters []*miss.Waiter) {
	ids, places := table.DistinctIDs(waiters, identify)
	byKey := make([][]*miss.Waiter, len(ids))
	for i, w := range waiters {
		byKey[places[i]] = append(byKey[places[i]], w)
	}
	refused := x.toLookUp.Push(byKey...)
	refuseOverflow(slices.Concat(refused...))
}

func identify(w *miss.Waiter) (key string, id backend.ID) { return w.Key, w.ID }

// runLookups works through the IDs that no cheaper check could decide.
func (x *Index) runLookups(ctx context.Context) {
	idRate := rate.NewLimiter(lookupsPerSecond, backend.MaxExists)
	reserved := 0
	budget.Batcher[[][]*miss.Waiter]{
		Queue: x.toLookUp, Account: x.Budget, Purpose: budget.ForCheck,
		Pace: func(ctx context.Context) error {
			reserved = min(x.toLookUp.Len(), backend.MaxExists)
			if err := idRate.WaitN(ctx, reserved); err != nil {
				return err
			}
			return x.checkRate.Wait(ctx)
		},
		Take: func() [][]*miss.Waiter { return x.toLookUp.Take(reserved) },
		Work: func(ctx context.Context, ticket *budget.Ticket, byKey [][]*miss.Waiter) {
			ctx, cancel := context.WithTimeout(ctx, x.Timeout)
			defer cancel()
			x.lookUp(ctx, ticket, slices.DeleteFunc(slices.Concat(byKey...), (*miss.Waiter).Expired))
		},
	}.Run(ctx)
}

// lookUp asks the table for the IDs themselves.
func (x *Index) lookUp(ctx context.Context, ticket *budget.Ticket, waiters []*miss.Waiter) {
	if len(waiters) == 0 {
		return
	}
	ids, places := table.DistinctIDs(waiters, identify)
	var exists []bool
	answered := x.ask(waiters, func() (err error) {
		exists, err = x.Table.Exists(ctx, ticket, ids)
		return err
	})
	if !answered {
		return
	}
	found := x.decide(waiters, func(i int) bool { return exists[places[i]] })
	x.verifyLog(ctx, ticket, found)
	x.addFound(found)
}

// verifyLog stops relying on the log if a lookup has found a row that the log never reported.
func (x *Index) verifyLog(ctx context.Context, ticket *budget.Ticket, found []*miss.Waiter) {
	unknown := func(w *miss.Waiter) bool { return !x.Admits(w.Key) }
	if !slices.ContainsFunc(found, unknown) {
		return
	}
	upToDate := x.catchUp(ctx, ticket)
	if upToDate && slices.ContainsFunc(found, unknown) {
		x.Log.Warn("found a row that the binlog never reported; confirming by SQL until the index is rebuilt")
		x.MarkIncomplete()
	}
}

// decide answers the waiters whose row does not exist. It passes the others to the Loader and returns
// them. The caller may then read only their Key and ID.
func (x *Index) decide(waiters []*miss.Waiter, exists func(i int) bool) (found []*miss.Waiter) {
	for i, w := range waiters {
		if exists(i) {
			w.NoteRowFound()
			found = append(found, w)
		} else {
			w.AnswerNoRow()
		}
	}
	x.loader.Join(found)
	return found
}

// addFound adds the found rows to the filter, so that they need no further check.
func (x *Index) addFound(found []*miss.Waiter) {
	ranged := x.Table.Shape().Ranged
	for _, w := range found {
		x.Add(w.Key)
		if ranged {
			x.noteMaximum(w.ID[0])
		}
	}
}

// ask sends a statement about the waiters. If that fails, it answers them.
func (x *Index) ask(waiters []*miss.Waiter, statement func() error) (answered bool) {
	err := x.checkFailures.watch(statement)
	if err == nil {
		return true
	}
	x.Report("cannot check IDs", err)
	for _, w := range waiters {
		w.AnswerUnchecked(err)
	}
	return false
}
