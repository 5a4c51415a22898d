package guard

import (
	"context"

	"levee/backend"
	"levee/bloomidx/bf"
)

const (
	// seedCapacity is the first layer of a rule's filter, which holds only the
	// IDs that were announced.
	seedCapacity = 100_000
	// maxWitnessed bounds the time for which one test keeps Redis busy.
	maxWitnessed = 512
)

// SeededBy reports whether key is the rule's index.filter.
func (r *Rule) SeededBy(key []byte) bool { return len(key) > 0 && r.config.Index.Filter == string(key) }

// KeyOf returns the key that an item of the rule's filter stands for. An item
// is a key without the text before the first placeholder and after the last.
func (r *Rule) KeyOf(item []byte) string {
	return r.config.Key.Prefix() + string(item) + r.config.Key.Suffix()
}

// Knows reports whether the index may have the item. Until it is built, it may
// have any.
func (r *Rule) Knows(item []byte) bool { return r.index.admits(r.KeyOf(item)) }

func (x *index) witness(ctx context.Context, waiters []*waiter) (backend.FilterResult, error) {
	prefix, suffix := len(x.config.Key.Prefix()), len(x.config.Key.Suffix())
	items := make([][]byte, len(waiters))
	for i, w := range waiters {
		items[i] = []byte(w.Key[prefix : len(w.Key)-suffix])
	}
	ctx, cancel := context.WithTimeout(ctx, x.redisTimeout())
	defer cancel()
	options := bf.Options{ErrorRate: x.config.Index.ErrorRate, Capacity: seedCapacity, Expansion: 2}
	testimony, err := x.guard.store.TestFilter(ctx, x.DB(), x.config.Index.Filter, options, items)
	if err != nil {
		x.report("cannot use index.filter; confirming rejections by SQL", err)
	}
	return testimony, err
}

// runWitness confirms rejections by the shared filter, at no cost to the
// database. A row is in the last scan or was announced since that began, so the
// filter's "no" stands only while it is the filter that the scan began with:
//
//	A: inserts a row, announces it
//	B: flushes Redis; the next announcement makes a new filter
//	C: asks for the row, which neither the scan nor that filter has
func (x *index) runWitness(ctx context.Context, b *binding) {
	var last backend.FilterResult
	for x.toWitness.wait(ctx) {
		waiters := x.toWitness.take(maxWitnessed)
		now, err := x.witness(ctx, waiters)
		if err != nil {
			x.queueChecks(waiters)
			continue
		}
		if now.Identity == last.Identity && now.Count < last.Count {
			// An older copy has been restored.
			x.seed.Store(nil)
		}
		if last = now; !x.trusts(now) {
			x.queueChecks(waiters)
			signal(x.doubted)
			continue
		}
		// A scan may have ended since the index rejected the waiters.
		x.learn(b, x.settle(waiters, func(i int) bool { return now.Has[i] || x.admits(waiters[i].Key) }))
	}
}

func (x *index) trusts(t backend.FilterResult) bool {
	seed := x.seed.Load()
	return seed != nil && *seed == t.Identity
}
