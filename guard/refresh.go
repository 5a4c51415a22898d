package guard

import (
	"context"
	"slices"
	"sync"
	"time"

	"levee/backend"
)

const (
	// maxUnrefreshed bounds each queue of keys. One that does not fit gets
	// another chance at a later read.
	maxUnrefreshed = 20_000
	// maxInspected is the most keys whose age is read in one round trip.
	maxInspected = 512
)

// A refresher replaces values that are stale or nearly so. A hit never waits
// for it: the hit is answered, and its key's age is read afterwards, no more
// often than that can have changed.
//
//	hit → agenda → inspect ── due ──→ lease → load → fill
type refresher struct {
	*Rule
	agenda    *agenda // when each key is next worth a look
	toInspect *queue[string]
	toRefresh *queue[string]
}

func newRefresher(r *Rule) *refresher {
	return &refresher{r, newAgenda(largeAgenda), newQueue[string](maxUnrefreshed), newQueue[string](maxUnrefreshed)}
}

func (f *refresher) noteHit(key []byte) {
	if !f.agenda.pending(key) {
		// This stands if the look or the refresh fails.
		f.agenda.set(key, min(f.config.TTL/4, time.Second))
		f.toInspect.push(string(key))
	}
}

func (f *refresher) start(ctx context.Context, workers *sync.WaitGroup) {
	workers.Go(func() {
		for f.toInspect.wait(ctx) {
			keys := f.toInspect.take(maxInspected)
			waits, err := f.due(ctx, keys, f.config.RefreshAhead, "")
			if err != nil {
				f.report("cannot refresh", err)
				continue
			}
			// No fill is due sooner than this after it was made, by any instance.
			longest := f.config.TTL - f.config.RefreshAhead
			for i, wait := range waits {
				if wait < 0 || wait > longest {
					wait = longest
				}
				if wait > 0 {
					f.agenda.set([]byte(keys[i]), wait)
				}
			}
			f.toRefresh.push(dueKeys(keys, waits)...)
		}
	})
	workers.Go(func() {
		b := f.bound.Load()
		for f.toRefresh.wait(ctx) {
			t, err := f.admit(ctx, forRefresh)
			if err != nil {
				return
			}
			keys := f.toRefresh.take(b.Shape.MaxLoad)
			workers.Go(func() {
				if err := f.refresh(ctx, b, t, keys, f.config.RefreshAhead); err != nil {
					f.report("cannot refresh", err)
				}
			})
		}
	})
}

func (r *Rule) freshness() backend.Freshness {
	c := &r.config
	f := backend.Freshness{Stale: c.Stale, Refreshed: c.Stale > 0 || c.RefreshAhead > 0 || c.Warm != ""}
	if b := r.bound.Load(); b != nil {
		f.Recorded = r.format(b).Opaque()
	}
	if r.drainer != nil {
		f.Backlog = r.Name()
	}
	return f
}

func (r *Rule) due(ctx context.Context, keys []string, ahead time.Duration, token string) ([]time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, r.guard.timeout)
	defer cancel()
	return r.guard.store.Due(ctx, r.DB(), backend.Refresh{
		Freshness: r.freshness(), Keys: keys, Ahead: ahead, Token: token, Lease: r.guard.timeout,
	})
}

func dueKeys(keys []string, waits []time.Duration) []string {
	var due []string
	for i, wait := range waits {
		if wait == 0 {
			due = append(due, keys[i])
		}
	}
	return due
}

// refresh loads those of the keys that are still due, and releases t. It has the
// budget before it takes the leases, so that a miss never waits behind a queue.
func (r *Rule) refresh(ctx context.Context, b *binding, t *ticket, keys []string, ahead time.Duration) error {
	defer t.release()
	keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return r.parse(b, key) == nil })
	token := r.guard.store.NewToken()
	waits, err := r.due(ctx, keys, ahead, token)
	if keys = dueKeys(keys, waits); len(keys) == 0 {
		return err
	}
	ids := make([]backend.ID, len(keys))
	for i, key := range keys {
		ids[i] = r.parse(b, key)
	}
	loadCtx, cancel := context.WithTimeout(ctx, r.guard.timeout)
	defer cancel()
	rows, err := b.Load(loadCtx, t, ids)
	t.release()

	fills := make([]backend.Fill, len(keys))
	for i, key := range keys {
		if err == nil {
			_, fills[i] = r.result(rows[i])
		}
		fills[i].Key, fills[i].Token = key, token
	}
	r.store(ctx, fills)
	return err
}
