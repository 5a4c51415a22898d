package cache

import (
	"context"
	"fmt"
	"slices"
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
func (c *Cache) Lead(ctx context.Context, id backend.LeadID, ttl time.Duration, known, progress string) (backend.LeadRecord, error) {
	args := []string{c.instance, id.Rules, spellDuration(ttl), known, progress}
	reply, err := c.run(ctx, id.DB, c.scripts.lead, redis.Call{Keys: []string{leadKey(id.Log)}, Args: args})
	if err != nil {
		return backend.LeadRecord{}, fmt.Errorf("save the binlog position: %w", err)
	}
	parts := reply.Elements()
	record := backend.LeadRecord{Leads: readBool(parts[0]), Saved: string(parts[1].Text())}
	for _, other := range parts[2:] {
		record.Others = append(record.Others, string(other.Text()))
	}
	slices.Sort(record.Others)
	return record, nil
}

// WasFollowed implements backend.Elector.
func (c *Cache) WasFollowed(ctx context.Context, db int, log string) (bool, error) {
	return c.exists(ctx, db, leadKey(log))
}

func (c *Cache) exists(ctx context.Context, db int, key string) (bool, error) {
	replies, err := c.readEach(ctx, db, []string{key}, "EXISTS")
	if err != nil {
		return false, err
	}
	return readBool(replies[0]), redis.ReplyError(replies[0])
}
