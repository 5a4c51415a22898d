package cache

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"levee/backend"
	"levee/backend/redis"
)

// TakeTurn implements backend.Elector.
func (c *Cache) TakeTurn(ctx context.Context, db int, job string, ttl time.Duration) (bool, error) {
	reply, err := c.run(ctx, db, c.scripts.takeTurn, redis.Call{Keys: []string{jobKey(job)}, Args: []string{c.instance, spellDuration(ttl)}})
	if err != nil {
		return false, fmt.Errorf("claim %s: %w", job, err)
	}
	return readBool(reply), nil
}

// Lead implements backend.Elector.
func (c *Cache) Lead(ctx context.Context, rule backend.RuleID, ttl time.Duration, known, progress string) (leads bool, saved string, err error) {
	args := []string{c.instance, rule.Definition, spellDuration(ttl), known, progress}
	reply, err := c.run(ctx, rule.DB, c.scripts.lead, redis.Call{Keys: []string{leadKey(rule.Name)}, Args: args})
	if err != nil {
		return false, "", fmt.Errorf("save the binlog position: %w", err)
	}
	parts := reply.Elements()
	return readBool(parts[0]), string(parts[1].Text()), nil
}

// WasFollowed implements backend.Elector.
func (c *Cache) WasFollowed(ctx context.Context, db int, rule string) (bool, error) {
	replies, err := c.readEach(ctx, db, []string{leadKey(rule)}, "EXISTS")
	if err != nil {
		return false, err
	}
	return readBool(replies[0]), redis.ReplyError(replies[0])
}

// Sweeps implements backend.Elector.
func (c *Cache) Sweeps(ctx context.Context, rule backend.RuleID, r backend.SweepReport) (backend.SweepRecord, error) {
	args := []string{
		c.instance, rule.Definition, spellDuration(r.Alive), strconv.Itoa(int(r.Asks)), strconv.Itoa(r.Met),
		r.Servers, r.LastServers, spellBool(r.First), spellBool(r.WasOff), spellBool(r.CatchesUp),
	}
	reply, err := c.run(ctx, rule.DB, c.scripts.sweeps, redis.Call{Keys: []string{sweepsKey(rule.Name)}, Args: args})
	if err != nil {
		return backend.SweepRecord{}, fmt.Errorf("read the record of sweeps: %w", err)
	}
	parts := reply.Elements()
	return backend.SweepRecord{Asked: parts[0].Int(), Urgent: parts[1].Int(), Met: parts[2].Int(), Mine: readBool(parts[3]), Break: string(parts[4].Text())}, nil
}
