package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxWarm bounds a rule's list of warm IDs.
	maxWarm = 1_000_000
	// A warm key is looked at this many times in its TTL, and at least once in
	// maxWarmPeriod.
	looksPerTTL   = 5
	minWarmPeriod = 20 * time.Millisecond
	maxWarmPeriod = time.Minute
)

// A warmer keeps the keys that a rule lists in Redis, whether or not anybody
// reads them.
type warmer struct {
	*Rule
	period time.Duration

	// keys is sorted.
	keys atomic.Pointer[[]string]

	mu     sync.Mutex // lets one round run at a time, and guards listed
	listed time.Time
}

func newWarmer(r *Rule) *warmer {
	return &warmer{Rule: r, period: min(max(r.config.TTL/looksPerTTL, minWarmPeriod), maxWarmPeriod)}
}

// Warm lists the rule's warm IDs anew, and loads those that are missing or
// nearly stale. It returns how many are listed.
func (r *Rule) Warm(ctx context.Context) (int, error) {
	if r.warmer == nil {
		return 0, errors.New("rule " + r.Name() + " has no warm setting")
	}
	if r.bound.Load() == nil {
		return 0, ErrDatabase
	}
	n, err := r.warmer.round(ctx, true, func() bool { return true })
	if err != nil {
		r.report("cannot warm", err)
		return 0, forClient(err)
	}
	return n, nil
}

// warmUp is every instance's first round. It loads only what is missing.
func (w *warmer) warmUp(ctx context.Context) {
	started := time.Now()
	if n, err := w.round(ctx, true, func() bool { return true }); err != nil {
		w.report("cannot warm", err)
	} else {
		w.log.Info("warmed up", "keys", n, "took", time.Since(started).Round(time.Millisecond))
	}
}

// run does the later rounds while this instance has the turn. Another takes it
// within two periods of this one's end.
func (w *warmer) run(ctx context.Context) {
	hasTurn := func() bool {
		ctx, cancel := context.WithTimeout(ctx, w.guard.timeout)
		defer cancel()
		mine, err := w.guard.store.TakeTurn(ctx, w.DB(), "warm:"+w.Name(), w.period*3/2)
		if err != nil {
			w.report("cannot warm", err)
		}
		return mine
	}
	for pause := w.period / 2; sleep(ctx, pause); {
		if pause = w.period / 2; hasTurn() {
			if _, err := w.round(ctx, false, hasTurn); err != nil {
				w.report("cannot warm", err)
			}
			pause = w.period
		}
	}
}

func (w *warmer) round(ctx context.Context, relist bool, goOn func() bool) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	b := w.bound.Load()
	// A failure costs only its own keys: the last list still serves.
	var failure error
	if relist || time.Since(w.listed) > min(w.config.TTL, maxWarmPeriod) {
		if failure = w.list(ctx, b); w.keys.Load() == nil {
			return 0, failure
		}
	}
	ahead, done, logged := max(w.config.RefreshAhead, 3*w.period), 0, time.Now()
	for keys := range slices.Chunk(*w.keys.Load(), maxInspected) {
		waits, err := w.due(ctx, keys, ahead, "")
		if err != nil || !goOn() {
			return 0, err
		}
		failure = cmp.Or(failure, w.load(ctx, b, dueKeys(keys, waits), ahead))
		if done += len(keys); time.Since(logged) > progressInterval {
			w.log.Info("warming", "keys", done, "of", len(*w.keys.Load()))
			logged = time.Now()
		}
	}
	return done, failure
}

func (w *warmer) list(ctx context.Context, b *binding) error {
	var keys []string
	err := w.background(ctx, forWarm, func(ctx context.Context, t *ticket) error {
		return b.Listed(ctx, t, maxWarm+1, func(parts [][]byte) {
			keys = append(keys, string(w.config.Key.AppendKey(nil, parts)))
		})
	})
	if err != nil {
		return err
	}
	if len(keys) > maxWarm {
		return fmt.Errorf("warm lists more than %d IDs; give it a LIMIT", maxWarm)
	}
	slices.Sort(keys)
	w.keys.Store(new(slices.Compact(keys)))
	w.listed = time.Now()
	return nil
}

// reload loads again those of the invalidated keys that are warm. The binlog
// reports a change while its row is still locked, so it takes a few tries.
func (w *warmer) reload(invalidated []string) {
	listed := w.keys.Load()
	if listed == nil {
		return
	}
	keys := slices.DeleteFunc(slices.Clone(invalidated), func(key string) bool {
		_, warm := slices.BinarySearch(*listed, key)
		return !warm
	})
	for delay := 5 * time.Millisecond; len(keys) > 0 && delay < time.Second; delay *= 10 {
		time.AfterFunc(delay, func() { w.refresher.toInspect.push(keys...) })
	}
}

// load refreshes keys in batches, as many at once as the budget admits.
func (w *warmer) load(ctx context.Context, b *binding, keys []string, ahead time.Duration) error {
	var batches sync.WaitGroup
	failure := make(chan error, len(keys)+1)
	for keys := range slices.Chunk(keys, b.Shape.MaxLoad) {
		t, err := w.admit(ctx, forWarm)
		if err != nil {
			failure <- err
			break
		}
		batches.Go(func() {
			if err := w.refresh(ctx, b, t, keys, ahead); err != nil {
				failure <- err
			}
		})
	}
	batches.Wait()
	close(failure)
	return <-failure
}
