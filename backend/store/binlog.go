package store

import (
	"context"
	"fmt"
	"strings"
	"time"

	"levee/backend/cluster"
	"levee/backend/relay"
	"levee/config"
	"levee/resp/wire"
)

// scanPage is how many keys one step of a scan looks at.
const scanPage = "1000"

// Lead claims the job of invalidating a rule's keys for ttl, unless another
// instance has it. The leader's progress replaces the saved one, if that is
// still known. Lead returns the progress that is saved afterwards.
func (s *Store) Lead(ctx context.Context, db int, rule string, ttl time.Duration, known, progress string) (leads bool, saved string, err error) {
	results, err := s.runEach(ctx, db, s.scripts.lead, []any{s.instance, ttl.Milliseconds(), known, progress}, 1, func(c *call, _ int) {
		c.keys = []string{config.ReservedPrefix + "binlog:" + rule}
	})
	if err != nil {
		return false, "", fmt.Errorf("save the binlog position: %w", err)
	}
	return results[0] == int64(1), results[1].(string), nil
}

// Invalidate deletes the keys that hold a string, and ends the leases and cached
// absences of all. A key of another type is the application's own.
func (s *Store) Invalidate(ctx context.Context, db int, keys []string) error {
	if s.Cluster() != nil {
		return s.invalidateApart(ctx, keys)
	}
	_, err := s.runEach(ctx, db, s.scripts.drop, nil, len(keys), func(c *call, i int) {
		c.keys = append(c.keys, keys[i], sideKey(keys[i]))
	})
	if err != nil {
		return fmt.Errorf("invalidate: %w", err)
	}
	return nil
}

// invalidateApart touches one key at a time, which works while a slot moves.
func (s *Store) invalidateApart(ctx context.Context, keys []string) error {
	if err := s.Release(ctx, 0, keys); err != nil {
		return err
	}
	_, err := s.runEach(ctx, 0, s.scripts.remove, []any{""}, len(keys), func(c *call, i int) {
		c.keys, c.args = append(c.keys, keys[i]), append(c.args, "")
	})
	if err != nil {
		return fmt.Errorf("invalidate: %w", err)
	}
	return nil
}

// A Visit takes one page of a scan, and the time that Redis took over it.
type Visit func(keys []string, took time.Duration) error

// ScanKeys visits the keys, of any type, that start with prefix.
func (s *Store) ScanKeys(ctx context.Context, db int, prefix string, visit Visit) error {
	return s.scanAll(ctx, db, startingWith(prefix), visit)
}

// ScanSideKeys visits the keys that start with prefix and have a side key.
func (s *Store) ScanSideKeys(ctx context.Context, db int, prefix string, visit Visit) error {
	return s.scanAll(ctx, db, config.ReservedPrefix+"{*}"+startingWith(prefix), func(keys []string, took time.Duration) error {
		for i := range keys {
			_, keys[i], _ = strings.Cut(keys[i], "}")
		}
		return visit(keys, took)
	})
}

func startingWith(prefix string) string {
	return strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`).Replace(prefix) + "*"
}

func (s *Store) scanAll(ctx context.Context, db int, match string, visit Visit) error {
	c := s.Cluster()
	if c == nil {
		return s.scanPool(ctx, s.pool, db, match, visit)
	}
	moves := c.Moves()
	for _, node := range c.Primaries() {
		if err := s.scanPool(ctx, node.Pool, db, match, visit); err != nil {
			return err
		}
	}
	if c.Moves() != moves {
		return cluster.ErrMoved
	}
	return nil
}

func (s *Store) scanPool(ctx context.Context, pool *relay.Pool, db int, match string, visit Visit) error {
	for cursor := "0"; ; {
		started := time.Now()
		replies, err := pool.Shared(relay.Login{Credentials: s.Credentials(), DB: db}, 0).DoAll(ctx,
			wire.AppendCommand(nil, "SCAN", cursor, "MATCH", match, "COUNT", scanPage))
		if err == nil && replies[0].IsError() {
			err = refusal(string(replies[0].Text()))
		}
		if err != nil {
			return fmt.Errorf("scan Redis: %w", err)
		}
		page := replies[0].Elements()
		var keys []string
		for _, key := range page[1].All() {
			keys = append(keys, string(key.Text()))
		}
		cursor = string(page[0].Text())
		if err := visit(keys, time.Since(started)); err != nil || cursor == "0" {
			return err
		}
	}
}
