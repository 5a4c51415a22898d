// Package tags finds the keys that a changed row reaches, where the row does not spell them out.
// A key is listed under the tags of its rows before its value is stored:
//
//	a miss or a SET → Add → store
//	a change        → Invalidate → delete the listed keys, or request a sweep if some may be missing
//
// A change that comes between a read of the row and Add finds no key. So a tag remembers its last
// change for a while, and Add reports that.
package tags

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"levee/backend"
	"levee/config"
	"levee/guard/queue"
	"levee/guard/worker"
)

const (
	// maxKeys is the most keys that one call of Invalidate deletes. Beyond it, the rule is swept.
	maxKeys = 10_000
)

// An Index has the tags of one rule's keys. It is safe for concurrent use.
type Index struct {
	*worker.Env
	store backend.TagStore
	// suffix tells it from the rule's other Indexes.
	suffix string
	// isUsed is set once the rule is known to have tags.
	isUsed atomic.Bool

	// tagsOf gives the tags of values that the application has stored by itself. It is nil if the rule keeps no such values.
	tagsOf func(ctx context.Context, keys []string) []backend.TaggedKey
	// mustReadopt is set by Readopt, which also sends isDue.
	mustReadopt atomic.Bool
	isDue       queue.Signal

	mu sync.Mutex // guards mustAdopt
	// mustAdopt is set until Redis has been asked whether this is the first start of a rule that keeps the
	// application's values.
	mustAdopt bool
}

// New returns an Index that leaves Redis alone until it is used.
func New(env *worker.Env) *Index {
	x := newIndex(env, "")
	if env.Rule.HasUnknownKeys() {
		x.adoptBy(func(_ context.Context, keys []string) []backend.TaggedKey { return ByRow(env.Rule, keys) })
	}
	return x
}

func newIndex(env *worker.Env, suffix string) *Index {
	return &Index{Env: env, store: env.Cache.Tags(env.Rule.DB, env.Rule.Name+":"+env.Identity.Target+suffix), suffix: suffix, isDue: queue.NewSignal()}
}

// Add lists each key under its tag, and returns for how much longer each tag's last change is recent.
func (x *Index) Add(ctx context.Context, keys []backend.TaggedKey) ([]time.Duration, error) {
	x.isUsed.Store(true)
	states, err := x.store.Add(ctx, keys)
	recent := make([]time.Duration, len(states))
	for i, state := range states {
		recent[i] = state.Recent
	}
	return recent, err
}

// ByRow gives each key the tag of its own row.
func ByRow(rule *config.Rule, keys []string) []backend.TaggedKey {
	tagged := make([]backend.TaggedKey, len(keys))
	for i, key := range keys {
		tagged[i] = backend.TaggedKey{Tag: rule.RowKey(key), Key: key}
	}
	return tagged
}

// Invalidate passes the keys of the changed tags to remove. The change counts as recent for the given
// time. If isComplete is false, the caller has to request an urgent sweep, which calls Seal.
func (x *Index) Invalidate(ctx context.Context, tags []string, recent time.Duration, remove func(keys []string) error) (isComplete bool, err error) {
	x.isUsed.Store(true)
	if err := x.beginAdoption(ctx); err != nil {
		return false, err
	}
	entries, isComplete, err := x.store.NoteChanged(ctx, tags, recent, maxKeys)
	if err != nil || len(entries) == 0 {
		return isComplete, err
	}
	if err := remove(keysOf(entries)); err != nil {
		return false, err
	}
	// The entries go last, so that a change which is read again still finds them.
	return isComplete, x.store.Remove(ctx, entries)
}

// keysOf returns each key once, in order.
func keysOf(entries []backend.TagEntry) []string {
	keys := make([]string, len(entries))
	for i, entry := range entries {
		keys[i] = entry.Key
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// Seal is called as an urgent sweep begins, which has to delete or list every key.
func (x *Index) Seal(ctx context.Context) error {
	if !x.isUsed.Load() {
		return nil
	}
	return x.store.Seal(ctx)
}
