package guard

import (
	"context"
	"errors"

	"levee/backend"
	"levee/guard/audit"
	"levee/guard/failure"
)

// This file has what an operator can ask of a rule, beside Explain and Stats.

// Warm lists the rule's warm IDs anew, and loads those that are missing or nearly
// stale. It returns how many are listed.
func (r *Rule) Warm(ctx context.Context) (int, error) {
	if r.warmer == nil {
		return 0, errors.New("rule " + r.Name() + " has no warm setting")
	}
	if !r.table.IsBound() {
		return 0, r.table.WhyUnbound()
	}
	n, err := r.warmer.Warm(ctx)
	if err != nil {
		return 0, failure.ForClient(err)
	}
	return n, nil
}

// Rebuild has this instance's index built again, in the background.
func (r *Rule) Rebuild() error {
	if r.index == nil {
		return errors.New("rule " + r.Name() + " has no index")
	}
	r.index.Rebuild()
	return nil
}

// Sweep has the rule's keys compared with their rows, by this instance or another.
func (r *Rule) Sweep() error {
	if r.sweeper == nil {
		return errors.New("rule " + r.Name() + " is a shadow, which changes no key")
	}
	r.sweeper.Request("LEVEE.SWEEP")
	return nil
}

// A HotKey is a key that is read often.
type HotKey = audit.HotKey

// HotKeys returns the rule's most read keys, the hottest first.
func (r *Rule) HotKeys() []HotKey { return r.hot.Hottest() }

// A Letter is a queued write that the database rejected.
type Letter = backend.Entry

// DeadLetters returns up to n letters, from the given ID on, after it if "(" comes
// first, or from "-".
func (r *Rule) DeadLetters(ctx context.Context, from string, n int) ([]Letter, error) {
	if r.backlog == nil {
		return nil, errors.New("the rule does not write behind")
	}
	return r.backlog.DeadLetters(ctx, from, n)
}

// Retry queues up to limit letters from DeadLetters again. It leaves those that a later
// write of their key has superseded.
func (r *Rule) Retry(ctx context.Context, letters []Letter, limit int) (queued, superseded int, err error) {
	if len(letters) == 0 {
		return 0, 0, nil
	}
	return r.backlog.Retry(ctx, letters, limit, r.Forget)
}

// Discard deletes a letter from DeadLetters.
func (r *Rule) Discard(ctx context.Context, l Letter) error { return r.backlog.Discard(ctx, l) }
