package guard

import (
	"context"
	"errors"
	"sync"
	"time"

	"levee/backend"
)

const (
	// maxClaims is the most leases asked for in one round trip.
	maxClaims = 1024
	// A flight whose lease is held elsewhere asks again after these delays.
	firstPoll, lastPoll = 2 * time.Millisecond, 32 * time.Millisecond
)

// A loader takes one rule's flights through lease, load and fill. A flight is
// in one queue or one step at a time, so their queues cannot overflow.
type loader struct {
	*Rule
	flights flights
	toLease *queue[*flight]
	toLoad  *queue[*flight]
}

func newLoader(r *Rule) *loader {
	return &loader{
		Rule:    r,
		flights: flights{byClaim: map[backend.Claim]*flight{}},
		toLease: newQueue[*flight](maxFlights),
		toLoad:  newQueue[*flight](maxFlights),
	}
}

func (l *loader) join(waiters []*waiter) { l.launch(l.flights.join(waiters)...) }

func (l *loader) launch(all ...*flight) {
	var online, offline []*flight
	for _, f := range all {
		if f.claim.Purpose == backend.Offline {
			offline = append(offline, f)
		} else {
			online = append(online, f)
		}
	}
	l.toLease.push(online...)
	l.toLoad.push(offline...)
}

func (l *loader) start(ctx context.Context, workers *sync.WaitGroup) {
	workers.Go(func() {
		for l.toLease.wait(ctx) {
			l.lease(ctx, l.toLease.take(maxClaims))
		}
	})
	workers.Go(func() {
		b := l.bound.Load()
		for l.toLoad.wait(ctx) {
			t, err := l.admit(ctx, forLoad)
			if err != nil {
				return
			}
			var wanted, deserted []*flight
			for len(wanted) == 0 && l.toLoad.len() > 0 {
				live, gone := l.flights.cover(l.toLoad.take(b.Shape.MaxLoad))
				wanted, deserted = live, append(deserted, gone...)
			}
			workers.Go(func() {
				rows := l.load(ctx, b, t, wanted)
				t.release()
				for range deserted {
					rows = append(rows, backend.Row{Err: ErrTimeout})
				}
				l.fill(ctx, append(wanted, deserted...), rows)
			})
		}
	})
}

// lease asks Redis what each flight is to do.
func (l *loader) lease(ctx context.Context, all []*flight) {
	wanted, deserted := l.flights.cover(all)
	for _, f := range deserted {
		l.land(f, Answer{})
	}
	claims := make([]backend.Claim, len(wanted))
	for i, f := range wanted {
		claims[i] = f.claim
	}
	ctx, cancel := context.WithTimeout(ctx, l.redisTimeout())
	defer cancel()
	token := l.guard.store.NewToken()
	rulings, err := l.guard.store.Lease(ctx, l.config.DB, token, l.guard.timeout, claims)
	if err != nil {
		l.report("no lease from Redis; loading without caching", err)
		l.toLoad.push(wanted...)
		return
	}
	var loads, held []*flight
	var unconfirmed []*waiter
	for i, f := range wanted {
		switch ruling := rulings[i]; ruling.Status {
		case backend.Leased:
			f.token, loads = token, append(loads, f)
		case backend.Unleased:
			loads = append(loads, f)
		case backend.Held:
			held = append(held, f)
		case backend.Absent:
			unconfirmed = append(unconfirmed, l.detach(f)...)
		case backend.Valueless:
			l.land(f, Answer{Outcome: Absent})
		case backend.NotString:
			l.land(f, Answer{Outcome: Hit, Stored: true})
		case backend.Present:
			l.land(f, Answer{Outcome: Hit, Value: ruling.Value, Found: true, Stored: true})
		}
	}
	l.toLoad.push(loads...)
	if l.confirmsAbsence() {
		l.index.confirmAbsence(unconfirmed)
	} else {
		answerAll(unconfirmed, Answer{Outcome: Absent})
	}
	for _, f := range held {
		f.delay = min(max(2*f.delay, firstPoll), lastPoll)
		time.AfterFunc(f.delay, func() { l.toLease.push(f) })
	}
}

// load reads the flights' rows. A failure is in each row's Err.
func (l *loader) load(ctx context.Context, b *binding, t *ticket, all []*flight) []backend.Row {
	if len(all) == 0 {
		return nil
	}
	// Flights of one key with different purposes share an ID.
	ids, places := distinctIDs(all, func(f *flight) (string, backend.ID) { return f.claim.Key, f.id })
	ctx, cancel := context.WithTimeout(ctx, l.guard.timeout)
	defer cancel()
	loaded, err := b.Load(ctx, t, ids)
	if err != nil {
		l.report("load failed", err)
		err = forClient(err)
	}
	rows := make([]backend.Row, len(all))
	for i, place := range places {
		if rows[i].Err = err; err == nil {
			rows[i] = loaded[place]
		}
	}
	return rows
}

// forClient returns what a client may know of a database's error.
func forClient(err error) error {
	switch {
	case errors.Is(err, ErrOverloaded):
		return ErrOverloaded
	case errors.Is(err, context.DeadlineExceeded):
		return ErrTimeout
	}
	return ErrDatabase
}

// fill caches the rows that may be cached, ends every lease, and answers.
func (l *loader) fill(ctx context.Context, all []*flight, rows []backend.Row) {
	var (
		leased  []*flight
		fills   []backend.Fill
		answers []Answer
	)
	for i, f := range all {
		answer, fill := l.result(rows[i])
		if f.token == "" {
			l.land(f, answer)
			continue
		}
		fill.Key, fill.Token = f.claim.Key, f.token
		leased, fills, answers = append(leased, f), append(fills, fill), append(answers, answer)
	}
	joined := l.flights.joined(leased)
	for i, receipt := range l.store(ctx, fills) {
		// A row may have been inserted between the SELECT and a late joiner's read.
		needsCheck := fills[i].Kind == backend.FillNoRow && l.confirmsAbsence()
		if receipt.Accepted && !needsCheck {
			leased[i].covered, answers[i].Stored = joined[i], fills[i].Kind == backend.FillRow
		}
		l.land(leased[i], answers[i])
	}
}

// store sends fills to Redis. If that fails, none counts as accepted.
func (r *Rule) store(ctx context.Context, fills []backend.Fill) []backend.FillResult {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), r.redisTimeout())
	defer cancel()
	receipts, err := r.guard.store.Fill(ctx, r.DB(), r.freshness(), fills)
	if err != nil {
		r.report("cannot cache loaded rows", err)
	}
	for i, receipt := range receipts {
		if receipt.Provisional > 0 && fills[i].Kind == backend.FillRow {
			r.retractor.note(fills[i].Key, receipt.Provisional)
		}
	}
	return receipts
}

func (l *loader) land(f *flight, a Answer) { answerAll(l.detach(f), a) }

// detach returns the covered waiters, and starts the flight again for any others.
func (l *loader) detach(f *flight) []*waiter {
	covered, again := l.flights.detach(f)
	if again {
		l.launch(f)
	}
	return covered
}
