package write

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"levee/backend"
	"levee/backend/pause"
	"levee/guard/failure"
)

// policyInterval is the time between looks at Redis's eviction policy.
const policyInterval = 5 * time.Second

// A PolicyWatcher refuses queued writes unless Redis is known not to evict them. All of an instance's backlogs share
// one.
type PolicyWatcher struct {
	cache   backend.Cache
	timeout time.Duration
	// unsafe points to why no write may be queued, or to nil.
	unsafe atomic.Pointer[error]
	// turn holds a token while one of the backlogs watches for all.
	turn chan struct{}
}

// NewPolicyWatcher returns a PolicyWatcher that refuses writes until it has seen the policy.
func NewPolicyWatcher(cache backend.Cache, timeout time.Duration) *PolicyWatcher {
	w := &PolicyWatcher{cache: cache, timeout: timeout, turn: make(chan struct{}, 1)}
	w.unsafe.Store(new(errors.New("the eviction policy of Redis is not known yet")))
	return w
}

// refusal returns nil while writes may be queued.
func (w *PolicyWatcher) refusal() error { return *w.unsafe.Load() }

// watch runs for each backlog, until ctx has ended. One of them makes the checks, and the others wait for it to stop.
func (w *PolicyWatcher) watch(ctx context.Context, report failure.Report) {
	select {
	case w.turn <- struct{}{}:
		defer func() { <-w.turn }()
	case <-ctx.Done():
		return
	}
	for rest := time.Duration(0); pause.For(ctx, rest); {
		if err := w.check(ctx); err != nil {
			report("refusing writes", err)
		}
		rest = policyInterval
		if w.refusal() != nil {
			rest = pause.Retry
		}
	}
}

// check changes nothing, and does not fail, if Redis does not answer.
func (w *PolicyWatcher) check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, w.timeout)
	defer cancel()
	policy, err := w.cache.EvictionPolicy(ctx)
	switch {
	case errors.Is(err, backend.ErrPolicyHidden):
		err = fmt.Errorf("behind needs to know that Redis will not evict waiting writes, but %w; allow Levee either command, or use write: through", err)
	case err != nil:
		return nil
	case !backend.KeepsBacklogs(policy):
		err = fmt.Errorf("behind needs a Redis that evicts only keys with a TTL; change maxmemory-policy from %s to noeviction or volatile-lru", policy)
	}
	w.unsafe.Store(&err)
	return err
}
