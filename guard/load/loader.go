// Package load reads a missed row and caches it. Any number of concurrent misses on
// a key, on any instances, cost one load, and a row that a write has overtaken is
// neither cached nor given to a read that started after that write.
//
//	Join → flight → lease ── leased, or not to be cached ──→ load → answer → fill
//	                  ↑ ├── present, or absent ────────────────────────→ answer
//	                  └─┘ held by another load
//
// Each arrow before a round trip is a queue, in which flights merge. A flight that is reserved
// takes its lease before anybody has joined, and is then parked until somebody does.
package load

import (
	"context"
	"slices"
	"time"

	"levee/backend"
	"levee/backend/panics"
	"levee/guard/miss"
	"levee/guard/queue"
	"levee/guard/worker"
)

const (
	// maxClaims is the most leases asked for in one round trip.
	maxClaims = 1024
	// A flight whose lease is held elsewhere asks again after these delays.
	firstPoll, lastPoll = 2 * time.Millisecond, 32 * time.Millisecond
	// parkTime is how long a reserved flight keeps its lease for a miss that may never come.
	parkTime = 50 * time.Millisecond
)

// A Loader takes one rule's flights through lease, load and fill. A flight is in one
// queue or one step at a time, so the queues cannot overflow.
type Loader struct {
	*worker.Env
	filler   *Filler
	fills    *PendingFills
	forecast *Forecast

	flights flights
	toLease *queue.Queue[*flight]
	// toLoadSlowly has the keys that are known to be slow, and toLoad the others.
	toLoad, toLoadSlowly *fairQueue

	// ConfirmAbsent finds out whether a row has been inserted since its absence was cached. It takes over the waiters
	// without blocking, and answers them or joins them again with RowFound set. If it is nil, a cached absence is final.
	// It may be set until Run is called.
	ConfirmAbsent func(waiters []*miss.Waiter)
}

// NewLoader returns a Loader that holds its waiters until Run is called.
func NewLoader(env *worker.Env, filler *Filler, fills *PendingFills, forecast *Forecast) *Loader {
	return &Loader{
		Env: env, filler: filler, fills: fills, forecast: forecast,
		flights:      flights{byClaim: map[backend.LeaseRequest]*flight{}},
		toLease:      queue.New[*flight](maxFlights),
		toLoad:       newFairQueue((env.Budget.MaxConns() - 1) / 3),
		toLoadSlowly: newFairQueue(0),
	}
}

// Run returns once ctx has ended. The Table must be bound first.
func (l *Loader) Run(ctx context.Context) {
	var steps panics.Group
	defer steps.Wait()
	steps.Keep(ctx, func(ctx context.Context) {
		size := func() int { return min(maxClaims, l.Table.Policy().Portion()) }
		l.toLease.Serve(ctx, size, func(all []*flight) { l.step(all, func() { l.lease(ctx, all) }) })
	})
	steps.Keep(ctx, l.loaderOf(l.toLoad, l.Budget).Run)
	steps.Keep(ctx, l.loaderOf(l.toLoadSlowly, l.Budget.ForSlowWork()).Run)
}

func (l *Loader) step(all []*flight, run func()) {
	if !panics.Contain(run) {
		l.flights.abandon(all)
	}
}

// Join takes over the waiters, whose IDs are set. It does not block.
func (l *Loader) Join(waiters []*miss.Waiter) {
	l.forecast.noteMisses(len(waiters))
	added, unparked := l.flights.join(waiters)
	l.start(added...)
	l.queueLoads(unparked)
}

// Reserve asks for the lease of a key that is being read, in case that is a miss. It does not block.
func (l *Loader) Reserve(key string, id backend.ID) {
	if f := l.flights.reserve(key, id); f != nil {
		l.forecast.noteGuess()
		l.toLease.Push(f)
	}
}

// loadOrPark queues flights for loading, once they have asked for their lease. It parks those that nobody has joined
// yet.
func (l *Loader) loadOrPark(all []*flight) {
	joined, parked := l.flights.park(all)
	l.queueLoads(joined)
	if parked != nil {
		// A flight that has no waiter is not loaded, but ends its lease.
		time.AfterFunc(parkTime, func() { l.queueLoads(l.flights.unpark(parked)) })
	}
}

// start queues flights for their first step.
func (l *Loader) start(all ...*flight) {
	offline, online := partition(all, func(f *flight) bool { return f.claim.Mode == backend.Offline })
	l.toLease.Push(online...)
	l.queueLoads(offline)
}

// lease asks Redis what each flight is to do, and passes it on accordingly.
func (l *Loader) lease(ctx context.Context, all []*flight) {
	wanted, unwanted := l.flights.snapshotWaiters(all)
	for _, f := range unwanted {
		l.complete(f, miss.Answer{})
	}
	token := l.Cache.NewToken()
	results := l.askForLeases(ctx, token, wanted)
	var loads []*flight
	var absent []*miss.Waiter
	for i, f := range wanted {
		switch results[i].Status {
		case backend.Leased:
			f.token = token
			loads = append(loads, f)
		case backend.Unleased:
			if results[i].Err != nil {
				l.Report("no lease from Redis; loading without caching", results[i].Err)
			}
			loads = append(loads, f)
		case backend.Held:
			if !l.pollLater(f, results[i].HeldUntil) {
				loads = append(loads, f)
			}
		case backend.Absent:
			absent = append(absent, l.detach(f)...)
		case backend.Valueless:
			l.complete(f, miss.Answer{Outcome: miss.Absent})
		case backend.NotString:
			l.complete(f, miss.Answer{Outcome: miss.Hit, Stored: true})
		case backend.Present:
			l.complete(f, miss.Answer{Outcome: miss.Hit, Value: results[i].Value, Found: true, Stored: true})
		}
	}
	l.loadOrPark(loads)
	if l.ConfirmAbsent != nil {
		l.ConfirmAbsent(absent)
	} else {
		miss.AnswerAll(absent, miss.Answer{Outcome: miss.Absent})
	}
}

func (l *Loader) askForLeases(ctx context.Context, token string, all []*flight) []backend.LeaseResult {
	claims := make([]backend.LeaseRequest, len(all))
	for i, f := range all {
		claims[i] = f.claim
	}
	ctx, cancel := l.WithCacheTimeout(ctx)
	defer cancel()
	results, err := l.Cache.Lease(ctx, l.Rule.DB, token, l.Timeout, claims)
	if err != nil {
		return slices.Repeat([]backend.LeaseResult{{Status: backend.Unleased, Err: err}}, len(all))
	}
	return results
}

// pollLater has the flight wait for another load's lease. It reports false if that is the second lease
// that the flight finds, because it could otherwise wait behind a quicker instance for ever:
//
//	A: finds the row being changed, caches nothing, and takes the lease again for its next reader
//	B: polls, and finds the lease held, as it will every time
func (l *Loader) pollLater(f *flight, heldUntil int64) bool {
	if f.heldUntil != 0 && f.heldUntil != heldUntil {
		return false
	}
	f.heldUntil, f.pollDelay = heldUntil, min(max(2*f.pollDelay, firstPoll), lastPoll)
	time.AfterFunc(f.pollDelay, func() { l.toLease.Push(f) })
	return true
}

// fill answers, caches the rows that may be cached, and ends every lease.
func (l *Loader) fill(ctx context.Context, all []*flight, rows []backend.Row) {
	var (
		leased  []*flight
		fills   []backend.Fill
		answers []miss.Answer
		loaded  []backend.Row
	)
	for i, f := range all {
		answer, fill := l.filler.prepare(f.claim.Key, f.token, rows[i])
		if f.token == "" {
			l.complete(f, answer)
			continue
		}
		leased = append(leased, f)
		fills = append(fills, fill)
		answers = append(answers, answer)
		loaded = append(loaded, rows[i])
	}
	if leased == nil {
		return
	}
	defer l.fills.begin(fills)()
	joined := make([]int, len(leased))
	for i, f := range leased {
		var answered []*miss.Waiter
		answered, joined[i] = l.flights.detachBeforeFill(f)
		l.forecast.noteCached(fills[i].Key, fills[i].TTL)
		miss.AnswerAll(answered, answers[i])
	}
	results, err := l.filler.send(ctx, fills, loaded)
	if err != nil {
		l.Report("cannot cache loaded rows", err)
	}
	for i, f := range leased {
		if l.mayServeLateJoiners(fills[i], results[i]) {
			f.eligible = joined[i]
			answers[i].Stored = fills[i].Kind == backend.FillRow
		}
		l.complete(f, answers[i])
	}
}

// mayServeLateJoiners reports whether a row may also go to the waiters that joined
// between its SELECT and its fill. An accepted fill shows that the key was not written
// meanwhile. But where absences are confirmed, an insert needs no write of the key:
//
//	A: misses, and its SELECT finds no row
//	B: inserts the row
//	C: misses, joins A's flight, is told that the row is absent
func (l *Loader) mayServeLateJoiners(fill backend.Fill, result backend.FillResult) bool {
	needsCheck := fill.Kind == backend.FillNoRow && l.ConfirmAbsent != nil
	return result.Accepted && !needsCheck
}

// complete answers the waiters that are eligible for the step's result.
func (l *Loader) complete(f *flight, a miss.Answer) { miss.AnswerAll(l.detach(f), a) }

// detach returns the eligible waiters, and starts the flight again for any others.
func (l *Loader) detach(f *flight) []*miss.Waiter {
	eligible, othersLeft := l.flights.detach(f)
	if othersLeft {
		l.start(f)
	}
	return eligible
}
