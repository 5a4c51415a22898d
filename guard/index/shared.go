package index

import (
	"context"

	"levee/backend"
	"levee/bloomidx/bf"
	"levee/guard/miss"
)

const (
	// sharedCapacity is the first layer of the shared filter, which holds only the
	// IDs that were announced.
	sharedCapacity = 100_000
	// maxTested bounds the time for which one test keeps Redis busy.
	maxTested = 512
)

// runSharedTests confirms rejections by the shared filter, at no cost to the database. Every row is in the
// last build, or was announced to the shared filter since that build began. So a negative result counts
// only while the shared filter is the one that the build began with:
//
//	A: inserts a row, announces it
//	B: flushes Redis; the next announcement makes a new filter
//	C: asks for the row, which neither the build nor that filter has
func (x *Index) runSharedTests(ctx context.Context) {
	var last backend.SharedFilterResult
	for x.toTest.Wait(ctx) {
		waiters := x.toTest.Take(maxTested)
		shared, err := x.testShared(ctx, waiters)
		if err != nil {
			x.queueChecks(waiters)
			continue
		}
		if shared.Identity == last.Identity && shared.Count < last.Count {
			// An older copy has been restored.
			x.sharedAtBuild.Store(nil)
		}
		last = shared
		if !x.trusts(shared) {
			x.queueChecks(waiters)
			x.checkOutdated.Send()
			continue
		}
		// A build may have ended since the index rejected the waiters.
		found := x.decide(waiters, func(i int) bool { return shared.Has[i] || x.Admits(waiters[i].Key) })
		x.addFound(found)
	}
}

// testShared asks for the waiters' items. An item is a key without the text before
// the first placeholder and after the last.
func (x *Index) testShared(ctx context.Context, waiters []*miss.Waiter) (backend.SharedFilterResult, error) {
	rule := x.Rule
	prefix, suffix := len(rule.Key.Prefix()), len(rule.Key.Suffix())
	items := make([][]byte, len(waiters))
	for i, w := range waiters {
		items[i] = []byte(w.Key[prefix : len(w.Key)-suffix])
	}
	ctx, cancel := x.WithCacheTimeout(ctx)
	defer cancel()
	options := bf.Options{ErrorRate: rule.Index.ErrorRate, Capacity: sharedCapacity, Expansion: 2}
	result, err := x.Cache.TestFilter(ctx, rule.DB, rule.Index.Filter, options, items)
	if err != nil {
		x.Report("cannot use index.filter; confirming rejections by SQL", err)
	}
	return result, err
}

// sharedIdentity returns nil if no check uses the shared filter, or Redis does not answer.
func (x *Index) sharedIdentity(ctx context.Context) *string {
	if x.Rule.Index.Confirm {
		return nil
	}
	shared, err := x.testShared(ctx, nil)
	if err != nil {
		return nil
	}
	return &shared.Identity
}

func (x *Index) trusts(shared backend.SharedFilterResult) bool {
	identity := x.sharedAtBuild.Load()
	return identity != nil && *identity == shared.Identity
}
