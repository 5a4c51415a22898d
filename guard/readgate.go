package guard

import (
	"fmt"
	"slices"

	"levee/backend"
	"levee/guard/failure"
	"levee/guard/follow"
)

// A ReadGate decides whether the values that Redis returns for one batch of reads are fresh enough to serve. The client
// must have sent all the reads before the first call of Add. The zero value is ready for use.
//
//	a sweep is owed:  the key is compared with its row before it is read
//	a strong rule:    a barrier goes out beside the read, and shows whether the key has changed
//
//	Add each → Begin → Prepare → (Redis) → IsOpen, or Wait and then MustReload and HasChanged
type ReadGate struct {
	strong []strongRule
	// unverified has the keys that have to be compared with their rows first.
	unverified map[*Rule][]string
	// peeked has the keys of strong rules that are seen by commands that load nothing.
	peeked map[*Rule][]string
	// waitsFirst is set if the barriers have to pass before the batch is sent. hasWaited
	// is set once the barriers of all the rules in strong have been waited for.
	waitsFirst, hasWaited bool
	// distrusted has the strong rules whose values in Redis must not be served.
	distrusted []*Rule
	// era is the cache's era when the first strong read was added.
	cache backend.Cache
	era   int64
}

// A strongRule is the state of a strong rule when the first of its keys was added.
type strongRule struct {
	rule       *Rule
	follower   *follow.Follower
	deletes    follow.DeleteSnapshot
	generation int64
	// barrier is nil until it is asked for, or if it cannot be had.
	barrier *follow.Barrier
}

// isUnbroken reports whether every change since that moment has led to a delete, and none to a sweep.
func (s *strongRule) isUnbroken() bool {
	return !s.deletes.HasGap() && s.rule.Feed.sweeper.Generation() == s.generation
}

// Add registers a key that is about to be read. It reports false if a local copy must not answer the read.
func (g *ReadGate) Add(r *Rule, key []byte) bool {
	return r.Feed == nil || (!r.isStrong && !r.Feed.sweeper.IsVerifying()) || g.add(r, key)
}

func (g *ReadGate) add(r *Rule, key []byte) bool {
	if r.isStrong && r.Keys.RulesOut(key) {
		return true
	}
	if r.isStrong && !g.addStrong(r) {
		return false
	}
	key = r.Keys.cacheKey(key)
	if !r.Feed.sweeper.MustVerify(key) || !r.env.Table.IsBound() {
		return true
	}
	if g.unverified == nil {
		g.unverified = map[*Rule][]string{}
	}
	g.unverified[r] = append(g.unverified[r], string(key))
	return false
}

// AddQueued is Add for a read within a transaction, which cannot be run again.
func (g *ReadGate) AddQueued(r *Rule, key []byte) {
	g.Add(r, key)
	g.waitsFirst = g.waitsFirst || r.isStrong
}

// AddPeek is Add for a command that sees only what is cached, such as STRLEN.
func (g *ReadGate) AddPeek(r *Rule, key []byte) {
	if !r.isStrong || r.Keys.RulesOut(key) {
		return
	}
	g.AddQueued(r, key)
	if g.peeked == nil {
		g.peeked = map[*Rule][]string{}
	}
	g.peeked[r] = append(g.peeked[r], string(key))
}

// TrustsAll waits for a strong rule's barrier, and reports whether Redis then holds no old value
// under any of its keys. It is for a command that reads keys without naming them.
func (g *ReadGate) TrustsAll(r *Rule) bool {
	g.addStrong(r)
	g.Wait()
	return !slices.Contains(g.distrusted, r) && !r.Feed.sweeper.IsVerifying()
}

func (g *ReadGate) find(r *Rule) *strongRule {
	for i := range g.strong {
		if g.strong[i].rule == r {
			return &g.strong[i]
		}
	}
	return nil
}

// addStrong reports false if the rule is distrusted already.
func (g *ReadGate) addStrong(r *Rule) bool {
	if slices.Contains(g.distrusted, r) {
		return false
	}
	if g.find(r) != nil {
		return true
	}
	if g.cache == nil {
		g.cache, g.era = r.env.Cache, r.env.Cache.Era()
	}
	r.Feed.noteEra(g.era)
	s, isCovered := strongRule{rule: r, follower: r.database.follower.Load(), generation: r.Feed.sweeper.Generation()}, false
	if s.follower != nil && r.env.Table.IsBound() {
		s.deletes, isCovered = s.follower.SnapshotDeletes(&r.config)
	}
	if !isCovered {
		g.distrust(r)
		return false
	}
	g.strong, g.hasWaited = append(g.strong, s), false
	return true
}

// HasStrongReads reports whether a value may be served only once Wait has returned.
func (g *ReadGate) HasStrongReads() bool { return g.strong != nil }

// Begin asks for the barriers, one for each database, and does not wait.
func (g *ReadGate) Begin() {
	for i := range g.strong {
		s := &g.strong[i]
		if first := slices.IndexFunc(g.strong[:i], func(other strongRule) bool { return other.follower == s.follower }); first >= 0 {
			s.barrier = g.strong[first].barrier
		} else if s.barrier == nil && !g.hasWaited {
			s.barrier = s.follower.Barrier()
		}
	}
}

// Wait waits for the barriers.
func (g *ReadGate) Wait() {
	if g.hasWaited {
		return
	}
	g.Begin()
	for i := range g.strong {
		if s := &g.strong[i]; !s.barrier.Wait() || !s.isUnbroken() {
			g.distrust(s.rule)
		}
	}
	g.hasWaited = true
}

func (g *ReadGate) distrust(r *Rule) {
	if !slices.Contains(g.distrusted, r) {
		g.distrusted = append(g.distrusted, r)
	}
}

// PrepareWaits reports whether Prepare has anything to wait for.
func (g *ReadGate) PrepareWaits() bool { return g.unverified != nil || g.waitsFirst }

// Prepare comes just before the batch is sent. It compares the unverified keys with their rows, and
// deletes the peeked keys of distrusted rules. It fails if a peek might still see an old value.
func (g *ReadGate) Prepare() error {
	if g.unverified != nil {
		g.verify()
	}
	if g.waitsFirst {
		g.Wait()
	}
	for _, r := range g.distrusted {
		if err := deletePeeked(r, g.peeked[r]); err != nil {
			return fmt.Errorf("rule %s is strong, and cannot delete a value that may be old: %w", r.Name(), err)
		}
	}
	return nil
}

// deletePeeked returns an error that a client may see. Redis's own could name its address.
func deletePeeked(r *Rule, keys []string) error {
	if keys == nil {
		return nil
	}
	if !r.env.Table.IsBound() {
		return r.env.Table.WhyUnbound()
	}
	if err := r.Feed.invalidate(keys); err != nil {
		r.env.Report("cannot delete values that may be old", err)
		return failure.ErrCache
	}
	return nil
}

func (g *ReadGate) verify() {
	waits := map[*Rule]func() bool{}
	for r, keys := range g.unverified {
		waits[r] = r.Feed.sweeper.Verify(keys)
	}
	for r, wait := range waits {
		if !wait() && r.isStrong {
			g.distrust(r)
		}
	}
}

// IsOpen reports, without waiting, whether all of Redis's answers are known to be fresh enough.
func (g *ReadGate) IsOpen() bool {
	for i := range g.strong {
		if s := &g.strong[i]; !s.barrier.HasPassed() || !s.deletes.IsLatest() || !s.isUnbroken() {
			return false
		}
	}
	return g.distrusted == nil && !g.failedOver()
}

// HasChanged reports whether a value that was read beside its barrier may be old. The old value has
// been deleted by now, so the key can be read again.
func (g *ReadGate) HasChanged(r *Rule, key []byte) bool {
	s := g.find(r)
	return s != nil && s.deletes.HasDeleted(r.Keys.cacheKey(key)) && !r.Keys.RulesOut(key)
}

// MustReload reports whether a key has to be loaded from the database, whatever Redis has answered.
func (g *ReadGate) MustReload(r *Rule, key []byte) bool {
	return r.isStrong && (slices.Contains(g.distrusted, r) || g.failedOver()) && !r.Keys.RulesOut(key)
}

func (g *ReadGate) failedOver() bool { return g.cache != nil && g.cache.Era() != g.era }
