package guard

import (
	"context"
	"fmt"
	"slices"

	"levee/backend"
	"levee/guard/failure"
	"levee/guard/follow"
)

// An Assurance is what has to hold for Redis's answers to the reads of one batch to count. Those
// must all have arrived before the first is noted. The zero value is ready for use.
//
//	a sweep is owed:  the key is compared with its row before it is read
//	a strong rule:    a barrier goes out beside the read, and shows whether the key has changed
//
//	Note each → Begin → Settle → (Redis) → Holds, or Await and then Distrusts and HasChanged
type Assurance struct {
	strong  []strongRule
	doubted map[*Rule][]string
	// peeked has the keys of strong rules that are seen by commands that load nothing.
	peeked map[*Rule][]string
	// awaitsFirst is set if the barriers have to pass before the batch is sent. isAwaited
	// is set once all those of strong have been waited for.
	awaitsFirst, isAwaited bool
	// unsure has the strong rules for which Redis's answer does not count.
	unsure []*Rule
	// era is the cache's when the first strong read was noted.
	cache backend.Cache
	era   int64
}

// A strongRule is as it was when the first of its keys was noted.
type strongRule struct {
	rule       *Rule
	follower   *follow.Follower
	checkpoint follow.Checkpoint
	doubtCount int64
	// barrier is nil until it is asked for, or if it cannot be had.
	barrier *follow.Barrier
}

// isUnbroken reports whether the rule's deletes have been all that its keys needed.
func (s *strongRule) isUnbroken() bool {
	return !s.checkpoint.HasGap() && s.rule.sweeper.DoubtCount() == s.doubtCount
}

// Note takes a key that is about to be read, and reports whether its cached value is worth having.
func (a *Assurance) Note(r *Rule, key []byte) bool {
	return r.sweeper == nil || (!r.strong && !r.sweeper.DoubtsAny()) || a.note(r, key)
}

func (a *Assurance) note(r *Rule, key []byte) bool {
	if r.isStrong() && r.RulesOut(key) {
		return true
	}
	if r.isStrong() && !a.noteStrong(r) {
		return false
	}
	key = r.cacheKey(key)
	if !r.sweeper.Doubts(key) || !r.table.IsBound() {
		return true
	}
	if a.doubted == nil {
		a.doubted = map[*Rule][]string{}
	}
	a.doubted[r] = append(a.doubted[r], string(key))
	return false
}

func (r *Rule) cacheKey(key []byte) []byte {
	if r.ignoresCase {
		return []byte(r.config.CacheKey(string(key)))
	}
	return key
}

// NoteQueued is Note for a read within a transaction, which cannot be taken back.
func (a *Assurance) NoteQueued(r *Rule, key []byte) {
	a.Note(r, key)
	a.awaitsFirst = a.awaitsFirst || r.isStrong()
}

// NotePeek is Note for a command that sees only what is cached, such as STRLEN.
func (a *Assurance) NotePeek(r *Rule, key []byte) {
	if !r.isStrong() || r.RulesOut(key) {
		return
	}
	a.NoteQueued(r, key)
	if a.peeked == nil {
		a.peeked = map[*Rule][]string{}
	}
	a.peeked[r] = append(a.peeked[r], string(key))
}

// TrustsAll waits for a strong rule's barrier, and reports whether Redis then holds no old value
// under any of its keys. It is for a command that reads keys without naming them.
func (a *Assurance) TrustsAll(r *Rule) bool {
	a.noteStrong(r)
	a.Await()
	return !slices.Contains(a.unsure, r) && !r.sweeper.DoubtsAny()
}

func (a *Assurance) find(r *Rule) *strongRule {
	for i := range a.strong {
		if a.strong[i].rule == r {
			return &a.strong[i]
		}
	}
	return nil
}

// noteStrong reports false if the rule is known to be unsure.
func (a *Assurance) noteStrong(r *Rule) bool {
	if slices.Contains(a.unsure, r) {
		return false
	}
	if a.find(r) != nil {
		return true
	}
	if a.cache == nil {
		a.cache, a.era = r.cache, r.cache.Era()
	}
	r.noteEra(a.era)
	s, isCovered := strongRule{rule: r, follower: r.database.follower.Load(), doubtCount: r.sweeper.DoubtCount()}, false
	if s.follower != nil && r.table.IsBound() {
		s.checkpoint, isCovered = s.follower.Checkpoint(&r.config)
	}
	if !isCovered {
		a.distrust(r)
		return false
	}
	a.strong, a.isAwaited = append(a.strong, s), false
	return true
}

// HasStrongReads reports whether a value counts only once Await has returned.
func (a *Assurance) HasStrongReads() bool { return a.strong != nil }

// Begin asks for the barriers, and does not wait.
func (a *Assurance) Begin() {
	for i := range a.strong {
		s := &a.strong[i]
		if first := slices.IndexFunc(a.strong[:i], func(other strongRule) bool { return other.follower == s.follower }); first >= 0 {
			s.barrier = a.strong[first].barrier
		} else if s.barrier == nil && !a.isAwaited {
			s.barrier = s.follower.Barrier()
		}
	}
}

// Await waits for the barriers.
func (a *Assurance) Await() {
	if a.isAwaited {
		return
	}
	a.Begin()
	for i := range a.strong {
		if s := &a.strong[i]; !s.barrier.Wait() || !s.isUnbroken() {
			a.distrust(s.rule)
		}
	}
	a.isAwaited = true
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
func (a *Assurance) MustSettle() bool { return a.doubted != nil || a.awaitsFirst }

// Settle compares the keys that were not trusted. It comes just before the batch is sent,
// and fails if a peek might see an old value.
func (a *Assurance) Settle() error {
	if a.doubted != nil {
		a.compareDoubted()
	}
	if a.awaitsFirst {
		a.Await()
	}
	for _, r := range a.unsure {
		if err := r.invalidate(a.peeked[r]); err != nil {
			return fmt.Errorf("rule %s is strong, and cannot delete a value that may be old: %w", r.Name(), r.forClient(err))
		}
	}
	return nil
}

// forClient takes an error of invalidate. That of Redis may name its address.
func (r *Rule) forClient(err error) error {
	if !r.table.IsBound() {
		return r.table.WhyUnbound()
	}
	r.report("cannot delete values that may be old", err)
	return failure.ErrCache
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

// Holds reports, without waiting, whether all of Redis's answers are known to count.
func (a *Assurance) Holds() bool {
	for i := range a.strong {
		if s := &a.strong[i]; !s.barrier.HasPassed() || !s.checkpoint.IsLatest() || !s.isUnbroken() {
			return false
		}
	}
	return a.unsure == nil && !a.failedOver()
}

// HasChanged reports whether a value that was read beside its barrier may be old. Redis now has
// none, or one that is fresh.
func (a *Assurance) HasChanged(r *Rule, key []byte) bool {
	s := a.find(r)
	return s != nil && s.checkpoint.HasDeleted(r.cacheKey(key)) && !r.RulesOut(key)
}

// Distrusts reports whether a key has to be loaded, whatever Redis has answered.
func (a *Assurance) Distrusts(r *Rule, key []byte) bool {
	return r.isStrong() && (slices.Contains(a.unsure, r) || a.failedOver()) && !r.RulesOut(key)
}

func (a *Assurance) failedOver() bool { return a.cache != nil && a.cache.Era() != a.era }
