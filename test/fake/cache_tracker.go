package fake

import (
	"context"
	"slices"
	"time"

	"levee/backend"
)

// longestCopy is how long a Mirror may keep a value that does not expire.
const longestCopy = time.Hour

// A cacheTracker calls its Mirror from the goroutine that made the change, with the
// store's mutex held. That mutex guards its fields.
type cacheTracker struct {
	cache  *Cache
	db     int
	mirror backend.Mirror

	tracked map[string]bool
	// reports wait, in order, while a Fetch is held or tracking is delayed.
	reports  []func()
	fetching int
}

// Track implements backend.Cache. A Fetch ends before it returns, unless tracking is
// delayed. So a hold on Fetch holds its caller.
func (c *Cache) Track(db int, mirror backend.Mirror) backend.Tracker {
	t := &cacheTracker{cache: c, db: db, mirror: mirror, tracked: map[string]bool{}}
	c.store.with(db, func(*keyspace) { c.store.trackers = append(c.store.trackers, t) })
	return t
}

// DelayTracking keeps back all that the instance's trackers report, as a slow
// connection would, until resume is called.
func (c *Cache) DelayTracking() (resume func()) {
	setDelayed := func(delayed bool) {
		c.store.mu.Lock()
		defer c.store.mu.Unlock()
		c.trackingDelayed = delayed
		for _, t := range c.store.trackers {
			t.deliver()
		}
	}
	setDelayed(true)
	return func() { setDelayed(false) }
}

// NotifyTracking implements backend.Cache.
func (c *Cache) NotifyTracking(ctx context.Context, db int, keys []string) error {
	return c.do(ctx, "NotifyTracking", db, func(k *keyspace) {
		for _, key := range keys {
			if !k.exists(key) {
				k.notify(key)
			}
		}
	})
}

func (t *cacheTracker) Fetch(key string, ticket uint64) {
	var value []byte
	sent, wasRead := time.Now(), false
	expires := sent.Add(longestCopy)
	report := func() { t.mirror.Fetched(key, ticket, value, expires) }

	err := t.cache.do(context.Background(), "Fetch", t.db, func(k *keyspace) {
		value = k.bytes(key)
		if ttl := k.ttl(key); ttl >= 0 {
			expires = sent.Add(ttl.duration())
		}
		t.tracked[key], wasRead = true, true
		t.fetching++
		t.report(report)
	})
	t.cache.store.with(t.db, func(*keyspace) {
		if err != nil {
			value = nil
			t.invalidateAll()
		}
		if wasRead {
			t.fetching--
			t.deliver()
		} else {
			t.report(report)
		}
	})
}

func (t *cacheTracker) Close() {
	s := t.cache.store
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trackers = slices.DeleteFunc(s.trackers, func(other *cacheTracker) bool { return other == t })
}

func (t *cacheTracker) invalidate(key string) {
	if t.tracked[key] {
		delete(t.tracked, key)
		t.report(func() { t.mirror.Invalidate(key) })
	}
}

func (t *cacheTracker) invalidateAll() {
	clear(t.tracked)
	t.report(t.mirror.InvalidateAll)
}

func (t *cacheTracker) report(call func()) {
	t.reports = append(t.reports, call)
	t.deliver()
}

func (t *cacheTracker) deliver() {
	if t.fetching > 0 || t.cache.trackingDelayed {
		return
	}
	for _, call := range t.reports {
		call()
	}
	t.reports = nil
}
