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
	if r.config.Warm == "" {
		return 0, errors.New("rule " + r.Name() + " has no warm setting")
	}
	if !r.env.Table.IsBound() {
		return 0, r.env.Table.WhyUnbound()
	}
	n, err := r.Loader.warmer.Warm(ctx)
	if err != nil {
		return 0, failure.ForClient(err)
	}
	return n, nil
}

// Rebuild rebuilds this instance's index in the background.
func (r *Rule) Rebuild() error {
	if r.Keys.index == nil {
		return errors.New("rule " + r.Name() + " has no index")
	}
	r.Keys.index.Rebuild()
	return nil
}

// Sweep requests a comparison of the rule's keys with their rows, by this instance or another.
func (r *Rule) Sweep() error {
	if r.Feed == nil {
		return errors.New("rule " + r.Name() + " is a shadow, which changes no key")
	}
	r.Feed.sweeper.Request("LEVEE.SWEEP")
	return nil
}

// A HotKey is a key that is read often.
type HotKey = audit.HotKey

// HotKeys returns the rule's most read keys, the hottest first.
func (r *Rule) HotKeys() []HotKey { return r.hot.Hottest() }

// A DeadLetter is a queued write that the database rejected.
type DeadLetter = backend.BacklogEntry

// DeadLetters returns up to n letters: from the given ID on, after it if "(" comes first, or
// from the first if it is "-". The Loader's Backlog retries and discards them.
func (r *Rule) DeadLetters(ctx context.Context, from string, n int) ([]DeadLetter, error) {
	if !r.writesBehind() {
		return nil, errors.New("the rule does not write behind")
	}
	return r.Loader.Backlog.DeadLetters(ctx, from, n)
}
