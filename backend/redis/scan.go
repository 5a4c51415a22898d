package redis

import (
	"context"
	"fmt"
	"slices"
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

// keyPlacement returns the nodes that may hold keys, and a fingerprint that changes whenever a slot has a new owner.
// Unless a node refuses INFO, which hidesMigrations reports, it also changes whenever MIGRATE moves a key.
func (s *Server) keyPlacement(ctx context.Context) (holders []*relay.Pool, fingerprint string, hidesMigrations bool, err error) {
	holders, layout, err := s.Upstream().Holders(ctx)
	if err != nil || !s.Upstream().IsSharded() {
		return holders, layout, false, err
	}
	var counts []string
	for _, pool := range holders {
		info, err := Ask(ctx, pool.Shared(s.Login(0), 0), "INFO", "commandstats")
		if IsRefusal(err) {
			return holders, layout, true, nil
		}
		if err != nil {
			return nil, "", false, err
		}
		counts = append(counts, infoField(info, "cmdstat_migrate"))
	}
	slices.Sort(counts)
	return holders, fmt.Sprint(layout, counts), false, nil
}

// Scan visits, a page at a time, the keys that match a pattern on every primary. It fails if keys have
// moved meanwhile, since a key may have gone to a node that was already scanned. If Redis hides its
// migrations, Scan goes round twice, which finds any key that has moved once.
func (s *Server) Scan(ctx context.Context, db int, match string, visit func(keys []string, took time.Duration) error) error {
	pools, before, hidesMigrations, err := s.keyPlacement(ctx)
	if err != nil {
		return err
	}
	if hidesMigrations {
		pools = slices.Concat(pools, pools)
	}
	for _, pool := range pools {
		if err := s.scanPrimary(ctx, pool, db, match, visit); err != nil {
			return err
		}
	}
	_, after, _, err := s.keyPlacement(ctx)
	if err == nil && after != before {
		return cluster.ErrMoved
	}
	return err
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
