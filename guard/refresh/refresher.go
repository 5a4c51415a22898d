// Package refresh loads keys before a reader misses them: those that are read and
// about to go stale, and those that a rule lists as warm. No read waits for it, it
// draws on the background budget, and it replaces a client's own value only if that says
// that it has expired.
package refresh

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"levee/backend"
	"levee/backend/panics"
	"levee/guard/agenda"
	"levee/guard/budget"
	"levee/guard/failure"
	"levee/guard/load"
	"levee/guard/queue"
	"levee/guard/worker"
)

const (
	// maxUnrefreshed bounds each queue of keys. One that does not fit gets another
	// chance at a later read.
	maxUnrefreshed = 20_000
	// maxInspected is the most keys whose age is read in one round trip.
	maxInspected = 512
)

// A Refresher replaces values that are stale or nearly so. A hit is answered first, and its key's age is read
// afterwards, but only when the key may have become due.
//
//	hit → agenda → inspect ── due ──→ lease → load → fill
type Refresher struct {
	*worker.Env
	filler    *load.Filler
	nextCheck *agenda.Agenda
	toInspect *queue.Queue[string]
	toRefresh *queue.Queue[string]
}

// NewRefresher returns a Refresher that holds its keys until Run is called.
func NewRefresher(env *worker.Env, filler *load.Filler) *Refresher {
	return &Refresher{
		Env:       env,
		filler:    filler,
		nextCheck: agenda.New(agenda.Large),
		toInspect: queue.New[string](maxUnrefreshed),
		toRefresh: queue.New[string](maxUnrefreshed),
	}
}

// NoteHit does not block, and allocates only when the key is worth inspecting.
func (r *Refresher) NoteHit(key []byte, now time.Time) {
	if r.nextCheck.Pending(key, now) {
		return
	}
	// This is the retry, in case the inspection or the refresh fails.
	r.nextCheck.Set(key, r.retryWait())
	r.toInspect.Push(string(key))
}

// Run returns once ctx has ended. The Table must be bound first.
func (r *Refresher) Run(ctx context.Context) {
	var steps panics.Group
	defer steps.Wait()
	steps.Keep(ctx, func(ctx context.Context) {
		for r.toInspect.Wait(ctx) {
			r.inspect(ctx, r.toInspect.Take(maxInspected))
		}
	})
	steps.Keep(ctx, budget.Batcher[[]string]{
		Queue: r.toRefresh, Account: r.Budget, Purpose: budget.ForRefresh,
		Take: func() []string { return r.toRefresh.Take(r.Table.Shape().MaxLoad) },
		Work: func(ctx context.Context, ticket *budget.Ticket, keys []string) {
			if err := r.refresh(ctx, ticket, keys, r.Rule.RefreshAhead); err != nil {
				r.Report("cannot refresh", err)
			}
		},
	}.Run)
}

// inspect queues the keys that are due, and notes when the others may be.
func (r *Refresher) inspect(ctx context.Context, keys []string) {
	rule := r.Rule
	waits, err := r.dueIn(ctx, keys, rule.RefreshAhead)
	if err != nil {
		r.Report("cannot refresh", err)
	}
	// No fill is due sooner than this after it was made, by any instance.
	longest := rule.TTL - rule.RefreshAhead
	for i, wait := range waits {
		if wait < 0 || wait > longest {
			wait = longest
		}
		if wait > 0 {
			r.nextCheck.Set([]byte(keys[i]), wait)
		}
	}
	r.toRefresh.Push(dueKeys(keys, waits)...)
}

// refresh loads those of the keys that are still due. It has the ticket before it
// takes the leases, so that no miss waits for the background budget:
//
//	refresh: takes a key's lease, waits behind a scan
//	A:       misses the key, and waits for that lease
func (r *Refresher) refresh(ctx context.Context, ticket *budget.Ticket, keys []string, ahead time.Duration) error {
	keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return r.Table.ID(key) == nil })
	token := r.Cache.NewToken()
	waits, cacheErr := r.due(ctx, keys, ahead, token)
	keys = dueKeys(keys, waits)
	if len(keys) == 0 {
		return cacheErr
	}
	ids := make([]backend.ID, len(keys))
	for i, key := range keys {
		ids[i] = r.Table.ID(key)
	}
	rows, err := r.Table.Load(ctx, ticket, ids)
	ticket.Release()
	if err != nil {
		rows = slices.Repeat([]backend.Row{{Err: err}}, len(keys))
	}
	fillErr := r.filler.Fill(ctx, token, keys, rows)
	return cmp.Or(err, cacheErr, fillErr, firstFailedRow(keys, rows))
}

func firstFailedRow(keys []string, rows []backend.Row) error {
	for i, row := range rows {
		if row.Err != nil {
			return failure.ClientError{Kind: failure.ErrSomeRows, Cause: fmt.Errorf("key %s: %w", keys[i], row.Err)}
		}
	}
	return nil
}

// dueIn returns how long it is until each key may be due, as Cache.Due does.
func (r *Refresher) dueIn(ctx context.Context, keys []string, ahead time.Duration) ([]time.Duration, error) {
	waits, err := r.due(ctx, keys, ahead, "")
	if waits == nil {
		return nil, err
	}
	if err := r.adoptExpired(ctx, keys, waits, ahead); err != nil {
		r.Report("cannot refresh", err)
		// The other keys go on, and these are inspected again soon.
		for i, wait := range waits {
			if wait < 0 {
				waits[i] = r.retryWait()
			}
		}
	}
	return waits, err
}

func (r *Refresher) retryWait() time.Duration { return min(r.Rule.TTL/4, time.Second) }

func (r *Refresher) due(ctx context.Context, keys []string, ahead time.Duration, token string) ([]time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	waits, err := r.Cache.Due(ctx, r.Rule.DB, backend.RefreshQuery{
		Stale: r.Rule.Stale, Keys: keys, Ahead: ahead, Token: token, Lease: r.Timeout,
	})
	if err != nil {
		err = failure.ClientError{Kind: failure.ErrCache, Cause: err}
	}
	return waits, err
}

func dueKeys(keys []string, waits []time.Duration) (due []string) {
	for i, wait := range waits {
		if wait == 0 {
			due = append(due, keys[i])
		}
	}
	return due
}
