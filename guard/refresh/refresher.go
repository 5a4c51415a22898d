// Package refresh loads keys before a reader misses them: those that are read and
// about to go stale, and those that a rule lists as warm. No read waits for it, it
// draws on the background budget, and it replaces a client's own value only if that says
// that it has expired.
package refresh

import (
	"cmp"
	"context"
	"slices"
	"time"

	"levee/backend"
	"levee/backend/panics"
	"levee/config"
	"levee/guard/agenda"
	"levee/guard/budget"
	"levee/guard/compare"
	"levee/guard/failure"
	"levee/guard/queue"
)

const (
	// maxUnrefreshed bounds each queue of keys. One that does not fit gets another
	// chance at a later read.
	maxUnrefreshed = 20_000
	// maxInspected is the most keys whose age is read in one round trip.
	maxInspected = 512
)

// A Cache knows the age of values.
type Cache interface {
	NewToken() string
	// Due returns, per key, zero if it is due, and takes its lease if r has a Token.
	// Otherwise it returns the time until the key may be due, which is negative if the
	// value is a client's. If only some of a cluster's nodes fail, the times come with the error.
	Due(ctx context.Context, db int, r backend.RefreshQuery) ([]time.Duration, error)
	// Values leaves out the keys that are missing or have a write in backlog.
	Values(ctx context.Context, db int, backlog string, keys []string) ([]backend.CachedValue, error)
	// Adopt records the values as stale fills if their keys still hold them, and returns those keys.
	Adopt(ctx context.Context, db int, values []backend.CachedValue) ([]string, error)
}

// A Table loads the rule's rows from the database.
type Table interface {
	Shape() backend.Shape
	Format() compare.Format
	// ID returns nil for a key that no row can have.
	ID(key string) backend.ID
	Load(ctx context.Context, ticket backend.Budget, ids []backend.ID) ([]backend.Row, error)
}

// A Filler caches rows as a miss would.
type Filler interface {
	Freshness() backend.Freshness
	// Fill ends the leases that token holds. A row with Err set caches nothing.
	Fill(ctx context.Context, token string, keys []string, rows []backend.Row) error
}

// Options configure a Refresher.
type Options struct {
	Rule   *config.Rule
	Cache  Cache
	Table  Table
	Filler Filler
	Budget *budget.Account
	// Timeout bounds a call to Redis, and a lease.
	Timeout time.Duration
	Report  failure.Report
}

// A Refresher replaces values that are stale or nearly so. A hit is answered first, and its key's age is read
// afterwards, but only when the key may have become due.
//
//	hit → agenda → inspect ── due ──→ lease → load → fill
type Refresher struct {
	opts      Options
	nextCheck *agenda.Agenda
	toInspect *queue.Queue[string]
	toRefresh *queue.Queue[string]
}

// NewRefresher returns a Refresher that holds its keys until Run is called.
func NewRefresher(opts Options) *Refresher {
	return &Refresher{
		opts:      opts,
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
		Queue: r.toRefresh, Account: r.opts.Budget, Purpose: budget.ForRefresh,
		Take: func() []string { return r.toRefresh.Take(r.opts.Table.Shape().MaxLoad) },
		Work: func(ctx context.Context, ticket *budget.Ticket, keys []string) {
			if err := r.refresh(ctx, ticket, keys, r.opts.Rule.RefreshAhead); err != nil {
				r.opts.Report("cannot refresh", err)
			}
		},
	}.Run)
}

// inspect queues the keys that are due, and notes when the others may be.
func (r *Refresher) inspect(ctx context.Context, keys []string) {
	rule := r.opts.Rule
	waits, err := r.dueIn(ctx, keys, rule.RefreshAhead)
	if err != nil {
		r.opts.Report("cannot refresh", err)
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
	keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return r.opts.Table.ID(key) == nil })
	token := r.opts.Cache.NewToken()
	waits, cacheErr := r.due(ctx, keys, ahead, token)
	keys = dueKeys(keys, waits)
	if len(keys) == 0 {
		return cacheErr
	}
	ids := make([]backend.ID, len(keys))
	for i, key := range keys {
		ids[i] = r.opts.Table.ID(key)
	}
	rows, err := r.opts.Table.Load(ctx, ticket, ids)
	ticket.Release()
	if err != nil {
		rows = slices.Repeat([]backend.Row{{Err: err}}, len(keys))
	}
	fillErr := r.opts.Filler.Fill(ctx, token, keys, rows)
	return cmp.Or(err, cacheErr, fillErr, firstFailedRow(keys, rows))
}

func firstFailedRow(keys []string, rows []backend.Row) error {
	for i, row := range rows {
		if row.Err != nil {
			return failure.OfRow{Key: keys[i], Err: row.Err}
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
		r.opts.Report("cannot refresh", err)
		// The other keys go on, and these are inspected again soon.
		for i, wait := range waits {
			if wait < 0 {
				waits[i] = r.retryWait()
			}
		}
	}
	return waits, err
}

func (r *Refresher) retryWait() time.Duration { return min(r.opts.Rule.TTL/4, time.Second) }

func (r *Refresher) due(ctx context.Context, keys []string, ahead time.Duration, token string) ([]time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, r.opts.Timeout)
	defer cancel()
	waits, err := r.opts.Cache.Due(ctx, r.opts.Rule.DB, backend.RefreshQuery{
		Freshness: r.opts.Filler.Freshness(), Keys: keys, Ahead: ahead, Token: token, Lease: r.opts.Timeout,
	})
	if err != nil {
		err = failure.OfCache{Err: err}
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
