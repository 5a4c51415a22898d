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

var errPolicyUnknown = errors.New("the eviction policy of Redis is not known yet")

// A PolicyWatcher refuses queued writes unless Redis is known not to evict them. All of an instance's backlogs share
// one.
type PolicyWatcher struct {
	cache   backend.Cache
	timeout time.Duration
	// unsafe points to why no write may be queued, or to nil.
	unsafe atomic.Pointer[error]
	// checkedAt is when a backlog last began a check for all.
	checkedAt atomic.Pointer[time.Time]
}

// NewPolicyWatcher returns a PolicyWatcher that refuses writes until it has seen the policy.
func NewPolicyWatcher(cache backend.Cache, timeout time.Duration) *PolicyWatcher {
	w := &PolicyWatcher{cache: cache, timeout: timeout}
	w.unsafe.Store(new(errPolicyUnknown))
	w.checkedAt.Store(&time.Time{})
	return w
}

// refusal returns nil while writes may be queued.
func (w *PolicyWatcher) refusal() error { return *w.unsafe.Load() }

// watch runs for each backlog, until ctx has ended. Each reports a refusal as its own, but checks the policy
// only if no other has done so during its rest.
func (w *PolicyWatcher) watch(ctx context.Context, report failure.Report) {
	for rest := time.Duration(0); pause.For(ctx, rest); {
		if last := w.checkedAt.Load(); time.Since(*last) >= rest && w.checkedAt.CompareAndSwap(last, new(time.Now())) {
			_ = w.check(ctx) // refusal has the result
		}
		rest = policyInterval
		if err := w.refusal(); err != nil {
			rest = pause.Retry
			if !errors.Is(err, errPolicyUnknown) {
				report("refusing writes", err)
			}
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
