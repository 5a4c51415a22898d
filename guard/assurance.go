package guard

import (
	"context"
	"slices"

	"levee/backend"
	"levee/guard/follow"
)

// An Assurance is what has to happen before Redis may answer the reads of one batch. Those
// must all have arrived before the first is noted. The zero value is ready for use.
//
//	a strong rule:    wait for a barrier, behind which every changed key is deleted
//	a sweep is owed:  compare the key with its row
//
// Afterwards the read is like any other, unless that has failed for a strong rule.
type Assurance struct {
	// barriers has the result of each database's that has been asked for.
	barriers []barrierResult
	doubted  map[*Rule][]string
	// peeked has the keys of strong rules that are seen by commands that load nothing.
	peeked map[*Rule][]string
	// unsure has the strong rules for which Redis's answer does not count.
	unsure []*Rule
	// era is the cache's when the first strong read was noted.
	cache backend.Cache
	era   int64
}

type barrierResult struct {
	database *database
	// follower is nil if the barrier has failed.
	follower *follow.Follower
}

// Note takes a key that is about to be read, and reports whether its cached value can be
// trusted at once. For a strong rule it waits for the database.
func (a *Assurance) Note(r *Rule, key []byte) bool {
	return r.sweeper == nil || (!r.strong && !r.sweeper.DoubtsAny()) || a.note(r, key)
}

func (a *Assurance) note(r *Rule, key []byte) bool {
	if r.isStrong() && r.RulesOut(key) {
		return true
	}
	if r.isStrong() && !a.passBarrier(r) {
		a.distrust(r)
		return false
	}
	if r.ignoresCase {
		key = []byte(r.config.CacheKey(string(key)))
	}
	if !r.sweeper.Doubts(key) || !r.table.IsBound() {
		return true
	}
	if a.doubted == nil {
		a.doubted = map[*Rule][]string{}
	}
	a.doubted[r] = append(a.doubted[r], string(key))
	return false
}

// NotePeek is Note for a command that sees only what is cached, such as STRLEN.
func (a *Assurance) NotePeek(r *Rule, key []byte) {
	if !r.isStrong() || a.Note(r, key) {
		return
	}
	if a.peeked == nil {
		a.peeked = map[*Rule][]string{}
	}
	a.peeked[r] = append(a.peeked[r], string(key))
}

// TrustsAll waits for a strong rule's barrier, and reports whether Redis then holds no old value
// under any of its keys. It is for a command that reads keys without naming them.
func (a *Assurance) TrustsAll(r *Rule) bool { return a.passBarrier(r) && !r.sweeper.DoubtsAny() }

func (a *Assurance) passBarrier(r *Rule) bool {
	if a.cache == nil {
		a.cache, a.era = r.cache, r.cache.Era()
	}
	r.noteEra(a.era)
	i := slices.IndexFunc(a.barriers, func(b barrierResult) bool { return b.database == r.database })
	if i < 0 {
		i, a.barriers = len(a.barriers), append(a.barriers, barrierResult{r.database, r.database.barrier()})
	}
	follower := a.barriers[i].follower
	return follower != nil && follower.Covers(&r.config) && r.table.IsBound()
}

// noteEra has a strong rule swept after a failover of Redis, which may undo deletes. The
// era counts as seen only once no key is trusted.
func (r *Rule) noteEra(era int64) {
	if seen := r.era.Load(); seen < era {
		r.sweeper.Request("Redis may have lost recent deletes")
		r.era.CompareAndSwap(seen, era)
	}
}

func (a *Assurance) distrust(r *Rule) {
	if !slices.Contains(a.unsure, r) {
		a.unsure = append(a.unsure, r)
	}
}

// MustSettle reports whether Settle has anything to wait for.
func (a *Assurance) MustSettle() bool { return a.doubted != nil || a.peeked != nil }

// Settle compares the keys that were not trusted. It comes just before the batch is sent,
// and fails if a peek might see an old value.
func (a *Assurance) Settle() error {
	if a.doubted != nil {
		a.compareDoubted()
	}
	for _, r := range a.unsure {
		if err := r.invalidate(a.peeked[r]); err != nil {
			return err
		}
	}
	return nil
}

func (r *Rule) invalidate(keys []string) error {
	if keys == nil {
		return nil
	}
	if !r.table.IsBound() {
		return r.table.WhyUnbound()
	}
	ctx, cancel := context.WithTimeout(r.ctx, r.database.cacheTimeout())
	defer cancel()
	return r.cache.Invalidate(ctx, r.DB(), keys)
}

func (a *Assurance) compareDoubted() {
	waits := map[*Rule]func() bool{}
	for r, keys := range a.doubted {
		waits[r] = r.sweeper.Compare(keys)
	}
	for r, wait := range waits {
		if !wait() && r.isStrong() {
			a.distrust(r)
		}
	}
}

// Holds reports whether all of Redis's answers count.
func (a *Assurance) Holds() bool { return a.unsure == nil && !a.failedOver() }

// Distrusts reports whether a key has to be loaded, whatever Redis has answered.
func (a *Assurance) Distrusts(r *Rule, key []byte) bool {
	return r.isStrong() && (slices.Contains(a.unsure, r) || a.failedOver()) && !r.RulesOut(key)
}

func (a *Assurance) failedOver() bool { return a.cache != nil && a.cache.Era() != a.era }
