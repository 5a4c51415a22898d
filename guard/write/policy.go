package write

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"levee/backend"
	"levee/backend/pause"
	"levee/guard/failure"
)

// policyInterval is the time between looks at Redis's eviction policy.
const policyInterval = 5 * time.Second

// A PolicyCache reports Redis's eviction policy.
type PolicyCache interface {
	// EvictionPolicy fails with backend.ErrPolicyHidden if Redis answers, but names none.
	EvictionPolicy(ctx context.Context) (string, error)
}

// A PolicyWatcher refuses queued writes unless Redis is known not to evict them. All of an instance's backlogs share
// one.
type PolicyWatcher struct {
	cache   PolicyCache
	timeout time.Duration
	// unsafe is why no write may be queued, or nil.
	unsafe atomic.Pointer[error]
	// These space out the checks while writes are taken, and while they are refused.
	usualChecks, retries rate.Sometimes
}

// NewPolicyWatcher returns a PolicyWatcher that refuses writes until it has seen the policy.
func NewPolicyWatcher(cache PolicyCache, timeout time.Duration) *PolicyWatcher {
	w := &PolicyWatcher{cache: cache, timeout: timeout}
	w.usualChecks.Interval, w.retries.Interval = policyInterval, pause.Retry
	w.unsafe.Store(new(errors.New("the eviction policy of Redis is not known yet")))
	return w
}

// refusal returns nil while writes may be queued.
func (w *PolicyWatcher) refusal() error {
	if err := w.unsafe.Load(); err != nil {
		return *err
	}
	return nil
}

// watch runs for each backlog, until ctx has ended. Whichever finds a check due makes it.
func (w *PolicyWatcher) watch(ctx context.Context, report failure.Report) {
	for {
		checks := &w.usualChecks
		if w.refusal() != nil {
			checks = &w.retries
		}
		checks.Do(func() {
			if err := w.check(ctx); err != nil {
				report("refusing writes", err)
			}
		})
		if !pause.For(ctx, pause.Retry) {
			return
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
		return w.refuse(fmt.Errorf("behind needs to know that Redis will not evict waiting writes, but %w; allow Levee either command, or use write: through", err))
	case err != nil:
		return nil
	case !backend.KeepsBacklogs(policy):
		return w.refuse(fmt.Errorf("behind needs a Redis that evicts only keys with a TTL; change maxmemory-policy from %s to noeviction or volatile-lru", policy))
	}
	w.unsafe.Store(nil)
	return nil
}

func (w *PolicyWatcher) refuse(why error) error {
	w.unsafe.Store(&why)
	return why
}
