package fake

import (
	"context"
	"crypto/sha1"
	"fmt"
	"slices"
	"time"

	"levee/backend"
	"levee/config"
)

// These are as in the scripts.
const (
	clientToken       = "client"
	maxOwing          = 16
	laxAfter, laxTime = 3, time.Second
)

// misses is as in misses.lua, with a time for each miss. Nothing changes its slices in place.
type misses struct {
	stack                               []millis
	overtaken, suspects, agreed, lapsed int
	digest                              string
	since                               millis
	owing                               []owedSet
	isLagging, isRefreshing             bool
}

// An owedSet is a connection's last miss, until that connection sends a SET.
type owedSet struct {
	connection  string
	at          millis
	isOvertaken bool
}

func (m *misses) takeOwed(connection string) (owed owedSet, found bool) {
	i := slices.IndexFunc(m.owing, func(o owedSet) bool { return o.connection == connection })
	if i < 0 {
		return owed, false
	}
	owed, m.owing = m.owing[i], slices.Concat(m.owing[:i], m.owing[i+1:])
	return owed, true
}

func (k *keyspace) recentFor(key string, ofTag time.Duration) time.Duration {
	s := k.side(key)
	s.settling = max(s.settling, k.now+toMillis(ofTag))
	k.sides[key] = s
	return k.left(s.settling)
}

func (k *keyspace) readMisses(key string, recent time.Duration) misses {
	m := k.misses[key]
	for len(m.stack) > 0 && m.stack[0]+toMillis(config.MissMemory) <= k.now {
		m.stack, m.lapsed, m.overtaken = m.stack[1:], m.lapsed+1, max(m.overtaken-1, 0)
	}
	m.owing = slices.DeleteFunc(slices.Clone(m.owing), func(o owedSet) bool { return o.at+toMillis(config.MissMemory) <= k.now })
	if len(m.stack) == 0 {
		m = misses{owing: m.owing, isLagging: m.isLagging && len(m.owing) > 0}
	}
	if k.side(key).token != clientToken || (m.isLagging && recent == 0) {
		if m.digest != "" && m.agreed > m.suspects {
			m.lapsed = max(m.lapsed, m.overtaken)
		}
		m.overtaken, m.suspects, m.isLagging, m.digest = len(m.stack), len(m.stack), false, ""
		for i := range m.owing {
			m.owing[i].isOvertaken = true
		}
	}
	return m
}

// TrackMisses implements backend.MissTracker.
func (c *Cache) TrackMisses(ctx context.Context, db int, opts backend.MissOptions, all []backend.ClientMiss) ([]backend.MissResult, error) {
	results, err := perItem(ctx, c, "TrackMisses", db, all, func(k *keyspace, miss backend.ClientMiss) backend.MissResult { return k.track(opts, miss) })
	if err != nil {
		return make([]backend.MissResult, len(all)), err
	}
	return results, nil
}

func (k *keyspace) track(opts backend.MissOptions, miss backend.ClientMiss) backend.MissResult {
	value := k.bytes(miss.Key)
	if miss.Mode == backend.KeepsNil {
		value = nil
	} else if k.exists(miss.Key) && (value == nil || miss.Mode == backend.OnlyLooks) {
		return backend.MissResult{}
	}
	if value != nil && miss.Mode != backend.MayRefresh {
		return backend.MissResult{Value: value}
	}
	recent := k.recentFor(miss.Key, miss.Recent)
	m, ttl := k.readMisses(miss.Key, recent), k.ttl(miss.Key)
	owed, _ := m.takeOwed(miss.Connection)
	isComputed := m.since != 0 && m.since <= k.now && k.now < m.since+toMillis(opts.Wait)
	switch {
	case value != nil && (ttl < 0 || ttl > toMillis(opts.Ahead) || recent > 0 || m.isRefreshing):
		return backend.MissResult{Value: value}
	case value != nil:
		m.isRefreshing = true
	case miss.Mode == backend.OnlyLooks:
		return backend.MissResult{MustWait: isComputed}
	case miss.Mode == backend.MayWait && isComputed && owed.at < m.since:
		return backend.MissResult{MustWait: true}
	case m.since == 0:
		m.since = k.now
	}
	m.owing = append(m.owing[max(len(m.owing)+1-maxOwing, 0):], owedSet{connection: miss.Connection, at: k.now})
	m.stack, m.isLagging = append(slices.Clip(m.stack), k.now), m.isLagging || recent > 0
	s := k.side(miss.Key)
	s.token, s.leased, s.absent = clientToken, k.now+toMillis(config.MissMemory), 0
	k.sides[miss.Key], k.misses[miss.Key] = s, m
	return backend.MissResult{}
}

// CountMisses implements backend.MissTracker.
func (c *Cache) CountMisses(ctx context.Context, db int, key string) (unanswered, overtaken int, err error) {
	m, err := atomically(ctx, c, "CountMisses", db, func(k *keyspace) (misses, error) { return k.readMisses(key, k.recentFor(key, 0)), nil })
	return len(m.stack), m.overtaken, err
}

// TTLs implements backend.MissTracker.
func (c *Cache) TTLs(ctx context.Context, db int, keys []string) ([]time.Duration, error) {
	return perItem(ctx, c, "TTLs", db, keys, func(k *keyspace, key string) time.Duration { return k.ttl(key).duration() })
}

// judge returns the misses as they are once the SET has answered one.
func (k *keyspace) judge(set backend.ClientSet) (backend.SetResult, misses) {
	recent := k.recentFor(set.Key, set.Recent)
	m, result := k.readMisses(set.Key, recent), backend.SetResult{Outcome: backend.SetStored}
	if recent > 0 {
		result = backend.SetResult{Outcome: backend.SetProvisional, Left: recent}
	}
	owed, isOwed := m.takeOwed(set.Connection)
	if owed.isOvertaken && m.overtaken == 0 {
		result = backend.SetResult{Outcome: backend.SetDropped}
	}
	if len(m.stack) == 0 && !isOwed && set.Condition == backend.IfMissing {
		return backend.SetResult{}, m
	} else if len(m.stack) == 0 {
		return result, m
	}
	if m.overtaken > 0 {
		if m.digest != set.Digest {
			m.digest, m.agreed = set.Digest, 0
		}
		m.agreed++
		switch {
		case m.agreed > m.suspects:
		case m.lapsed >= laxAfter && len(m.stack) > m.overtaken:
			result = backend.SetResult{Outcome: backend.SetProvisional, Left: laxTime}
		default:
			result = backend.SetResult{Outcome: backend.SetDropped}
		}
	}
	m.stack = m.stack[:len(m.stack)-1]
	m.overtaken, m.since, m.isRefreshing = min(m.overtaken, len(m.stack)), 0, false
	return result, m
}

func (k *keyspace) saveMisses(key string, m misses) {
	k.misses[key] = m
	if s := k.side(key); len(m.stack)+len(m.owing) == 0 && s.token == clientToken {
		s.release()
		k.sides[key] = s
	}
}

func (c *Cache) judgeSets(ctx context.Context, method string, db int, sets []backend.ClientSet, judge func(*keyspace, backend.ClientSet) backend.SetResult) ([]backend.SetResult, error) {
	results, err := perItem(ctx, c, method, db, sets, judge)
	if err != nil {
		return make([]backend.SetResult, len(sets)), err
	}
	return results, nil
}

func (k *keyspace) needsRoom(set backend.ClientSet) bool {
	m := k.readMisses(set.Key, 0)
	_, isOwed := m.takeOwed(set.Connection)
	return set.Condition == backend.IfMissing && !set.MustBeSent && m.isRefreshing && isOwed
}

// NeedScreening implements backend.MissTracker.
func (c *Cache) NeedScreening(ctx context.Context, db int, sets []backend.ClientSet) ([]bool, error) {
	needs, err := perItem(ctx, c, "NeedScreening", db, sets, func(k *keyspace, set backend.ClientSet) bool {
		result, _ := k.judge(set)
		return result.Outcome == backend.SetProvisional || (result.Outcome == backend.SetDropped && !set.MustBeSent) || k.needsRoom(set)
	})
	if err != nil {
		return make([]bool, len(sets)), err
	}
	return needs, nil
}

// ScreenSets implements backend.MissTracker. It notes no provisional value, since it has only the digest.
func (c *Cache) ScreenSets(ctx context.Context, db int, sets []backend.ClientSet) ([]backend.SetResult, error) {
	return c.judgeSets(ctx, "ScreenSets", db, sets, func(k *keyspace, set backend.ClientSet) backend.SetResult {
		isNX := set.Condition == backend.IfMissing
		if k.needsRoom(set) {
			k.delete(set.Key)
		}
		result, m := k.judge(set)
		if result.Outcome != backend.SetDropped {
			return result
		}
		if set.MustBeSent || (isNX && k.exists(set.Key)) {
			return backend.SetResult{}
		}
		k.saveMisses(set.Key, m)
		k.delete(set.Key)
		return result
	})
}

// ReviewSets implements backend.MissTracker.
func (c *Cache) ReviewSets(ctx context.Context, db int, sets []backend.ClientSet) ([]backend.SetResult, error) {
	return c.judgeSets(ctx, "ReviewSets", db, sets, func(k *keyspace, set backend.ClientSet) backend.SetResult {
		result, m := k.judge(set)
		k.saveMisses(set.Key, m)
		v, exists := k.get(set.Key)
		if set.Condition != backend.Always && (!exists || fmt.Sprintf("%x", sha1.Sum([]byte(v.text))) != set.Digest) {
			return backend.SetResult{}
		}
		switch end := k.now + toMillis(result.Left); {
		case !exists:
		case result.Outcome == backend.SetDropped:
			k.delete(set.Key)
		case result.Outcome == backend.SetProvisional:
			if v.expires == 0 || v.expires > end {
				v.expires = end
			}
			s := k.side(set.Key)
			s.provisional, s.ends = &v.text, end
			k.sides[set.Key], k.values[set.Key] = s, v
		case result.Outcome == backend.SetStored && v.expires != 0:
			v.expires += millis(float64(v.expires-k.now) * set.Jitter)
			k.values[set.Key] = v
		}
		return result
	})
}
