package fake

import (
	"cmp"
	"context"
	"slices"
	"time"

	"levee/backend"
	"levee/config"
)

// These are as in the scripts.
const (
	timeToRetract = millis(time.Hour / time.Millisecond)
	longestRecord = 24 * timeToRetract
	signedTTL     = 365 * longestRecord
	timeToRefresh = 60_000
	recordSlack   = 1000
	leasedWait    = 100
)

// A sideKey is what the side keys of one key hold. Each time is when one of them expires.
type sideKey struct {
	token                    string
	leased, absent, settling millis
	valueless                bool
	// filled and provisional are values, or nil, where Redis has their digests.
	filled, provisional *string
	kept, fresh, ends   millis
}

func (s *sideKey) release() { s.token, s.leased, s.absent = "", 0, 0 }

func (s *sideKey) forgetFill() { s.filled, s.kept, s.fresh = nil, 0, 0 }

func (k *keyspace) side(key string) sideKey {
	s := k.sides[key]
	if s.leased <= k.now {
		s.token = ""
	}
	if s.kept <= k.now {
		s.forgetFill()
	}
	if s.ends+timeToRetract <= k.now {
		s.provisional = nil
	}
	return s
}

// holdsFill reports whether the key's value is Levee's last fill.
func (k *keyspace) holdsFill(key string, s sideKey, f backend.FillOptions) bool {
	if s.filled != nil {
		return k.holds(key, *s.filled)
	}
	v, _ := k.get(key)
	return f.Stale == config.Forever && v.signed
}

// Lease implements backend.Leaser.
func (c *Cache) Lease(ctx context.Context, db int, token string, ttl time.Duration, claims []backend.LeaseRequest) ([]backend.LeaseResult, error) {
	return perItem(ctx, c, "Lease", db, claims, func(k *keyspace, claim backend.LeaseRequest) (result backend.LeaseResult) {
		v, exists := k.get(claim.Key)
		switch s := k.side(claim.Key); {
		case k.kind == "" && v.notString, k.kind != "" && exists && claim.Mode == backend.ToFill:
			result.Status = backend.NotString
		case exists && claim.Mode == backend.ToFill:
			result.Status, result.Value = backend.Present, []byte(v.text)
		case s.absent > k.now && s.valueless:
			result.Status = backend.Valueless
		case s.absent > k.now && !claim.Found:
			result.Status = backend.Absent
		case claim.Mode == backend.ToServe:
			result.Status = backend.Unleased
		case s.leased > k.now && s.token != clientToken:
			result.Status, result.HeldUntil = backend.Held, int64(s.leased)
		default:
			s.token, s.leased, s.absent = token, k.now+toMillis(ttl), 0
			k.sides[claim.Key] = s
			result.Status = backend.Leased
		}
		return result
	})
}

// Due implements backend.Leaser.
func (c *Cache) Due(ctx context.Context, db int, r backend.RefreshQuery) ([]time.Duration, error) {
	return perItem(ctx, c, "Due", db, r.Keys, func(k *keyspace, key string) time.Duration {
		s := k.side(key)
		wait := k.untilDue(key, &s, r)
		if wait == 0 && r.Token != "" {
			s.token, s.leased, s.absent = r.Token, k.now+toMillis(r.Lease), 0
		}
		k.sides[key] = s
		return wait.duration()
	})
}

func (k *keyspace) untilDue(key string, s *sideKey, r backend.RefreshQuery) millis {
	if s.leased > k.now && s.token != clientToken {
		return min(s.leased-k.now, leasedWait)
	}
	v, exists := k.get(key)
	if !exists {
		return max(s.absent-k.now, 0)
	}
	if r.Stale != config.Forever && s.filled != nil && v.expires > s.kept+recordSlack {
		s.kept = v.expires
	}
	if wait := max(s.fresh-toMillis(r.Ahead), s.settling) - k.now; wait > 0 {
		return wait
	}
	if !k.holdsFill(key, *s, backend.FillOptions{Stale: r.Stale}) {
		return -1
	}
	return 0
}

// Adopt implements backend.Leaser.
func (c *Cache) Adopt(ctx context.Context, db int, values []backend.CachedValue) ([]string, error) {
	return atomically(ctx, c, "Adopt", db, func(k *keyspace) (adopted []string, _ error) {
		for _, v := range values {
			if value := string(v.Value); k.holds(v.Key, value) {
				s := k.side(v.Key)
				s.filled, s.fresh, s.kept = &value, k.now, k.now+timeToRefresh
				k.sides[v.Key] = s
				adopted = append(adopted, v.Key)
			}
		}
		return adopted, nil
	})
}

// Fill implements backend.Leaser.
func (c *Cache) Fill(ctx context.Context, db int, freshness backend.FillOptions, fills []backend.Fill) ([]backend.FillResult, error) {
	fills = slices.Clone(fills)
	for i := range fills {
		if !c.isCurrent(fills[i].Token) {
			fills[i].Kind = backend.FillNothing
		}
	}
	results, err := perItem(ctx, c, "Fill", db, fills, func(k *keyspace, f backend.Fill) backend.FillResult {
		s := k.side(f.Key)
		if s.token != f.Token || s.token == "" {
			return backend.FillResult{}
		}
		s.token, s.leased = "", 0
		result := k.fill(f, &s, freshness)
		k.sides[f.Key] = s
		return result
	})
	if err != nil {
		return slices.Repeat([]backend.FillResult{{Provisional: backend.ProvisionalTime}}, len(fills)), err
	}
	return results, nil
}

func (k *keyspace) fill(f backend.Fill, s *sideKey, freshness backend.FillOptions) backend.FillResult {
	isClients := k.exists(f.Key) && !k.holdsFill(f.Key, *s, freshness)
	if f.Kind == backend.FillNothing || isClients || k.isPending(freshness.Backlog, f.Key) {
		return backend.FillResult{}
	}
	s.forgetFill()
	s.provisional, s.ends = nil, 0
	value, until, isSettling := string(f.Value), k.now+toMillis(f.TTL), s.settling > k.now
	if isSettling {
		until = min(until, s.settling)
	}
	switch {
	case f.Kind != backend.FillRow:
		k.delete(f.Key)
		s.absent, s.valueless = until, f.Kind == backend.FillNoValue
	case isSettling:
		k.set(f.Key, storedValue{text: value, expires: until})
		s.provisional, s.ends = &value, s.settling
	default:
		stored, kept := storedValue{text: value, expires: until + toMillis(freshness.Stale)}, until+toMillis(freshness.Stale)
		if freshness.Stale == config.Forever {
			stored.expires, stored.signed, kept = k.now+signedTTL, true, until+longestRecord
		}
		k.set(f.Key, stored)
		if freshness.Recorded || freshness.Stale != 0 {
			s.filled, s.fresh, s.kept = &value, until, kept
		}
	}
	return backend.FillResult{Accepted: true, Provisional: k.left(s.settling)}
}

// Void implements backend.Leaser.
func (c *Cache) Void(ctx context.Context, db int, writes []backend.KeyWrite) (failed []bool, err error) {
	err = c.do(ctx, "Void", db, func(k *keyspace) {
		for _, w := range writes {
			s := k.side(w.Key)
			s.release()
			if !w.Stores {
				s.settling = k.now + toMillis(cmp.Or(w.Recent, backend.ProvisionalTime))
			}
			if w.Stores || w.Deletes {
				s.forgetFill()
			}
			k.sides[w.Key] = s
		}
	})
	if err != nil {
		return slices.Repeat([]bool{true}, len(writes)), err
	}
	return nil, nil
}

// ShardOf implements backend.Leaser. A Store is one server.
func (*Cache) ShardOf(string) int { return 0 }
