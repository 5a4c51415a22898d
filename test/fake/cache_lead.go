package fake

import (
	"context"
	"maps"
	"slices"
	"time"

	"levee/backend"
)

// A roster is as in roster.lua: it has when each definition was last seen, and what belongs
// to that. Nothing changes one in place.
type roster[T any] map[string]member[T]

type member[T any] struct {
	seen  millis
	state T
}

func (m member[T]) age(now millis) millis { return max(now-m.seen, m.seen-now) }

// checkIn returns the roster with mine seen now, and without the others that are older than alive.
func (r roster[T]) checkIn(mine string, now millis, alive time.Duration) roster[T] {
	next := roster[T]{}
	maps.Copy(next, r)
	maps.DeleteFunc(next, func(_ string, m member[T]) bool { return m.age(now) > toMillis(alive) })
	next[mine] = member[T]{now, r[mine].state}
	return next
}

// heldBy ignores a claim that has lapsed, or lasts longer than it was made for: the clock has gone back.
func (c jobClaim) heldBy(now millis) string {
	if left := c.until - now; left <= 0 || left > c.length {
		return ""
	}
	return c.holder
}

// A lead is one set of rules' part of the record of a binlog.
type lead struct {
	leader   jobClaim
	progress string
}

// Lead implements backend.Elector.
func (c *Cache) Lead(ctx context.Context, id backend.LeadID, ttl time.Duration, known, progress string) (backend.LeadRecord, error) {
	const alive = 2 * time.Second
	return atomically(ctx, c, "Lead", id.DB, func(k *keyspace) (record backend.LeadRecord, _ error) {
		l := k.leads[id.Log][id.Rules].state
		holder := l.leader.heldBy(k.now)
		record.Leads = holder == "" || holder == c.name
		if record.Leads {
			l.leader = jobClaim{c.name, k.now + toMillis(ttl), toMillis(ttl)}
		}
		if record.Leads && progress != "" && l.progress == known {
			l.progress = progress
		}
		for _, other := range k.leads[id.Log] {
			if l.progress == "" && other.state.progress != "" {
				record.Others = append(record.Others, other.state.progress)
			}
		}
		slices.Sort(record.Others)
		r := k.leads[id.Log].checkIn(id.Rules, k.now, alive)
		r[id.Rules] = member[lead]{k.now, l}
		k.leads[id.Log], record.Saved = r, l.progress
		return record, nil
	})
}

// WasFollowed implements backend.Elector.
func (c *Cache) WasFollowed(ctx context.Context, db int, log string) (bool, error) {
	return atomically(ctx, c, "WasFollowed", db, func(k *keyspace) (bool, error) { return k.leads[log] != nil, nil })
}
