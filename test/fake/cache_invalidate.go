package fake

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"levee/backend"
)

// keysPerPage is the most keys in one page of a scan.
const keysPerPage = 1000

// Invalidate implements backend.Invalidator.
func (c *Cache) Invalidate(ctx context.Context, db int, keys []string) error {
	return c.do(ctx, "Invalidate", db, func(k *keyspace) {
		for _, key := range keys {
			k.sides[key] = sideKey{settling: k.side(key).settling}
			k.deleteString(key)
		}
	})
}

// Release implements backend.Invalidator.
func (c *Cache) Release(ctx context.Context, db int, keys []string) error {
	return c.do(ctx, "Release", db, func(k *keyspace) {
		for _, key := range keys {
			s := k.side(key)
			s.release()
			k.sides[key] = s
		}
	})
}

// ScanKeys implements backend.Invalidator. It visits the keys that there were when it began.
func (c *Cache) ScanKeys(ctx context.Context, db int, prefix string, visit backend.VisitKeys) error {
	return c.scan(ctx, "ScanKeys", db, prefix, func(keys, _ []string, took time.Duration) error { return visit(keys, took) })
}

// ScanCached implements backend.Invalidator, in the manner of ScanKeys.
func (c *Cache) ScanCached(ctx context.Context, db int, prefix string, visit backend.VisitCached) error {
	return c.scan(ctx, "ScanCached", db, prefix, visit)
}

func (c *Cache) scan(ctx context.Context, method string, db int, prefix string, visit backend.VisitCached) error {
	var leased []string
	keys, err := atomically(ctx, c, method, db, func(k *keyspace) ([]string, error) {
		leased = slices.DeleteFunc(slices.Sorted(maps.Keys(k.sides)), func(key string) bool { return max(k.sides[key].leased, k.sides[key].absent) <= k.now })
		return k.keys(), nil
	})
	if err != nil {
		return err
	}
	isOther := func(key string) bool { return !strings.HasPrefix(key, prefix) }
	for page := range slices.Chunk(slices.DeleteFunc(keys, isOther), keysPerPage) {
		if err := visit(page, nil, 0); err != nil {
			return err
		}
	}
	for page := range slices.Chunk(slices.DeleteFunc(leased, isOther), keysPerPage) {
		if err := visit(nil, page, 0); err != nil {
			return err
		}
	}
	return nil
}

// Values implements backend.Invalidator.
func (c *Cache) Values(ctx context.Context, db int, backlog string, keys []string) ([]backend.CachedValue, error) {
	return atomically(ctx, c, "Values", db, func(k *keyspace) (values []backend.CachedValue, _ error) {
		for _, key := range keys {
			if value := k.bytes(key); value != nil && !k.isPending(backlog, key) {
				values = append(values, backend.CachedValue{Key: key, Value: value, IsPermanent: k.values[key].expires == 0})
			}
		}
		return values, nil
	})
}

// Recorded implements backend.Invalidator.
func (c *Cache) Recorded(ctx context.Context, db int, values []backend.CachedValue) ([]bool, error) {
	return perItem(ctx, c, "Recorded", db, values, func(k *keyspace, v backend.CachedValue) bool {
		s := k.side(v.Key)
		matches := func(record *string) bool { return record != nil && *record == string(v.Value) }
		return matches(s.filled) || matches(s.provisional)
	})
}

// Remove implements backend.Invalidator.
func (c *Cache) Remove(ctx context.Context, db int, backlog string, values []backend.CachedValue) ([]string, error) {
	return atomically(ctx, c, "Remove", db, func(k *keyspace) (removed []string, _ error) {
		for _, v := range values {
			if k.holds(v.Key, string(v.Value)) && !k.isPending(backlog, v.Key) {
				k.delete(v.Key)
				removed = append(removed, v.Key)
			}
		}
		return removed, nil
	})
}

// ListProvisional implements backend.Retractor.
func (c *Cache) ListProvisional(ctx context.Context, db int, fills []backend.ProvisionalFill) error {
	return c.do(ctx, "ListProvisional", db, func(k *keyspace) {
		for _, f := range fills {
			k.provisional[f.Key] = k.now + toMillis(f.Left)
		}
	})
}

// TakeEnded implements backend.Retractor.
func (c *Cache) TakeEnded(ctx context.Context, db, n int) ([]string, error) {
	return atomically(ctx, c, "TakeEnded", db, func(k *keyspace) (ended []string, _ error) {
		byEnd := func(a, b string) int {
			return cmp.Or(cmp.Compare(k.provisional[a], k.provisional[b]), cmp.Compare(a, b))
		}
		for _, key := range slices.SortedFunc(maps.Keys(k.provisional), byEnd) {
			if len(ended) < n && k.provisional[key] <= k.now {
				ended = append(ended, key)
				delete(k.provisional, key)
			}
		}
		return ended, nil
	})
}

// Retract implements backend.Retractor.
func (c *Cache) Retract(ctx context.Context, db int, keys []string, early bool) ([]backend.ProvisionalFill, error) {
	remaining, err := atomically(ctx, c, "Retract", db, func(k *keyspace) (remaining []backend.ProvisionalFill, _ error) {
		for _, key := range keys {
			switch s := k.side(key); {
			case s.provisional == nil:
			case s.ends > k.now && !early:
				remaining = append(remaining, backend.ProvisionalFill{Key: key, Left: k.left(s.ends)})
			default:
				if v, _ := k.get(key); v.kind != "" || k.holds(key, *s.provisional) {
					k.delete(key)
				}
				s.provisional, s.ends = nil, 0
				k.sides[key] = s
			}
		}
		return remaining, nil
	})
	if err != nil {
		for _, key := range keys {
			remaining = append(remaining, backend.ProvisionalFill{Key: key})
		}
	}
	return remaining, err
}
