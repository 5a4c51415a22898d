package cache

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"levee/backend"
	"levee/backend/redis"
	"levee/backend/redis/relay"
	"levee/backend/redis/slot"
	"levee/wire"
)

const (
	// trackingPause is the pause after a connection on which tracking could not be turned on.
	trackingPause = time.Second
	// longestCopy is how long a mirror may keep a value that does not expire.
	longestCopy = time.Hour
)

// A tracker fetches values over a connection on which Redis reports their next
// change.
type tracker struct {
	redis  *redis.Server
	db     int
	mirror backend.Mirror

	mu      sync.Mutex // guards current
	current map[*relay.Pool]*trackingConn
}

// A trackingConn is a tracker's connection to one server.
type trackingConn struct {
	mirror   backend.Mirror
	link     *relay.Link
	opened   time.Time
	on, lost atomic.Bool
}

// Track implements backend.Cache.
func (c *Cache) Track(db int, mirror backend.Mirror) backend.Tracker {
	return &tracker{redis: c.redis, db: db, mirror: mirror, current: map[*relay.Pool]*trackingConn{}}
}

func (t *tracker) Fetch(key string, ticket uint64) {
	c := t.connection(t.redis.Upstream().PoolOf(slot.Of(key)))
	sent := time.Now()
	x := &relay.Exchange{RESP3: true}
	x.Add(wire.AppendCommand(nil, "PTTL", key))
	x.Add(wire.AppendCommand(nil, "GET", key))
	x.Done = func(err error) {
		var value []byte
		expires := sent.Add(longestCopy)
		switch {
		case err != nil:
			c.Lost()
		case len(x.PushesBefore(1)) > 0:
			// The two replies may be about different values.
			c.Push(x.PushesBefore(1))
		case c.on.Load() && x.Reply(0).HasPrefix(":") && x.Reply(1).HasPrefix("$"):
			value = x.Reply(1).Text()
			if x.Reply(0).Int() != -1 {
				expires = sent.Add(readDuration(x.Reply(0)))
			}
		}
		t.mirror.Fetched(key, ticket, value, expires)
	}
	c.link.Send(x)
}

func (t *tracker) connection(pool *relay.Pool) *trackingConn {
	t.mu.Lock()
	defer t.mu.Unlock()
	if old := t.current[pool]; old == nil || old.needsReplacing() {
		login := relay.Login{Credentials: t.redis.Credentials(), DB: t.db, RESP3: true}
		c := &trackingConn{mirror: t.mirror, link: pool.Open(login), opened: time.Now()}
		c.link.Own(c)
		x := &relay.Exchange{Request: wire.AppendCommand(nil, "CLIENT", "TRACKING", "ON"), Count: 1, RESP3: true}
		x.Done = func(err error) { c.on.Store(err == nil && x.Reply(0).HasPrefix("+OK")) }
		c.link.Send(x)
		t.current[pool] = c
	}
	return t.current[pool]
}

func (t *tracker) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.current {
		c.link.Close()
	}
}

func (c *trackingConn) needsReplacing() bool {
	return c.lost.Load() && (c.on.Load() || time.Since(c.opened) > trackingPause)
}

// Push implements relay.Owner.
func (c *trackingConn) Push(frames []byte) {
	for frame := range wire.Frames(frames) {
		keys := frame.Field("invalidate")
		if keys.IsNull() {
			c.mirror.InvalidateAll()
		}
		for _, key := range keys.All() {
			c.mirror.Invalidate(string(key.Text()))
		}
	}
}

// Lost implements relay.Owner.
func (c *trackingConn) Lost() {
	c.lost.Store(true)
	c.mirror.InvalidateAll()
}

// NotifyTracking implements backend.Cache.
func (c *Cache) NotifyTracking(ctx context.Context, db int, keys []string) error {
	_, err := c.runEach(ctx, db, "signal tracking clients", c.scripts.notifyTracking, redis.Call{}, len(keys), func(call *redis.Call, i int) {
		call.Keys = append(call.Keys, keys[i])
	})
	return err
}
