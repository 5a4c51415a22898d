package redis

import (
	"context"
	"fmt"
	"strings"
	"time"

	"levee/backend/redis/cluster"
	"levee/backend/redis/relay"
)

// scanPage is how many keys one step of a scan looks at.
const scanPage = "1000"

// Glob returns the pattern of the keys that start with prefix.
func Glob(prefix string) string {
	return strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`).Replace(prefix) + "*"
}

// Scan visits, a page at a time, the keys that match a pattern on every primary.
// It fails if slots have moved meanwhile, since it may then have missed some.
func (s *Server) Scan(ctx context.Context, db int, match string, visit func(keys []string, took time.Duration) error) error {
	upstream := s.Upstream()
	moves := upstream.Moves()
	for _, pool := range upstream.Primaries() {
		if err := s.scanPrimary(ctx, pool, db, match, visit); err != nil {
			return err
		}
	}
	if upstream.Moves() != moves {
		return cluster.ErrMoved
	}
	return nil
}

func (s *Server) scanPrimary(ctx context.Context, pool *relay.Pool, db int, match string, visit func(keys []string, took time.Duration) error) error {
	for cursor := "0"; ; {
		started := time.Now()
		reply, err := Ask(ctx, pool.Shared(s.Login(db), 0), "SCAN", cursor, "MATCH", match, "COUNT", scanPage)
		if err != nil {
			return fmt.Errorf("scan Redis: %w", err)
		}
		page := reply.Elements()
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
