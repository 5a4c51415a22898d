package refresh

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"levee/backend/panics"
	"levee/backend/pause"
	"levee/guard/budget"
	"levee/guard/worker"
)

const (
	// maxWarm bounds a rule's list of warm IDs.
	maxWarm = 1_000_000
	// A warm key is inspected this many times in its TTL, and at least once in maxPeriod.
	roundsPerTTL = 5
	minPeriod    = 20 * time.Millisecond
	maxPeriod    = time.Minute
	// progressInterval is the time between log lines during a round.
	progressInterval = 5 * time.Second
)

// A Warmer keeps the keys that a rule lists in Redis, whether or not anybody reads
// them. Except for Reload, it needs the schema to have been read.
type Warmer struct {
	*worker.Env
	refresher *Refresher
	period    time.Duration
	// keys is sorted, and nil until they have been listed.
	keys atomic.Pointer[[]string]

	mu       sync.Mutex // lets one round run at a time, and guards listedAt
	listedAt time.Time
}

// NewWarmer returns a Warmer that has listed nothing yet.
func NewWarmer(env *worker.Env, refresher *Refresher) *Warmer {
	return &Warmer{Env: env, refresher: refresher, period: min(max(env.Rule.TTL/roundsPerTTL, minPeriod), maxPeriod)}
}

// Warm lists the warm keys anew, and loads those that are missing or nearly stale.
// It returns how many are listed.
func (w *Warmer) Warm(ctx context.Context) (int, error) {
	n, err := w.round(ctx, true, func() bool { return true })
	if err != nil {
		w.Report("cannot warm", err)
	}
	return n, err
}

// WarmUp is every instance's first round.
func (w *Warmer) WarmUp(ctx context.Context) {
	started := time.Now()
	n, err := w.Warm(ctx)
	if err == nil {
		w.Log.Info("warmed up", "keys", n, "took", time.Since(started).Round(time.Millisecond))
	}
}

// Run does the later rounds while this instance has the turn, until ctx ends. Another
// instance takes the turn within two periods of this one's end.
func (w *Warmer) Run(ctx context.Context) {
	keepTurn := func() bool { return w.takeTurn(ctx) }
	rest := w.period / 2
	for pause.For(ctx, rest) {
		if !keepTurn() {
			rest = w.period / 2
			continue
		}
		if _, err := w.round(ctx, false, keepTurn); err != nil {
			w.Report("cannot warm", err)
		}
		rest = w.period
	}
}

func (w *Warmer) takeTurn(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, w.Timeout)
	defer cancel()
	mine, err := w.Cache.TakeTurn(ctx, w.Rule.DB, "warm:"+w.Rule.Name, w.period*3/2)
	if err != nil {
		w.Report("cannot warm", err)
	}
	return mine
}

// round goes through the keys for as long as mayGoOn allows. A failure costs only its
// own keys: if the list cannot be had, the last one still serves.
func (w *Warmer) round(ctx context.Context, relist bool, mayGoOn func() bool) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var firstErr error
	if relist || time.Since(w.listedAt) > min(w.Rule.TTL, maxPeriod) {
		firstErr = w.list(ctx)
	}
	listed := w.keys.Load()
	if listed == nil {
		return 0, firstErr
	}
	// A key is loaded while three more rounds could still catch it.
	ahead := max(w.Rule.RefreshAhead, 3*w.period)
	done, logged := 0, time.Now()
	for keys := range slices.Chunk(*listed, maxInspected) {
		waits, err := w.refresher.dueIn(ctx, keys, ahead)
		if waits == nil || !mayGoOn() {
			return 0, err
		}
		firstErr = cmp.Or(firstErr, err, w.load(ctx, dueKeys(keys, waits), ahead))
		done += len(keys)
		if time.Since(logged) > progressInterval {
			w.Log.Info("warming", "keys", done, "of", len(*listed))
			logged = time.Now()
		}
	}
	return done, firstErr
}

func (w *Warmer) list(ctx context.Context) error {
	keys, err := w.Table.WarmKeys(ctx, maxWarm+1)
	if err != nil {
		return err
	}
	if len(keys) > maxWarm {
		return fmt.Errorf("warm lists more than %d IDs; give it a LIMIT", maxWarm)
	}
	slices.Sort(keys)
	keys = slices.Compact(keys)
	w.keys.Store(&keys)
	w.listedAt = time.Now()
	return nil
}

// load refreshes keys in batches, as many at once as the budget admits. It returns
// the first failure.
func (w *Warmer) load(ctx context.Context, keys []string, ahead time.Duration) error {
	var batches panics.Group
	failures := make(chan error, len(keys)+1)
	for batch := range slices.Chunk(keys, w.Table.Shape().MaxLoad) {
		ticket, err := w.Budget.Admit(ctx, budget.ForWarm)
		if err != nil {
			failures <- err
			break
		}
		batches.Go(func() {
			defer ticket.Release()
			if err := w.refresher.refresh(ctx, ticket, batch, ahead); err != nil {
				failures <- err
			}
		})
	}
	batches.Wait()
	close(failures)
	return <-failures
}

// Reload loads again those of the invalidated keys that are warm. It takes a few
// tries, because the log reports a change before it is visible:
//
//	A:      updates the row; the log has its key deleted
//	reload: finds the row being changed, caches nothing
//	A:      commits
func (w *Warmer) Reload(invalidated []string) {
	listed := w.keys.Load()
	if listed == nil {
		return
	}
	keys := slices.DeleteFunc(slices.Clone(invalidated), func(key string) bool {
		_, warm := slices.BinarySearch(*listed, key)
		return !warm
	})
	if len(keys) == 0 {
		return
	}
	for _, delay := range []time.Duration{5 * time.Millisecond, 50 * time.Millisecond, 500 * time.Millisecond} {
		time.AfterFunc(delay, func() { w.refresher.toInspect.Push(keys...) })
	}
}
