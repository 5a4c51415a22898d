package handler

import (
	"levee/guard"
)

// An earlyLeaser requests the lease of a likely miss together with the read, which saves the miss a round
// trip. Redis has not yet shown that the client may read the key, so this is done only for a login that
// was recently allowed to read the whole rule.
type earlyLeaser struct {
	scope
	likely []guard.LikelyMiss
}

// note considers a key that c reads from Redis outside any transaction. rule may be nil.
func (f *earlyLeaser) note(c *Call, rule *guard.Rule, key []byte) {
	if rule == nil || rule.Loader == nil {
		return
	}
	b := f.batch
	miss, isLikely := rule.Loader.ExpectMiss(key, b.clock())
	if isLikely && !b.Watching && !b.NeedsAuth && c.writes == nil && f.access.Allows(b.Login, rule, "get") {
		f.likely = append(f.likely, miss)
		c.hasEarlyLease = true
	}
}

func (f *earlyLeaser) reserve() {
	for _, m := range f.likely {
		if !f.batch.inline.shared.mayEndLease(m.Key) {
			m.Reserve()
		}
	}
	f.likely = nil
}
