package write

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"levee/backend"
	"levee/guard/failure"
	"levee/guard/pause"
)

// policyInterval is the time between looks at Redis's eviction policy.
const policyInterval = 5 * time.Second

// A policyWatcher has writes refused unless Redis is known not to evict them.
type policyWatcher struct {
	cache   BacklogCache
	timeout time.Duration
	report  failure.Report
	// unsafe is why no write may be queued, or nil.
	unsafe atomic.Pointer[error]
}

func newPolicyWatcher(opts BacklogOptions) *policyWatcher {
	w := &policyWatcher{cache: opts.Cache, timeout: opts.Timeout, report: opts.Report}
	w.unsafe.Store(new(errors.New("the eviction policy of Redis is not known yet")))
	return w
}

// refusal returns nil while writes may be queued.
func (w *policyWatcher) refusal() error {
	if err := w.unsafe.Load(); err != nil {
		return *err
	}
	return nil
}

func (w *policyWatcher) run(ctx context.Context) {
	for {
		if err := w.check(ctx); err != nil {
			w.report("refusing writes", err)
		}
		rest := policyInterval
		if w.refusal() != nil {
			rest = pause.Retry
		}
		if !pause.For(ctx, rest) {
			return
		}
	}
}

// check changes nothing, and does not fail, if Redis does not answer.
func (w *policyWatcher) check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, w.timeout)
	defer cancel()
	policy, err := w.cache.EvictionPolicy(ctx)
	switch {
	case errors.Is(err, backend.ErrPolicyHidden):
		return w.refuse(fmt.Errorf("behind needs to know that Redis will not evict waiting writes, but %w; allow Levee either command, or use write: through", err))
	case err != nil:
		return nil
	case !backend.KeepsBacklogs(policy):
		return w.refuse(fmt.Errorf("behind needs a Redis that evicts only keys with a TTL; change maxmemory-policy from %s to noeviction or volatile-lru", policy))
	}
	w.unsafe.Store(nil)
	return nil
}

func (w *policyWatcher) refuse(why error) error {
	w.unsafe.Store(&why)
	return why
}
