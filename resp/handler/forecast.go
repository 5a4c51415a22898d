package handler

import (
	"levee/guard"
	"levee/resp/access"
)

// A forecast has the lease of a key that is likely to be missed asked for beside the read, which
// saves the miss a round trip. Redis has yet to show that the client may read the key, so
// it is only for a login that was lately allowed to read the whole rule.
type forecast struct {
	batch  *Batch
	grants *access.Grants
	voids  *inlineVoids
	likely []guard.LikelyMiss
}

// note takes a key that c reads from Redis, outside any transaction, and its rule or nil.
func (f *forecast) note(c *Call, rule *guard.Rule, key []byte) {
	if rule == nil || rule.Loader == nil {
		return
	}
	b := f.batch
	miss, isLikely := rule.Loader.ExpectMiss(key, b.clock())
	if isLikely && !b.Watching && !b.NeedsAuth && c.writes == nil && f.grants.Allows(b.Login, rule, "get") {
		f.likely = append(f.likely, miss)
		c.isLikelyMiss = true
	}
}

func (f *forecast) reserve() {
	for _, m := range f.likely {
		if !f.voids.mayEndLease(m.Key) {
			m.Reserve()
		}
	}
	f.likely = nil
}
