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

// A lead is the leader and the checkpoint of one set of rules that follow a feed.
type lead struct {
	leader     jobClaim
	checkpoint string
}

// claimLead is as in lead.lua.
func (r *rulesRecord) claimLead(instance string, claim backend.LeadClaim, now millis) (record backend.LeadRecord) {
	const alive = 2 * time.Second
	l := r.leads[claim.Feed][claim.Rules].state
	holder := l.leader.heldBy(now)
	record.Leads = holder == "" || holder == instance
	if record.Leads {
		l.leader = jobClaim{instance, now + toMillis(claim.TTL), toMillis(claim.TTL)}
	}
	if record.Leads && claim.Checkpoint != "" && l.checkpoint == claim.Known {
		l.checkpoint = claim.Checkpoint
	}
	for _, other := range r.leads[claim.Feed] {
		if l.checkpoint == "" && other.state.checkpoint != "" {
			record.Others = append(record.Others, other.state.checkpoint)
		}
	}
	slices.Sort(record.Others)
	leads := r.leads[claim.Feed].checkIn(claim.Rules, now, alive)
	leads[claim.Rules] = member[lead]{now, l}
	r.leads[claim.Feed], record.Saved = leads, l.checkpoint
	return record
}

// WasFollowed implements backend.Elector.
func (c *Cache) WasFollowed(ctx context.Context, db int, feed string) (bool, error) {
	return atomically(ctx, c, "WasFollowed", db, func(k *keyspace) (bool, error) { return k.rules.leads[feed] != nil, nil })
}
