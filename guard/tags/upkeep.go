package tags

import (
	"context"
	"slices"
	"time"

	"levee/backend"
	"levee/backend/pause"
	"levee/config"
)

// This file adopts the values that have no tags yet, and prunes the entries whose keys have gone.

const (
	// An entry stays for orphanAge even if its key does not exist, because a value may be on its way.
	orphanAge = 2 * config.MissMemory
	// Between two prunings there is at least pruneInterval, and restShare times as long as the last spent on entries that stay.
	pruneInterval, restShare = time.Minute, 10
	// pagePause follows each page of a scan.
	pagePause = 20 * time.Millisecond
)

// adoptBy has a new Index adopt the values that are there at its first start.
func (x *Index) adoptBy(tagsOf func(ctx context.Context, keys []string) []backend.TaggedKey) {
	x.tagsOf, x.mustAdopt = tagsOf, true
	x.isUsed.Store(true)
	x.isDue.Send()
}

// Readopt adopts the values that have been stored without tags since. It does not block.
func (x *Index) Readopt() {
	if x.tagsOf != nil {
		x.mustReadopt.Store(true)
		x.isDue.Send()
	}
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
	for rest := pruneInterval; x.awaitUpkeep(ctx, rest); {
		var err error
		rest, err = x.maintain(ctx)
		if err != nil {
			x.Report("cannot maintain the rule's tags", err)
			rest = pause.Retry
		}
	}
}

func (x *Index) awaitUpkeep(ctx context.Context, rest time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-x.isDue:
	case <-time.After(rest):
	}
	return ctx.Err() == nil
}

// maintain returns how long to rest.
func (x *Index) maintain(ctx context.Context) (time.Duration, error) {
	if !x.isUsed.Load() {
		return pruneInterval, nil
	}
	isMine, isAdopting, err := x.takeTurn(ctx)
	if err == nil && isAdopting {
		err = x.adopt(ctx)
	}
	if err != nil || !isMine {
		return pruneInterval, err
	}
	return x.prune(ctx)
}

// prune earns no rest by the entries that it removes, or a flood of new keys would make each pruning longer than the last.
func (x *Index) prune(ctx context.Context) (rest time.Duration, err error) {
	pageBegan := time.Now()
	err = x.store.ScanOrphans(ctx, orphanAge, func(orphans []backend.TagEntry) error {
		pause.For(ctx, pagePause)
		staying := max(backend.TagsPerPage-len(orphans), 0)
		rest += restShare * time.Since(pageBegan) / backend.TagsPerPage * time.Duration(staying)
		pageBegan = time.Now()
		return x.store.Remove(ctx, orphans)
	})
	return max(pruneInterval, rest), err
}

// takeTurn gives an adoption to any instance that finds it unfinished, since old values may wait for it.
func (x *Index) takeTurn(ctx context.Context) (isMine, isAdopting bool, err error) {
	ctx, cancel := x.WithCacheTimeout(ctx)
	defer cancel()
	if err := x.beginAdoption(ctx); err != nil {
		return false, false, err
	}
	if x.mustReadopt.Swap(false) {
		err = x.store.ResumeAdoption(ctx)
		x.mustReadopt.CompareAndSwap(false, err != nil)
		return true, true, err
	}
	isAdopting, err = x.store.IsAdopting(ctx)
	if err != nil || isAdopting {
		return true, isAdopting && x.tagsOf != nil, err
	}
	isMine, err = x.Cache.TakeTurn(ctx, x.Rule.DB, "prune:"+x.Rule.Name+x.suffix, 2*pruneInterval)
	return isMine, false, err
}

// adopt lists all the rule's values. It deletes those whose rows have changed since the adoption began.
func (x *Index) adopt(ctx context.Context) error {
	err := x.Cache.ScanKeys(ctx, x.Rule.DB, x.Rule.Key.Prefix(), func(keys []string, _ time.Duration) error {
		pause.For(ctx, pagePause)
		keys = slices.DeleteFunc(keys, func(key string) bool { return x.Table.ID(key) == nil })
		return x.listOrDelete(ctx, keys, func(_ string, state backend.TagState) bool { return state.ChangedInAdoption })
	})
	if err != nil {
		return err
	}
	return x.store.EndAdoption(ctx)
}

// listOrDelete lists keys that have their values already, and deletes those with a tag that hasChanged.
func (x *Index) listOrDelete(ctx context.Context, keys []string, hasChanged func(tag string, state backend.TagState) bool) error {
	tagged := x.tagsOf(ctx, keys)
	states, err := x.store.Add(ctx, tagged)
	if err != nil {
		return err
	}
	var changed []string
	for i, state := range states {
		if hasChanged(tagged[i].Tag, state) {
			changed = append(changed, tagged[i].Key)
		}
	}
	return x.InvalidateKeys(ctx, slices.Compact(changed))
}
