package cache

import (
	"sync"
	"sync/atomic"
	"time"

	"levee/backend"
	"levee/backend/redis/relay"
	"levee/backend/redis/slot"
	"levee/wire"
)

// trackingPause follows a connection on which tracking could not be turned on.
const trackingPause = time.Second

// A Tracker fetches values over a connection on which Redis reports their next
// change.
type Tracker struct {
	store  *Cache
	login  relay.Login
	mirror backend.Mirror

	mu      sync.Mutex // guards current
	current map[*relay.Pool]*tracking
}

// tracking is one connection of a Tracker's.
type tracking struct {
	*Tracker
	link     *relay.Link
	opened   time.Time
	on, lost atomic.Bool
}

// Track returns a Tracker for the keys of one database.
func (s *Cache) Track(db int, mirror backend.Mirror) backend.Tracker {
	return &Tracker{store: s, current: map[*relay.Pool]*tracking{}, login: relay.Login{Credentials: s.redis.Credentials(), DB: db, RESP3: true}, mirror: mirror}
}

// Fetch reads key in the background, and gives ticket back with the result.
func (t *Tracker) Fetch(key string, ticket uint64) {
	c, sent := t.connection(t.store.redis.Upstream().PoolOf(slot.Of(key))), time.Now()
	x := &relay.Exchange{RESP3: true}
	x.Add(wire.AppendCommand(nil, "PTTL", key))
	x.Add(wire.AppendCommand(nil, "GET", key))
	x.Done = func(err error) {
		var value []byte
		expires := sent.Add(time.Hour)
		switch {
		case err != nil:
			c.Lost()
		case len(x.PushesBefore(1)) > 0:
			// The two replies may be about different values.
			c.Push(x.PushesBefore(1))
		case c.on.Load() && x.Reply(0).HasPrefix(":") && x.Reply(1).HasPrefix("$"):
			if value = x.Reply(1).Text(); x.Reply(0).Int() != -1 {
				expires = sent.Add(time.Duration(x.Reply(0).Int()) * time.Millisecond)
			}
		}
		t.mirror.Fetched(key, ticket, value, expires)
	}
	c.link.Send(x)
}

func (t *Tracker) connection(pool *relay.Pool) *tracking {
	t.mu.Lock()
	defer t.mu.Unlock()
	if old := t.current[pool]; old == nil || (old.lost.Load() && (old.on.Load() || time.Since(old.opened) > trackingPause)) {
		c := &tracking{Tracker: t, link: pool.Open(t.login), opened: time.Now()}
		c.link.Own(c)
		x := &relay.Exchange{Request: wire.AppendCommand(nil, "CLIENT", "TRACKING", "ON"), Count: 1, RESP3: true}
		x.Done = func(err error) { c.on.Store(err == nil && x.Reply(0).HasPrefix("+OK")) }
		c.link.Send(x)
		t.current[pool] = c
	}
	return t.current[pool]
}

// Close drops the connections.
func (t *Tracker) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.current {
		c.link.Close()
	}
}

// Push implements relay.Owner.
func (c *tracking) Push(frames []byte) {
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
func (c *tracking) Lost() {
	c.lost.Store(true)
	c.mirror.InvalidateAll()
}
