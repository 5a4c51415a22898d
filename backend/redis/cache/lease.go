package cache

import (
	"context"
	"crypto/rand"
	"strconv"
	"strings"
	"time"

	"levee/backend"
	"levee/backend/redis"
	"levee/config"
)

// unansweredWait is how long to wait before asking again about a key whose node did not answer.
const unansweredWait = 100 * time.Millisecond

// NewToken implements backend.Leaser. A token starts with the era of Redis, since:
//
//	A:     takes the lease, reads the old row
//	B:     commits the new row, voids the lease
//	Redis: fails over to a replica that has the lease, and not its end
//	A:     fills the old row
func (c *Cache) NewToken() string { return c.tokenPrefix() + rand.Text() }

func (c *Cache) tokenPrefix() string { return strconv.FormatInt(c.redis.Era(), 10) + ":" }

// Lease implements backend.Leaser.
func (c *Cache) Lease(ctx context.Context, db int, token string, ttl time.Duration, claims []backend.LeaseRequest) ([]backend.LeaseResult, error) {
	replies, err := c.runEach(ctx, db, "take leases", c.scripts.lease, withArgs(token, spellDuration(ttl)), len(claims), func(call *redis.Call, i int) {
		call.Keys = append(call.Keys, claims[i].Key, leaseKey.of(claims[i].Key))
		call.Args = append(call.Args, string(claims[i].Mode), spellBool(claims[i].Found))
	})
	if err != nil && !c.isSharded() {
		return nil, err
	}
	results := make([]backend.LeaseResult, len(replies))
	for i, reply := range replies {
		switch value := readString(reply); {
		case value != nil:
			results[i] = backend.LeaseResult{Status: backend.Present, Value: value}
		case isInteger(reply) && reply.Int() < 0:
			results[i] = backend.LeaseResult{Status: backend.Held, HeldUntil: -int64(reply.Int())}
		case isInteger(reply):
			results[i].Status = backend.LeaseStatus(reply.Int())
		default:
			results[i] = backend.LeaseResult{Status: backend.Unleased, Err: err}
		}
	}
	return results, nil
}

// Due implements backend.Leaser.
func (c *Cache) Due(ctx context.Context, db int, r backend.RefreshQuery) ([]time.Duration, error) {
	common := withArgs(r.Token, spellDuration(r.Lease), spellDuration(r.Ahead), spellBool(r.Stale == config.Forever))
	replies, err := c.runEach(ctx, db, "read the age of values", c.scripts.due, common, len(r.Keys), func(call *redis.Call, i int) {
		call.Keys = appendAllKeys(call.Keys, r.Keys[i])
	})
	if err != nil && !c.isSharded() {
		return nil, err
	}
	waits := make([]time.Duration, len(replies))
	for i, reply := range replies {
		waits[i] = unansweredWait
		if isInteger(reply) {
			waits[i] = readDuration(reply)
		}
	}
	return waits, err
}

// Adopt implements backend.Leaser.
func (c *Cache) Adopt(ctx context.Context, db int, values []backend.CachedValue) (adopted []string, err error) {
	replies, err := c.runEach(ctx, db, "adopt expired values", c.scripts.adopt, redis.Call{}, len(values), func(call *redis.Call, i int) {
		call.Keys = append(call.Keys, values[i].Key, recordKey.of(values[i].Key))
		call.Args = append(call.Args, digest(values[i].Value))
	})
	return keysWhereTrue(values, replies), err
}

// Fill implements backend.Leaser.
func (c *Cache) Fill(ctx context.Context, db int, freshness backend.FillOptions, fills []backend.Fill) ([]backend.FillResult, error) {
	common := withArgs(spellStale(freshness.Stale), spellBool(freshness.Recorded || freshness.Stale != 0), pendingKey(freshness.Backlog))
	era := c.tokenPrefix()
	replies, err := c.runEach(ctx, db, "fill", c.scripts.fill, common, len(fills), func(call *redis.Call, i int) {
		f := fills[i]
		if !strings.HasPrefix(f.Token, era) {
			f.Kind = backend.FillNothing
		}
		call.Keys = appendAllKeys(call.Keys, f.Key)
		call.Args = append(call.Args, f.Token, strconv.Itoa(int(f.Kind)), string(f.Value), spellDuration(f.TTL))
	})
	results := make([]backend.FillResult, len(replies))
	for i, reply := range replies {
		switch left := readDuration(reply); {
		case !isInteger(reply):
			results[i].Provisional = backend.ProvisionalTime
		case left >= 0:
			results[i] = backend.FillResult{Accepted: true, Provisional: left}
		}
	}
	return results, err
}

func spellStale(stale time.Duration) string {
	if stale == config.Forever {
		return "-1"
	}
	return spellDuration(stale)
}
