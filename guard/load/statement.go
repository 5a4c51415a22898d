package load

import (
	"context"
	"errors"
	"slices"
	"sync"

	"levee/backend"
	"levee/guard/budget"
	"levee/guard/failure"
	"levee/guard/split"
	"levee/guard/table"
)

// This file has the step between a flight's lease and its fill.

func (l *Loader) queueLoads(all []*flight) {
	if len(all) == 0 {
		return
	}
	slowOnes, others := partition(all, func(f *flight) bool {
		lane := l.Table.Policy().LaneOf(f.claim.Key)
		f.alone = lane != split.Shared
		return lane == split.Slow
	})
	l.toLoad.push(others...)
	l.toLoadSlowly.push(slowOnes...)
}

func (l *Loader) loaderOf(q *fairQueue, account *budget.Account) budget.Batcher[statement] {
	return budget.Batcher[statement]{
		Queue: q, Account: account, Purpose: budget.ForLoad,
		Take: func() statement { return l.takeLoads(q) },
		Work: func(ctx context.Context, ticket *budget.Ticket, s statement) {
			l.step(s.flights, func() { l.loadAndFill(ctx, ticket, q, s) })
		},
	}
}

// takeLoads returns the flights of one statement. Unwanted ones come along, because
// they may have leases to end, but a statement is not spent on them alone.
func (l *Loader) takeLoads(q *fairQueue) statement {
	var unwanted []*flight
	for {
		s := q.take(l.Table.Policy().KeysPerStatement())
		wanted, _ := l.flights.snapshotWaiters(s.flights)
		if len(wanted) > 0 || len(s.flights) == 0 {
			s.flights = append(s.flights, unwanted...)
			return s
		}
		unwanted = append(unwanted, s.flights...)
		q.end(s)
	}
}

func (l *Loader) loadAndFill(ctx context.Context, ticket *budget.Ticket, q *fairQueue, s statement) {
	release := sync.OnceFunc(func() {
		ticket.Release()
		q.end(s)
	})
	defer release()
	wanted, unwanted := splitUnwanted(s.flights)
	rows := l.load(ctx, ticket, wanted)
	release()

	for range unwanted {
		rows = append(rows, backend.Row{Err: failure.ErrTimeout})
	}
	l.fill(ctx, append(wanted, unwanted...), rows)
}

// load reads the flights' rows. A failure is in each row's Err. After backend.ErrBulky, the misses may join again.
func (l *Loader) load(ctx context.Context, ticket *budget.Ticket, all []*flight) []backend.Row {
	if len(all) == 0 {
		return nil
	}
	// Flights of one key with different purposes share an ID.
	ids, places := table.DistinctIDs(all, func(f *flight) (string, backend.ID) { return f.claim.Key, f.id })
	keys := make([]string, len(ids))
	for i, place := range places {
		keys[place] = all[i].claim.Key
	}
	policy := l.Table.Policy()
	loaded, err := l.Table.LoadUpTo(ctx, ticket, ids, policy.GiveUpAt(len(ids)))
	policy.NoteResult(keys, err)
	if err != nil {
		if !errors.Is(err, backend.ErrBulky) {
			l.Report("load failed", err)
			err = failure.ForClient(err)
		}
		return slices.Repeat([]backend.Row{{Err: err}}, len(all))
	}
	rows := make([]backend.Row, len(all))
	for i, place := range places {
		rows[i] = loaded[place]
		if errors.Is(rows[i].Err, backend.ErrStatement) {
			rows[i].Err = failure.ForClient(rows[i].Err)
		}
	}
	return rows
}
