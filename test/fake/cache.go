// Package fake has stand-ins for Levee's servers. They need no socket, leave no
// goroutine or timer running and go by time.Now, so they work in testing/synctest.
// Package contract keeps the Cache true to the real one.
package fake

import (
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"levee/backend"
	"levee/bloomidx/bf"
	"levee/config"
)

// A Cache is one instance's backend.Cache, on a Store. Its Calls also cover the
// methods of its backlogs and trackers.
type Cache struct {
	*Calls
	store *Store
	name  string
	// kind is empty for strings.
	kind string
	*instanceState
}

// instanceState is shared by an instance's Caches of all types.
type instanceState struct {
	refusesTags atomic.Bool
	// The store's mutex guards these.
	era             int
	trackingDelayed bool
}

var _ backend.Cache = (*Cache)(nil)

// Instance returns the Cache of one more instance.
func (s *Store) Instance() *Cache {
	methods := slices.Concat(methodsOf[backend.Cache](), methodsOf[backend.Backlog](), methodsOf[backend.Tracker]())
	for _, name := range methodsOf[backend.TagStore]() {
		methods = append(methods, "Tags."+name)
	}
	neverFail := []string{"NewToken", "Incarnation", "Holding", "Backlog", "Tags", "Track", "Drop", "Close"}
	methods = slices.DeleteFunc(methods, func(name string) bool { return slices.Contains(neverFail, name) })
	return &Cache{Calls: newCalls(methods), store: s, name: rand.Text(), instanceState: &instanceState{}}
}

// Holding implements backend.Cache.
func (c *Cache) Holding(kind config.Type) backend.Cache {
	view := *c
	if !kind.IsString() {
		view.kind = kind.InRedis()
	}
	return &view
}

// Reread implements backend.Rereader. It knows one command, which it runs whatever is asked:
// the reply is the keys' values, in an array.
func (c *Cache) Reread(ctx context.Context, reads []*backend.CollectionReread) {
	for _, read := range reads {
		read.Err = c.do(ctx, "Reread", read.DB, func(k *keyspace) {
			var values []string
			for i := range read.Keys {
				key := &read.Keys[i]
				v, exists := k.get(key.Name)
				if key.IsGiven {
					v.text, exists = string(key.Value), true
				}
				key.Missing, key.Expires, values = !exists, int(v.expires), append(values, Bulk(v.text))
				if !exists {
					key.Expires = backend.NoKey
				}
			}
			read.Reply = []byte(Array(values...))
		})
	}
}

// with has the keyspace take the Cache's type for its own.
func (c *Cache) with(db int, step func(*keyspace)) {
	c.store.with(db, func(k *keyspace) {
		k.kind = c.kind
		defer func() { k.kind = "" }()
		step(k)
	})
}

// atomically makes a call whose effect is one step, as a script's is. The result is
// the zero value with any error.
func atomically[T any](ctx context.Context, c *Cache, method string, db int, effect func(*keyspace) (T, error)) (T, error) {
	var result, zero T
	err := c.run(ctx, method, func() (err error) {
		c.with(db, func(k *keyspace) { result, err = effect(k) })
		return err
	})
	if err != nil {
		return zero, err
	}
	return result, nil
}

// do is atomically for an effect that has no result.
func (c *Cache) do(ctx context.Context, method string, db int, effect func(*keyspace)) error {
	return c.run(ctx, method, func() error {
		c.with(db, effect)
		return nil
	})
}

// perItem is atomically for an effect that has one result per item.
func perItem[Item, Result any](ctx context.Context, c *Cache, method string, db int, items []Item, effect func(*keyspace, Item) Result) ([]Result, error) {
	return atomically(ctx, c, method, db, func(k *keyspace) ([]Result, error) {
		results := make([]Result, len(items))
		for i, item := range items {
			results[i] = effect(k, item)
		}
		return results, nil
	})
}

// NewToken implements backend.Leaser.
func (c *Cache) NewToken() string { return c.tokenPrefix() + rand.Text() }

// Era implements backend.Cache.
func (c *Cache) Era() int64 {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	return int64(c.store.era + c.era)
}

// Incarnation implements backend.Cache.
func (c *Cache) Incarnation(context.Context) string {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	return c.store.runID
}

func (c *Cache) tokenPrefix() string { return strconv.FormatInt(c.Era(), 10) + ":" }

func (c *Cache) isCurrent(token string) bool { return strings.HasPrefix(token, c.tokenPrefix()) }

// Drop implements backend.Cache. The calls that are held fail with ErrDropped.
func (c *Cache) Drop() {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	c.era++
	c.dropHeld()
	for _, t := range c.store.trackers {
		if t.cache == c {
			t.invalidateAll()
		}
	}
}

// EvictionPolicy implements backend.Cache.
func (c *Cache) EvictionPolicy(ctx context.Context) (string, error) {
	return atomically(ctx, c, "EvictionPolicy", 0, func(*keyspace) (string, error) {
		if c.store.policy == "" {
			return "", backend.ErrPolicyHidden
		}
		return c.store.policy, nil
	})
}

// Flush implements backend.Cache.
func (c *Cache) Flush(ctx context.Context, db int, command, _ string, backlogs []backend.BacklogID) (int, error) {
	return atomically(ctx, c, "Flush", db, func(*keyspace) (pending int, _ error) {
		for _, id := range backlogs {
			pending += len(c.store.backlog(id).entries)
		}
		if pending == 0 {
			c.store.flush(func(n int) bool { return n == db || strings.EqualFold(command, "flushall") })
		}
		return pending, nil
	})
}

// TestFilter implements backend.FilterTester. The filter has no false positives.
func (c *Cache) TestFilter(ctx context.Context, db int, key string, _ bf.Options, items [][]byte) (backend.SharedFilterResult, error) {
	return atomically(ctx, c, "TestFilter", db, func(k *keyspace) (backend.SharedFilterResult, error) {
		filter, err := k.filter(key)
		if err != nil {
			return backend.SharedFilterResult{}, err
		}
		result := backend.SharedFilterResult{Identity: c.store.runID + filter.text, Count: len(filter.items)}
		for _, item := range items {
			result.Has = append(result.Has, slices.Contains(filter.items, string(item)))
		}
		return result, nil
	})
}

// Describe implements backend.Inspector.
func (c *Cache) Describe(ctx context.Context, db int, key string) (backend.KeyState, error) {
	return atomically(ctx, c, "Describe", db, func(k *keyspace) (backend.KeyState, error) {
		s := k.side(key)
		return backend.KeyState{
			Value: k.bytes(key), TTL: k.ttl(key).duration(), Exists: k.exists(key),
			Lease: k.left(s.leased), Absence: k.left(s.absent), Provisional: k.left(s.settling),
			Fresh: (s.fresh - k.now).duration(), Recorded: s.fresh > 0,
		}, nil
	})
}

// Snapshots implements backend.Inspector.
func (c *Cache) Snapshots(ctx context.Context, db int, keys []string) ([]backend.Snapshot, error) {
	return perItem(ctx, c, "Snapshots", db, keys, func(k *keyspace, key string) backend.Snapshot {
		value := k.bytes(key)
		switch expires := k.values[key].expires; {
		case value == nil:
			return backend.Snapshot{}
		case expires == 0:
			return backend.Snapshot{Value: value, Expires: -1}
		default:
			return backend.Snapshot{Value: value, Expires: int(expires)}
		}
	})
}

// A jobClaim says who has a job, and until when.
type jobClaim struct {
	holder        string
	until, length millis
}

// TakeTurn implements backend.Elector.
func (c *Cache) TakeTurn(ctx context.Context, db int, job string, ttl time.Duration) (bool, error) {
	return atomically(ctx, c, "TakeTurn", db, func(k *keyspace) (bool, error) { return c.elect(k, job, ttl), nil })
}

func (c *Cache) elect(k *keyspace, job string, ttl time.Duration) bool {
	if claim := k.jobs[job]; claim.holder != c.name && claim.until > k.now {
		return false
	}
	k.jobs[job] = jobClaim{c.name, k.now + toMillis(ttl), toMillis(ttl)}
	return true
}
