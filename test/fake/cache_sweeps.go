package fake

import (
	"context"
	"maps"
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

// A lead is one definition's part of a rule's record of the binlog.
type lead struct {
	leader   jobClaim
	progress string
}

// Lead implements backend.Elector.
func (c *Cache) Lead(ctx context.Context, rule backend.RuleID, ttl time.Duration, known, progress string) (leads bool, saved string, err error) {
	const alive = 2 * time.Second
	err = c.do(ctx, "Lead", rule.DB, func(k *keyspace) {
		r := k.leads[rule.Name].checkIn(rule.Definition, k.now, alive)
		l := r[rule.Definition].state
		holder := l.leader.heldBy(k.now)
		leads = holder == "" || holder == c.name
		if leads {
			l.leader = jobClaim{c.name, k.now + toMillis(ttl), toMillis(ttl)}
		}
		if leads && progress != "" && l.progress == known {
			l.progress = progress
		}
		r[rule.Definition] = member[lead]{k.now, l}
		k.leads[rule.Name], saved = r, l.progress
	})
	if err != nil {
		return false, "", err
	}
	return leads, saved, nil
}

// WasFollowed implements backend.Elector.
func (c *Cache) WasFollowed(ctx context.Context, db int, rule string) (bool, error) {
	return atomically(ctx, c, "WasFollowed", db, func(k *keyspace) (bool, error) { return k.leads[rule] != nil, nil })
}

// A sweepRecord is as in sweeps.lua.
type sweepRecord struct {
	asked, urgent int
	servers       string
	definitions   roster[sweeps]
}

// sweeps is one definition's part of that.
type sweeps struct {
	met     int
	sweeper jobClaim
}

func (r sweepRecord) findBreak(after roster[sweeps], definition string, report backend.SweepReport, now millis) string {
	before := report.LastServers
	if before == "" {
		before = r.servers
	}
	mine, isKnown := r.definitions[definition]
	switch {
	case report.Servers != "" && before != "" && before != report.Servers:
		return "Redis or the database has restarted, or is another"
	case r.definitions == nil:
		return ""
	case !isKnown || (report.First && len(after) > 1):
		return "the rule has had other settings"
	case len(after) < len(r.definitions):
		return "the last instance with other settings has gone"
	case report.WasOff || (mine.age(now) > toMillis(report.Alive) && !report.CatchesUp):
		return "the rule has been off"
	}
	return ""
}

// Sweeps implements backend.Elector.
func (c *Cache) Sweeps(ctx context.Context, rule backend.RuleID, report backend.SweepReport) (backend.SweepRecord, error) {
	return atomically(ctx, c, "Sweeps", rule.DB, func(k *keyspace) (backend.SweepRecord, error) {
		r, alive := k.sweeps[rule.Name], toMillis(report.Alive)
		definitions := r.definitions.checkIn(rule.Definition, k.now, report.Alive)
		found := r.findBreak(definitions, rule.Definition, report, k.now)
		if found != "" {
			report.Asks = backend.UrgentSweep
		}
		s := definitions[rule.Definition].state
		s.sweeper.length = alive
		holder := s.sweeper.heldBy(k.now)
		if holder == c.name && report.Met <= r.asked {
			s.met = max(s.met, report.Met)
		}
		if report.Asks != backend.NoSweep {
			r.asked++
		}
		if report.Asks == backend.UrgentSweep {
			r.urgent = r.asked
		}
		if report.Servers != "" {
			r.servers = report.Servers
		}

		isMine := s.met < r.asked && rule.Definition != backend.Off && (holder == "" || holder == c.name)
		if isMine {
			s.sweeper = jobClaim{c.name, k.now + alive, alive}
		} else if s.met == r.asked {
			s.sweeper = jobClaim{}
		}
		definitions[rule.Definition] = member[sweeps]{k.now, s}
		r.definitions = definitions
		k.sweeps[rule.Name] = r
		return backend.SweepRecord{Asked: r.asked, Urgent: r.urgent, Met: s.met, Mine: isMine, Break: found}, nil
	})
}
