package store

import (
	"context"
	"fmt"
	"slices"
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

// Invalidate deletes keys, with their leases and cached absences.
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
	writes, names, deletes := make([]Write, len(keys)), make([][]byte, len(keys)), make([][]byte, len(keys))
	for i, key := range keys {
		writes[i], names[i], deletes[i] = Write{Key: key, Stores: true}, []byte(key), wire.AppendCommand(nil, "DEL", key)
	}
	if _, err := s.Void(ctx, 0, writes); err != nil {
		return err
	}
	replies, err := s.Do(ctx, relay.Login{Credentials: s.Credentials()}, names, deletes)
	if i := slices.IndexFunc(replies, wire.Frame.IsError); i >= 0 {
		return refusal(string(replies[i].Text()))
	}
	return err
}

// Scan visits, a page at a time, the keys that start with prefix: first those
// that have a side key, and then those that have a value. A load that was under
// way at the start has its lease visited, or else its fill.
func (s *Store) Scan(ctx context.Context, db int, prefix string, visit func(keys []string, took time.Duration) error) error {
	pattern := strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`).Replace(prefix) + "*"
	err := s.scanAll(ctx, db, config.ReservedPrefix+"{*}"+pattern, func(keys []string, took time.Duration) error {
		for i := range keys {
			_, keys[i], _ = strings.Cut(keys[i], "}")
		}
		return visit(keys, took)
	})
	if err != nil {
		return err
	}
	return s.scanAll(ctx, db, pattern, visit)
}

func (s *Store) scanAll(ctx context.Context, db int, match string, visit func([]string, time.Duration) error) error {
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

func (s *Store) scanPool(ctx context.Context, pool *relay.Pool, db int, match string, visit func([]string, time.Duration) error) error {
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
