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
	"levee/backend/pause"
	"levee/config"
	"levee/guard/worker"
)

const (
	// maxKeys is the most keys that one call of Invalidate deletes. Beyond it, the rule is swept.
	maxKeys = 10_000
	// An entry stays for orphanAge even if its key does not exist, because a value may be on its way.
	orphanAge = 2 * config.MissMemory
	// Between two prunings there is at least pruneInterval, and restShare times as long as the last took.
	pruneInterval, restShare = time.Minute, 10
	// pagePause follows each page of a scan, which has up to a thousand keys.
	pagePause = 20 * time.Millisecond
)

// An Index has the tags of one rule's keys. It is safe for concurrent use.
type Index struct {
	*worker.Env
	store backend.TagStore
	// suffix tells it from the rule's other Indexes.
	suffix string
	// isUsed is set once the rule is known to have tags.
	isUsed atomic.Bool

	mu sync.Mutex // guards mustAdopt
	// mustAdopt is set until Redis has been asked whether this is the first start of a rule that keeps the
	// application's values.
	mustAdopt bool
}

// New returns an Index that leaves Redis alone until it is used.
func New(env *worker.Env) *Index {
	x := newIndex(env, "")
	x.mustAdopt = env.Rule.HasUnknownKeys()
	x.isUsed.Store(x.mustAdopt)
	return x
}

func newIndex(env *worker.Env, suffix string) *Index {
	return &Index{Env: env, store: env.Cache.Tags(env.Rule.DB, env.Rule.Name+":"+env.Identity.Target+suffix), suffix: suffix}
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

func (x *Index) beginAdoption(ctx context.Context) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if !x.mustAdopt {
		return nil
	}
	err := x.store.BeginAdoption(ctx)
	x.mustAdopt = err != nil
	return err
}

// Run keeps the Index small, until ctx ends. One instance at a time does that. The Table must be bound first.
func (x *Index) Run(ctx context.Context) {
	for rest := time.Duration(0); pause.For(ctx, rest); {
		began := time.Now()
		if err := x.maintain(ctx); err != nil {
			x.Report("cannot maintain the rule's tags", err)
			rest = pause.Retry
			continue
		}
		rest = restAfter(began)
	}
}

func restAfter(began time.Time) time.Duration { return max(pruneInterval, restShare*time.Since(began)) }

func (x *Index) maintain(ctx context.Context) error {
	if !x.isUsed.Load() {
		return nil
	}
	isMine, isAdopting, err := x.takeTurn(ctx)
	if err != nil || !isMine {
		return err
	}
	if isAdopting {
		if err := x.adopt(ctx); err != nil {
			return err
		}
	}
	return x.store.ScanOrphans(ctx, orphanAge, func(orphans []backend.TagEntry) error {
		pause.For(ctx, pagePause)
		return x.store.Remove(ctx, orphans)
	})
}

// takeTurn gives an adoption to any instance that finds it unfinished, since old values may wait for it.
func (x *Index) takeTurn(ctx context.Context) (isMine, isAdopting bool, err error) {
	ctx, cancel := x.WithCacheTimeout(ctx)
	defer cancel()
	if err := x.beginAdoption(ctx); err != nil {
		return false, false, err
	}
	isAdopting, err = x.store.IsAdopting(ctx)
	if err != nil || isAdopting {
		return true, isAdopting, err
	}
	isMine, err = x.Cache.TakeTurn(ctx, x.Rule.DB, "prune:"+x.Rule.Name+x.suffix, 2*pruneInterval)
	return isMine, false, err
}

// adopt lists the values that the application stored before the rule's first start. It deletes those
// whose rows have changed since.
func (x *Index) adopt(ctx context.Context) error {
	err := x.Cache.ScanKeys(ctx, x.Rule.DB, x.Rule.Key.Prefix(), func(keys []string, _ time.Duration) error {
		pause.For(ctx, pagePause)
		keys = slices.DeleteFunc(keys, func(key string) bool { return x.Table.ID(key) == nil })
		states, err := x.store.Add(ctx, ByRow(x.Rule, keys))
		if err != nil {
			return err
		}
		var changed []string
		for i, state := range states {
			if state.ChangedInAdoption {
				changed = append(changed, keys[i])
			}
		}
		return x.InvalidateKeys(ctx, changed)
	})
	if err != nil {
		return err
	}
	return x.store.EndAdoption(ctx)
}
