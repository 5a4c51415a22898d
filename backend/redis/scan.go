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

// A keyPlacement is a fingerprint of which nodes hold which keys. Scan compares two of them to notice that keys have
// moved.
type keyPlacement struct {
	holders []*relay.Pool
	// layout changes whenever a slot has a new owner. migrations changes whenever MIGRATE moves a key, and
	// is empty if a node refuses INFO.
	layout, migrations string
}

func (s *Server) keyPlacement(ctx context.Context) (p keyPlacement, err error) {
	p.holders, p.layout, err = s.Upstream().Holders(ctx)
	if err != nil || !s.Upstream().IsSharded() {
		return p, err
	}
	var counts []string
	for _, pool := range p.holders {
		info, err := Ask(ctx, pool.Shared(s.Login(0), 0), "INFO", "commandstats")
		if IsRefusal(err) {
			return p, nil
		}
		if err != nil {
			return p, err
		}
		counts = append(counts, infoField(info, "cmdstat_migrate"))
	}
	slices.Sort(counts)
	p.migrations = fmt.Sprint(counts)
	return p, nil
}

// Scan visits, a page at a time, the keys that match a pattern on every primary. It fails if keys have
// moved meanwhile, since a key may have gone to a node that was already scanned. If Redis hides its
// migrations, Scan goes round twice, which finds any key that has moved once.
func (s *Server) Scan(ctx context.Context, db int, match string, visit func(keys []string, took time.Duration) error) error {
	before, err := s.keyPlacement(ctx)
	if err != nil {
		return err
	}
	pools := before.holders
	if s.Upstream().IsSharded() && before.migrations == "" {
		pools = slices.Concat(pools, pools)
	}
	for _, pool := range pools {
		if err := s.scanPrimary(ctx, pool, db, match, visit); err != nil {
			return err
		}
	}
	after, err := s.keyPlacement(ctx)
	if err == nil && (after.layout != before.layout || after.migrations != before.migrations) {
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
