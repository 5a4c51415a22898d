package load

import (
	"context"
	"errors"
	"slices"
	"sync"

	"levee/backend"
	"levee/guard/budget"
	"levee/guard/failure"
	"levee/guard/table"
)

// This file has the step between a flight's lease and its fill.

func (l *Loader) queueLoads(all []*flight) {
	if len(all) == 0 {
		return
	}
	var others, slowOnes []*flight
	for _, f := range all {
		pace := l.slowKeys.paceOf(f.claim.Key)
		f.alone = pace != usual
		if pace == slow {
			slowOnes = append(slowOnes, f)
		} else {
			others = append(others, f)
		}
	}
	l.toLoad.push(others...)
	l.toLoadSlowly.push(slowOnes...)
}

func (l *Loader) loaderOf(q *line, account *budget.Account) budget.Batcher[statement] {
	return budget.Batcher[statement]{
		Queue: q, Account: account, Purpose: budget.ForLoad,
		Take: func() statement { return l.takeLoads(q) },
		Work: func(ctx context.Context, ticket *budget.Ticket, s statement) {
			l.step(s.flights, func() { l.loadAndFill(ctx, ticket, q, s) })
		},
	}
}

// takeLoads returns the flights of one statement. Deserted ones come along, because
// they may have leases to end, but a statement is not spent on them alone.
func (l *Loader) takeLoads(q *line) statement {
	var deserted []*flight
	for {
		s := q.take(l.opts.Table.Shape().MaxLoad)
		wanted, _ := l.flights.snapshotWaiters(s.flights)
		if len(wanted) > 0 || len(s.flights) == 0 {
			s.flights = append(s.flights, deserted...)
			return s
		}
		deserted = append(deserted, s.flights...)
		q.end(s)
	}
}

func (l *Loader) loadAndFill(ctx context.Context, ticket *budget.Ticket, q *line, s statement) {
	release := sync.OnceFunc(func() {
		ticket.Release()
		q.end(s)
	})
	defer release()
	wanted, deserted := splitDeserted(s.flights)
	rows := l.load(ctx, ticket, wanted)
	release()

	for range deserted {
		rows = append(rows, backend.Row{Err: failure.ErrTimeout})
	}
	l.fill(ctx, append(wanted, deserted...), rows)
}

// load reads the flights' rows. A failure is in each row's Err.
func (l *Loader) load(ctx context.Context, ticket *budget.Ticket, all []*flight) []backend.Row {
	if len(all) == 0 {
		return nil
	}
	// Flights of one key with different purposes share an ID.
	ids, places := table.DistinctIDs(all, func(f *flight) (string, backend.ID) { return f.claim.Key, f.id })
	loaded, err := l.opts.Table.LoadUnlessBulky(ctx, ticket, ids)
	if errors.Is(err, backend.ErrBulky) {
		return slices.Repeat([]backend.Row{{Err: backend.ErrBulky}}, len(all))
	}
	if errors.Is(err, backend.ErrSlow) {
		l.slowKeys.noteSlow(all)
	}
	if err != nil {
		l.opts.Report("load failed", err)
		return slices.Repeat([]backend.Row{{Err: failure.ForClient(err)}}, len(all))
	}
	if all[0].alone {
		l.slowKeys.forget(all)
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
